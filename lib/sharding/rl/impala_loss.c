#include "sharding/rl/impala_loss.h"

#include <string.h>

#define FLOATS(count) ((size_t)(count) * sizeof(float))

static void carve(void *context, struct as_carver *carver)
{
    struct as_impala_loss *r = context;
    const struct as_policy *p = r->policy;
    const int views = (r->length + 1) * r->count, choices = r->count * r->length * r->ndevices;
    r->core = as_lstm_alloc_activations(&p->core, r->length + 1, r->count, AS_GRAD_INPUT, carver);
    r->progress = as_mlp_alloc_activations(&p->progress, views, AS_GRAD_PARAMS, carver);
    r->critic = as_mlp_alloc_activations(&p->critic, views, AS_GRAD_INPUT, carver);
    r->device = as_mlp_alloc_activations(&p->device, choices, AS_GRAD_PARAMS, carver);
    r->scorer = as_mlp_alloc_activations(&p->scorer, choices, AS_GRAD_INPUT, carver);
    r->sums = as_carve_floats(carver, r->ndevices, AS_CODE);
}

/* One unroll's part of the passes. Its steps are numbered from 0, and earlier moves below that. */
struct strand {
    const struct as_action *moves;
    const uint32_t *places; /* of each move's code */
    ptrdiff_t first;        /* the earliest move */
    size_t view, choice;    /* its first rows */
};

static struct strand strand_of(const struct as_impala_loss *r, int u)
{
    size_t before = r->unrolls[u].earlier;
    for (int other = 0; other < u; other++)
        before += r->unrolls[other].earlier + (size_t)r->length + 1;
    return (struct strand){r->unrolls[u].moves + r->unrolls[u].earlier, r->tables.members + before,
                           -(ptrdiff_t)r->unrolls[u].earlier, (size_t)u,
                           (size_t)u * (size_t)r->length * (size_t)r->ndevices};
}

static size_t view_at(const struct as_impala_loss *r, struct strand s, ptrdiff_t t)
{
    return s.view + (size_t)t * (size_t)r->count;
}

static size_t choice_at(const struct as_impala_loss *r, struct strand s, ptrdiff_t t)
{
    return s.choice + (size_t)t * (size_t)r->ndevices;
}

static size_t code_at(struct strand s, ptrdiff_t t)
{
    return (size_t)s.places[t] * AS_CODE;
}

static void run_core(struct as_impala_loss *r)
{
    const struct as_policy *p = r->policy;
    for (int u = 0; u < r->count; u++) {
        const struct strand s = strand_of(r, u);
        for (int t = 0; t <= r->length; t++) {
            r->progress.input[view_at(r, s, t)] = s.moves[t].progress;
            r->core.keep[view_at(r, s, t)] = s.moves[t].progress > 0;
            memcpy(r->core.input + view_at(r, s, t) * AS_CORE_WIDTH,
                   r->codes.encoder.output + code_at(s, t), FLOATS(AS_CODE));
        }
        for (int part = 0; part < 2 * AS_CORE_LAYERS; part++)
            memcpy(r->core.state + (part * r->count + u) * AS_CORE_WIDTH,
                   r->unrolls[u].state + part * AS_CORE_WIDTH, FLOATS(AS_CORE_WIDTH));
    }
    as_mlp_forward(&p->progress, &p->params, &r->progress);
    for (size_t view = 0; view < (size_t)r->progress.rows; view++)
        memcpy(r->core.input + view * AS_CORE_WIDTH + AS_CODE, r->progress.output + view * AS_CODE,
               FLOATS(AS_CODE));
    as_lstm_forward(&p->core, &p->params, &r->core);
    memcpy(r->critic.input, r->core.output, FLOATS(r->critic.rows) * AS_CORE_WIDTH);
    as_mlp_forward(&p->critic, &p->params, &r->critic);
}

static void pair_up(struct as_impala_loss *r, struct strand s)
{
    const float *codes = r->codes.encoder.output, *blank = codes + r->tables.ndistinct * AS_CODE;
    for (ptrdiff_t t = s.first; t < r->length; t++) {
        if (s.moves[t].progress == 0)
            memset(r->sums, 0, FLOATS(r->ndevices * AS_CODE));
        for (size_t d = 0; t >= 0 && d < (size_t)r->ndevices; d++)
            as_policy_scorer_input(r->scorer.input + (choice_at(r, s, t) + d) * AS_SCORER_INPUTS,
                    r->core.output + view_at(r, s, t) * AS_CORE_WIDTH, blank, r->sums + d * AS_CODE,
                    r->device.output + (choice_at(r, s, t) + d) * AS_CODE);
        as_code_add(r->sums + s.moves[t].device * AS_CODE, codes + code_at(s, t));
    }
}

static void run_scorer(struct as_impala_loss *r)
{
    const struct as_policy *p = r->policy;
    for (int u = 0; u < r->count; u++)
        memcpy(r->device.input + strand_of(r, u).choice * AS_DEVICE_INPUTS, r->unrolls[u].inputs,
               FLOATS(r->length * r->ndevices) * AS_DEVICE_INPUTS);
    as_mlp_forward(&p->device, &p->params, &r->device);
    for (int u = 0; u < r->count; u++)
        pair_up(r, strand_of(r, u));
    as_mlp_forward(&p->scorer, &p->params, &r->scorer);
}

static void find_loss(struct as_impala_loss *r, int u, const struct as_loss_settings *settings,
                      struct as_losses *losses)
{
    const struct strand s = strand_of(r, u);
    struct as_vtrace trace = {settings, losses, r->critic.output[view_at(r, s, r->length)]};
    r->critic.output_gradient[view_at(r, s, r->length)] = 0;
    for (int t = r->length - 1; t >= 0; t--) {
        const struct as_vtrace_step step = {
            .nactions = r->ndevices,
            .action = s.moves[t].device,
            .behaviour = r->unrolls[u].logits + t * r->ndevices,
            .logits = r->scorer.output + choice_at(r, s, t),
            .value = r->critic.output[view_at(r, s, t)],
            .reward = s.moves[t].reward,
            .ends = s.moves[t].ends,
        };
        r->critic.output_gradient[view_at(r, s, t)] =
            (float)as_vtrace_backward(&trace, &step, r->scorer.output_gradient + choice_at(r, s, t))
                .value_gradient;
    }
}

/* pair_up backwards. A code is in its device's sum at every later step of the episode, so going
 * back in time, `sums` gathers what each device's sum has been owed. */
static void unpair(struct as_impala_loss *r, struct strand s)
{
    float *codes = r->codes.encoder.output_gradient, *blank = codes + r->tables.ndistinct * AS_CODE;
    for (ptrdiff_t t = r->length - 1; t >= s.first; t--) {
        if (s.moves[t].ends || t == r->length - 1)
            memset(r->sums, 0, FLOATS(r->ndevices * AS_CODE));
        as_code_add(codes + code_at(s, t), r->sums + s.moves[t].device * AS_CODE);
        for (size_t d = 0; t >= 0 && d < (size_t)r->ndevices; d++) {
            const size_t choice = choice_at(r, s, t) + d;
            const float *pair = r->scorer.input + choice * AS_SCORER_INPUTS;
            const float *by_pair = r->scorer.input_gradient + choice * AS_SCORER_INPUTS;
            float *by_s = r->core.output_gradient + view_at(r, s, t) * AS_CORE_WIDTH, by_a[AS_CORE_WIDTH];
            for (int i = 0; i < AS_CORE_WIDTH; i++) {
                by_s[i] += by_pair[i] + by_pair[2 * AS_CORE_WIDTH + i] * pair[AS_CORE_WIDTH + i];
                by_a[i] = by_pair[AS_CORE_WIDTH + i] + by_pair[2 * AS_CORE_WIDTH + i] * pair[i];
            }
            as_code_add(r->sums + d * AS_CODE, by_a);
            as_code_add(blank, by_a);
            memcpy(r->device.output_gradient + choice * AS_CODE, by_a + AS_CODE, FLOATS(AS_CODE));
        }
    }
}

static void go_back(struct as_impala_loss *r)
{
    struct as_policy *p = r->policy;
    as_mlp_backward(&p->scorer, &p->params, &r->scorer);
    as_mlp_backward(&p->critic, &p->params, &r->critic);
    memcpy(r->core.output_gradient, r->critic.input_gradient, FLOATS(r->critic.rows) * AS_CORE_WIDTH);
    memset(r->codes.encoder.output_gradient, 0, FLOATS(r->codes.encoder.rows) * AS_CODE);
    for (int u = 0; u < r->count; u++)
        unpair(r, strand_of(r, u));
    as_mlp_backward(&p->device, &p->params, &r->device);
    as_lstm_backward(&p->core, &p->params, &r->core);

    for (int u = 0; u < r->count; u++) {
        const struct strand s = strand_of(r, u);
        for (int t = 0; t <= r->length; t++) {
            const float *by_input = r->core.input_gradient + view_at(r, s, t) * AS_CORE_WIDTH;
            as_code_add(r->codes.encoder.output_gradient + code_at(s, t), by_input);
            memcpy(r->progress.output_gradient + view_at(r, s, t) * AS_CODE, by_input + AS_CODE,
                   FLOATS(AS_CODE));
        }
    }
    as_mlp_backward(&p->progress, &p->params, &r->progress);
    as_mlp_backward(&p->cost.encoder, &p->params, &r->codes.encoder);
}

bool as_impala_loss(struct as_impala_loss *r, const struct as_unroll *unrolls, int count,
               const struct as_loss_settings *settings, struct as_losses *losses,
               struct as_error *err)
{
    const struct as_policy *p = r->policy;
    r->unrolls = unrolls;
    r->count = count;
    r->length = unrolls->length;
    r->ndevices = unrolls->ndevices;
    as_row_batch_clear(&r->tables);
    for (const struct as_unroll *u = unrolls; u < unrolls + count; u++)
        for (size_t m = 0; m <= u->earlier + (size_t)r->length; m++)
            if (!as_row_batch_add(&r->tables, &u->moves[m].row, 1, err))
                return false;
    if (!as_sum_net_forward(&p->cost, &p->params, &p->scale, &r->tables, &r->codes, err) ||
        !as_dense_lay_out(p->params.dense, &r->memory, carve, r, err))
        return false;

    run_core(r);
    run_scorer(r);
    for (int u = 0; u < count; u++)
        find_loss(r, u, settings, losses);
    go_back(r);
    return true;
}

void as_impala_loss_free(struct as_impala_loss *replay)
{
    if (replay->policy) {
        as_buffer_free(replay->policy->params.dense->backend, &replay->memory);
        as_sum_pass_free(&replay->codes, replay->policy->params.dense);
    }
    as_row_batch_free(&replay->tables);
    *replay = (struct as_impala_loss){0};
}
