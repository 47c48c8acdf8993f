/* Computes rewards, by timing plans or by predicting their latencies. */
#include "sharding/rl/reward.h"

#include "core/unused_options.h"
#include "sharding/cost/model.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { DEFAULT_ROUNDS = 2 };

/* A reference plan is timed in full only once. After that, only the load closest to its mean is
 * timed, together with each plan. That load tracks changes in machine speed, so they cancel out
 * of the reward. */
struct reference_latency {
    double mean_ms;     /* 0 until known */
    int typical_device; /* the device whose latency is closest to the mean */
    double typical_ms;
};

/* A GPU, or the CPU, on which one plan at a time is timed. */
struct reward_timer {
    struct as_harness harness;
    struct as_index_cache index_cache;
};

struct as_reward_source {
    const struct as_train_options *options;
    const struct as_task_set *task_set;
    struct as_provenance provenance;
    int nactors;

    struct as_harness harness;
    struct reward_timer *timers;
    bool is_cpu_timed;
    pthread_rwlock_t cpu_lock;

    pthread_mutex_t lock; /* guards the two fields below */
    struct as_cost_model model;
    struct reference_latency *references;
};

static bool open_timers(struct as_reward_source *source, const struct as_observer *observer,
                        struct as_error *err)
{
    struct as_harness_options options = source->options->harness;
    if (!options.rounds && options.protocol == AS_PROTOCOL_INTERLEAVED)
        options.rounds = DEFAULT_ROUNDS;
    if (!as_harness_open(&source->harness, &options, observer, err) ||
        !AS_NEW(source->timers, source->harness.narenas, err))
        return false;
    const struct as_backend *backend = source->harness.arenas->backend;
    as_provenance_of_backend(&source->provenance, backend);
    source->is_cpu_timed = backend->threads > 0;
    if (!source->is_cpu_timed) {
        as_warn_unused(observer, AS_NAMES("num-actors"), "on GPUs, each of which has one actor");
        source->nactors = source->harness.narenas;
    }

    for (int i = 0; i < source->harness.narenas; i++) {
        struct reward_timer *timer = &source->timers[i];
        timer->harness = (struct as_harness){.arenas = &source->harness.arenas[i],
                                             .narenas = 1,
                                             .protocol = source->harness.protocol,
                                             .warmups = source->harness.warmups,
                                             .rounds = source->harness.rounds};
        timer->index_cache.observer = i == 0 ? observer : NULL;
        if (!(timer->harness.thread_pool = as_thread_pool_create(1, err)))
            return false;
    }
    return true;
}

static bool open_model(struct as_reward_source *source, const struct as_dense *dense,
                       const struct as_observer *observer, struct as_error *err)
{
    if (!as_cost_model_load(&source->model, dense, source->options->cost_model, err))
        return source->options->resume && as_fail_at(err, "the run's --cost-model");
    source->provenance = source->model.provenance;
    for (size_t i = 0; i < source->task_set->count; i++) {
        const struct as_task *task = &source->task_set->tasks[i]->task;
        if (!as_cost_check_mode(&source->model, task, err))
            return as_fail_at(err, "task %zu", i);
        as_cost_warn_mismatch(&source->model, task, NULL, observer);
    }
    return true;
}

struct as_reward_source *as_reward_source_open(const struct as_train_options *options,
                                               const struct as_task_set *task_set,
                                               const struct as_dense *dense,
                                               const struct as_observer *observer,
                                               struct as_error *err)
{
    struct as_reward_source *source;
    if (!AS_NEW(source, 1, err))
        return NULL;
    *source =
        (struct as_reward_source){.options = options,
                                  .task_set = task_set,
                                  .nactors = (int)AS_MAX(options->actors, 1),
                                  .cpu_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    bool ok = AS_NEW(source->references, task_set->count, err) &&
              (options->reward == AS_REWARD_PREDICTED ? open_model(source, dense, observer, err)
                                                      : open_timers(source, observer, err));
    for (size_t i = 0; ok && i < task_set->count; i++) {
        struct as_provenance task_conditions = source->provenance;
        as_provenance_of_task(i == 0 ? &source->provenance : &task_conditions,
                              &task_set->tasks[i]->task);
        ok = i == 0 || as_provenance_merge(&source->provenance, &task_conditions, err);
    }
    if (!ok)
        as_reward_source_close(source);
    return ok ? source : NULL;
}

void as_reward_source_close(struct as_reward_source *source)
{
    if (!source)
        return;
    for (int i = 0; source->timers && i < source->harness.narenas; i++) {
        as_index_cache_close(&source->timers[i].index_cache);
        as_thread_pool_free(source->timers[i].harness.thread_pool);
    }
    as_harness_close(&source->harness);
    as_cost_model_free(&source->model);
    free(source->timers);
    free(source->references);
    free(source);
}

int as_reward_source_num_actors(const struct as_reward_source *source)
{
    return source->nactors;
}

const char *as_reward_source_name(const struct as_reward_source *source)
{
    return !source->timers ? "predicted" : as_timings_key(source->harness.arenas->backend);
}

const struct as_provenance *as_reward_source_provenance(const struct as_reward_source *source)
{
    return &source->provenance;
}

void as_reward_source_lock_shared(struct as_reward_source *source)
{
    if (source->is_cpu_timed)
        pthread_rwlock_rdlock(&source->cpu_lock);
}

void as_reward_source_unlock_shared(struct as_reward_source *source)
{
    if (source->is_cpu_timed)
        pthread_rwlock_unlock(&source->cpu_lock);
}

static struct reference_latency summarize_reference(const double *ms, int ndevices)
{
    struct reference_latency ref = {.mean_ms = as_latencies_summarize(ms, ndevices).mean};
    for (int d = 0; d < ndevices; d++) {
        if (ms[d] > 0 && (ref.typical_ms == 0 ||
                          fabs(ms[d] - ref.mean_ms) < fabs(ref.typical_ms - ref.mean_ms))) {
            ref.typical_device = d;
            ref.typical_ms = ms[d];
        }
    }
    return ref;
}

static bool predict(struct as_reward_source *source, size_t task_index, const struct as_plan *plan,
                    double *ms, double *reference_ms, struct as_error *err)
{
    const struct as_training_task *e = source->task_set->tasks[task_index];
    struct reference_latency *ref = &source->references[task_index];
    bool ok = true;
    pthread_mutex_lock(&source->lock);
    if (ref->mean_ms == 0 &&
        (ok = as_cost_predict(&source->model, &e->task, &e->reference_plan, ms, err)))
        *ref = summarize_reference(ms, plan->ndevices);
    ok = ok && as_cost_predict(&source->model, &e->task, plan, ms, err);
    *reference_ms = ref->mean_ms;
    pthread_mutex_unlock(&source->lock);
    return ok;
}

static bool time_with_reference(struct as_reward_source *source, struct reward_timer *timer,
                                const struct as_task *task,
                                struct as_plan_measurement measurements[2], struct as_error *err)
{
    if (source->is_cpu_timed) {
        pthread_rwlock_unlock(&source->cpu_lock);
        pthread_rwlock_wrlock(&source->cpu_lock);
    }
    bool ok = as_index_cache_begin_task(&timer->index_cache, task, err) &&
              as_harness_time(&timer->harness, &timer->index_cache, measurements, 2, err);
    as_index_cache_end_task(&timer->index_cache);
    /* Go back from the exclusive lock to the shared one. */
    as_reward_source_unlock_shared(source);
    as_reward_source_lock_shared(source);
    for (int i = 0; ok && i < 2; i++) {
        if (measurements[i].failed) {
            *err = measurements[i].error;
            return false;
        }
    }
    return ok;
}

static bool measure(struct as_reward_source *source, struct reward_timer *timer, size_t task_index,
                    const struct as_plan *plan, double *ms, double *reference_ms,
                    struct as_error *err)
{
    const struct as_training_task *e = source->task_set->tasks[task_index];
    struct as_plan reference = e->reference_plan;
    struct as_plan_measurement measurements[2] = {{.plan = plan, .latencies_ms = ms},
                                                  {.plan = &reference}};
    struct as_mem_arena arena = {0};
    pthread_mutex_lock(&source->lock);
    struct reference_latency ref = source->references[task_index];
    pthread_mutex_unlock(&source->lock);

    bool ok = AS_ARENA_NEW(&arena, reference.shards, reference.nshards, err) &&
              AS_ARENA_NEW(&arena, measurements[1].latencies_ms, plan->ndevices, err);
    for (int i = 0; ok && i < 2; i++)
        ok = AS_ARENA_NEW(&arena, measurements[i].fastest_ms, plan->ndevices, err);
    reference.nshards = 0;
    for (size_t t = 0; ok && t < e->task.ntables; t++)
        if (ref.mean_ms == 0 || e->reference_plan.shards[t].device == ref.typical_device)
            reference.shards[reference.nshards++] = e->reference_plan.shards[t];
    ok = ok && time_with_reference(source, timer, &e->task, measurements, err);
    if (ok && ref.mean_ms == 0) {
        pthread_mutex_lock(&source->lock);
        source->references[task_index] = ref =
            summarize_reference(measurements[1].latencies_ms, plan->ndevices);
        pthread_mutex_unlock(&source->lock);
    }
    if (ok)
        *reference_ms =
            ref.mean_ms * measurements[1].latencies_ms[ref.typical_device] / ref.typical_ms;
    as_mem_arena_clear(&arena);
    return ok;
}

bool as_reward_source_evaluate(struct as_reward_source *source, int actor, size_t task_index,
                               const struct as_plan *plan, struct as_plan_reward *result,
                               struct as_error *err)
{
    const double weight = source->options->balance_weight;
    double reference_ms = 0;
    const bool ok = source->timers
                        ? measure(source, &source->timers[source->is_cpu_timed ? 0 : actor],
                                  task_index, plan, result->ms, &reference_ms, err)
                        : predict(source, task_index, plan, result->ms, &reference_ms, err);
    if (!ok)
        return as_fail_at(err, "task %zu", task_index);
    const struct as_latency_stats spread = as_latencies_summarize(result->ms, plan->ndevices);
    result->balance = spread.balance;
    result->max_ms = spread.max;
    result->reward =
        weight * spread.balance + (1 - weight) * (spread.max > 0 ? reference_ms / spread.max : 1);
    return true;
}
