/* The helpers over the dense operations that work on any backend. */
#include "kernels/dense.h"

void as_dense_close(struct as_dense *dense)
{
    if (dense->ops)
        dense->ops->close(dense);
    as_backend_close(dense->backend);
    *dense = (struct as_dense){0};
}

void as_dense_zero(const struct as_dense *dense, struct as_matrix to)
{
    dense->ops->copy(dense, &(struct as_matrix_copy){.to = to}, 1);
}

void as_dense_copy(const struct as_dense *dense, struct as_matrix to, struct as_matrix from)
{
    dense->ops->copy(dense, &(struct as_matrix_copy){.to = to, .from = from}, 1);
}

void as_dense_add(const struct as_dense *dense, struct as_matrix to, struct as_matrix from)
{
    dense->ops->copy(dense, &(struct as_matrix_copy){.to = to, .from = from, .accumulate = true},
                     1);
}

bool as_dense_carve_buffer(const struct as_dense *dense, struct as_buffer *buffer,
                           as_carve_fn *carve, void *context, struct as_error *err)
{
    struct as_bump_allocator allocator = {0};
    carve(context, &allocator);
    if (allocator.used > buffer->bytes &&
        !as_buffer_allocate(dense->backend, buffer, allocator.used, err))
        return false;
    allocator = (struct as_bump_allocator){.base = buffer->data};
    carve(context, &allocator);
    return true;
}
