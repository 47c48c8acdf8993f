/* The collectives of the ZeRO stages, and the optimizer step between them. */
#include "train/model_state.h"

#include "core/random.h"

/* A layer's weight and its bias are gathered and scattered together. */
static size_t group_end(const struct as_model_state *s, size_t parameter)
{
    return parameter + 1 + (s->config->model->parameters[parameter].kind == AS_WEIGHT);
}

/* Returns the rows of a full tensor that form this rank's partition. */
static struct as_matrix local_rows(const struct as_replicated_param *replica, struct as_matrix full)
{
    const struct as_range rows = replica->partition->rows;
    return as_submatrix(full, rows.first, 0, as_range_size(rows), full.cols);
}

static size_t list_spans(struct as_model_state *s, size_t first, size_t end, bool of_gradients)
{
    size_t count = 0;
    for (const struct as_replicated_param *r = s->replicas + first; r < s->replicas + end; r++)
        if (r->partition)
            s->spans[count++] =
                (struct as_span){.data = of_gradients ? r->gradient.data : r->weights.data,
                                 .count = (size_t)(r->block * r->weights.cols),
                                 .dtype = of_gradients ? r->gradient.dtype : r->weights.dtype};
    return count;
}

static bool all_gather_weights(struct as_model_state *s, size_t first, size_t end,
                               struct as_error *err)
{
    return as_comm_all_gather(s->config->comm, s->spans, list_spans(s, first, end, false), err);
}

static bool reduce_scatter_grads(struct as_model_state *s, size_t first, size_t end,
                                 struct as_error *err)
{
    return as_comm_reduce_scatter(s->config->comm, s->spans, list_spans(s, first, end, true), err);
}

bool as_zero_fetch_weights(struct as_model_state *s, size_t parameter, struct as_error *err)
{
    const size_t end = group_end(s, parameter);
    if (s->stage < 3)
        return true;
    for (const struct as_replicated_param *r = s->replicas + parameter; r < s->replicas + end; r++)
        as_dense_copy(s->config->dense, local_rows(r, r->weights), r->partition->optim.weights);
    return all_gather_weights(s, parameter, end, err);
}

void as_zero_begin_grad(struct as_model_state *s, size_t parameter)
{
    for (size_t p = parameter; s->stage >= 2 && p < group_end(s, parameter); p++) {
        struct as_matrix padded = s->replicas[p].gradient;
        padded.rows = s->replicas[p].block * s->config->plan->ndevices;
        as_dense_zero(s->config->dense, padded);
    }
}

bool as_zero_end_grad(struct as_model_state *s, size_t parameter, struct as_error *err)
{
    const size_t end = group_end(s, parameter);
    if (s->stage < 2)
        return true;
    if (!reduce_scatter_grads(s, parameter, end, err))
        return false;
    for (const struct as_replicated_param *r = s->replicas + parameter; r < s->replicas + end; r++)
        as_dense_add(s->config->dense, r->partition->optim.gradient, local_rows(r, r->gradient));
    return true;
}

bool as_zero_reduce_grads(struct as_model_state *s, struct as_error *err)
{
    const struct as_span all = {
        .data = s->gradients.data, .count = (size_t)s->gradients.cols, .dtype = s->gradients.dtype};
    return s->stage == 0
               ? as_comm_all_reduce(s->config->comm, all, err)
               : s->stage > 1 || reduce_scatter_grads(s, 0, s->config->model->nparameters, err);
}

void as_zero_add_grad_squares(const struct as_model_state *s, double *squares)
{
    const struct as_dense *dense = s->config->dense;
    for (const struct as_param_partition *p = s->partitions; p < s->partitions + s->npartitions;
         p++)
        if (!p->is_duplicate)
            dense->ops->sum_squares(dense, p->optim.gradient, p->optim.count, squares);
}

static struct as_matrix one_column(struct as_matrix m)
{
    return as_matrix_at(m.data, m.dtype, m.rows * m.cols, 1);
}

bool as_zero_step(struct as_model_state *s, const struct as_step_hyperparams *hyper,
                  struct as_error *err)
{
    const struct as_dense *dense = s->config->dense;
    for (const struct as_param_partition *p = s->partitions; p < s->partitions + s->npartitions;
         p++) {
        const enum as_parameter_kind kind = p->parameter->kind;
        struct as_optimizer_step d = p->optim;
        d.hparams = hyper->rates;
        d.scale = hyper->scale;
        d.weight_decay = kind == AS_BIAS ? 0 : hyper->decay;
        d.key =
            (uint32_t)as_hash(hyper->key, (uint64_t)(p->parameter - s->config->model->parameters));
        if (kind == AS_TABLE) {
            d.hparams.learning_rate = hyper->table_lr;
        } else {
            d.weights = one_column(d.weights);
            d.gradient = one_column(d.gradient);
        }
        dense->ops->optimizer_step(dense, &d);
    }
    if (s->stage == 1)
        as_zero_clear_grads(s);
    return as_zero_gather_weights(s, err);
}

/* The shards' gradients need no clearing, because every backward pass overwrites them. */
void as_zero_clear_grads(struct as_model_state *s)
{
    as_dense_zero(s->config->dense, s->gradients);
}

bool as_zero_gather_weights(struct as_model_state *s, struct as_error *err)
{
    return s->stage == 0 || s->stage == 3 ||
           all_gather_weights(s, 0, s->config->model->nparameters, err);
}
