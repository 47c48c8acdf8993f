/* The device memory that all workloads reuse. Touching gigabytes of fresh pages takes hundreds
 * of times as long as a measurement, so one arena serves a whole run, and initializes only the
 * memory that it adds.
 *
 * A workload therefore runs on whatever values the previous one left. To keep them meaningful,
 * the arena has a region for each kind of value: fp32 bits read as fp16, or weights read as
 * Adam's variance, would produce NaNs. */
#ifndef AS_SHARDING_MEASURE_DEVICE_ARENA_H
#define AS_SHARDING_MEASURE_DEVICE_ARENA_H

#include "kernels/backend.h"

enum as_arena_region {
    AS_REGION_FP16,           /* fp16 weights */
    AS_REGION_BF16,           /* bf16 weights */
    AS_REGION_FP32,           /* fp32 weights and first moments */
    AS_REGION_SECOND_MOMENTS, /* second moments, which are never negative */
    AS_REGION_INPUTS,         /* output gradients and id weights, which are never written */
    AS_REGION_BUFFERS,        /* ids, outputs and scratch, which each run rewrites */
    AS_REGIONS,
};

struct as_region_sizes {
    size_t bytes[AS_REGIONS];
};

/* Zero it, then set `backend` and `limit`. */
struct as_device_arena {
    struct as_backend *backend;
    int64_t limit; /* in bytes; 0 means the backend's free memory */
    struct as_buffer regions[AS_REGIONS];
};

/* Fails with AS_TOO_LARGE if regions of these sizes would not fit. It allocates nothing. */
bool as_device_arena_check(const struct as_device_arena *arena, struct as_region_sizes sizes,
                           struct as_error *err);

/* Grows each region to at least the given size, with every page initialized. If that would
 * exceed the limit, regions that are larger than requested shrink first. */
bool as_device_arena_reserve(struct as_device_arena *arena, struct as_region_sizes sizes,
                             struct as_error *err);
void as_device_arena_free(struct as_device_arena *arena);

#endif
