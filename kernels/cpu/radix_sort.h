#ifndef AS_KERNELS_CPU_RADIX_SORT_H
#define AS_KERNELS_CPU_RADIX_SORT_H

#include "kernels/cpu/embedding_rows.h"

/* A stable radix sort of fewer than 2^32 entries by row, all of which lie in [low, high). `spare`
 * has room for as many. Returns whichever of the two arrays holds the result. */
as_entry *as_sort_entries(as_entry *entries, as_entry *spare, size_t count, uint32_t low,
                          uint32_t high);

#endif
