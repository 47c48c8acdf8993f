/* The miss-rate curve of a sequence of lookups: measured for the caches that it fills, and
 * extrapolated for the larger ones. */
#ifndef AS_SHARDING_COST_TRACE_CURVE_H
#define AS_SHARDING_COST_TRACE_CURVE_H

#include "sharding/cost/miss_curve.h"
#include "sharding/dataset/ids.h"

/* There must be at least one id. If there are over `max_followed`, a sample of the rows is
 * followed, which gets about that many lookups. `bins` may be NULL, or else counts the same
 * source's ids. It is used where it says more than the lookups do. */
bool as_trace_miss_curve(const struct as_ids *lookups, int64_t rows, uint32_t max_followed,
                         const struct as_reuse *bins, struct as_miss_curve *curve,
                         struct as_error *err);

#endif
