/* Where a planner's costs come from. Compute is priced by a cost model or TorchRec's estimator if
 * one is asked for, else by a `cost_ms` on every table, else by a hardware preset's formula. Times
 * are for a device of speed 1. A pricer serves one thread at a time. */
#ifndef AS_SHARDING_COST_PRICER_H
#define AS_SHARDING_COST_PRICER_H

#include "cluster/hardware.h"
#include "sharding/cost/model.h"
#include "sharding/plan/comm_model.h"

enum as_estimator { AS_ESTIMATOR_FORMULA, AS_ESTIMATOR_TORCHREC };
extern const char *const as_estimator_names[];

struct as_pricer_options {
    const char *cost_model; /* or NULL */
    const char *hardware;   /* a preset's name or path; NULL for the default */
    int estimator;
};

enum as_prices { AS_PRICES_FORMULA, AS_PRICES_TORCHREC, AS_PRICES_STATED, AS_PRICES_MODEL };

struct as_pricer {
    enum as_prices source; /* for the present task */
    const struct as_task *task;
    enum as_estimator estimator;
    struct as_hardware hardware;
    struct as_comm_model comm;
    struct as_dense dense;
    struct as_cost_model model;
    struct as_profiler profiler;
};

/* The pricer must then stay where it is. Close it after a failure too. */
bool as_pricer_open(struct as_pricer *pricer, struct as_pricer_options options,
                    struct as_error *err);
void as_pricer_close(struct as_pricer *pricer);

/* Chooses the source for a task, which it borrows. Costs on only some tables are an error. */
bool as_pricer_start(struct as_pricer *pricer, const struct as_task *task,
                     const struct as_observer *observer, struct as_error *err);

/* What a shard adds to a device. Only with a model is a load more than a launch and the sum of
 * these. */
bool as_price_shard(struct as_pricer *pricer, const struct as_plan *plan,
                    const struct as_shard *shard, double *ms, struct as_error *err);
double as_launch_ms(const struct as_pricer *pricer);

/* The times of a plan, which need not cover the task. The step is the critical path: the slowest
 * device's compute, and every collective in turn. */
struct as_forecast {
    double *compute_ms; /* for each device, at its own speed */
    struct as_comm_estimate comm;
    double step_ms;
};

/* The array is made in the pool, if it is NULL. */
bool as_price_plan(struct as_pricer *pricer, const struct as_plan *plan, struct as_pool *pool,
                   struct as_forecast *forecast, struct as_error *err);

/* The members of a record's "predicted". */
void as_forecast_emit(const struct as_pricer *pricer, const struct as_plan *plan,
                      const struct as_forecast *forecast, struct as_text *out);

#endif
