#include "train/grad_compression.h"

#include <math.h>
#include <string.h>

bool as_grad_compressor_create(struct as_grad_compressor *z, struct as_model_state *state, struct as_error *err)
{
    const struct as_train_config *recipe = state->recipe;
    const size_t count = recipe->model->nparameters;
    *z = (struct as_grad_compressor){state,
                             {{&recipe->options->grace, recipe->dense, state->rank}, recipe->comm}};
    if (!AS_POOL_NEW(&z->pool, z->gradients, count, err) ||
        !AS_POOL_NEW(&z->pool, z->reductions, count, err))
        return false;
    for (size_t p = 0; p < count; p++) {
        const struct as_parameter *parameter = &recipe->model->parameters[p];
        const int64_t elements = parameter->rows * parameter->cols;
        if (!state->replicas[p].piece)
            continue;
        if (elements > AS_MAX_ELEMENTS && !as_grace_is_dense(&recipe->options->grace))
            return as_fail(err, AS_TOO_LARGE,
                           "%s has over %d weights, too many to compress; shard it with --plan",
                           parameter->name, AS_MAX_ELEMENTS);
        z->gradients[z->count++] =
            (struct as_gradient){parameter->name, NULL, recipe->dtype, (uint32_t)elements};
        z->swap.reducer.max_elements = AS_MAX(z->swap.reducer.max_elements, (uint32_t)elements);
        z->dense_bytes += elements * (int64_t)sizeof(float);
    }
    return true;
}

void as_grad_compressor_free(struct as_grad_compressor *z)
{
    as_compressed_exchange_free(&z->swap);
    as_pool_clear(&z->pool);
}

void as_grad_compressor_place(struct as_grad_compressor *z, struct as_memory_layout *room, struct as_carver *host)
{
    struct as_replica *replica = z->state->replicas;
    for (struct as_gradient *g = z->gradients; g < z->gradients + z->count; g++, replica++) {
        while (!replica->piece)
            replica++;
        g->data = replica->gradient.data;
        if (z->swap.reducer.grace->has_residual && !as_grace_is_dense(z->swap.reducer.grace))
            g->residual = replica->residual =
                as_carve_floats(as_memory_region(room, AS_USE_RESIDUALS), g->elements, 1);
    }
    if (!as_grace_is_dense(z->swap.reducer.grace))
        as_reducer_place_buffers(&z->swap.reducer, as_memory_region(room, AS_USE_COMPRESSION), host);
}

/* The shards count too, since the update is skipped for their overflow as well. */
static bool all_are_finite(const struct as_grad_compressor *z, double *squares, bool *are,
                           struct as_error *err)
{
    const struct as_model_state *s = z->state;
    const struct as_dense *dense = s->recipe->dense;
    double sum;
    dense->ops->square_sum(dense, s->gradients, NULL, squares);
    for (const struct as_param_partition *shard = s->pieces; shard < s->pieces + s->nshards; shard++)
        dense->ops->square_sum(dense, shard->descent.gradient, shard->descent.count, squares);
    if (!dense->backend->ops->download(dense->backend, &sum, squares, sizeof sum, err) ||
        !as_comm_sum(s->recipe->comm, &sum, 1, err))
        return false;
    *are = isfinite(sum);
    sum = *are ? 0 : sum;
    return dense->backend->ops->upload(dense->backend, squares, &sum, sizeof sum, err);
}

bool as_grad_compressor_reduce(struct as_grad_compressor *z, double loss_scale, uint64_t key, double *squares,
                         struct as_error *err)
{
    const struct as_train_config *recipe = z->state->recipe;
    const struct as_gradient_scales scales = {(float)(recipe->plan->ndevices / loss_scale),
                                              (float)loss_scale};
    bool are_finite;
    memset(z->reductions, 0, z->count * sizeof *z->reductions);
    if (as_grace_is_dense(z->swap.reducer.grace)) {
        z->bytes = z->dense_bytes / (int64_t)sizeof(float) * (int64_t)as_dtype_bytes(recipe->dtype);
        return as_zero_reduce_grads(z->state, err);
    }
    z->bytes = 0;
    z->swap.reducer.seed = key;
    if (!all_are_finite(z, squares, &are_finite, err) ||
        (are_finite && !as_compressed_exchange_run(&z->swap, z->gradients, z->count, scales, 0,
                                                   z->reductions, err)))
        return false;
    for (size_t i = 0; i < z->count; i++)
        z->bytes += (int64_t)z->reductions[i].size.bytes;
    return true;
}

double as_grad_compressor_seconds(const struct as_grad_compressor *z)
{
    double seconds = 0;
    for (const struct as_reduction_stats *r = z->reductions; r < z->reductions + z->count; r++)
        seconds += r->selecting + r->encoding + r->decoding;
    return seconds;
}
