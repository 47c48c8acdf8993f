/* Batched forward and backward passes of the policy over unrolls. */
#include "sharding/rl/impala_loss.h"

#include <string.h>

#define FLOATS(count) ((size_t)(count) * sizeof(float))

static void alloc_buffers(void *context, struct as_bump_allocator *allocator)
{
    struct as_impala_loss *l = context;
    const struct as_policy *p = l->policy;
    const int core_rows = (l->length + 1) * l->count,
              scorer_rows = l->count * l->length * l->ndevices;
    l->core =
        as_lstm_alloc_activations(&p->core, l->length + 1, l->count, AS_GRAD_INPUT, allocator);
    l->progress = as_mlp_alloc_activations(&p->progress, core_rows, AS_GRAD_PARAMS, allocator);
    l->critic = as_mlp_alloc_activations(&p->critic, core_rows, AS_GRAD_INPUT, allocator);
    l->device = as_mlp_alloc_activations(&p->device, scorer_rows, AS_GRAD_PARAMS, allocator);
    l->scorer = as_mlp_alloc_activations(&p->scorer, scorer_rows, AS_GRAD_INPUT, allocator);
    l->sums = as_carve_floats(allocator, l->ndevices, AS_ENCODING_DIM);
}

/* Where one unroll lies in the batched activations. Its time steps are numbered from 0, and the
 * earlier actions of its first episode have negative numbers. */
struct unroll_slice {
    const struct as_action *actions;
    const uint32_t *encoding_rows; /* for each action, the row of its table's encoding */
    ptrdiff_t first;               /* the time of the earliest action */
    size_t core_row, scorer_row;   /* its first rows in the core and in the scorer */
};

static struct unroll_slice slice_of(const struct as_impala_loss *l, int u)
{
    size_t before = l->unrolls[u].prefix_length;
    for (int other = 0; other < u; other++)
        before += l->unrolls[other].prefix_length + (size_t)l->length + 1;
    return (struct unroll_slice){.actions = l->unrolls[u].actions + l->unrolls[u].prefix_length,
                                 .encoding_rows = l->tables.members + before,
                                 .first = -(ptrdiff_t)l->unrolls[u].prefix_length,
                                 .core_row = (size_t)u,
                                 .scorer_row = (size_t)u * (size_t)l->length * (size_t)l->ndevices};
}

static size_t core_row_at(const struct as_impala_loss *l, struct unroll_slice s, ptrdiff_t t)
{
    return s.core_row + (size_t)t * (size_t)l->count;
}

static size_t scorer_row_at(const struct as_impala_loss *l, struct unroll_slice s, ptrdiff_t t)
{
    return s.scorer_row + (size_t)t * (size_t)l->ndevices;
}

static size_t encoding_at(struct unroll_slice s, ptrdiff_t t)
{
    return (size_t)s.encoding_rows[t] * AS_ENCODING_DIM;
}

static void forward_core(struct as_impala_loss *l)
{
    const struct as_policy *p = l->policy;
    for (int u = 0; u < l->count; u++) {
        const struct unroll_slice s = slice_of(l, u);
        for (int t = 0; t <= l->length; t++) {
            l->progress.input[core_row_at(l, s, t)] = s.actions[t].progress;
            l->core.keep[core_row_at(l, s, t)] = s.actions[t].progress > 0;
            memcpy(l->core.input + core_row_at(l, s, t) * AS_CORE_WIDTH,
                   l->encodings.encoder.output + encoding_at(s, t), FLOATS(AS_ENCODING_DIM));
        }
        for (int part = 0; part < 2 * AS_CORE_LAYERS; part++)
            memcpy(l->core.state + (part * l->count + u) * AS_CORE_WIDTH,
                   l->unrolls[u].state + part * AS_CORE_WIDTH, FLOATS(AS_CORE_WIDTH));
    }
    as_mlp_forward(&p->progress, &p->params, &l->progress);
    for (size_t core_row = 0; core_row < (size_t)l->progress.rows; core_row++)
        memcpy(l->core.input + core_row * AS_CORE_WIDTH + AS_ENCODING_DIM,
               l->progress.output + core_row * AS_ENCODING_DIM, FLOATS(AS_ENCODING_DIM));
    as_lstm_forward(&p->core, &p->params, &l->core);
    memcpy(l->critic.input, l->core.output, FLOATS(l->critic.rows) * AS_CORE_WIDTH);
    as_mlp_forward(&p->critic, &p->params, &l->critic);
}

/* Replays the placements to rebuild each device's running sum, and fills the scorer's input. */
static void build_scorer_inputs(struct as_impala_loss *l, struct unroll_slice s)
{
    const float *encodings = l->encodings.encoder.output,
                *zero_encoding = encodings + l->tables.ndistinct * AS_ENCODING_DIM;
    for (ptrdiff_t t = s.first; t < l->length; t++) {
        if (s.actions[t].progress == 0)
            memset(l->sums, 0, FLOATS(l->ndevices * AS_ENCODING_DIM));
        for (size_t d = 0; t >= 0 && d < (size_t)l->ndevices; d++)
            as_policy_scorer_input(
                l->scorer.input + (scorer_row_at(l, s, t) + d) * AS_SCORER_INPUTS,
                l->core.output + core_row_at(l, s, t) * AS_CORE_WIDTH, zero_encoding,
                l->sums + d * AS_ENCODING_DIM,
                l->device.output + (scorer_row_at(l, s, t) + d) * AS_ENCODING_DIM);
        as_encoding_add(l->sums + s.actions[t].device * AS_ENCODING_DIM,
                        encodings + encoding_at(s, t));
    }
}

static void forward_scorer(struct as_impala_loss *l)
{
    const struct as_policy *p = l->policy;
    for (int u = 0; u < l->count; u++)
        memcpy(l->device.input + slice_of(l, u).scorer_row * AS_DEVICE_INPUTS, l->unrolls[u].inputs,
               FLOATS(l->length * l->ndevices) * AS_DEVICE_INPUTS);
    as_mlp_forward(&p->device, &p->params, &l->device);
    for (int u = 0; u < l->count; u++)
        build_scorer_inputs(l, slice_of(l, u));
    as_mlp_forward(&p->scorer, &p->params, &l->scorer);
}

static void compute_loss(struct as_impala_loss *l, int u, const struct as_loss_settings *settings,
                         struct as_losses *losses)
{
    const struct unroll_slice s = slice_of(l, u);
    struct as_vtrace trace = {.settings = settings,
                              .losses = losses,
                              .next_target = l->critic.output[core_row_at(l, s, l->length)]};
    l->critic.output_gradient[core_row_at(l, s, l->length)] = 0;
    for (int t = l->length - 1; t >= 0; t--) {
        const struct as_vtrace_step step = {
            .nactions = l->ndevices,
            .action = s.actions[t].device,
            .behaviour = l->unrolls[u].logits + t * l->ndevices,
            .logits = l->scorer.output + scorer_row_at(l, s, t),
            .value = l->critic.output[core_row_at(l, s, t)],
            .reward = s.actions[t].reward,
            .done = s.actions[t].done,
        };
        l->critic.output_gradient[core_row_at(l, s, t)] =
            (float)as_vtrace_backward(&trace, &step,
                                      l->scorer.output_gradient + scorer_row_at(l, s, t))
                .value_gradient;
    }
}

/* The backward pass of build_scorer_inputs. A table's encoding is part of its device's sum at
 * every later step of the episode. Going back in time, `sums` therefore accumulates the gradient
 * of each device's sum, and a table receives what has accumulated when its own step is reached. */
static void backward_scorer_inputs(struct as_impala_loss *l, struct unroll_slice s)
{
    float *d_encodings = l->encodings.encoder.output_gradient;
    float *d_zero_encoding = d_encodings + l->tables.ndistinct * AS_ENCODING_DIM;
    for (ptrdiff_t t = l->length - 1; t >= s.first; t--) {
        if (s.actions[t].done || t == l->length - 1)
            memset(l->sums, 0, FLOATS(l->ndevices * AS_ENCODING_DIM));
        as_encoding_add(d_encodings + encoding_at(s, t),
                        l->sums + s.actions[t].device * AS_ENCODING_DIM);
        for (size_t d = 0; t >= 0 && d < (size_t)l->ndevices; d++) {
            const size_t scorer_row = scorer_row_at(l, s, t) + d;
            const float *input = l->scorer.input + scorer_row * AS_SCORER_INPUTS;
            const float *d_input = l->scorer.input_gradient + scorer_row * AS_SCORER_INPUTS;
            float *d_s = l->core.output_gradient + core_row_at(l, s, t) * AS_CORE_WIDTH,
                  d_a[AS_CORE_WIDTH];
            for (int i = 0; i < AS_CORE_WIDTH; i++) {
                d_s[i] += d_input[i] + d_input[2 * AS_CORE_WIDTH + i] * input[AS_CORE_WIDTH + i];
                d_a[i] = d_input[AS_CORE_WIDTH + i] + d_input[2 * AS_CORE_WIDTH + i] * input[i];
            }
            as_encoding_add(l->sums + d * AS_ENCODING_DIM, d_a);
            as_encoding_add(d_zero_encoding, d_a);
            memcpy(l->device.output_gradient + scorer_row * AS_ENCODING_DIM, d_a + AS_ENCODING_DIM,
                   FLOATS(AS_ENCODING_DIM));
        }
    }
}

static void backward(struct as_impala_loss *l)
{
    struct as_policy *p = l->policy;
    as_mlp_backward(&p->scorer, &p->params, &l->scorer);
    as_mlp_backward(&p->critic, &p->params, &l->critic);
    memcpy(l->core.output_gradient, l->critic.input_gradient,
           FLOATS(l->critic.rows) * AS_CORE_WIDTH);
    memset(l->encodings.encoder.output_gradient, 0,
           FLOATS(l->encodings.encoder.rows) * AS_ENCODING_DIM);
    for (int u = 0; u < l->count; u++)
        backward_scorer_inputs(l, slice_of(l, u));
    as_mlp_backward(&p->device, &p->params, &l->device);
    as_lstm_backward(&p->core, &p->params, &l->core);

    for (int u = 0; u < l->count; u++) {
        const struct unroll_slice s = slice_of(l, u);
        for (int t = 0; t <= l->length; t++) {
            const float *d_input = l->core.input_gradient + core_row_at(l, s, t) * AS_CORE_WIDTH;
            as_encoding_add(l->encodings.encoder.output_gradient + encoding_at(s, t), d_input);
            memcpy(l->progress.output_gradient + core_row_at(l, s, t) * AS_ENCODING_DIM,
                   d_input + AS_ENCODING_DIM, FLOATS(AS_ENCODING_DIM));
        }
    }
    as_mlp_backward(&p->progress, &p->params, &l->progress);
    as_mlp_backward(&p->cost.encoder, &p->params, &l->encodings.encoder);
}

bool as_impala_loss_backward(struct as_impala_loss *l, const struct as_unroll *unrolls, int count,
                             const struct as_loss_settings *settings, struct as_losses *losses,
                             struct as_error *err)
{
    const struct as_policy *p = l->policy;
    l->unrolls = unrolls;
    l->count = count;
    l->length = unrolls->length;
    l->ndevices = unrolls->ndevices;
    as_load_batch_clear(&l->tables);
    for (const struct as_unroll *u = unrolls; u < unrolls + count; u++)
        for (size_t m = 0; m <= u->prefix_length + (size_t)l->length; m++)
            if (!as_load_batch_add(&l->tables, &u->actions[m].row, 1, err))
                return false;
    if (!as_deepsets_forward(&p->cost, &p->params, &p->scale, &l->tables, &l->encodings, err) ||
        !as_dense_carve_buffer(p->params.dense, &l->memory, alloc_buffers, l, err))
        return false;

    forward_core(l);
    forward_scorer(l);
    for (int u = 0; u < count; u++)
        compute_loss(l, u, settings, losses);
    backward(l);
    return true;
}

void as_impala_loss_free(struct as_impala_loss *l)
{
    if (l->policy) {
        as_buffer_free(l->policy->params.dense->backend, &l->memory);
        as_deepsets_activations_free(&l->encodings, l->policy->params.dense);
    }
    as_load_batch_free(&l->tables);
    *l = (struct as_impala_loss){0};
}
