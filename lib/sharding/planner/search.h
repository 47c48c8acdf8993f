/* The default algorithm: a search for the plan with the shortest predicted step time. */
#ifndef AS_SHARDING_PLANNER_SEARCH_H
#define AS_SHARDING_PLANNER_SEARCH_H

#include "sharding/cost/id_shares.h"
#include "sharding/planner/constraints.h"
#include "sharding/planner/replan.h"

struct as_sharding_problem {
    const struct as_task *task;
    struct as_cost_estimator *estimator; /* started on the task */
    const struct as_constraints *constraints;

    /* Only as_search uses these. */
    struct as_id_shares *id_shares;         /* started on the task */
    const struct as_kernel_config *configs; /* for each table; NULL keeps all on the devices */
    /* For each table: replaces its config's line_cols under row_wise and table_row_wise, if not 0.
     * NULL is like all 0. */
    const int64_t *row_line_cols;
    bool mixes_kernels; /* a table may also take any uncached kernel that its constraints allow */
    const struct as_replan *replan; /* NULL unless replanning */
    double move_budget;             /* bytes; may be INFINITY */
    uint64_t seed;
    int64_t steps;
    double deadline; /* on as_now's clock; may be INFINITY */
};

struct as_search_stats {
    int64_t steps;  /* the number taken */
    bool timed_out; /* if so, the same seed may give another plan */
    /* The step time if the chosen shards could be balanced perfectly. It is a lower bound if the
     * tables give cost_ms, and otherwise only an estimate. */
    double ideal_ms;
    /* The step time that also allowing data_parallel would reach, if that gains more than
     * AS_MIN_REPORTED_GAIN; otherwise 0. */
    double replicated_ms;
};

#define AS_MIN_REPORTED_GAIN 0.05

/* Takes a table-wise plan whose cluster is set, and replaces its shards. Fails with AS_NO_FIT
 * rather than exceed a memory limit. */
bool as_search(const struct as_sharding_problem *problem, struct as_plan *plan,
               struct as_search_stats *stats, struct as_error *err);

int64_t as_search_default_steps(const struct as_task *task);

#endif
