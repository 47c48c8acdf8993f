/* An adaptive binary range coder, and a code for whole numbers on top of it. Each bit is coded
 * against odds that both ends learn from the bits before it, so a likely one costs a small fraction
 * of a bit and no table is sent. It is all integer arithmetic.
 *
 * A stream starts and ends on a whole byte, and may be followed by anything. Everything is inline,
 * so that a coder which is a local variable lives in registers. */
#ifndef AS_COMPRESS_RANGE_CODER_H
#define AS_COMPRESS_RANGE_CODER_H

#include "compress/bits.h"

#define AS_RANGE_INLINE static inline __attribute__((always_inline))

/* What has been learnt of one kind of bit. Zeroed, it gives even odds. It follows the share of
 * ones among the bits seen, and from AS_BIT_MODEL_WINDOW on forgets the oldest. */
struct as_bit_model {
    int16_t lean; /* the chance of a one, less a half, in 65536ths */
    uint16_t seen;
};

#define AS_BIT_MODEL_WINDOW 127

/* How far a bit moves the odds after n others: 1 / (n + 3), in 65536ths. */
#define AS_RATES_2(n) 65536 / ((n) + 3), 65536 / ((n) + 4)
#define AS_RATES_8(n) AS_RATES_2(n), AS_RATES_2((n) + 2), AS_RATES_2((n) + 4), AS_RATES_2((n) + 6)
#define AS_RATES_32(n)                                                                             \
    AS_RATES_8(n), AS_RATES_8((n) + 8), AS_RATES_8((n) + 16), AS_RATES_8((n) + 24)
static const uint16_t as_bit_model_rates[AS_BIT_MODEL_WINDOW + 1] = {AS_RATES_32(0), AS_RATES_32(32),
                                                           AS_RATES_32(64), AS_RATES_32(96)};

/* The part of `range` that stands for a one: never none of it, and never all. */
AS_RANGE_INLINE uint64_t as_bit_model_split(struct as_bit_model odds, uint64_t range)
{
    return (range >> 16) * (uint32_t)(odds.lean + 0x8000);
}

AS_RANGE_INLINE void as_bit_model_update(struct as_bit_model *odds, bool bit)
{
    const int goal = bit * 0xffe0 - 0x7ff0;
    odds->lean = (int16_t)(odds->lean + ((goal - odds->lean) * as_bit_model_rates[odds->seen] >> 16));
    odds->seen = (uint16_t)(odds->seen + (odds->seen < AS_BIT_MODEL_WINDOW));
}

/* The stream ends by naming a block of 2^this numbers that lies inside the range wherever the range
 * starts. The bits below are never written, so those of whatever follows will do. */
AS_RANGE_INLINE unsigned as_range_unwritten_bits(uint64_t range)
{
    return (62 - (unsigned)__builtin_clzll(range)) / 8 * 8;
}

/* The range has up to 56 bits, and gains 32 when it has fewer than 24. */
#define AS_RANGE_TOP ((uint64_t)1 << 56)
#define AS_RANGE_BOTTOM ((uint64_t)1 << 24)

struct as_range_encoder {
    struct as_text *out;
    uint64_t low, range; /* what `low` has from AS_RANGE_TOP up is owed to the bytes written */
};

AS_RANGE_INLINE struct as_range_encoder as_range_encoder_start(struct as_bit_writer *w)
{
    as_put_padding(w);
    return (struct as_range_encoder){w->out, 0, AS_RANGE_TOP};
}

/* Settles the carry, and writes the first bytes of `low`. */
static inline void as_range_write_bytes(struct as_text *out, uint64_t low, size_t nbytes)
{
    if (low >= AS_RANGE_TOP && !out->failed)
        for (uint8_t *last = (uint8_t *)out->data + out->length - 1; ++*last == 0;)
            last--;
    const uint64_t bytes = __builtin_bswap64(low << 8);
    as_text_add(out, (const char *)&bytes, nbytes);
}

AS_RANGE_INLINE void as_range_encoder_normalize(struct as_range_encoder *e)
{
    if (__builtin_expect(e->range < AS_RANGE_BOTTOM, 0)) {
        as_range_write_bytes(e->out, e->low, 4);
        e->low = e->low % AS_RANGE_BOTTOM << 32;
        e->range <<= 32;
    }
}

/* Masks do the choosing, here and in decoding, since no processor could foretell the branch. */
AS_RANGE_INLINE void as_range_put(struct as_range_encoder *e, struct as_bit_model *odds, bool bit)
{
    const uint64_t share = as_bit_model_split(*odds, e->range), if_zero = (uint64_t)bit - 1;
    e->low += share & if_zero;
    e->range = share + ((e->range - 2 * share) & if_zero);
    as_bit_model_update(odds, bit);
    as_range_encoder_normalize(e);
}

/* Up to 16 bits, at even odds. */
AS_RANGE_INLINE void as_range_put_raw(struct as_range_encoder *e, uint32_t bits, unsigned count)
{
    e->range >>= count;
    e->low += bits * e->range;
    as_range_encoder_normalize(e);
}

AS_RANGE_INLINE void as_range_encoder_finish(struct as_range_encoder *e)
{
    const unsigned free_bits = as_range_unwritten_bits(e->range);
    as_range_write_bytes(e->out, e->low + ((uint64_t)1 << free_bits) - 1, 7 - free_bits / 8);
}

struct as_range_decoder {
    struct as_bit_reader in;
    uint64_t offset, range; /* the stream's number less the encoder's `low` */
};

/* Takes 1 to 7 bytes, as a number whose first byte is the highest. */
AS_RANGE_INLINE uint64_t as_range_read_bytes(struct as_bit_reader *r, unsigned nbits)
{
    const uint64_t bytes = __builtin_bswap64(as_peek_bits(r));
    r->at += nbits;
    return bytes >> (64 - nbits);
}

AS_RANGE_INLINE struct as_range_decoder as_range_decoder_start(const struct as_bit_reader *r)
{
    struct as_range_decoder d = {*r, 0, AS_RANGE_TOP};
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

AS_RANGE_INLINE bool as_range_get(struct as_range_decoder *d, struct as_bit_model *odds)
{
    const uint64_t share = as_bit_model_split(*odds, d->range);
    const bool bit = d->offset < share;
    const uint64_t if_zero = (uint64_t)bit - 1;
    d->offset -= share & if_zero;
    d->range = share + ((d->range - 2 * share) & if_zero);
    as_bit_model_update(odds, bit);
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

/* Moves the reader to the stream's end, and says whether an encoder would have ended so. A stream
 * that was cut short either fails this or runs the reader out. */
AS_RANGE_INLINE bool as_range_decoder_finish(struct as_range_decoder *d, struct as_bit_reader *r)
{
    const unsigned free_bits = as_range_unwritten_bits(d->range);
    r->at = d->in.at -= free_bits;
    return (d->offset - as_range_read_bytes(&d->in, free_bits)) >> free_bits == 0;
}

/* A number from 1 is its count of digits after the leading one, in unary, and then those digits,
 * of which only the first few have odds. Contexts that differ in their lengths may share digits. */
#define AS_MODELLED_BITS 3

struct as_length_model {
    struct as_bit_model is_longer[32];
};

struct as_mantissa_model {
    struct as_bit_model after[32][1 << AS_MODELLED_BITS]; /* by length, and by the digits so far */
};

AS_RANGE_INLINE void as_range_put_number(struct as_range_encoder *e, struct as_length_model *lengths,
                                         struct as_mantissa_model *digits, uint32_t number)
{
    unsigned length = 0;
    for (; number >> length > 1; length++)
        as_range_put(e, &lengths->is_longer[length], true);
    as_range_put(e, &lengths->is_longer[length], false);

    unsigned left = length;
    for (; left > 0 && length - left < AS_MODELLED_BITS; left--)
        as_range_put(e, &digits->after[length][number >> left], number >> (left - 1) & 1);
    while (left > 0) {
        const unsigned count = AS_MIN(left, 16);
        left -= count;
        as_range_put_raw(e, (number >> left) % (1U << count), count);
    }
}

AS_RANGE_INLINE uint32_t as_range_get_number(struct as_range_decoder *d,
                                             struct as_length_model *lengths,
                                             struct as_mantissa_model *digits)
{
    unsigned length = 0;
    while (as_range_get(d, &lengths->is_longer[length]) && length < 31)
        length++;

    uint32_t number = 1;
    unsigned left = length;
    for (; left > 0 && length - left < AS_MODELLED_BITS; left--)
        number = number << 1 | as_range_get(d, &digits->after[length][number]);
    while (left > 0) {
        const unsigned count = AS_MIN(left, 16);
        left -= count;
        number = number << count | as_range_get_raw(d, count);
    }
    return number;
}

#endif
