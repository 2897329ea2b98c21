/* minimat: matrices of doubles, which come and go by DLPack without a copy. */
#ifndef MINIMAT_H_
#define MINIMAT_H_

/* A real project would include its own dlpack.h here. This header has the same types. */
#include <dlconform.h>

typedef struct minimat minimat;

/* Copy row-major values into a new matrix. */
minimat *minimat_new(int64_t rows, int64_t columns, const double *values);
/* Take a tensor over. If it is no matrix of doubles on the CPU, release it and return NULL. */
minimat *minimat_from_dlpack(DLManagedTensorVersioned *tensor);
/* Share the matrix, which then lives until the export is released too. */
DLManagedTensorVersioned *minimat_to_dlpack(minimat *matrix);
void minimat_free(minimat *matrix);

int64_t minimat_extent(const minimat *matrix, int axis);
double minimat_at(const minimat *matrix, int64_t row, int64_t column);

#endif
