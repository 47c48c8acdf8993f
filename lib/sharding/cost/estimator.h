/* Where a planner's costs come from. Compute is priced by a cost model or TorchRec's estimator if
 * one is asked for, else by a `cost_ms` on every table, else by a hardware preset's formula. Times
 * are for a device of speed 1. A pricer serves one thread at a time. */
#ifndef AS_SHARDING_COST_ESTIMATOR_H
#define AS_SHARDING_COST_ESTIMATOR_H

#include "cluster/hardware.h"
#include "sharding/cost/model.h"
#include "sharding/plan/comm_model.h"

enum as_estimator_kind { AS_ESTIMATOR_FORMULA, AS_ESTIMATOR_TORCHREC };
extern const char *const as_estimator_names[];

struct as_cost_estimator_options {
    const char *cost_model; /* or NULL */
    const char *hardware;   /* a preset's name or path; NULL for the default */
    int estimator;
};

enum as_cost_source { AS_COST_FROM_FORMULA, AS_COST_FROM_TORCHREC, AS_COST_FROM_TABLES, AS_COST_FROM_MODEL };

struct as_cost_estimator {
    enum as_cost_source source; /* for the present task */
    const struct as_task *task;
    enum as_estimator_kind estimator;
    struct as_hardware hardware;
    struct as_comm_model comm;
    struct as_dense dense;
    struct as_cost_model model;
    struct as_reuse_profiler profiler;
};

/* The pricer must then stay where it is. Close it after a failure too. */
bool as_cost_estimator_open(struct as_cost_estimator *pricer, struct as_cost_estimator_options options,
                    struct as_error *err);
void as_cost_estimator_close(struct as_cost_estimator *pricer);

/* Chooses the source for a task, which it borrows. Costs on only some tables are an error. */
bool as_cost_estimator_set_task(struct as_cost_estimator *pricer, const struct as_task *task,
                     const struct as_observer *observer, struct as_error *err);

/* What a shard adds to a device. Only with a model is a load more than a launch and the sum of
 * these. */
bool as_estimate_shard(struct as_cost_estimator *pricer, const struct as_plan *plan,
                    const struct as_shard *shard, double *ms, struct as_error *err);
double as_launch_ms(const struct as_cost_estimator *pricer);

/* The times of a plan, which need not cover the task. The step is the critical path: the slowest
 * device's compute, and every collective in turn. */
struct as_prediction {
    double *compute_ms; /* for each device, at its own speed */
    struct as_comm_estimate comm;
    double step_ms;
};

/* The array is made in the pool, if it is NULL. */
bool as_estimate_plan(struct as_cost_estimator *pricer, const struct as_plan *plan, struct as_pool *pool,
                   struct as_prediction *forecast, struct as_error *err);

/* The members of a record's "predicted". */
void as_cost_estimator_emit(const struct as_cost_estimator *pricer, const struct as_plan *plan,
                      const struct as_prediction *forecast, struct as_text *out);

#endif
