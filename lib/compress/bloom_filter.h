/* A Bloom filter of indices. Hash j is MurmurHash3 x86_32 of an index's four bytes, with seed j,
 * modulo the number of bits. */
#ifndef AS_COMPRESS_BLOOM_FILTER_H
#define AS_COMPRESS_BLOOM_FILTER_H

#include "core/alloc.h"

#define AS_BLOOM_MAX_HASHES 32
#define AS_BLOOM_MAX_BITS INT32_MAX

struct as_bloom_filter {
    uint32_t bits, hashes; /* at least 1 each */
    uint32_t *words;       /* the bits, lowest first */
};

/* The bit that each hash gives the index. */
void as_bloom_hash(const struct as_bloom_filter *filter, uint32_t index,
                   uint32_t places[AS_BLOOM_MAX_HASHES]);

/* A growing array. A zeroed one is empty; free `at`. */
struct as_index_list {
    uint32_t *at;
    size_t count, capacity;
};

/* The fastest way to scan that the processor and $AS_CPU_ISA allow. All find the same. */
struct as_bloom_scanner;
const struct as_bloom_scanner *as_bloom_scanner_choose(struct as_error *err);

/* Lists the positives below `elements`, ascending, but only the first `most`. */
bool as_bloom_scan(const struct as_bloom_scanner *scanner, const struct as_bloom_filter *filter,
                   uint32_t elements, uint32_t most, struct as_index_list *positives,
                   struct as_error *err);

#endif
