/* Actor threads that feed the learner through a bounded queue. */
#include "sharding/rl/actor_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct actor_thread {
    struct as_actor actor;
    struct as_actor_pool *actor_pool;
    pthread_t thread;
};

struct as_actor_pool {
    const struct as_train_options *options;
    const struct as_policy *policy;
    struct as_reward_source *rewards;
    struct actor_thread *threads;
    size_t nthreads, nstarted;

    /* One array holds the learner's batch, the circular queue, and one unroll for each actor
     * thread. Unrolls move between them by swapping, so their buffers are never copied. */
    struct as_unroll *unrolls;
    size_t nunrolls, batch_size, queue_size;

    pthread_mutex_t lock; /* guards the queue and the fields below */
    pthread_cond_t changed;
    struct as_params published;
    size_t head, queued;
    atomic_int is_stopping;
    struct as_error error; /* set if a failed actor stopped the pool */
};

struct as_actor_pool *as_actor_pool_create(const struct as_train_options *options,
                                           const struct as_policy *policy,
                                           const struct as_task_set *task_set,
                                           struct as_reward_source *rewards, struct as_error *err)
{
    const size_t nthreads = (size_t)as_reward_source_num_actors(rewards),
                 batch_size = (size_t)options->batch_size;
    struct as_actor_pool *pool;
    if (!AS_NEW(pool, 1, err))
        return NULL;
    *pool = (struct as_actor_pool){.options = options,
                                   .policy = policy,
                                   .rewards = rewards,
                                   .batch_size = batch_size,
                                   .queue_size = 2 * batch_size + 1,
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};
    pool->nunrolls = batch_size + (nthreads > 1 ? pool->queue_size + nthreads : 0);
    bool ok = AS_NEW(pool->threads, nthreads, err) &&
              as_params_clone(&pool->published, &policy->params, err) &&
              (pool->unrolls = as_unrolls_create(pool->nunrolls, (int)options->unroll_length,
                                                 (int)options->ndevices, err));
    for (; ok && pool->nthreads < nthreads; pool->nthreads++) {
        pool->threads[pool->nthreads].actor_pool = pool;
        ok = as_actor_create(&pool->threads[pool->nthreads].actor, (int)pool->nthreads, policy,
                             task_set, rewards, options->seed, err);
    }
    if (!ok)
        as_actor_pool_free(pool);
    return ok ? pool : NULL;
}

void as_actor_pool_free(struct as_actor_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->nthreads; i++) {
        if (i < pool->nstarted)
            pthread_join(pool->threads[i].thread, NULL);
        as_actor_free(&pool->threads[i].actor);
    }
    as_unrolls_free(pool->unrolls, pool->nunrolls);
    as_params_free(&pool->published);
    free(pool->threads);
    free(pool);
}

struct as_actor *as_actor_pool_single_actor(struct as_actor_pool *pool)
{
    return pool->nthreads == 1 ? &pool->threads->actor : NULL;
}

void as_actor_pool_reseed(struct as_actor_pool *pool, int64_t step)
{
    for (struct actor_thread *t = pool->threads; t < pool->threads + pool->nthreads; t++)
        t->actor.random.state = as_hash(t->actor.random.state, (uint64_t)step);
}

static void swap_with_queue(struct as_actor_pool *pool, struct as_unroll *unroll, size_t position)
{
    struct as_unroll *queue = pool->unrolls + pool->batch_size;
    struct as_unroll *slot = &queue[(pool->head + position) % pool->queue_size], saved = *slot;
    *slot = *unroll;
    *unroll = saved;
    pthread_cond_broadcast(&pool->changed);
}

static enum as_next rollout(struct as_actor_pool *pool, struct as_actor *actor,
                            struct as_unroll *unroll, struct as_error *err)
{
    /* With predicted rewards a batch is quick, so an interrupt lets it finish. A resumed run
     * then matches an uninterrupted one exactly. */
    const bool is_slow = pool->options->reward == AS_REWARD_MEASURED;
    const atomic_int *const stops[] = {&pool->is_stopping, is_slow ? pool->options->stop : NULL};
    as_reward_source_lock_shared(pool->rewards);
    pthread_mutex_lock(&pool->lock);
    as_params_copy(&actor->policy.params, &pool->published);
    pthread_mutex_unlock(&pool->lock);
    const enum as_next next = as_actor_rollout(actor, unroll, stops, err);
    as_reward_source_unlock_shared(pool->rewards);
    if (next == AS_NEXT_FAILED)
        as_error_prefix(err, "actor %d failed", actor->number);
    return next;
}

static void *run_actor_thread(void *context)
{
    struct actor_thread *t = context;
    struct as_actor_pool *pool = t->actor_pool;
    struct as_unroll *unroll =
        &pool->unrolls[pool->batch_size + pool->queue_size + (size_t)t->actor.number];
    struct as_error err;
    for (enum as_next next = AS_NEXT_ITEM; next == AS_NEXT_ITEM && !pool->is_stopping;) {
        next = rollout(pool, &t->actor, unroll, &err);
        pthread_mutex_lock(&pool->lock);
        while (next == AS_NEXT_ITEM && pool->queued == pool->queue_size && !pool->is_stopping)
            pthread_cond_wait(&pool->changed, &pool->lock);
        if (next == AS_NEXT_ITEM && !pool->is_stopping)
            swap_with_queue(pool, unroll, pool->queued++);
        if (next == AS_NEXT_FAILED && !pool->is_stopping) {
            pool->error = err;
            pool->is_stopping = true;
            pthread_cond_broadcast(&pool->changed);
        }
        pthread_mutex_unlock(&pool->lock);
    }
    return NULL;
}

/* A signal handler cannot signal a condition variable, so waits time out to poll the stop flag. */
static void wait_briefly(struct as_actor_pool *pool)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 200000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&pool->changed, &pool->lock, &until);
}

static enum as_next dequeue(struct as_actor_pool *pool, struct as_unroll *unroll,
                            struct as_error *err)
{
    for (int code; pool->nstarted < pool->nthreads; pool->nstarted++) {
        struct actor_thread *t = &pool->threads[pool->nstarted];
        if ((code = pthread_create(&t->thread, NULL, run_actor_thread, t)) != 0) {
            as_error_set(err, AS_TOO_LARGE, "cannot start actor %zu: %s", pool->nstarted,
                         strerror(code));
            return AS_NEXT_FAILED;
        }
    }
    pthread_mutex_lock(&pool->lock);
    while (pool->queued == 0 && !pool->is_stopping && !*pool->options->stop)
        wait_briefly(pool);
    const enum as_next next = pool->is_stopping ? AS_NEXT_FAILED
                              : pool->queued    ? AS_NEXT_ITEM
                                                : AS_NEXT_END;
    if (next == AS_NEXT_FAILED)
        *err = pool->error;
    if (next == AS_NEXT_ITEM) {
        swap_with_queue(pool, unroll, 0);
        pool->head++;
        pool->queued--;
    }
    pthread_mutex_unlock(&pool->lock);
    return next;
}

enum as_next as_actor_pool_collect(struct as_actor_pool *pool, struct as_unroll **batch,
                                   struct as_error *err)
{
    enum as_next next = *pool->options->stop ? AS_NEXT_END : AS_NEXT_ITEM;
    struct as_actor *single_actor = as_actor_pool_single_actor(pool);
    as_reward_source_lock_shared(pool->rewards);
    pthread_mutex_lock(&pool->lock);
    as_params_copy(&pool->published, &pool->policy->params);
    pthread_mutex_unlock(&pool->lock);
    as_reward_source_unlock_shared(pool->rewards);
    for (size_t i = 0; i < pool->batch_size && next == AS_NEXT_ITEM; i++)
        next = single_actor ? rollout(pool, single_actor, &pool->unrolls[i], err)
                            : dequeue(pool, &pool->unrolls[i], err);
    *batch = pool->unrolls;
    return next;
}
