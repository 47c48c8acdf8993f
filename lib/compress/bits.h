/* Writes and reads bit streams, least significant bit first.
 *
 * Errors are sticky, so a codec checks once, at the end. A write can only fail by running out of
 * memory, which the output buffer records. A read past the end returns zeros, and
 * as_bits_overrun reports it. */
#ifndef AS_COMPRESS_BITS_H
#define AS_COMPRESS_BITS_H

#include "core/strbuf.h"

#include <string.h>

/* The number of significant bits in the value; 0 for 0. */
static inline unsigned as_bit_length(uint64_t value)
{
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

/* The caller sets `out` and zeroes the rest. */
struct as_bit_writer {
    struct as_strbuf *out;
    uint64_t pending;
    unsigned npending; /* below 32 between calls */
};

/* Writes up to 32 bits. The value must fit in `count` bits. */
static inline void as_put_bits(struct as_bit_writer *w, uint32_t value, unsigned count)
{
    w->pending |= (uint64_t)value << w->npending;
    if ((w->npending += count) >= 32) {
        as_strbuf_add(w->out, (const char *)&w->pending, 4);
        w->pending >>= 32;
        w->npending -= 32;
    }
}

/* Pads with zeros to a byte boundary, and flushes the pending bits to `out`. */
static inline void as_put_padding(struct as_bit_writer *w)
{
    as_strbuf_add(w->out, (const char *)&w->pending, AS_CEIL_DIV(w->npending, 8));
    w->pending = w->npending = 0;
}

/* Unsigned LEB128: seven bits per byte, with the top bit set if more bytes follow. */
static inline void as_put_varint(struct as_bit_writer *w, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        as_put_bits(w, (value & 0x7f) | 0x80, 8);
    as_put_bits(w, (uint32_t)value, 8);
}

/* The caller sets `bytes` and `length`. */
struct as_bit_reader {
    const char *bytes;
    size_t length;
    uint64_t position; /* in bits */
};

static inline bool as_bits_overrun(const struct as_bit_reader *r)
{
    return r->position > (uint64_t)r->length * 8;
}

static inline uint64_t as_bits_left(const struct as_bit_reader *r)
{
    return as_bits_overrun(r) ? 0 : (uint64_t)r->length * 8 - r->position;
}

/* Returns at least the next 57 bits, without consuming them. */
static inline uint64_t as_peek_bits(const struct as_bit_reader *r)
{
    const uint64_t byte = r->position / 8;
    uint64_t word = 0;
    if (byte + sizeof word <= r->length)
        memcpy(&word, r->bytes + byte, sizeof word);
    else if (byte < r->length)
        memcpy(&word, r->bytes + byte, r->length - byte);
    return word >> r->position % 8;
}

static inline uint32_t as_get_bits(struct as_bit_reader *r, unsigned count)
{
    const uint32_t value = (uint32_t)(as_peek_bits(r) & (((uint64_t)1 << count) - 1));
    r->position += count;
    return value;
}

static inline void as_skip_padding(struct as_bit_reader *r)
{
    r->position = AS_ROUND_UP(r->position, 8);
}

/* A varint of more than 63 bits reads as UINT64_MAX. */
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

/* Both must start on a byte boundary. Bytes past the end read as zeros. */
void as_put_bytes(struct as_bit_writer *w, const void *bytes, size_t length);
void as_get_bytes(struct as_bit_reader *r, void *bytes, size_t length);

#endif
