/* Our search for the plan with the shortest predicted step. */
#ifndef AS_SHARDING_PLANNER_SEARCH_H
#define AS_SHARDING_PLANNER_SEARCH_H

#include "sharding/cost/id_shares.h"
#include "sharding/planner/replan.h"
#include "sharding/planner/constraints.h"

struct as_sharding_problem {
    const struct as_task *task;
    struct as_cost_estimator *pricer; /* started on the task */
    const struct as_constraints *rules;

    /* These are for as_search alone. */
    struct as_id_shares *id_shares; /* started on the task */
    const struct as_replan *origin; /* or NULL */
    double move_budget;             /* bytes; may be INFINITY */
    uint64_t seed;
    int64_t steps;
    double deadline; /* on as_now's clock; may be INFINITY */
};

struct as_search_stats {
    int64_t steps;  /* that were taken */
    bool timed_out; /* so the seed may not give this plan again */
    /* The step if the chosen shards could be spread evenly. It is a bound if costs are stated, and
     * else only an estimate. */
    double ideal_ms;
    /* The step of a plan that also replicates tables whose rules do not ask for it, if that gains
     * more than AS_MIN_REPORTED_GAIN; else 0. */
    double replicated_ms;
};

#define AS_MIN_REPORTED_GAIN 0.05

/* Starts from a table-wise plan with the devices set, and replaces its shards. It fails with
 * AS_NO_FIT rather than pass a cap. */
bool as_search(const struct as_sharding_problem *problem, struct as_plan *plan, struct as_search_stats *findings,
               struct as_error *err);

int64_t as_search_default_steps(const struct as_task *task);

#endif
