/* How records store the times that were taken on a device. */
#ifndef AS_CLUSTER_TIMINGS_H
#define AS_CLUSTER_TIMINGS_H

#include "kernels/backend.h"

#include <math.h>

/* The key for a backend's timings in a record: "measured", or "simulated" if it is emulated. */
static inline const char *as_timings_key(const struct as_backend *backend)
{
    return backend->is_emulated ? "simulated" : "measured";
}

/* Rounds to the nanosecond, which is the precision of records. */
static inline double as_round_ms(double ms)
{
    return round(ms * 1e6) / 1e6;
}

#endif
