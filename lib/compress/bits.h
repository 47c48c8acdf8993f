/* Streams of bits, lowest first. Writing can only run out of memory, which the text remembers.
 * Reading past the end gives zeros and is remembered too, so a decoder reads freely and asks once.
 */
#ifndef AS_COMPRESS_BITS_H
#define AS_COMPRESS_BITS_H

#include "core/text.h"

#include <string.h>

/* How many bits a value needs: 0 for 0. */
static inline unsigned as_bit_length(uint64_t value)
{
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

/* Zero it and set `out`. */
struct as_bit_writer {
    struct as_text *out;
    uint64_t held;
    unsigned nheld; /* below 32 between calls */
};

/* Up to 32 bits; the value has no others. */
static inline void as_put_bits(struct as_bit_writer *w, uint32_t value, unsigned count)
{
    w->held |= (uint64_t)value << w->nheld;
    if ((w->nheld += count) >= 32) {
        as_text_add(w->out, (const char *)&w->held, 4);
        w->held >>= 32;
        w->nheld -= 32;
    }
}

/* Pads with zeros to a whole byte. Only then does the text have all that was put. */
static inline void as_put_padding(struct as_bit_writer *w)
{
    as_text_add(w->out, (const char *)&w->held, AS_CEIL_DIV(w->nheld, 8));
    w->held = w->nheld = 0;
}

/* Seven bits to a byte, whose eighth says that more follow. */
static inline void as_put_varint(struct as_bit_writer *w, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        as_put_bits(w, (value & 0x7f) | 0x80, 8);
    as_put_bits(w, (uint32_t)value, 8);
}

/* Set the first two fields. */
struct as_bit_reader {
    const char *bytes;
    size_t length;
    uint64_t at; /* in bits */
};

static inline bool as_bits_overrun(const struct as_bit_reader *r)
{
    return r->at > (uint64_t)r->length * 8;
}

static inline uint64_t as_bits_left(const struct as_bit_reader *r)
{
    return as_bits_overrun(r) ? 0 : (uint64_t)r->length * 8 - r->at;
}

/* At least the next 57 bits, without taking them. */
static inline uint64_t as_peek_bits(const struct as_bit_reader *r)
{
    const uint64_t byte = r->at / 8;
    uint64_t word = 0;
    if (byte + sizeof word <= r->length)
        memcpy(&word, r->bytes + byte, sizeof word);
    else if (byte < r->length)
        memcpy(&word, r->bytes + byte, r->length - byte);
    return word >> r->at % 8;
}

static inline uint32_t as_get_bits(struct as_bit_reader *r, unsigned count)
{
    const uint32_t value = (uint32_t)(as_peek_bits(r) & (((uint64_t)1 << count) - 1));
    r->at += count;
    return value;
}

static inline void as_skip_padding(struct as_bit_reader *r)
{
    r->at = AS_ROUND_UP(r->at, 8);
}

/* One that is too long reads as UINT64_MAX. */
static inline uint64_t as_get_varint(struct as_bit_reader *r)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 63; shift += 7) {
        const uint32_t byte = as_get_bits(r, 8);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return UINT64_MAX;
}

/* Both start on a whole byte. What lies past the end reads as zeros. */
void as_put_bytes(struct as_bit_writer *w, const void *bytes, size_t length);
void as_get_bytes(struct as_bit_reader *r, void *bytes, size_t length);

#endif
