#include "sharding/rl/actor_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct worker {
    struct as_actor actor;
    struct as_actor_pool *crew;
    pthread_t thread;
};

struct as_actor_pool {
    const struct as_train_options *options;
    const struct as_policy *policy;
    struct as_reward_source *judge;
    struct worker *workers;
    size_t nworkers, nstarted;

    /* One array: the learner's batch, the queue, and each worker's own. They move by swapping. */
    struct as_unroll *unrolls;
    size_t nunrolls, batch, room;

    pthread_mutex_t lock; /* of all that follows, and of the queue */
    pthread_cond_t changed;
    struct as_params published;
    size_t first, waiting;
    atomic_int is_over;
    struct as_error cause; /* if an actor ended it */
};

struct as_actor_pool *as_actor_pool_create(const struct as_train_options *options,
                               const struct as_policy *policy, const struct as_task_set *course,
                               struct as_reward_source *judge, struct as_error *err)
{
    const size_t nworkers = (size_t)as_reward_source_num_actors(judge), batch = (size_t)options->batch_size;
    struct as_actor_pool *c;
    if (!AS_NEW(c, 1, err))
        return NULL;
    *c = (struct as_actor_pool){options,
                          policy,
                          judge,
                          .batch = batch,
                          .room = 2 * batch + 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    c->nunrolls = batch + (nworkers > 1 ? c->room + nworkers : 0);
    bool ok = AS_NEW(c->workers, nworkers, err) &&
              as_params_clone(&c->published, &policy->params, err) &&
              (c->unrolls = as_unrolls_create(c->nunrolls, (int)options->unroll_length,
                                              (int)options->ndevices, err));
    for (; ok && c->nworkers < nworkers; c->nworkers++) {
        c->workers[c->nworkers].crew = c;
        ok = as_actor_create(&c->workers[c->nworkers].actor, (int)c->nworkers, policy, course,
                             judge, options->seed, err);
    }
    if (!ok)
        as_actor_pool_free(c);
    return ok ? c : NULL;
}

void as_actor_pool_free(struct as_actor_pool *c)
{
    if (!c)
        return;
    pthread_mutex_lock(&c->lock);
    c->is_over = true;
    pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->lock);
    for (size_t i = 0; i < c->nworkers; i++) {
        if (i < c->nstarted)
            pthread_join(c->workers[i].thread, NULL);
        as_actor_free(&c->workers[i].actor);
    }
    as_unrolls_free(c->unrolls, c->nunrolls);
    as_params_free(&c->published);
    free(c->workers);
    free(c);
}

struct as_actor *as_actor_pool_single_actor(struct as_actor_pool *c)
{
    return c->nworkers == 1 ? &c->workers->actor : NULL;
}

void as_actor_pool_reseed(struct as_actor_pool *c, int64_t step)
{
    for (struct worker *w = c->workers; w < c->workers + c->nworkers; w++)
        w->actor.random.state = as_hash(w->actor.random.state, (uint64_t)step);
}

static void swap_with_queue(struct as_actor_pool *c, struct as_unroll *unroll, size_t place)
{
    struct as_unroll *slot = &c->unrolls[c->batch + (c->first + place) % c->room], held = *slot;
    *slot = *unroll;
    *unroll = held;
    pthread_cond_broadcast(&c->changed);
}

static enum as_next play(struct as_actor_pool *c, struct as_actor *actor, struct as_unroll *unroll,
                         struct as_error *err)
{
    /* A predicted batch takes a moment, and finishing it lets a resumed run repeat an unbroken one.
     */
    const bool is_slow = c->options->reward == AS_REWARD_MEASURED;
    const atomic_int *const stops[] = {&c->is_over, is_slow ? c->options->stop : NULL};
    as_reward_source_lock_shared(c->judge);
    pthread_mutex_lock(&c->lock);
    as_params_copy(&actor->policy.params, &c->published);
    pthread_mutex_unlock(&c->lock);
    const enum as_next next = as_actor_rollout(actor, unroll, stops, err);
    as_reward_source_unlock_shared(c->judge);
    if (next == AS_NEXT_FAILED)
        as_error_prefix(err, "actor %d failed", actor->number);
    return next;
}

static void *work(void *context)
{
    struct worker *w = context;
    struct as_actor_pool *c = w->crew;
    struct as_unroll *own = &c->unrolls[c->batch + c->room + (size_t)w->actor.number];
    struct as_error err;
    for (enum as_next next = AS_NEXT_ITEM; next == AS_NEXT_ITEM && !c->is_over;) {
        next = play(c, &w->actor, own, &err);
        pthread_mutex_lock(&c->lock);
        while (next == AS_NEXT_ITEM && c->waiting == c->room && !c->is_over)
            pthread_cond_wait(&c->changed, &c->lock);
        if (next == AS_NEXT_ITEM && !c->is_over)
            swap_with_queue(c, own, c->waiting++);
        if (next == AS_NEXT_FAILED && !c->is_over) {
            c->cause = err;
            c->is_over = true;
            pthread_cond_broadcast(&c->changed);
        }
        pthread_mutex_unlock(&c->lock);
    }
    return NULL;
}

/* A signal handler cannot wake a condition, so the wait looks up now and then. */
static void wait_briefly(struct as_actor_pool *c)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 200000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&c->changed, &c->lock, &until);
}

static enum as_next take(struct as_actor_pool *c, struct as_unroll *unroll, struct as_error *err)
{
    for (int code; c->nstarted < c->nworkers; c->nstarted++) {
        struct worker *w = &c->workers[c->nstarted];
        if ((code = pthread_create(&w->thread, NULL, work, w)) != 0) {
            as_error_set(err, AS_TOO_LARGE, "cannot start actor %zu: %s", c->nstarted,
                         strerror(code));
            return AS_NEXT_FAILED;
        }
    }
    pthread_mutex_lock(&c->lock);
    while (c->waiting == 0 && !c->is_over && !*c->options->stop)
        wait_briefly(c);
    const enum as_next next = c->is_over ? AS_NEXT_FAILED : c->waiting ? AS_NEXT_ITEM : AS_NEXT_END;
    if (next == AS_NEXT_FAILED)
        *err = c->cause;
    if (next == AS_NEXT_ITEM) {
        swap_with_queue(c, unroll, 0);
        c->first++;
        c->waiting--;
    }
    pthread_mutex_unlock(&c->lock);
    return next;
}

enum as_next as_actor_pool_collect(struct as_actor_pool *c, struct as_unroll **batch, struct as_error *err)
{
    enum as_next next = *c->options->stop ? AS_NEXT_END : AS_NEXT_ITEM;
    struct as_actor *soloist = as_actor_pool_single_actor(c);
    as_reward_source_lock_shared(c->judge);
    pthread_mutex_lock(&c->lock);
    as_params_copy(&c->published, &c->policy->params);
    pthread_mutex_unlock(&c->lock);
    as_reward_source_unlock_shared(c->judge);
    for (size_t i = 0; i < c->batch && next == AS_NEXT_ITEM; i++)
        next = soloist ? play(c, soloist, &c->unrolls[i], err) : take(c, &c->unrolls[i], err);
    *batch = c->unrolls;
    return next;
}
