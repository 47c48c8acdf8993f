/* The latencies of a plan's devices, as records hold them, and what is derived from them. */
#ifndef AS_SHARDING_PLAN_LATENCY_H
#define AS_SHARDING_PLAN_LATENCY_H

#include "cluster/timings.h"
#include "core/json.h"
#include "core/text.h"

struct as_latency_stats {
    double max, min, mean;
    double balance; /* min / max; 1 if no device has work */
};

struct as_latency_stats as_latencies_summarize(const double *ms, int ndevices);

/* latencies_ms, max_ms, min_ms, mean_ms and balance, as members of an object. */
void as_latencies_emit(const double *ms, int ndevices, struct as_text *out);

/* Reads an object's latencies_ms alone: the rest is recomputed, never trusted. */
bool as_latencies_read(const cJSON *object, int ndevices, double *ms, struct as_error *err);

/* A hash of an object's "run" and "group": equal for latencies that were timed together, and 0 if
 * it does not say. */
bool as_timing_group_read(const cJSON *object, uint64_t *group, struct as_error *err);

#endif
