/* A fork-join thread pool. Each launch wakes every worker, and waits for all of them to finish. */
#include "core/thread_pool.h"

#include "core/alloc.h"
#include "core/machine.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Waking a sleeping thread can take longer than a whole kernel, so a waiter spins first. */
#define SPIN_SECONDS 500e-6

struct pool_worker {
    struct as_thread_pool *pool;
    pthread_t thread;
    int number;
};

struct as_thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_size_t launches, completions; /* both only grow; each worker completes every launch */
    atomic_size_t next_job;
    as_job_fn *job; /* NULL makes the workers exit */
    void *context;
    size_t count;
    bool once_per_worker;
    int size;
    struct pool_worker workers[];
};

static void increment_and_wake(struct as_thread_pool *pool, atomic_size_t *counter)
{
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(counter, 1);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

static void wait_for(struct as_thread_pool *pool, const atomic_size_t *counter, size_t target)
{
    for (double deadline = as_now() + SPIN_SECONDS; as_now() < deadline; sched_yield())
        if (atomic_load(counter) >= target)
            return;
    pthread_mutex_lock(&pool->lock);
    while (atomic_load(counter) < target)
        pthread_cond_wait(&pool->changed, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void run_jobs(struct as_thread_pool *pool, int worker)
{
    if (pool->once_per_worker) {
        pool->job(pool->context, (size_t)worker, worker);
        return;
    }
    for (size_t job; (job = atomic_fetch_add(&pool->next_job, 1)) < pool->count;)
        pool->job(pool->context, job, worker);
}

static void *worker_main(void *argument)
{
    const struct pool_worker *worker = argument;
    struct as_thread_pool *pool = worker->pool;
    for (size_t launch = 1;; launch++) {
        wait_for(pool, &pool->launches, launch);
        if (!pool->job)
            return NULL;
        run_jobs(pool, worker->number);
        increment_and_wake(pool, &pool->completions);
    }
}

static void launch_and_wait(struct as_thread_pool *pool, as_job_fn *job, void *context,
                            size_t count, bool once_per_worker)
{
    pool->job = job;
    pool->context = context;
    pool->count = count;
    pool->once_per_worker = once_per_worker;
    atomic_store(&pool->next_job, 0);
    increment_and_wake(pool, &pool->launches);
    run_jobs(pool, 0);
    wait_for(pool, &pool->completions, atomic_load(&pool->launches) * (size_t)(pool->size - 1));
}

void as_thread_pool_for(struct as_thread_pool *pool, as_job_fn *job, void *context, size_t count)
{
    launch_and_wait(pool, job, context, count, false);
}

void as_thread_pool_on_each(struct as_thread_pool *pool, as_job_fn *job, void *context)
{
    launch_and_wait(pool, job, context, 0, true);
}

struct as_thread_pool *as_thread_pool_create(int nworkers, struct as_error *err)
{
    struct as_thread_pool *pool =
        as_alloc(sizeof *pool + (size_t)nworkers * sizeof *pool->workers, 1, err);
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (pool->size = 1; pool->size < nworkers; pool->size++) {
        struct pool_worker *worker = &pool->workers[pool->size];
        *worker = (struct pool_worker){.pool = pool, .number = pool->size};
        if ((errno = pthread_create(&worker->thread, NULL, worker_main, worker)) != 0) {
            as_error_set_errno(err, "cannot start thread %d of %d", pool->size + 1, nworkers);
            as_thread_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void as_thread_pool_free(struct as_thread_pool *pool)
{
    if (!pool)
        return;
    pool->job = NULL;
    increment_and_wake(pool, &pool->launches);
    for (int i = 1; i < pool->size; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
