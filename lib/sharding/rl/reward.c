#include "sharding/rl/reward.h"

#include "sharding/cost/model.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { DEFAULT_ROUNDS = 2 };

/* A yardstick plan is timed whole only once. Its most typical load then stands for it, timed beside
 * each plan, so that a machine which changes speed changes both alike. */
struct yardstick {
    double mean_ms; /* 0 until known */
    int typical;
    double typical_ms;
};

/* Where one plan at a time is timed: a GPU, or the CPU. */
struct bench {
    struct as_harness rig;
    struct as_index_cache feed;
};

struct as_reward_source {
    const struct as_train_options *options;
    const struct as_task_set *course;
    struct as_conditions conditions;
    int nactors;

    struct as_harness rig;
    struct bench *benches;
    bool times_cpu;
    pthread_rwlock_t machine;

    pthread_mutex_t lock; /* of these two */
    struct as_cost_model model;
    struct yardstick *yardsticks;
};

static bool open_benches(struct as_reward_source *j, const struct as_observer *observer,
                         struct as_error *err)
{
    struct as_harness_options options = j->options->rig;
    if (!options.rounds && options.protocol == AS_PROTOCOL_INTERLEAVED)
        options.rounds = DEFAULT_ROUNDS;
    if (!as_harness_open(&j->rig, &options, observer, err) || !AS_NEW(j->benches, j->rig.narenas, err))
        return false;
    const struct as_backend *backend = j->rig.arenas->backend;
    as_conditions_of_backend(&j->conditions, backend);
    j->times_cpu = backend->threads > 0;
    if (!j->times_cpu && j->options->actors)
        return as_fail(err, AS_USAGE,
                       "--num-actors is for the CPU; on GPUs, --gpu-devices gives one to each");
    if (!j->times_cpu)
        j->nactors = j->rig.narenas;

    for (int i = 0; i < j->rig.narenas; i++) {
        struct bench *bench = &j->benches[i];
        bench->rig =
            (struct as_harness){&j->rig.arenas[i], 1, j->rig.protocol, j->rig.warmups, j->rig.rounds};
        bench->feed.observer = i == 0 ? observer : NULL;
        if (!(bench->rig.team = as_team_create(1, err)))
            return false;
    }
    return true;
}

static bool open_model(struct as_reward_source *j, const struct as_dense *dense,
                       const struct as_observer *observer, struct as_error *err)
{
    if (!as_cost_model_load(&j->model, dense, j->options->cost_model, err))
        return j->options->resume && as_fail_at(err, "the run's --cost-model");
    j->conditions = j->model.conditions;
    for (size_t i = 0; i < j->course->count; i++)
        as_cost_warn(&j->model, &j->course->exercises[i]->task, NULL, observer);
    return true;
}

struct as_reward_source *as_reward_source_open(const struct as_train_options *options,
                               const struct as_task_set *course, const struct as_dense *dense,
                               const struct as_observer *observer, struct as_error *err)
{
    struct as_reward_source *j;
    if (!AS_NEW(j, 1, err))
        return NULL;
    *j = (struct as_reward_source){options, course, .nactors = (int)AS_MAX(options->actors, 1),
                           .machine = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    bool ok = AS_NEW(j->yardsticks, course->count, err) &&
              (options->reward == AS_REWARD_PREDICTED ? open_model(j, dense, observer, err)
                                                      : open_benches(j, observer, err));
    for (size_t i = 0; ok && i < course->count; i++) {
        struct as_conditions more = j->conditions;
        as_conditions_of_task(i == 0 ? &j->conditions : &more, &course->exercises[i]->task);
        ok = i == 0 || as_conditions_merge(&j->conditions, &more, err);
    }
    if (!ok)
        as_reward_source_close(j);
    return ok ? j : NULL;
}

void as_reward_source_close(struct as_reward_source *j)
{
    if (!j)
        return;
    for (int i = 0; j->benches && i < j->rig.narenas; i++) {
        as_index_cache_close(&j->benches[i].feed);
        as_team_free(j->benches[i].rig.team);
    }
    as_harness_close(&j->rig);
    as_cost_model_free(&j->model);
    free(j->benches);
    free(j->yardsticks);
    free(j);
}

int as_reward_source_num_actors(const struct as_reward_source *j)
{
    return j->nactors;
}

const char *as_reward_source_name(const struct as_reward_source *j)
{
    return !j->benches ? "predicted" : as_timings_key(j->rig.arenas->backend);
}

const struct as_conditions *as_reward_source_conditions(const struct as_reward_source *j)
{
    return &j->conditions;
}

void as_reward_source_lock_shared(struct as_reward_source *j)
{
    if (j->times_cpu)
        pthread_rwlock_rdlock(&j->machine);
}

void as_reward_source_unlock_shared(struct as_reward_source *j)
{
    if (j->times_cpu)
        pthread_rwlock_unlock(&j->machine);
}

static struct yardstick make_yardstick(const double *ms, int ndevices)
{
    struct yardstick y = {as_latencies_spread(ms, ndevices).mean};
    for (int d = 0; d < ndevices; d++) {
        if (ms[d] > 0 &&
            (y.typical_ms == 0 || fabs(ms[d] - y.mean_ms) < fabs(y.typical_ms - y.mean_ms))) {
            y.typical = d;
            y.typical_ms = ms[d];
        }
    }
    return y;
}

static bool predict(struct as_reward_source *j, size_t exercise, const struct as_plan *plan, double *ms,
                    double *yardstick_ms, struct as_error *err)
{
    const struct as_training_task *e = j->course->exercises[exercise];
    struct yardstick *y = &j->yardsticks[exercise];
    bool ok = true;
    pthread_mutex_lock(&j->lock);
    if (y->mean_ms == 0 && (ok = as_cost_predict(&j->model, &e->task, &e->yardstick, ms, err)))
        *y = make_yardstick(ms, plan->ndevices);
    ok = ok && as_cost_predict(&j->model, &e->task, plan, ms, err);
    *yardstick_ms = y->mean_ms;
    pthread_mutex_unlock(&j->lock);
    return ok;
}

static bool time_both(struct as_reward_source *j, struct bench *bench, const struct as_task *task,
                      struct as_plan_measurement trials[2], struct as_error *err)
{
    if (j->times_cpu) {
        pthread_rwlock_unlock(&j->machine);
        pthread_rwlock_wrlock(&j->machine);
    }
    bool ok = as_index_cache_begin_task(&bench->feed, task, err) &&
              as_harness_time(&bench->rig, &bench->feed, trials, 2, err);
    as_index_cache_end_task(&bench->feed);
    as_reward_source_unlock_shared(j);
    as_reward_source_lock_shared(j);
    if (ok && (trials[0].failed || trials[1].failed))
        *err = trials[!trials[0].failed].error;
    return ok && !trials[0].failed && !trials[1].failed;
}

static bool measure(struct as_reward_source *j, struct bench *bench, size_t exercise,
                    const struct as_plan *plan, double *ms, double *yardstick_ms,
                    struct as_error *err)
{
    const struct as_training_task *e = j->course->exercises[exercise];
    struct as_plan beside = e->yardstick;
    struct as_plan_measurement trials[2] = {{plan, ms}, {&beside}};
    struct as_pool pool = {0};
    pthread_mutex_lock(&j->lock);
    struct yardstick y = j->yardsticks[exercise];
    pthread_mutex_unlock(&j->lock);

    bool ok = AS_POOL_NEW(&pool, beside.shards, beside.nshards, err) &&
              AS_POOL_NEW(&pool, trials[0].fastest_ms, plan->ndevices, err) &&
              AS_POOL_NEW(&pool, trials[1].fastest_ms, plan->ndevices, err) &&
              AS_POOL_NEW(&pool, trials[1].latencies_ms, plan->ndevices, err);
    beside.nshards = 0;
    for (size_t t = 0; ok && t < e->task.ntables; t++)
        if (y.mean_ms == 0 || e->yardstick.shards[t].device == y.typical)
            beside.shards[beside.nshards++] = e->yardstick.shards[t];
    ok = ok && time_both(j, bench, &e->task, trials, err);
    if (ok && y.mean_ms == 0) {
        pthread_mutex_lock(&j->lock);
        j->yardsticks[exercise] = y = make_yardstick(trials[1].latencies_ms, plan->ndevices);
        pthread_mutex_unlock(&j->lock);
    }
    if (ok)
        *yardstick_ms = y.mean_ms * trials[1].latencies_ms[y.typical] / y.typical_ms;
    as_pool_clear(&pool);
    return ok;
}

bool as_reward_source_evaluate(struct as_reward_source *j, int actor, size_t exercise, const struct as_plan *plan,
                   struct as_plan_reward *verdict, struct as_error *err)
{
    const double weight = j->options->balance_weight;
    double yardstick_ms = 0;
    if (!(j->benches ? measure(j, &j->benches[j->times_cpu ? 0 : actor], exercise, plan,
                               verdict->ms, &yardstick_ms, err)
                     : predict(j, exercise, plan, verdict->ms, &yardstick_ms, err)))
        return as_fail_at(err, "task %zu", exercise);
    const struct as_spread spread = as_latencies_spread(verdict->ms, plan->ndevices);
    verdict->balance = spread.balance;
    verdict->slowest_ms = spread.max;
    verdict->reward =
        weight * spread.balance + (1 - weight) * (spread.max > 0 ? yardstick_ms / spread.max : 1);
    return true;
}
