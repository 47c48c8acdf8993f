/* A Bloom filter of indices, and the scan that lists its positives. Hash j of an index is
 * MurmurHash3 x86_32 of its four bytes with seed j, modulo the number of bits. */
#ifndef AS_COMPRESS_BLOOM_FILTER_H
#define AS_COMPRESS_BLOOM_FILTER_H

#include "core/alloc.h"

#define AS_BLOOM_MAX_HASHES 32
#define AS_BLOOM_MAX_BITS INT32_MAX

struct as_bloom_filter {
    uint32_t bits, hashes; /* at least 1 each */
    uint32_t *words;       /* the bit array, least significant bit first */
};

/* Computes the slot, or bit number, that each hash gives the index. */
void as_bloom_hash(const struct as_bloom_filter *filter, uint32_t index,
                   uint32_t slots[AS_BLOOM_MAX_HASHES]);

/* A growable array. A zeroed list is empty; the owner frees `items`. */
struct as_index_list {
    uint32_t *items;
    size_t count, capacity;
};

/* Selects the fastest scan that the CPU and $AS_CPU_ISA allow. All give the same result. */
struct as_bloom_scanner;
const struct as_bloom_scanner *as_bloom_scanner_choose(struct as_error *err);

/* Lists the first `limit` positives below `elements`, in ascending order. */
bool as_bloom_scan(const struct as_bloom_scanner *scanner, const struct as_bloom_filter *filter,
                   uint32_t elements, uint32_t limit, struct as_index_list *positives,
                   struct as_error *err);

#endif
