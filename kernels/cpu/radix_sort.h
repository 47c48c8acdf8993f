/* Sorts (row, value) pairs by row, for the backward pass and for other users of 32-bit keys. */
#ifndef AS_KERNELS_CPU_RADIX_SORT_H
#define AS_KERNELS_CPU_RADIX_SORT_H

#include "core/core.h"

/* The row, which is the sort key, is in the upper half, and the value in the lower. */
typedef uint64_t as_sort_entry;

static inline as_sort_entry as_make_entry(uint32_t row, uint32_t value)
{
    return (as_sort_entry)row << 32 | value;
}

static inline uint32_t as_entry_row(as_sort_entry entry)
{
    return (uint32_t)(entry >> 32);
}

/* A stable sort of fewer than 2^32 entries, whose rows all lie in [low, high). `spare` is as long
 * as `entries`. Returns whichever of the two arrays holds the result. */
as_sort_entry *as_sort_entries(as_sort_entry *entries, as_sort_entry *spare, size_t count,
                               uint32_t low, uint32_t high);

#endif
