/* Estimates one latency for each load from a sequence of noisy timings. */
#ifndef AS_SHARDING_MEASURE_DRIFT_FIT_H
#define AS_SHARDING_MEASURE_DRIFT_FIT_H

#include "core/error.h"

struct as_timing {
    uint32_t load;
    double ms;
};

/* Fills in the latencies of `nloads` loads. A load with no timing gets 0. */
typedef bool as_latency_estimator(const struct as_timing *timings, size_t count, size_t nloads,
                                  double *latencies_ms, struct as_error *err);

/* The mean of each load's timings, without the fastest 20% and the slowest 20%. */
as_latency_estimator as_trimmed_mean_latencies;

/* For interleaved timings, given in the order in which they were taken.
 *
 * A shared machine changes speed by 50% or more, and each change lasts for many runs. A load's
 * minimum then mostly shows whether it happened to run at a quiet moment. Consecutive runs
 * nearly always see the same speed, however, so their ratios are reliable. This fits
 *
 *     log(time) = log(latency of the load) + drift(t)
 *
 * so that the drift changes as little as possible between nearby runs, with a robust loss that
 * discounts the few pairs that straddle a change. The latencies are then normalized to the 5th
 * percentile of the fitted drift. */
as_latency_estimator as_drift_fit_latencies;

/* For each load, the expected relative difference between it and an identical load in the same
 * sequence. It is estimated by splitting the timings into two halves, in alternating blocks of
 * `span`, and comparing the halves' latencies. */
bool as_split_half_noise(as_latency_estimator *estimate, const struct as_timing *timings,
                         size_t count, size_t span, size_t nloads, double *noise,
                         struct as_error *err);

#endif
