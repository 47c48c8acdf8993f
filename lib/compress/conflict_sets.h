/* The Bloom policy P2, which prefers the positives that are most likely to be true.
 *
 * The conflict set of a filter bit is the set of positives that hash to it. At least one of them
 * is a true positive, so the members of small sets are the most likely, and a sole member is
 * certain. */
#ifndef AS_COMPRESS_CONFLICT_SETS_H
#define AS_COMPRESS_CONFLICT_SETS_H

#include "compress/bloom_filter.h"

/* Reduces the list to `wanted` positives, preserving their order. It must have at least that
 * many. Time and memory are O(bits + hashes * positives). */
bool as_conflict_sets_choose(const struct as_bloom_filter *filter, uint32_t seed, uint32_t wanted,
                             struct as_index_list *positives, struct as_mem_arena *arena,
                             struct as_error *err);

#endif
