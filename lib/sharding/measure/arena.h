/* The memory in which loads take turns. Writing gigabytes of fresh pages takes hundreds of times as
 * long as a measurement, so one arena serves a whole stream and only ever writes what it adds.
 *
 * A load finds whatever the last one left. The arena therefore has a zone for each kind of value:
 * fp32 bits read as fp16, or weights read as Adam's variance, would turn into NaNs. */
#ifndef AS_SHARDING_MEASURE_ARENA_H
#define AS_SHARDING_MEASURE_ARENA_H

#include "kernels/backend.h"

enum as_zone {
    AS_ZONE_HALVES,  /* fp16 weights */
    AS_ZONE_FLOATS,  /* fp32 weights and first moments */
    AS_ZONE_SQUARES, /* second moments, which are never negative */
    AS_ZONE_INPUTS,  /* output gradients and id weights, which are never written */
    AS_ZONE_BUFFERS, /* ids, outputs and scratch, which each turn writes anew */
    AS_ZONES,
};

struct as_need {
    size_t bytes[AS_ZONES];
};

/* Zero it and set the first two fields. */
struct as_arena {
    struct as_backend *backend;
    int64_t limit; /* bytes; 0 leaves it to what the backend has free */
    struct as_buffer zones[AS_ZONES];
};

/* Fails with AS_TOO_LARGE if the need cannot be met. Allocates nothing. */
bool as_arena_check(const struct as_arena *arena, struct as_need need, struct as_error *err);

/* Makes every zone at least as large as needed, with all its pages written. */
bool as_arena_reserve(struct as_arena *arena, struct as_need need, struct as_error *err);
void as_arena_free(struct as_arena *arena);

#endif
