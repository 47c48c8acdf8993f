/* From a sequence of noisy timings to one latency for each load. */
#ifndef AS_SHARDING_MEASURE_DRIFT_FIT_H
#define AS_SHARDING_MEASURE_DRIFT_FIT_H

#include "core/error.h"

struct as_timing {
    uint32_t load;
    double ms;
};

/* Fills one latency for each of `nloads`, or 0 for a load with no timing. */
typedef bool as_estimator(const struct as_timing *timings, size_t count, size_t nloads,
                          double *latencies_ms, struct as_error *err);

/* The mean of a load's timings, without their fastest and slowest fifths. */
as_estimator as_trimmed_mean_latencies;

/* For timings that were interleaved, given in the order that they were taken.
 *
 * A shared machine changes speed, by half and more, and stays changed for many runs. A load's least
 * time then says mostly whether it met a quiet moment. But runs that are neighbours in time nearly
 * always met the same machine, so their ratios are sound. This fits the loads' relative costs to
 * those ratios, discounting the few that straddle a change, and then scales them all to the
 * machine at its best: the level that a twentieth of all the timings reached. */
as_estimator as_drift_fit_latencies;

/* For each load, the relative gap to expect between it and its equal in the same sequence, judged
 * from two halves of the timings: alternate stretches of `span` of them. */
bool as_split_half_noise(as_estimator *estimate, const struct as_timing *timings, size_t count,
                       size_t span, size_t nloads, double *noise, struct as_error *err);

#endif
