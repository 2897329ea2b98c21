#include "minimat.h"

#include <dlconform.h>

void *dlconform_adopt(DLManagedTensorVersioned *tensor)
{
    minimat *matrix = minimat_from_dlpack(tensor);
    return matrix ? matrix : DLCONFORM_RELEASED; /* minimat releases what it refuses. */
}

int dlconform_read(void *matrix, void *out)
{
    double *next = out;
    for (int64_t row = 0; row < minimat_extent(matrix, 0); row++)
        for (int64_t column = 0; column < minimat_extent(matrix, 1); column++)
            *next++ = minimat_at(matrix, row, column);
    return 0;
}

int dlconform_describe(void *matrix, DLDataType *dtype, int64_t *shape)
{
    *dtype = (DLDataType){kDLFloat, 64, 1};
    for (int axis = 0; axis < 2; axis++) shape[axis] = minimat_extent(matrix, axis);
    return 2;
}

void *dlconform_create(const DLTensor *values)
{
    if (values->ndim != 2 || values->dtype.code != kDLFloat || values->dtype.bits != 64) return NULL;
    return minimat_new(values->shape[0], values->shape[1], values->data);
}

DLManagedTensorVersioned *dlconform_export(void *matrix) { return minimat_to_dlpack(matrix); }

void dlconform_release(void *matrix) { minimat_free(matrix); }
