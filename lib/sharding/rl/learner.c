/* Data-parallel optimizer steps for the policy, and regression steps for its cost head. */
#include "sharding/rl/learner.h"

#include <math.h>
#include <stdlib.h>

enum { COST_BATCH = 512 };

/* One thread's slice of a batch. Thread 0 works on the policy itself. The others work on copies,
 * whose gradients are then added to the policy's. */
struct as_learner_thread {
    struct as_impala_loss loss;
    struct as_policy copy;
    const struct as_unroll *unrolls;
    int count;
    struct as_losses losses;
    bool ok;
    struct as_error error;
};

bool as_learner_create(struct as_learner *l, const struct as_train_options *options,
                       struct as_policy *policy, const struct as_feature_matrix *rows,
                       struct as_error *err)
{
    const int nthreads = (int)AS_MIN(options->learner_threads, options->batch_size);
    *l = (struct as_learner){.options = options, .policy = policy, .loads = {.rows = rows}};
    bool ok = as_adam_create(&l->adam, &policy->params, err) && AS_NEW(l->threads, nthreads, err) &&
              (l->thread_pool = as_thread_pool_create(nthreads, err));
    for (; ok && l->nthreads < nthreads; l->nthreads++) {
        struct as_learner_thread *thread = &l->threads[l->nthreads];
        thread->loss = (struct as_impala_loss){.policy = l->nthreads ? &thread->copy : policy,
                                               .tables = {.rows = rows}};
        ok = l->nthreads == 0 || as_policy_clone(&thread->copy, policy, err);
    }
    return ok;
}

void as_learner_free(struct as_learner *l)
{
    as_thread_pool_free(l->thread_pool);
    for (int i = 0; i < l->nthreads; i++) {
        as_impala_loss_free(&l->threads[i].loss);
        as_policy_free(&l->threads[i].copy);
    }
    if (l->policy)
        as_deepsets_activations_free(&l->costs, l->policy->params.dense);
    free(l->threads);
    as_load_batch_free(&l->loads);
    as_replay_buffer_free(&l->replay_buffer);
    as_adam_free(&l->adam);
    *l = (struct as_learner){0};
}

/* The learning rate decays linearly, to 0 at the last step. */
static double learning_rate(const struct as_learner *l)
{
    const int64_t total = l->options->total_steps;
    return l->options->learning_rate * (1 - (double)AS_MIN(l->steps, total) / (double)total);
}

static void backward_slice(void *context, size_t job, int member)
{
    const struct as_learner *l = context;
    struct as_learner_thread *thread = &l->threads[job];
    (void)member;
    if (job > 0)
        as_params_copy(&thread->copy.params, &l->policy->params);
    thread->losses = (struct as_losses){0};
    thread->ok = as_impala_loss_backward(&thread->loss, thread->unrolls, thread->count,
                                         &l->options->loss, &thread->losses, &thread->error);
}

static bool step_policy(struct as_learner *l, const struct as_unroll *batch,
                        struct as_learner_stats *update, struct as_error *err)
{
    const int64_t count = l->options->batch_size;
    for (int i = 0; i < l->nthreads; i++) {
        l->threads[i].unrolls = batch + count * i / l->nthreads;
        l->threads[i].count = (int)(count * (i + 1) / l->nthreads - count * i / l->nthreads);
    }
    as_thread_pool_on_each(l->thread_pool, backward_slice, l);
    for (struct as_learner_thread *thread = l->threads; thread < l->threads + l->nthreads;
         thread++) {
        if (!thread->ok) {
            *err = thread->error;
            return false;
        }
        if (thread > l->threads)
            as_params_merge_gradients(&l->policy->params, &thread->copy.params);
        update->losses.policy += thread->losses.policy;
        update->losses.baseline += thread->losses.baseline;
        update->losses.entropy += thread->losses.entropy;
    }
    update->learning_rate = learning_rate(l);
    return as_adam_step(&l->adam, update->learning_rate, l->options->grad_norm_clipping, err);
}

/* One step on the cost head's mean squared error, over loads sampled from the replay buffer. */
static bool step_cost(struct as_learner *l, struct as_random *random, double *loss,
                      struct as_error *err)
{
    struct as_policy *p = l->policy;
    double targets[COST_BATCH];
    as_load_batch_clear(&l->loads);
    for (int i = 0; i < COST_BATCH; i++) {
        const struct as_timed_load *load =
            as_replay_buffer_at(&l->replay_buffer, as_random_below(random, l->replay_buffer.count));
        targets[i] = load->ms / p->unit_ms;
        if (!as_load_batch_add(&l->loads, load->rows, load->count, err))
            return false;
    }
    if (!as_deepsets_forward(&p->cost, &p->params, &p->scale, &l->loads, &l->costs, err))
        return false;
    *loss = 0;
    for (int i = 0; i < COST_BATCH; i++) {
        const double residual = l->costs.head.output[i] - targets[i];
        l->costs.head.output_gradient[i] = (float)(2 * residual / COST_BATCH);
        *loss += residual * residual * p->unit_ms * p->unit_ms / COST_BATCH;
    }
    as_deepsets_backward(&p->cost, &p->params, &l->loads, &l->costs);
    return as_adam_step(&l->adam, learning_rate(l), l->options->grad_norm_clipping, err);
}

bool as_learner_update(struct as_learner *l, struct as_unroll *batch,
                       struct as_learner_stats *update, struct as_error *err)
{
    const struct as_train_options *o = l->options;
    *update = (struct as_learner_stats){.cost_loss = NAN};
    if (!step_policy(l, batch, update, err))
        return false;
    for (struct as_unroll *u = batch; u < batch + o->batch_size; u++) {
        update->stats.episodes += u->stats.episodes;
        update->stats.over_limit += u->stats.over_limit;
        update->stats.returns += u->stats.returns;
        update->stats.balance += u->stats.balance;
        update->stats.max_ms += u->stats.max_ms;
        if (!as_replay_buffer_drain(&l->replay_buffer, &u->loads, err))
            return false;
    }
    l->steps += o->batch_size * o->unroll_length;
    l->episodes += (int64_t)update->stats.episodes;
    l->updates++;

    struct as_random random =
        as_random_stream(as_hash(o->seed, (uint64_t)l->updates), "cost steps");
    const bool learns_cost =
        l->policy->uses_cost && (int64_t)l->replay_buffer.count > o->min_buf_size;
    for (int64_t i = 0; learns_cost && i < o->cost_updates; i++)
        if (!step_cost(l, &random, &update->cost_loss, err))
            return false;
    return true;
}
