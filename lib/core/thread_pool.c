#include "core/thread_pool.h"

#include "core/alloc.h"
#include "core/machine.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Waking a sleeping thread can take longer than a whole kernel, so a waiter polls this long. */
#define POLL_SECONDS 500e-6

struct member {
    struct as_thread_pool *team;
    pthread_t thread;
    int number;
};

struct as_thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_size_t calls, answers; /* calls made, and members' completions of them */
    atomic_size_t next_job;
    as_job *job; /* NULL sends the members home */
    void *context;
    size_t count;
    bool one_each;
    int size;
    struct member members[];
};

static void advance(struct as_thread_pool *team, atomic_size_t *counter)
{
    pthread_mutex_lock(&team->lock);
    atomic_fetch_add(counter, 1);
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

static void await(struct as_thread_pool *team, const atomic_size_t *counter, size_t target)
{
    for (double deadline = as_now() + POLL_SECONDS; as_now() < deadline; sched_yield())
        if (atomic_load(counter) >= target)
            return;
    pthread_mutex_lock(&team->lock);
    while (atomic_load(counter) < target)
        pthread_cond_wait(&team->changed, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

static void work(struct as_thread_pool *team, int member)
{
    if (team->one_each) {
        team->job(team->context, (size_t)member, member);
        return;
    }
    for (size_t job; (job = atomic_fetch_add(&team->next_job, 1)) < team->count;)
        team->job(team->context, job, member);
}

static void *serve(void *argument)
{
    const struct member *member = argument;
    struct as_thread_pool *team = member->team;
    for (size_t call = 1;; call++) {
        await(team, &team->calls, call);
        if (!team->job)
            return NULL;
        work(team, member->number);
        advance(team, &team->answers);
    }
}

static void run(struct as_thread_pool *team, as_job *job, void *context, size_t count, bool one_each)
{
    team->job = job;
    team->context = context;
    team->count = count;
    team->one_each = one_each;
    atomic_store(&team->next_job, 0);
    advance(team, &team->calls);
    work(team, 0);
    await(team, &team->answers, atomic_load(&team->calls) * (size_t)(team->size - 1));
}

void as_thread_pool_for(struct as_thread_pool *team, as_job *job, void *context, size_t count)
{
    run(team, job, context, count, false);
}

void as_thread_pool_on_each(struct as_thread_pool *team, as_job *job, void *context)
{
    run(team, job, context, 0, true);
}

struct as_thread_pool *as_thread_pool_create(int members, struct as_error *err)
{
    struct as_thread_pool *team = as_alloc(sizeof *team + (size_t)members * sizeof *team->members, 1, err);
    if (!team)
        return NULL;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->changed, NULL);
    for (team->size = 1; team->size < members; team->size++) {
        struct member *member = &team->members[team->size];
        *member = (struct member){.team = team, .number = team->size};
        if ((errno = pthread_create(&member->thread, NULL, serve, member)) != 0) {
            as_error_set_errno(err, "cannot start thread %d of %d", team->size + 1, members);
            as_thread_pool_free(team);
            return NULL;
        }
    }
    return team;
}

void as_thread_pool_free(struct as_thread_pool *team)
{
    if (!team)
        return;
    team->job = NULL;
    advance(team, &team->calls);
    for (int i = 1; i < team->size; i++)
        pthread_join(team->members[i].thread, NULL);
    pthread_cond_destroy(&team->changed);
    pthread_mutex_destroy(&team->lock);
    free(team);
}
