/* The Bloom policy P2. The positives that hash to one set bit are its conflict set, and at least
 * one of them is true. So the members of small sets are the likeliest, and a lone one is certain.
 */
#ifndef AS_COMPRESS_CONFLICT_SETS_H
#define AS_COMPRESS_CONFLICT_SETS_H

#include "compress/bloom_filter.h"

/* Keeps `wanted` of the filter's positives, of which there are at least as many, in their order.
 * Time and memory go with the filter's bits, plus its hashes times its positives. */
bool as_conflict_sets_choose(const struct as_bloom_filter *filter, uint32_t seed, uint32_t wanted,
                         struct as_index_list *positives, struct as_pool *pool,
                         struct as_error *err);

#endif
