/* Indices as a Bloom filter. It has false positives, so a policy says which of its positives get a
 * value. The sender builds and writes it, the receiver reads it, and then both choose alike. */
#ifndef AS_COMPRESS_BLOOM_H
#define AS_COMPRESS_BLOOM_H

#include "compress/bits.h"
#include "compress/bloom_filter.h"
#include "compress/message.h"

/* The filter's words are the pool's. */
struct as_bloom {
    struct as_bloom_filter filter;
    enum as_bloom_policy policy;
    uint32_t seed; /* of P1 and P2 */
};

/* Of at least one index. */
bool as_bloom_build(struct as_bloom *bloom, const struct as_encode_args *encoding,
                    struct as_pool *pool, struct as_error *err);
void as_bloom_write(const struct as_bloom *bloom, struct as_bit_writer *w);
/* For a message of `count` entries. */
bool as_bloom_read(struct as_bloom *bloom, struct as_bit_reader *r, uint32_t count,
                   struct as_pool *pool, struct as_error *err);

/* The positions that get a value, ascending: all positives under P0, and otherwise `wanted` of
 * them. Only a filter that was not built of `wanted` indices can give fewer. */
bool as_bloom_choose(const struct as_bloom *bloom, const struct as_bloom_scanner *scanner,
                     uint32_t elements, uint32_t wanted, struct as_index_list *chosen,
                     struct as_pool *pool, struct as_error *err);

#endif
