/* The sharding planner, which is the library behind as-plan. It runs the chosen algorithms on each
 * task, and validates their plans. The default algorithm has the stages of TorchRec's planner, and
 * then improves on the partitioner's result:
 *
 *     stream, planner    read and write the records; hold what all algorithms share
 *     algorithm          the interface of an algorithm; the algorithms are in algorithms/
 *     constraints        each table's allowed sharding types and pinned device
 *     replan             the previous plan (--from), and the bytes that a new one moves
 *     offload            moves tables to host memory if the search finds no fit without it
 *     kernel_choice      chooses those tables, and sizes their caches
 *     search             the default algorithm, which drives all of the following
 *     enumerator         each table's sharding options, with their perf and storage
 *     proposer           proposals, which choose one sharding option per table
 *     partitioner        places a proposal's shards on devices greedily
 *     partition          a placed proposal and its rating
 *     critical_path      the perf model: a partition's step time, updated incrementally
 *     anneal             improves a partition by simulated annealing
 *     repartition        an annealing move that redistributes two devices' shards
 *     branch_and_bound   exhaustive search for small tasks
 *
 * To plan one task:
 *
 *     struct as_plan_options options = as_plan_defaults();
 *     const struct as_algorithm *search = as_algorithm_find("search", err);
 *     struct as_plan_attempt attempt = {.algorithm = search, .task = &task, .number = -1};
 *     bool ok = as_planner_open(&planner, &options, &search, 1, observer, err) &&
 *               as_planner_run(&planner, &attempt, err);
 *     ... use attempt.plan ...
 *     as_plan_attempt_free(&attempt);
 *     as_planner_close(&planner);
 *
 * as_plan_stream does all of this for a stream of records. */
#ifndef AS_SHARDING_PLANNER_PLANNER_H
#define AS_SHARDING_PLANNER_PLANNER_H

#include "sharding/plan/storage_reservation.h"
#include "sharding/planner/search.h"

/* For an option without a default, 0 or NULL means that it was not given. */
struct as_plan_options {
    const char *algs;  /* comma-separated names */
    const char *label; /* NULL: each algorithm's name */
    struct as_cluster_options cluster;
    struct as_cost_estimator_options costs;
    int memory_rule;        /* -1 if not given */
    const char *checkpoint; /* NULL: whichever is in logs/autoshard */
    const char *sharding, *pins, *limits;
    bool replicate;
    uint64_t seed;
    const char *input;

    /* Only the search uses these. */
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
    double seconds; /* spent opening it; added to its first plan's time */
};

/* Everything that the algorithms need besides a task. It must not be moved once it is open. */
struct as_planner {
    struct as_plan_options options;
    const struct as_observer *observer;
    struct as_storage_reservation storage;
    struct as_constraint_options constraints;
    struct as_cost_estimator estimator;
    double estimator_seconds; /* spent loading; added to the first plan that uses costs */
    struct as_id_shares id_shares;
    struct as_previous_plans previous_plans;

    struct as_algorithm_instance *algorithms;
    size_t nalgorithms;
    bool uses_costs, counts_training_memory; /* whether any of them does */
};

/* Opens the algorithms, and warns about options that none of them uses. Close the planner after a
 * failure too. */
bool as_planner_open(struct as_planner *planner, const struct as_plan_options *options,
                     const struct as_algorithm *const *algorithms, size_t count,
                     const struct as_observer *observer, struct as_error *err);
void as_planner_close(struct as_planner *planner);

/* All algorithms of a run share one memory rule. By default it counts only weights if just the
 * papers' baselines run and the task names no optimizer. `task` may be NULL. */
enum as_memory_rule as_planner_memory_rule(const struct as_planner *planner,
                                           const struct as_task *task);

/* One run of an algorithm on a task. The caller sets the first three fields, and frees the attempt
 * after a failure too. An algorithm with state must have been passed to as_planner_open. */
struct as_plan_attempt {
    const struct as_algorithm *algorithm;
    const struct as_task *task;
    int64_t number; /* the record's "task", or -1 */

    void *state;         /* the algorithm's own */
    struct as_plan plan; /* validated, with its planning time; it borrows the planner's cluster */
    struct as_strbuf notes;     /* extra JSON members for the record's "plan" */
    struct as_strbuf predicted; /* the JSON members of the record's "predicted", if any */
};

bool as_planner_run(struct as_planner *planner, struct as_plan_attempt *attempt,
                    struct as_error *err);
/* Sets a record's "plan" and "predicted" from a successful attempt. */
bool as_plan_attempt_emit(struct as_plan_attempt *attempt, const char *label,
                          struct as_record *record, struct as_error *err);
void as_plan_attempt_free(struct as_plan_attempt *attempt);

/* Estimates the step time of the attempt's plan, and writes attempt->predicted. as_planner_run
 * calls this unless the algorithm already has. */
bool as_planner_predict(struct as_planner *planner, struct as_plan_attempt *attempt,
                        double *step_ms, struct as_error *err);

/* Writes a record for each task and algorithm, and counts those that hold an error. */
bool as_plan_stream(const struct as_plan_options *options, FILE *out,
                    const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
