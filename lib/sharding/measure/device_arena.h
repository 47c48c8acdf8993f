/* The memory in which loads take turns. Writing gigabytes of fresh pages takes hundreds of times as
 * long as a measurement, so one arena serves a whole stream and only ever writes what it adds.
 *
 * A load finds whatever the last one left. The arena therefore has a zone for each kind of value:
 * fp32 bits read as fp16, or weights read as Adam's variance, would turn into NaNs. */
#ifndef AS_SHARDING_MEASURE_DEVICE_ARENA_H
#define AS_SHARDING_MEASURE_DEVICE_ARENA_H

#include "kernels/backend.h"

enum as_zone {
    AS_REGION_FP16,  /* fp16 weights */
    AS_REGION_FP32,  /* fp32 weights and first moments */
    AS_REGION_SECOND_MOMENTS, /* second moments, which are never negative */
    AS_REGION_INPUTS,  /* output gradients and id weights, which are never written */
    AS_REGION_BUFFERS, /* ids, outputs and scratch, which each turn writes anew */
    AS_REGIONS,
};

struct as_region_sizes {
    size_t bytes[AS_REGIONS];
};

/* Zero it and set the first two fields. */
struct as_device_arena {
    struct as_backend *backend;
    int64_t limit; /* bytes; 0 leaves it to what the backend has free */
    struct as_buffer zones[AS_REGIONS];
};

/* Fails with AS_TOO_LARGE if the need cannot be met. Allocates nothing. */
bool as_device_arena_check(const struct as_device_arena *arena, struct as_region_sizes need, struct as_error *err);

/* Makes every zone at least as large as needed, with all its pages written. */
bool as_device_arena_reserve(struct as_device_arena *arena, struct as_region_sizes need, struct as_error *err);
void as_device_arena_free(struct as_device_arena *arena);

#endif
