#include "train/network.h"

#include "core/random.h"

static const struct as_model *model_of(const struct as_network *n)
{
    return n->state->recipe->model;
}

static struct as_matrix columns(struct as_matrix m, int64_t first, int64_t count)
{
    return as_matrix_part(m, 0, first, m.rows, count);
}

bool as_network_create(struct as_network *n, struct as_model_state *state, int64_t samples, bool trains,
                       struct as_error *err)
{
    const struct as_run_options *o = state->recipe->options;
    const size_t count = state->recipe->model->nlayers, chunk = (size_t)o->checkpoint_layers;
    *n = (struct as_network){state, samples, trains};
    if (!AS_POOL_NEW(&n->pool, n->stops, count, err) ||
        !AS_POOL_NEW(&n->pool, n->slots, count + 1, err))
        return false;
    for (size_t l = 0; l < count; l++) {
        const size_t start = l - l % chunk;
        n->stops[l].chunk_start = start;
        n->stops[l].is_checkpointed =
            trains && o->checkpoint_activations && start + (size_t)o->checkpoint_skip < count;
    }
    return true;
}

void as_network_free(struct as_network *network)
{
    as_pool_clear(&network->pool);
}

static bool ends_chunk(const struct as_network *n, size_t l)
{
    return l + 1 == model_of(n)->nlayers || n->stops[l + 1].chunk_start == l + 1;
}

/* Notes that the slot must be this wide, and views it so. */
static struct as_matrix in_slot(struct as_network *n, size_t slot, int64_t width)
{
    n->slots[slot].cols = AS_MAX(n->slots[slot].cols, width);
    return as_matrix_at(n->slots[slot].data, n->state->recipe->dtype, n->samples, width);
}

/* A chunk's layer j has slot j. Backward is done with its output before it makes its input's
 * gradient, so that goes there too. All other short-lived values take turns in slots 0 and 1. */
static void assign(struct as_network *n, struct as_carver *zone)
{
    const struct as_model *model = model_of(n);
    for (size_t l = 0; l < model->nlayers; l++) {
        const struct as_layer *layer = &model->layers[l];
        struct as_layer_buffers *stop = &n->stops[l];
        const size_t j = l - stop->chunk_start;
        stop->again = !n->trains ? in_slot(n, l % 2, layer->out)
                      : stop->is_checkpointed
                          ? in_slot(n, j, layer->out)
                          : as_carve_matrix(zone, n->state->recipe->dtype, n->samples, layer->out);
        stop->y = stop->is_checkpointed && ends_chunk(n, l)
                      ? as_carve_matrix(zone, stop->again.dtype, n->samples, layer->out)
                      : stop->again;
        if (l == 0)
            continue;
        stop->x = stop[-1].y;
        if (n->trains)
            stop[-1].dy = stop->dx = stop->is_checkpointed && j > 0 ? in_slot(n, j, layer->in)
                                     : stop[-1].is_checkpointed     ? stop->x
                                                                    : in_slot(n, l % 2, layer->in);
    }
}

void as_network_place(struct as_network *n, struct as_carver *zone)
{
    const struct as_model *model = model_of(n);
    const enum as_dtype dtype = n->state->recipe->dtype;
    const int64_t in = model->layers->in, trained = n->trains ? n->samples : 0;
    struct as_layer_buffers *first = n->stops, *last = &n->stops[model->nlayers - 1];
    assign(n, &(struct as_carver){0}); /* to learn the slots' widths */
    for (size_t slot = 0; slot <= model->nlayers; slot++)
        n->slots[slot] = as_carve_matrix(zone, dtype, n->samples, n->slots[slot].cols);
    assign(n, zone);

    n->embedded = as_carve_matrix(zone, dtype, n->samples, model->width);
    n->embedded_gradient = as_carve_matrix(zone, dtype, trained, model->width);
    if (model->input_column < 0) {
        first->x = n->numbers = as_carve_matrix(zone, dtype, n->samples, in);
    } else {
        first->x = columns(n->embedded, model->input_column, in);
        first->dx = columns(n->embedded_gradient, model->input_column, in);
    }
    n->logits = last->y;
    last->dy = n->logit_gradient = as_carve_matrix(zone, dtype, trained, 1);
}

static bool run_linear(const struct as_network *n, size_t l, struct as_matrix y,
                       const struct as_dropout_seed *chance, struct as_error *err)
{
    const struct as_layer *layer = &model_of(n)->layers[l];
    const struct as_replica *weight = &n->state->replicas[layer->weight], *bias = weight + 1;
    const struct as_dense *dense = n->state->recipe->dense;
    const struct as_dropout dropout =
        chance ? (struct as_dropout){layer->dropout, (uint32_t)as_hash(chance->key, l),
                                     chance->first_sample}
               : (struct as_dropout){0};
    if (!as_zero_fetch_weights(n->state, layer->weight, err))
        return false;
    dense->ops->multiply(
        dense, &(struct as_product){y, n->stops[l].x, weight->weights, .b_transposed = true});
    dense->ops->activate(dense, y, bias->weights.data, layer->relu, dropout);
    return true;
}

static bool run_layer(const struct as_network *n, size_t l, struct as_matrix y,
                      const struct as_dropout_seed *chance, struct as_error *err)
{
    const struct as_layer *layer = &model_of(n)->layers[l];
    const struct as_dense *dense = n->state->recipe->dense;
    const struct as_matrix x = n->stops[l].x, e = n->embedded;
    const int64_t in = layer->in, added = layer->out - in;
    if (layer->kind == AS_LINEAR)
        return run_linear(n, l, y, chance, err);
    if (layer->kind == AS_INTERACTION) {
        as_dense_copy(dense, columns(y, 0, in), x);
        as_dense_copy(dense, columns(e, 0, in), x);
        dense->ops->interact(dense, columns(y, in, added), e, (int)(e.cols / in));
    } else {
        dense->ops->hadamard(dense, columns(y, 0, added), columns(e, 0, added),
                             columns(e, added, added));
        as_dense_copy(dense, columns(y, added, in), x);
    }
    return true;
}

bool as_network_forward(const struct as_network *n, const struct as_dropout_seed *chance,
                        struct as_error *err)
{
    for (size_t l = 0; l < model_of(n)->nlayers; l++)
        if (!run_layer(n, l, n->stops[l].y, chance, err))
            return false;
    return true;
}

/* dx may lie where x or the output does, so it comes last. */
static bool back_linear(const struct as_network *n, size_t l, struct as_error *err)
{
    const struct as_layer *layer = &model_of(n)->layers[l];
    const struct as_replica *weight = &n->state->replicas[layer->weight], *bias = weight + 1;
    const struct as_dense *dense = n->state->recipe->dense;
    const struct as_layer_buffers *stop = &n->stops[l];
    const bool goes_on = stop->dx.cols > 0;
    if (goes_on && !as_zero_fetch_weights(n->state, layer->weight, err))
        return false;
    as_zero_begin_grad(n->state, layer->weight);
    dense->ops->activate_backward(dense, stop->dy,
                                  layer->relu ? stop->again : (struct as_matrix){0},
                                  1 / (1 - layer->dropout), bias->gradient.data);
    dense->ops->multiply(dense, &(struct as_product){weight->gradient, stop->dy, stop->x,
                                                     .a_transposed = true, .adds = true});
    if (goes_on)
        dense->ops->multiply(dense, &(struct as_product){stop->dx, stop->dy, weight->weights});
    return as_zero_end_grad(n->state, layer->weight, err);
}

static bool back_layer(const struct as_network *n, size_t l, struct as_error *err)
{
    const struct as_layer *layer = &model_of(n)->layers[l];
    const struct as_dense *dense = n->state->recipe->dense;
    const struct as_matrix dx = n->stops[l].dx, dy = n->stops[l].dy;
    const struct as_matrix e = n->embedded, de = n->embedded_gradient;
    const int64_t in = layer->in, added = layer->out - in;
    if (layer->kind == AS_LINEAR)
        return back_linear(n, l, err);
    if (layer->kind == AS_INTERACTION) {
        dense->ops->interact_backward(dense, de, columns(dy, in, added), e, (int)(e.cols / in));
        as_dense_copy(dense, dx, columns(dy, 0, in));
        as_dense_add(dense, dx, columns(de, 0, in));
    } else {
        dense->ops->hadamard(dense, columns(de, 0, added), columns(dy, 0, added),
                             columns(e, added, added));
        dense->ops->hadamard(dense, columns(de, added, added), columns(dy, 0, added),
                             columns(e, 0, added));
        as_dense_copy(dense, dx, columns(dy, added, in));
    }
    return true;
}

bool as_network_backward(const struct as_network *n, const struct as_dropout_seed *chance,
                         struct as_error *err)
{
    for (size_t l = model_of(n)->nlayers; l-- > 0;) {
        const struct as_layer_buffers *stop = &n->stops[l];
        for (size_t k = stop->chunk_start; stop->is_checkpointed && ends_chunk(n, l) && k <= l; k++)
            if (!run_layer(n, k, n->stops[k].again, chance, err))
                return false;
        if (!back_layer(n, l, err))
            return false;
    }
    return true;
}
