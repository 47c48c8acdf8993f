/* Canonical Huffman codes. The writer builds one from counts, and either sends it or leaves the
 * reader to build the same; either way its memory is the pool's. */
#ifndef AS_COMPRESS_PREFIX_CODE_H
#define AS_COMPRESS_PREFIX_CODE_H

#include "core/alloc.h"
#include "compress/bits.h"

#define AS_PREFIX_MAX_SYMBOLS (1 << 20)
#define AS_PREFIX_MAX_BITS 31
#define AS_PREFIX_LOOKUP_BITS 9

struct as_prefix_code {
    uint32_t nsymbols;
    uint8_t *lengths; /* 0 for a symbol that is not used; a lone one takes a bit */
    uint32_t *words;  /* first bit lowest */

    uint32_t *by_word; /* the symbols in use, in the order of their words */
    uint32_t of_length[AS_PREFIX_MAX_BITS + 1];
    uint32_t quick[1 << AS_PREFIX_LOOKUP_BITS]; /* by the next bits: symbol << 8 | length, or 0 */
};

/* The same counts give the same code everywhere. It is optimal, unless a word would be too long. */
bool as_prefix_build(struct as_prefix_code *code, const uint64_t *counts, uint32_t nsymbols,
                     struct as_pool *pool, struct as_error *err);

/* For each symbol, a bit that says whether its length differs from the last; if so, five more. */
void as_prefix_write(const struct as_prefix_code *code, struct as_bit_writer *w);
uint64_t as_prefix_written_bits(const struct as_prefix_code *code);
bool as_prefix_read(struct as_prefix_code *code, uint32_t nsymbols, struct as_bit_reader *r,
                    struct as_pool *pool, struct as_error *err);

static inline void as_prefix_put(const struct as_prefix_code *code, struct as_bit_writer *w,
                                 uint32_t symbol)
{
    as_put_bits(w, code->words[symbol], code->lengths[symbol]);
}

uint32_t as_prefix_get_long(const struct as_prefix_code *code, struct as_bit_reader *r);

/* Gives nsymbols for bits that are no word. */
static inline uint32_t as_prefix_get(const struct as_prefix_code *code, struct as_bit_reader *r)
{
    const uint32_t entry = code->quick[as_peek_bits(r) % AS_COUNT(code->quick)];
    if (entry == 0)
        return as_prefix_get_long(code, r);
    r->at += entry & 0xff;
    return entry >> 8;
}

#endif
