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
    /* The options of as-plan that it reads and that not all algorithms do, up to a NULL; or NULL.
     * Such an option gets a warning if none of the chosen algorithms lists it. */
    const char *const *options;
    bool uses_costs;             /* then problem->pricer has been started on the task */
    bool counts_training_memory; /* by default, even for a task that names no optimizer */

    /* Optional: what it keeps from task to task. The state starts zeroed, and is closed after a
     * failure to open it too. */
    size_t state_size;
    bool (*open)(void *state, const struct as_planner *, struct as_error *);
    void (*close)(void *state);

    /* attempt->plan has every table whole on device 0, and the cluster's caps. This moves or
     * replaces its shards, or fails with AS_NO_FIT. The planner validates the result. */
    bool (*place)(struct as_planner *, struct as_plan_attempt *attempt, struct as_sharding_problem *problem,
                  struct as_error *);
};

/* All of them, up to a NULL. */
extern const struct as_algorithm *const as_algorithms[];

/* The message for a miss lists the names. */
const struct as_algorithm *as_algorithm_find(const char *name, struct as_error *err);
/* Every name and its summary, with commas between. */
void as_algorithm_list(struct as_text *help);

bool as_algorithm_uses_option(const struct as_algorithm *algorithm, const char *option);

#endif
