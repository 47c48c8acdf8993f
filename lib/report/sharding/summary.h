/* Results boiled down: a section for each setting, and in it a row for each label. A figure that
 * cannot be given is NaN. */
#ifndef AS_REPORT_SHARDING_SUMMARY_H
#define AS_REPORT_SHARDING_SUMMARY_H

#include "report/sharding/plan_results.h"

/* The geometric mean of baseline / own time, over the tasks that both have one for. */
struct as_speedup {
    double speedup, low, high; /* with its 95% interval */
    size_t pairs;
    bool crosses_groups; /* some pair was not timed together, so drift is in its ratio */
};

/* Distributed steps. The three parts are means over the ranks too, and so add up to the whole. */
struct as_step_means {
    double ms, compute_ms, comm_ms, wait_ms;
};

/* The steps that a fitted model predicted. An error is predicted / measured - 1. */
struct as_prediction_accuracy {
    size_t count;
    double predicted_ms, measured_ms, error; /* means */
    double worst_error;
    bool lacks_comm; /* some prediction has no communication in it */
};

/* The steps that the records predict, by any model. */
struct as_predicted_means {
    size_t count;
    double ms, compute_ms; /* means */
    const char *predictor; /* NULL if there is none, or there are several */
    struct as_speedup gain;
};

struct as_row {
    const char *label;
    const struct as_plan_result **results; /* by their task's content */
    size_t count, measured, failed;
    double slowest_ms, balance, planning_ms, comm_ms, step_ms; /* means over its own results */
    int64_t most_cap;
    struct as_step_means steps;
    struct as_predicted_means predicted;
    struct as_prediction_accuracy forecast;
    struct as_speedup gain;          /* of the distributed step, or else of the slowest device */
    struct as_speedup modelled_gain; /* of the slowest device with modelled communication */
};

struct as_summary_section {
    struct as_plan_setting setting;
    struct as_row *rows; /* in the order that their labels first appear */
    size_t nrows;
    const struct as_row *baseline; /* or NULL */
    bool has_comm, has_forecast;
    bool shows_predictions;                     /* some plan has one, and was not measured */
    size_t count, samples, measured, synthetic; /* results: in all, from the sample, ... */
};

struct as_plan_summary {
    const struct as_results *results;
    struct as_summary_section *sections;
    size_t nsections;
    bool has_distributed;
    struct as_pool pool;
};

/* With no `baseline`, each section takes "random", or else its first measured label; or if
 * nothing was measured, the same among the labels with a prediction. Free the summary after a
 * failure too. */
bool as_plan_summary_build(struct as_plan_summary *summary, const struct as_results *results,
                  const char *baseline, struct as_error *err);
void as_plan_summary_free(struct as_plan_summary *summary);

#endif
