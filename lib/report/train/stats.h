/* A run boiled down. A figure that cannot be given is NaN. */
#ifndef AS_REPORT_TRAIN_STATS_H
#define AS_REPORT_TRAIN_STATS_H

#include "report/train/runs.h"

/* A score over the moments from `begin` up to `end`: its mean, with each report weighed by its
 * iterations, and its latest value. */
double as_run_mean(const struct as_run *run, enum as_run_metric score, size_t begin, size_t end);
double as_run_latest(const struct as_run *run, enum as_run_metric score, size_t begin, size_t end);

/* Over the whole run, with its end record. A run whose last loss was not finite has no final one.
 */
double as_run_final(const struct as_run *run, enum as_run_metric score);
double as_run_best(const struct as_run *run, enum as_run_metric metric);
/* The mean of bytes sent / dense bytes. It is 1 for a dense run that does not say. */
double as_run_volume(const struct as_run *run);
int64_t as_run_last_iteration(const struct as_run *run);

/* The kind of the run's latest times. */
enum as_run_timing as_run_timing(const struct as_run *run);

/* Means for an iteration. They hold only times of that kind, and from the run's present setup. */
struct as_iteration_times {
    double ms, samples_per_second;
    double phases_ms[AS_MAX_INTERNED_NAMES]; /* by term */
    double other_ms;                 /* what the phases leave; 0 if under a hundredth */
    bool has_phases;
};
struct as_iteration_times as_run_iteration_times(const struct as_run *run, size_t begin, size_t end);

/* Samples a second: by the whole run's breakdown, which is of the iterations alone, or else by its
 * end record. */
double as_run_throughput(const struct as_run *run, const struct as_iteration_times *whole);

#endif
