#include "minimat.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct minimat {
    atomic_int references;
    double *first;
    int64_t shape[2], strides[2];
    /* The tensor that owns the memory, or NULL if the matrix does. */
    DLManagedTensorVersioned *source;
};

static minimat *row_major(int64_t rows, int64_t columns)
{
    minimat *matrix = malloc(sizeof *matrix);
    if (matrix) *matrix = (minimat){1, NULL, {rows, columns}, {columns, 1}, NULL};
    return matrix;
}

minimat *minimat_new(int64_t rows, int64_t columns, const double *values)
{
    size_t size = sizeof *values * rows * columns;
    minimat *matrix = row_major(rows, columns);
    if (!matrix || !size) return matrix;
    if (!(matrix->first = malloc(size))) {
        free(matrix);
        return NULL;
    }
    memcpy(matrix->first, values, size);
    return matrix;
}

static int is_matrix(const DLTensor *t)
{
    int doubles = t->dtype.code == kDLFloat && t->dtype.bits == 64 && t->dtype.lanes == 1;
    return doubles && t->ndim == 2 && t->device.device_type == kDLCPU;
}

minimat *minimat_from_dlpack(DLManagedTensorVersioned *tensor)
{
    const DLTensor *t = &tensor->dl_tensor;
    int usable = tensor->version.major == DLPACK_MAJOR_VERSION && is_matrix(t);
    minimat *matrix = usable ? row_major(t->shape[0], t->shape[1]) : NULL;
    if (!matrix) {
        if (tensor->deleter) tensor->deleter(tensor);
        return NULL;
    }
    if (t->shape[0] && t->shape[1]) matrix->first = (double *)((char *)t->data + t->byte_offset);
    if (t->strides) memcpy(matrix->strides, t->strides, sizeof matrix->strides);
    matrix->source = tensor;
    return matrix;
}

static void release_export(DLManagedTensorVersioned *tensor)
{
    minimat_free(tensor->manager_ctx);
    free(tensor);
}

DLManagedTensorVersioned *minimat_to_dlpack(minimat *matrix)
{
    DLManagedTensorVersioned *tensor = malloc(sizeof *tensor);
    if (!tensor) return NULL;
    matrix->references++;
    *tensor = (DLManagedTensorVersioned){
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = matrix,
        .deleter = release_export,
        .flags = matrix->source ? matrix->source->flags & DLPACK_FLAG_BITMASK_READ_ONLY : 0,
        .dl_tensor = {
            matrix->first, {kDLCPU, 0}, 2, {kDLFloat, 64, 1}, matrix->shape, matrix->strides, 0,
        },
    };
    return tensor;
}

void minimat_free(minimat *matrix)
{
    if (--matrix->references) return;
    if (!matrix->source) free(matrix->first);
    else if (matrix->source->deleter) matrix->source->deleter(matrix->source);
    free(matrix);
}

int64_t minimat_extent(const minimat *matrix, int axis) { return matrix->shape[axis]; }

double minimat_at(const minimat *matrix, int64_t row, int64_t column)
{
    return matrix->first[row * matrix->strides[0] + column * matrix->strides[1]];
}
