#include "sharding/rl/learner.h"

#include <math.h>
#include <stdlib.h>

enum { COST_BATCH = 512 };

/* The first works on the policy itself, and each other on a copy. */
struct as_share {
    struct as_impala_loss replay;
    struct as_policy copy;
    const struct as_unroll *unrolls;
    int count;
    struct as_losses losses;
    bool ok;
    struct as_error error;
};

bool as_learner_create(struct as_learner *l, const struct as_train_options *options,
                       struct as_policy *policy, const struct as_rows *rows, struct as_error *err)
{
    const int nshares = (int)AS_MIN(options->learner_threads, options->batch_size);
    *l = (struct as_learner){options, policy, .loads = {rows}};
    bool ok = as_adam_create(&l->adam, &policy->params, err) && AS_NEW(l->shares, nshares, err) &&
              (l->team = as_team_create(nshares, err));
    for (; ok && l->nshares < nshares; l->nshares++) {
        struct as_share *share = &l->shares[l->nshares];
        share->replay = (struct as_impala_loss){l->nshares ? &share->copy : policy, {rows}};
        ok = l->nshares == 0 || as_policy_clone(&share->copy, policy, err);
    }
    return ok;
}

void as_learner_free(struct as_learner *l)
{
    as_team_free(l->team);
    for (int i = 0; i < l->nshares; i++) {
        as_impala_loss_free(&l->shares[i].replay);
        as_policy_free(&l->shares[i].copy);
    }
    if (l->policy)
        as_sum_pass_free(&l->costs, l->policy->params.dense);
    free(l->shares);
    as_row_batch_free(&l->loads);
    as_replay_buffer_free(&l->ring);
    as_adam_free(&l->adam);
    *l = (struct as_learner){0};
}

/* It falls in a straight line, to 0 at the last step. */
static double learning_rate(const struct as_learner *l)
{
    const int64_t total = l->options->total_steps;
    return l->options->learning_rate * (1 - (double)AS_MIN(l->steps, total) / (double)total);
}

static void replay_share(void *context, size_t job, int member)
{
    const struct as_learner *l = context;
    struct as_share *s = &l->shares[job];
    (void)member;
    if (job > 0)
        as_params_copy(&s->copy.params, &l->policy->params);
    s->losses = (struct as_losses){0};
    s->ok = as_impala_loss(&s->replay, s->unrolls, s->count, &l->options->loss, &s->losses, &s->error);
}

static bool step_policy(struct as_learner *l, const struct as_unroll *batch,
                        struct as_update *update, struct as_error *err)
{
    const int64_t count = l->options->batch_size;
    for (int i = 0; i < l->nshares; i++) {
        l->shares[i].unrolls = batch + count * i / l->nshares;
        l->shares[i].count = (int)(count * (i + 1) / l->nshares - count * i / l->nshares);
    }
    as_team_each(l->team, replay_share, l);
    for (struct as_share *s = l->shares; s < l->shares + l->nshares; s++) {
        if (!s->ok) {
            *err = s->error;
            return false;
        }
        if (s > l->shares)
            as_params_merge_gradients(&l->policy->params, &s->copy.params);
        update->losses.policy += s->losses.policy;
        update->losses.baseline += s->losses.baseline;
        update->losses.entropy += s->losses.entropy;
    }
    update->learning_rate = learning_rate(l);
    return as_adam_step(&l->adam, update->learning_rate, l->options->grad_norm_clipping, err);
}

static bool step_cost(struct as_learner *l, struct as_random *random, double *loss,
                      struct as_error *err)
{
    struct as_policy *p = l->policy;
    double targets[COST_BATCH];
    as_row_batch_clear(&l->loads);
    for (int i = 0; i < COST_BATCH; i++) {
        const struct as_timed_load *load =
            as_replay_buffer_at(&l->ring, as_random_below(random, l->ring.count));
        targets[i] = load->ms / p->unit_ms;
        if (!as_row_batch_add(&l->loads, load->rows, load->count, err))
            return false;
    }
    if (!as_sum_net_forward(&p->cost, &p->params, &p->scale, &l->loads, &l->costs, err))
        return false;
    *loss = 0;
    for (int i = 0; i < COST_BATCH; i++) {
        const double gap = l->costs.head.output[i] - targets[i];
        l->costs.head.output_gradient[i] = (float)(2 * gap / COST_BATCH);
        *loss += gap * gap * p->unit_ms * p->unit_ms / COST_BATCH;
    }
    as_sum_net_backward(&p->cost, &p->params, &l->loads, &l->costs);
    return as_adam_step(&l->adam, learning_rate(l), l->options->grad_norm_clipping, err);
}

bool as_learner_update(struct as_learner *l, struct as_unroll *batch, struct as_update *update,
                       struct as_error *err)
{
    const struct as_train_options *o = l->options;
    *update = (struct as_update){.cost_loss = NAN};
    if (!step_policy(l, batch, update, err))
        return false;
    for (struct as_unroll *u = batch; u < batch + o->batch_size; u++) {
        update->tally.episodes += u->tally.episodes;
        update->tally.overflows += u->tally.overflows;
        update->tally.returns += u->tally.returns;
        update->tally.balance += u->tally.balance;
        update->tally.slowest_ms += u->tally.slowest_ms;
        if (!as_replay_buffer_drain(&l->ring, &u->loads, err))
            return false;
    }
    l->steps += o->batch_size * o->unroll_length;
    l->episodes += (int64_t)update->tally.episodes;
    l->updates++;

    struct as_random random =
        as_random_stream(as_hash(o->seed, (uint64_t)l->updates), "cost steps");
    const bool learns_cost = l->policy->uses_cost && (int64_t)l->ring.count > o->min_buf_size;
    for (int64_t i = 0; learns_cost && i < o->cost_updates; i++)
        if (!step_cost(l, &random, &update->cost_loss, err))
            return false;
    return true;
}
