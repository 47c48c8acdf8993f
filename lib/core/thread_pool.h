/* A team of threads that works through numbered jobs. The caller is member 0, so a team of one
 * starts no thread. One caller at a time. */
#ifndef AS_CORE_THREAD_POOL_H
#define AS_CORE_THREAD_POOL_H

#include "core/error.h"

#define AS_MAX_THREADS 1024

struct as_thread_pool;
typedef void as_job(void *context, size_t job, int member);

struct as_thread_pool *as_thread_pool_create(int members, struct as_error *err);
void as_thread_pool_free(struct as_thread_pool *team);

/* Runs jobs 0 to count-1, each on whichever member is free, and waits for all. */
void as_thread_pool_for(struct as_thread_pool *team, as_job *job, void *context, size_t count);

/* Runs the job once on every member, numbered by that member, and waits for all. */
void as_thread_pool_on_each(struct as_thread_pool *team, as_job *job, void *context);

#endif
