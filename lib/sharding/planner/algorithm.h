/* A sharding algorithm. To add one, write a file in algorithms/ that defines
 *
 *     const struct as_algorithm as_algorithm_NAME = {.name = "NAME", .summary = ..., .place = ...};
 *
 * and add NAME to the list in algorithm.c. algorithms/baselines.c has the shortest examples. */
#ifndef AS_SHARDING_PLANNER_ALGORITHM_H
#define AS_SHARDING_PLANNER_ALGORITHM_H

#include "sharding/planner/planner.h"

struct as_algorithm {
    const char *name;
    const char *summary; /* for --help: a few words, with no parentheses */
    /* The algorithm-specific options of as-plan that it uses, up to a NULL; or NULL. Giving such an
     * option causes a warning if none of the chosen algorithms lists it. */
    const char *const *options;
    bool uses_costs;             /* if so, problem->estimator has been started on the task */
    bool counts_training_memory; /* by default, even for a task that names no optimizer */

    /* Optional state that is kept between tasks. It starts zeroed, and is closed even if opening it
     * failed. */
    size_t state_size;
    bool (*open)(void *state, const struct as_planner *, struct as_error *);
    void (*close)(void *state);

    /* On entry, attempt->plan has the cluster's memory limits and every table whole on device 0.
     * This moves or replaces its shards, or fails with AS_NO_FIT. The planner validates the
     * result. */
    bool (*place)(struct as_planner *, struct as_plan_attempt *attempt,
                  struct as_sharding_problem *problem, struct as_error *);
};

/* All algorithms, up to a NULL. */
extern const struct as_algorithm *const as_algorithms[];

/* If there is no such algorithm, the error lists the valid names. */
const struct as_algorithm *as_algorithm_find(const char *name, struct as_error *err);
/* Appends every name and its summary, separated by commas. */
void as_algorithm_list(struct as_strbuf *help);

#endif
