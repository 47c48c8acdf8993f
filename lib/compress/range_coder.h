/* An adaptive binary range coder, and a code for positive integers on top of it.
 *
 * Each bit is coded with a probability that the encoder and the decoder both estimate from the
 * bits before it. A likely bit therefore costs a small fraction of a bit, and no table is sent.
 * All arithmetic is in integers, so it is exact on every machine.
 *
 * A stream starts and ends on a byte boundary, and any bytes may follow it. Everything is
 * inline, so that a coder which is a local variable stays in registers. */
#ifndef AS_COMPRESS_RANGE_CODER_H
#define AS_COMPRESS_RANGE_CODER_H

#include "compress/bits.h"

#define AS_RANGE_INLINE static inline __attribute__((always_inline))

/* The probability estimate for one context. A zeroed model gives 1/2. It tracks the frequency of
 * ones, and becomes an exponential moving average after AS_BIT_MODEL_WINDOW bits. */
struct as_bit_model {
    int16_t bias; /* (P(1) - 1/2) * 65536 */
    uint16_t seen;
};

#define AS_BIT_MODEL_WINDOW 127

/* The update rate after n earlier bits: 65536 / (n + 3). */
#define AS_RATES_2(n) 65536 / ((n) + 3), 65536 / ((n) + 4)
#define AS_RATES_8(n) AS_RATES_2(n), AS_RATES_2((n) + 2), AS_RATES_2((n) + 4), AS_RATES_2((n) + 6)
#define AS_RATES_32(n)                                                                             \
    AS_RATES_8(n), AS_RATES_8((n) + 8), AS_RATES_8((n) + 16), AS_RATES_8((n) + 24)
static const uint16_t as_bit_model_rates[AS_BIT_MODEL_WINDOW + 1] = {
    AS_RATES_32(0), AS_RATES_32(32), AS_RATES_32(64), AS_RATES_32(96)};

/* Returns the part of `range` that codes a one. It is always above 0 and below `range`. */
AS_RANGE_INLINE uint64_t as_bit_model_split(struct as_bit_model model, uint64_t range)
{
    return (range >> 16) * (uint32_t)(model.bias + 0x8000);
}

AS_RANGE_INLINE void as_bit_model_update(struct as_bit_model *model, bool bit)
{
    const int target = bit * 0xffe0 - 0x7ff0;
    model->bias =
        (int16_t)(model->bias + ((target - model->bias) * as_bit_model_rates[model->seen] >> 16));
    model->seen = (uint16_t)(model->seen + (model->seen < AS_BIT_MODEL_WINDOW));
}

/* The encoder ends a stream by choosing an aligned block of 2^k numbers that lies inside the
 * final range, wherever that starts. This returns k. The low k bits are not written, since any
 * bytes that follow the stream decode correctly in their place. */
AS_RANGE_INLINE unsigned as_range_unwritten_bits(uint64_t range)
{
    return (62 - (unsigned)__builtin_clzll(range)) / 8 * 8;
}

/* The range has up to 56 bits. Normalization adds 32 when fewer than 24 are left. */
#define AS_RANGE_TOP ((uint64_t)1 << 56)
#define AS_RANGE_BOTTOM ((uint64_t)1 << 24)

struct as_range_encoder {
    struct as_strbuf *out;
    uint64_t low, range; /* the AS_RANGE_TOP bit of `low` is a carry into the written bytes */
};

AS_RANGE_INLINE struct as_range_encoder as_range_encoder_start(struct as_bit_writer *w)
{
    as_put_padding(w);
    return (struct as_range_encoder){.out = w->out, .range = AS_RANGE_TOP};
}

/* Propagates the carry, and writes the top `nbytes` bytes of `low`. */
static inline void as_range_write_bytes(struct as_strbuf *out, uint64_t low, size_t nbytes)
{
    if (low >= AS_RANGE_TOP && !out->failed)
        for (uint8_t *last = (uint8_t *)out->data + out->length - 1; ++*last == 0;)
            last--;
    const uint64_t bytes = __builtin_bswap64(low << 8);
    as_strbuf_add(out, (const char *)&bytes, nbytes);
}

AS_RANGE_INLINE void as_range_encoder_normalize(struct as_range_encoder *e)
{
    if (__builtin_expect(e->range < AS_RANGE_BOTTOM, 0)) {
        as_range_write_bytes(e->out, e->low, 4);
        e->low = e->low % AS_RANGE_BOTTOM << 32;
        e->range <<= 32;
    }
}

/* Encoding and decoding select with masks, because a branch on the bit would be unpredictable. */
AS_RANGE_INLINE void as_range_put(struct as_range_encoder *e, struct as_bit_model *model, bool bit)
{
    const uint64_t split = as_bit_model_split(*model, e->range), if_zero = (uint64_t)bit - 1;
    e->low += split & if_zero;
    e->range = split + ((e->range - 2 * split) & if_zero);
    as_bit_model_update(model, bit);
    as_range_encoder_normalize(e);
}

/* Writes up to 16 bits without a model, each with probability 1/2. */
AS_RANGE_INLINE void as_range_put_raw(struct as_range_encoder *e, uint32_t bits, unsigned count)
{
    e->range >>= count;
    e->low += bits * e->range;
    as_range_encoder_normalize(e);
}

AS_RANGE_INLINE void as_range_encoder_finish(struct as_range_encoder *e)
{
    const unsigned unwritten = as_range_unwritten_bits(e->range);
    as_range_write_bytes(e->out, e->low + ((uint64_t)1 << unwritten) - 1, 7 - unwritten / 8);
}

struct as_range_decoder {
    struct as_bit_reader in;
    uint64_t offset, range; /* `offset` is the stream's value minus the encoder's `low` */
};

/* Reads 1 to 7 bytes as a big-endian number. */
AS_RANGE_INLINE uint64_t as_range_read_bytes(struct as_bit_reader *r, unsigned nbits)
{
    const uint64_t bytes = __builtin_bswap64(as_peek_bits(r));
    r->position += nbits;
    return bytes >> (64 - nbits);
}

AS_RANGE_INLINE struct as_range_decoder as_range_decoder_start(const struct as_bit_reader *r)
{
    struct as_range_decoder d = {.in = *r, .range = AS_RANGE_TOP};
    d.offset = as_range_read_bytes(&d.in, 56);
    return d;
}

AS_RANGE_INLINE void as_range_decoder_normalize(struct as_range_decoder *d)
{
    if (__builtin_expect(d->range < AS_RANGE_BOTTOM, 0)) {
        d->offset = d->offset << 32 | as_range_read_bytes(&d->in, 32);
        d->range <<= 32;
    }
}

AS_RANGE_INLINE bool as_range_get(struct as_range_decoder *d, struct as_bit_model *model)
{
    const uint64_t split = as_bit_model_split(*model, d->range);
    const bool bit = d->offset < split;
    const uint64_t if_zero = (uint64_t)bit - 1;
    d->offset -= split & if_zero;
    d->range = split + ((d->range - 2 * split) & if_zero);
    as_bit_model_update(model, bit);
    as_range_decoder_normalize(d);
    return bit;
}

AS_RANGE_INLINE uint32_t as_range_get_raw(struct as_range_decoder *d, unsigned count)
{
    d->range >>= count;
    const uint32_t bits = (uint32_t)(d->offset / d->range) % (1U << count);
    d->offset -= bits * d->range;
    as_range_decoder_normalize(d);
    return bits;
}

/* Moves the reader to the end of the stream, and returns whether an encoder could have ended it
 * that way. A truncated stream either fails this check or overruns the reader. */
AS_RANGE_INLINE bool as_range_decoder_finish(struct as_range_decoder *d, struct as_bit_reader *r)
{
    const unsigned unwritten = as_range_unwritten_bits(d->range);
    r->position = d->in.position -= unwritten;
    return (d->offset - as_range_read_bytes(&d->in, unwritten)) >> unwritten == 0;
}

/* Integers from 1 use an adaptive Elias gamma code: the number of bits after the leading one, in
 * unary, and then those bits, the mantissa. Only its first AS_MODELLED_BITS are modelled.
 * Contexts with separate length models may share a mantissa model. */
#define AS_MODELLED_BITS 3

struct as_length_model {
    struct as_bit_model is_longer[32];
};

struct as_mantissa_model {
    struct as_bit_model next_bit[32][1 << AS_MODELLED_BITS]; /* by length, and by the bits so far */
};

AS_RANGE_INLINE void as_range_put_number(struct as_range_encoder *e,
                                         struct as_length_model *lengths,
                                         struct as_mantissa_model *mantissas, uint32_t number)
{
    unsigned length = 0;
    for (; number >> length > 1; length++)
        as_range_put(e, &lengths->is_longer[length], true);
    as_range_put(e, &lengths->is_longer[length], false);

    unsigned left = length;
    for (; left > 0 && length - left < AS_MODELLED_BITS; left--)
        as_range_put(e, &mantissas->next_bit[length][number >> left], number >> (left - 1) & 1);
    while (left > 0) {
        const unsigned count = AS_MIN(left, 16);
        left -= count;
        as_range_put_raw(e, (number >> left) % (1U << count), count);
    }
}

AS_RANGE_INLINE uint32_t as_range_get_number(struct as_range_decoder *d,
                                             struct as_length_model *lengths,
                                             struct as_mantissa_model *mantissas)
{
    unsigned length = 0;
    while (as_range_get(d, &lengths->is_longer[length]) && length < 31)
        length++;

    uint32_t number = 1;
    unsigned left = length;
    for (; left > 0 && length - left < AS_MODELLED_BITS; left--)
        number = number << 1 | as_range_get(d, &mantissas->next_bit[length][number]);
    while (left > 0) {
        const unsigned count = AS_MIN(left, 16);
        left -= count;
        number = number << count | as_range_get_raw(d, count);
    }
    return number;
}

#endif
