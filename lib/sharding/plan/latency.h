/* The per-device latencies of a plan, as records hold them, and their summary statistics. */
#ifndef AS_SHARDING_PLAN_LATENCY_H
#define AS_SHARDING_PLAN_LATENCY_H

#include "cluster/timings.h"
#include "core/json.h"
#include "core/strbuf.h"

struct as_latency_stats {
    double max, min, mean;
    double balance; /* min / max; 1 if no device has work */
};

struct as_latency_stats as_latencies_summarize(const double *ms, int ndevices);

/* Writes latencies_ms, max_ms, min_ms, mean_ms and balance into an open JSON object. */
void as_latencies_emit(const double *ms, int ndevices, struct as_strbuf *out);

/* Reads only latencies_ms. The statistics are always recomputed from it. */
bool as_latencies_read(const cJSON *object, int ndevices, double *ms, struct as_error *err);

/* A hash of an object's "run" and "group", which is equal for latencies that were timed together.
 * It is 0 if the object has no group. */
bool as_timing_group_read(const cJSON *object, uint64_t *group, struct as_error *err);

#endif
