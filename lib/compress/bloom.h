/* DeepReduce's lossy index codec, which sends the indices as a Bloom filter.
 *
 * A filter has false positives, so a policy selects the positives that get a value. The sender
 * builds and writes the filter, the receiver reads it, and both then call as_bloom_choose, which
 * is deterministic. */
#ifndef AS_COMPRESS_BLOOM_H
#define AS_COMPRESS_BLOOM_H

#include "compress/bits.h"
#include "compress/bloom_filter.h"
#include "compress/message.h"

/* The filter's words are allocated from the arena. */
struct as_bloom {
    struct as_bloom_filter filter;
    enum as_bloom_policy policy;
    uint32_t seed; /* for the random choices of the policies P1 and P2 */
};

/* There must be at least one kept index. */
bool as_bloom_build(struct as_bloom *bloom, const struct as_encode_args *args,
                    struct as_mem_arena *arena, struct as_error *err);
void as_bloom_write(const struct as_bloom *bloom, struct as_bit_writer *w);
/* `count` is the number of entries in the message. */
bool as_bloom_read(struct as_bloom *bloom, struct as_bit_reader *r, uint32_t count,
                   struct as_mem_arena *arena, struct as_error *err);

/* Lists the indices that get a value, in ascending order: all positives under P0, and otherwise
 * `wanted` of them. It lists fewer only if the filter was not built from `wanted` indices. */
bool as_bloom_choose(const struct as_bloom *bloom, const struct as_bloom_scanner *scanner,
                     uint32_t elements, uint32_t wanted, struct as_index_list *chosen,
                     struct as_mem_arena *arena, struct as_error *err);

#endif
