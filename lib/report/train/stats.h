/* The statistics of a training run. One that cannot be computed is NaN. */
#ifndef AS_REPORT_TRAIN_STATS_H
#define AS_REPORT_TRAIN_STATS_H

#include "report/train/runs.h"

/* A metric's mean and its latest value over the log entries in [begin, end). The mean weights each
 * entry by the iterations that it covers. */
double as_run_mean(const struct as_run *run, enum as_run_metric metric, size_t begin, size_t end);
double as_run_latest(const struct as_run *run, enum as_run_metric metric, size_t begin, size_t end);

/* The final and the best value over the whole run, including its end record. A run whose last loss
 * was not finite has no final loss. */
double as_run_final(const struct as_run *run, enum as_run_metric metric);
double as_run_best(const struct as_run *run, enum as_run_metric metric);
/* The mean of bytes sent / dense bytes. It is 1 for a dense run that does not say. */
double as_run_volume(const struct as_run *run);
int64_t as_run_last_iteration(const struct as_run *run);

/* Whether the run's latest times are measured or simulated. */
enum as_timing_kind as_run_timing(const struct as_run *run);

/* Means for one iteration. They cover only times of the run's latest kind, from its current
 * setup. */
struct as_iteration_times {
    double ms, samples_per_second;
    double phases_ms[AS_MAX_INTERNED_NAMES]; /* by name id */
    double other_ms;                         /* the time outside all phases; 0 if under 1% */
    bool has_phases;
};
struct as_iteration_times as_run_iteration_times(const struct as_run *run, size_t begin,
                                                 size_t end);

/* Samples per second. It comes from the whole run's iteration times, which cover training alone, or
 * else from its end record. */
double as_run_throughput(const struct as_run *run, const struct as_iteration_times *times);

#endif
