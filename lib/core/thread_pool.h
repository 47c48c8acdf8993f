/* A pool of worker threads that runs numbered jobs. The calling thread is worker 0, so a pool of
 * one starts no thread. Only one thread may call a pool at a time. */
#ifndef AS_CORE_THREAD_POOL_H
#define AS_CORE_THREAD_POOL_H

#include "core/error.h"

#define AS_MAX_THREADS 1024

struct as_thread_pool;
typedef void as_job_fn(void *context, size_t job, int worker);

struct as_thread_pool *as_thread_pool_create(int nworkers, struct as_error *err);
void as_thread_pool_free(struct as_thread_pool *pool);

/* A parallel for: runs jobs 0 to count-1, each on whichever worker is free, and waits for all. */
void as_thread_pool_for(struct as_thread_pool *pool, as_job_fn *job, void *context, size_t count);

/* Runs the job once on every worker, with job == worker, and waits for all. */
void as_thread_pool_on_each(struct as_thread_pool *pool, as_job_fn *job, void *context);

#endif
