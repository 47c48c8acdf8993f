/* The planner, which runs the algorithms of algorithm.h on tasks, and the as-plan stage. */
#ifndef AS_SHARDING_PLANNER_PLANNER_H
#define AS_SHARDING_PLANNER_PLANNER_H

#include "sharding/plan/storage_reservation.h"
#include "sharding/planner/search.h"

/* Where there is no default, a number that is 0 or a string that is NULL was not given. */
struct as_plan_options {
    const char *algs;  /* names, with commas between */
    const char *label; /* NULL: each algorithm's name */
    struct as_cluster_options cluster;
    struct as_cost_estimator_options costs;
    int memory_rule;        /* -1 if not given */
    const char *checkpoint; /* NULL: whichever is in logs/autoshard */
    const char *sharding, *pins, *limits;
    bool replicate;
    uint64_t seed;
    const char *input;

    /* for the search alone */
    int64_t steps;
    double time_limit;
    const char *from, *max_move;
    bool freeze_sharding;
};

struct as_plan_options as_plan_defaults(void);

struct as_algorithm;

/* One of the chosen algorithms. */
struct as_algorithm_instance {
    const struct as_algorithm *algorithm;
    void *state;
    double seconds; /* of opening it; charged to its first plan */
};

/* All that some algorithms need besides a task. It must stay where it was opened. */
struct as_planner {
    struct as_plan_options options;
    const struct as_observer *observer;
    struct as_storage_reservation budget;
    struct as_constraint_options rulebook;
    struct as_cost_estimator pricer;
    double pricer_seconds; /* of loading; charged to the first plan that uses costs */
    struct as_id_shares id_shares;
    struct as_previous_plans archive;

    struct as_algorithm_instance *algorithms;
    size_t nalgorithms;
    bool uses_costs, counts_training_memory; /* whether any of them does */
};

/* For these algorithms, with a notice for each option that none of them reads. Close it after a
 * failure too. */
bool as_planner_open(struct as_planner *planner, const struct as_plan_options *options,
                     const struct as_algorithm *const *algorithms, size_t count,
                     const struct as_observer *observer, struct as_error *err);
void as_planner_close(struct as_planner *planner);

/* All algorithms plan under one rule. Unless the options say, it counts weights alone only if the
 * papers' baselines are all that run, on a task with no optimizer. `task` may be NULL. */
enum as_memory_rule as_planner_memory_rule(const struct as_planner *planner,
                                           const struct as_task *task);

/* One run of an algorithm, which was chosen at opening if it has a state. Set the first three, and
 * free the rest after a failure too. */
struct as_plan_attempt {
    const struct as_algorithm *algorithm;
    const struct as_task *task;
    int64_t number; /* the record's "task", or -1 */

    void *state;          /* the algorithm's own */
    struct as_plan plan;  /* validated, with its planning time; it borrows the planner's cluster */
    struct as_text notes; /* further members for the record's "plan" */
    struct as_text predicted; /* the members of its "predicted", if there are any */
};

bool as_planner_run(struct as_planner *planner, struct as_plan_attempt *attempt, struct as_error *err);
void as_plan_attempt_free(struct as_plan_attempt *attempt);

/* Prices the attempt's plan, and writes its "predicted". as_planner_run does so unless the
 * algorithm has. */
bool as_planner_predict(struct as_planner *planner, struct as_plan_attempt *attempt, double *step_ms,
                        struct as_error *err);

/* Writes a record for each task and algorithm, and counts those that hold an error. */
bool as_plan_stream(const struct as_plan_options *options, FILE *out,
                    const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
