/* The collectives of the ZeRO stages, and the update between them. */
#include "train/model_state.h"

#include "core/random.h"

static size_t group_end(const struct as_model_state *s, size_t parameter)
{
    return parameter + 1 + (s->recipe->model->parameters[parameter].kind == AS_WEIGHT);
}

/* The rows of the whole that are this rank's piece. */
static struct as_matrix own_rows(const struct as_replica *replica, struct as_matrix whole)
{
    const struct as_range rows = replica->piece->rows;
    return as_matrix_part(whole, rows.first, 0, as_range_size(rows), whole.cols);
}

static size_t list_spans(struct as_model_state *s, size_t first, size_t end, bool of_gradients)
{
    size_t count = 0;
    for (const struct as_replica *r = s->replicas + first; r < s->replicas + end; r++)
        if (r->piece)
            s->spans[count++] =
                (struct as_span){of_gradients ? r->gradient.data : r->weights.data,
                                 (size_t)(r->block * r->weights.cols), r->weights.dtype};
    return count;
}

static bool gather_weights(struct as_model_state *s, size_t first, size_t end, struct as_error *err)
{
    return as_comm_all_gather(s->recipe->comm, s->spans, list_spans(s, first, end, false), err);
}

static bool scatter_gradients(struct as_model_state *s, size_t first, size_t end, struct as_error *err)
{
    return as_comm_reduce_scatter(s->recipe->comm, s->spans, list_spans(s, first, end, true), err);
}

bool as_zero_fetch_weights(struct as_model_state *s, size_t parameter, struct as_error *err)
{
    const size_t end = group_end(s, parameter);
    if (s->stage < 3)
        return true;
    for (const struct as_replica *r = s->replicas + parameter; r < s->replicas + end; r++)
        as_dense_copy(s->recipe->dense, own_rows(r, r->weights), r->piece->descent.weights);
    return gather_weights(s, parameter, end, err);
}

void as_zero_begin_grad(struct as_model_state *s, size_t parameter)
{
    for (size_t p = parameter; s->stage >= 2 && p < group_end(s, parameter); p++) {
        struct as_matrix padded = s->replicas[p].gradient;
        padded.rows = s->replicas[p].block * s->recipe->plan->ndevices;
        as_dense_zero(s->recipe->dense, padded);
    }
}

bool as_zero_end_grad(struct as_model_state *s, size_t parameter, struct as_error *err)
{
    const size_t end = group_end(s, parameter);
    if (s->stage < 2)
        return true;
    if (!scatter_gradients(s, parameter, end, err))
        return false;
    for (const struct as_replica *r = s->replicas + parameter; r < s->replicas + end; r++)
        as_dense_add(s->recipe->dense, r->piece->descent.gradient, own_rows(r, r->gradient));
    return true;
}

bool as_zero_reduce_grads(struct as_model_state *s, struct as_error *err)
{
    const struct as_span all = {s->gradients.data, (size_t)s->gradients.cols, s->gradients.dtype};
    return s->stage == 0
               ? as_comm_all_reduce(s->recipe->comm, all, err)
               : s->stage > 1 || scatter_gradients(s, 0, s->recipe->model->nparameters, err);
}

void as_zero_add_grad_squares(const struct as_model_state *s, double *squares)
{
    const struct as_dense *dense = s->recipe->dense;
    for (const struct as_param_partition *piece = s->pieces; piece < s->pieces + s->npieces; piece++)
        if (!piece->is_copy)
            dense->ops->square_sum(dense, piece->descent.gradient, piece->descent.count, squares);
}

static struct as_matrix one_column(struct as_matrix m)
{
    return as_matrix_at(m.data, m.dtype, m.rows * m.cols, 1);
}

bool as_zero_step(struct as_model_state *s, const struct as_step_hyperparams *update, struct as_error *err)
{
    const struct as_dense *dense = s->recipe->dense;
    for (const struct as_param_partition *piece = s->pieces; piece < s->pieces + s->npieces; piece++) {
        const enum as_parameter_kind kind = piece->parameter->kind;
        struct as_descent d = piece->descent;
        d.rates = update->rates;
        d.scale = update->scale;
        d.decay = kind == AS_BIAS ? 0 : update->decay;
        d.key = (uint32_t)as_hash(update->key,
                                  (uint64_t)(piece->parameter - s->recipe->model->parameters));
        if (kind == AS_TABLE) {
            d.rates.learning_rate = update->table_rate;
        } else {
            d.weights = one_column(d.weights);
            d.gradient = one_column(d.gradient);
        }
        dense->ops->descend(dense, &d);
    }
    if (s->stage == 1)
        as_zero_clear_grads(s);
    return as_zero_gather_weights(s, err);
}

/* The shards' gradients are written anew by every backward pass. */
void as_zero_clear_grads(struct as_model_state *s)
{
    as_dense_zero(s->recipe->dense, s->gradients);
}

bool as_zero_gather_weights(struct as_model_state *s, struct as_error *err)
{
    return s->stage == 0 || s->stage == 3 ||
           gather_weights(s, 0, s->recipe->model->nparameters, err);
}
