/* The statistics of plan results: a section for each setting, and in it a row for each label. A
 * statistic that cannot be computed is NaN. */
#ifndef AS_REPORT_SHARDING_SUMMARY_H
#define AS_REPORT_SHARDING_SUMMARY_H

#include "report/sharding/plan_results.h"

/* The baseline's time / a label's time, over the tasks for which both have a time. */
struct as_speedup {
    double mean, low, high; /* the geometric mean and its 95% confidence interval */
    size_t pairs;
    bool crosses_groups; /* some pair was not timed in one group, so it may include drift */
};

/* Distributed steps. The three parts are means over ranks as well as tasks, so they add up to ms.
 */
struct as_step_means {
    double ms, compute_ms, comm_ms, wait_ms;
};

/* How well a fitted cost model predicted distributed steps. An error is predicted / measured - 1.
 */
struct as_prediction_accuracy {
    size_t count;
    double predicted_ms, measured_ms, error; /* means */
    double worst_error;
    bool lacks_comm; /* some prediction leaves out communication */
};

/* The steps that the records predict, by any model. */
struct as_predicted_means {
    size_t count;
    double ms, compute_ms;
    const char *predictor; /* NULL unless one model made all the predictions */
    struct as_speedup speedup;
};

/* The host memory of the plans that did not fail. */
struct as_host_means {
    double tables, cached_tables; /* means */
    double miss_rate;             /* the mean over the plans that have a cache */
    double bytes, limit;          /* of the fullest device of any plan */
};

struct as_summary_row {
    const char *label;
    const struct as_plan_result **results; /* sorted by task_hash */
    size_t count, measured, failed;
    double slowest_ms, balance, planning_ms, comm_ms, step_ms; /* means over the row's results */
    int64_t max_limit;
    struct as_step_means steps;
    struct as_predicted_means predicted;
    struct as_prediction_accuracy accuracy;
    struct as_host_means host;
    struct as_speedup speedup;          /* of the distributed step, or else of the slowest device */
    struct as_speedup modelled_speedup; /* of the slowest device plus modelled collectives */
};

struct as_summary_section {
    struct as_plan_setting setting;
    struct as_summary_row *rows; /* in order of their labels' first appearance */
    size_t nrows;
    const struct as_summary_row *baseline; /* or NULL */
    bool has_comm, has_fitted_prediction, uses_host;
    bool shows_predictions;              /* some plan was predicted and not measured */
    size_t count;                        /* of results */
    size_t samples, measured, synthetic; /* of those: built-in sample, measured, synthetic ids */
};

struct as_plan_summary {
    struct as_summary_section *sections;
    size_t nsections;
    bool has_distributed, has_sharding_groups, uses_host;
    struct as_mem_arena arena;
};

/* If `baseline` is NULL, each section takes "random", or else its first label. Only measured labels
 * qualify, or predicted ones if the section has no measurements. The summary borrows the results.
 * Free it after a failure too. */
bool as_plan_summary_build(struct as_plan_summary *summary, const struct as_plan_results *results,
                           const char *baseline, struct as_error *err);
void as_plan_summary_free(struct as_plan_summary *summary);

#endif
