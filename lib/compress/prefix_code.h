/* Canonical Huffman codes. The encoder builds a code from symbol counts, and either sends it or
 * lets the decoder build the same one. Its arrays are allocated from the arena. */
#ifndef AS_COMPRESS_PREFIX_CODE_H
#define AS_COMPRESS_PREFIX_CODE_H

#include "compress/bits.h"
#include "core/alloc.h"

#define AS_PREFIX_MAX_SYMBOLS (1 << 20)
#define AS_PREFIX_MAX_BITS 31
#define AS_PREFIX_LOOKUP_BITS 9

struct as_prefix_code {
    uint32_t nsymbols;
    uint8_t *lengths;    /* in bits; 0 for an unused symbol, and 1 for a sole one */
    uint32_t *codewords; /* bit-reversed, so that the first bit is the lowest */

    uint32_t *sorted_symbols; /* the used symbols, in codeword order */
    uint32_t length_counts[AS_PREFIX_MAX_BITS + 1];
    /* Indexed by the next input bits: symbol << 8 | length, or 0 for a longer codeword. */
    uint32_t lookup[1 << AS_PREFIX_LOOKUP_BITS];
};

/* The same counts give the same code on every machine. The code is optimal unless a codeword
 * would exceed AS_PREFIX_MAX_BITS. */
bool as_prefix_build(struct as_prefix_code *code, const uint64_t *counts, uint32_t nsymbols,
                     struct as_mem_arena *arena, struct as_error *err);

/* Writes one bit per symbol, which is set if its length differs from the previous symbol's. The
 * new length then follows in five bits. */
void as_prefix_write(const struct as_prefix_code *code, struct as_bit_writer *w);
uint64_t as_prefix_written_bits(const struct as_prefix_code *code);
bool as_prefix_read(struct as_prefix_code *code, uint32_t nsymbols, struct as_bit_reader *r,
                    struct as_mem_arena *arena, struct as_error *err);

static inline void as_prefix_put(const struct as_prefix_code *code, struct as_bit_writer *w,
                                 uint32_t symbol)
{
    as_put_bits(w, code->codewords[symbol], code->lengths[symbol]);
}

/* The slow path of as_prefix_get, for codewords that are not in the lookup table. */
uint32_t as_prefix_get_long(const struct as_prefix_code *code, struct as_bit_reader *r);

/* Returns `nsymbols` if the next bits are not a codeword. */
static inline uint32_t as_prefix_get(const struct as_prefix_code *code, struct as_bit_reader *r)
{
    const uint32_t entry = code->lookup[as_peek_bits(r) % AS_COUNT(code->lookup)];
    if (entry == 0)
        return as_prefix_get_long(code, r);
    r->position += entry & 0xff;
    return entry >> 8;
}

#endif
