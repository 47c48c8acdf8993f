/* Estimates how many distinct hashes a stream has, in fixed memory. This is HyperLogLog (Flajolet
 * et al., 2007), with a standard error of 0.8%. A zeroed counter is empty. */
#ifndef AS_SHARDING_DATASET_DISTINCT_COUNT_H
#define AS_SHARDING_DATASET_DISTINCT_COUNT_H

#include "core/core.h"

#include <math.h>

#define AS_DISTINCT_BITS 14

struct as_distinct_count {
    uint8_t ranks[1 << AS_DISTINCT_BITS];
};

static inline void as_distinct_count_add(struct as_distinct_count *count, uint64_t hash)
{
    uint8_t *slot = &count->ranks[hash >> (64 - AS_DISTINCT_BITS)];
    const uint8_t rank = (uint8_t)(__builtin_clzll(hash << AS_DISTINCT_BITS | 1) + 1);
    if (rank > *slot)
        *slot = rank;
}

static inline int64_t as_distinct_count_estimate(const struct as_distinct_count *count)
{
    const double slots = sizeof count->ranks;
    double sum = 0, empty = 0;
    for (size_t i = 0; i < sizeof count->ranks; i++) {
        sum += ldexp(1, -count->ranks[i]);
        empty += count->ranks[i] == 0;
    }
    const double estimate = 0.7213 * slots * slots / sum;
    /* While many slots are empty, their number is the better guide. */
    return llround(estimate <= 3 * slots && empty > 0 ? slots * log(slots / empty) : estimate);
}

#endif
