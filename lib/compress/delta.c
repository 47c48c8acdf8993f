/* The delta index codec, which encodes the gap (the number of absent elements) before each
 * index.
 *
 * A gap's low bits are sent as they are. Its high bits are sent in Elias gamma code, which suits
 * clustered indices, or in unary, which gives a Rice code and suits scattered ones. The encoder
 * picks the shortest combination for each tensor. */
#include "compress/index_codecs.h"

struct gap_code {
    unsigned low_bits;
    bool is_unary;
};

static uint32_t gap_before(const uint32_t *indices, uint32_t i)
{
    return i == 0 ? indices[0] : indices[i] - indices[i - 1] - 1;
}

static struct gap_code shortest_code(const uint32_t *indices, uint32_t count)
{
    const unsigned max_low_bits = count > 0 ? as_bit_length(indices[count - 1] / count) : 0;
    struct gap_code best = {0};
    uint64_t best_bits = UINT64_MAX;
    for (unsigned low_bits = 0; low_bits <= max_low_bits; low_bits++) {
        uint64_t unary = (uint64_t)count * (low_bits + 1), gamma = unary;
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t high = gap_before(indices, i) >> low_bits;
            unary += high;
            gamma += 2 * (as_bit_length((uint64_t)high + 1) - 1);
        }
        if (AS_MIN(unary, gamma) < best_bits) {
            best_bits = AS_MIN(unary, gamma);
            best = (struct gap_code){.low_bits = low_bits, .is_unary = unary < gamma};
        }
    }
    return best;
}

static void put_unary(struct as_bit_writer *w, uint32_t zeros)
{
    for (; zeros >= 32; zeros -= 32)
        as_put_bits(w, 0, 32);
    as_put_bits(w, 1U << zeros, zeros + 1);
}

/* Stops at some count above `limit`, or at the end of the input, and then returns UINT32_MAX. */
static uint64_t get_unary(struct as_bit_reader *r, uint32_t limit)
{
    for (uint64_t zeros = 0; zeros <= limit && !as_bits_overrun(r);
         zeros += 32, r->position += 32) {
        const uint32_t bits = (uint32_t)as_peek_bits(r);
        if (bits) {
            const unsigned more = (unsigned)__builtin_ctz(bits);
            r->position += more + 1;
            return zeros + more;
        }
    }
    return UINT32_MAX;
}

static void put_gamma(struct as_bit_writer *w, uint32_t value)
{
    const unsigned exponent = as_bit_length(((uint64_t)value + 1) / 2);
    put_unary(w, exponent);
    as_put_bits(w, value + 1 - (1U << exponent), exponent);
}

static uint64_t get_gamma(struct as_bit_reader *r)
{
    const uint64_t exponent = get_unary(r, 31);
    return exponent > 31 ? UINT32_MAX : (1U << exponent) - 1 + as_get_bits(r, (unsigned)exponent);
}

static bool encode(const uint32_t *indices, uint32_t count, uint32_t elements,
                   struct as_bit_writer *w, struct as_mem_arena *arena, struct as_error *err)
{
    (void)elements, (void)arena, (void)err;
    const struct gap_code code = shortest_code(indices, count);
    as_put_bits(w, code.low_bits, 5);
    as_put_bits(w, code.is_unary, 1);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t gap = gap_before(indices, i);
        if (code.is_unary)
            put_unary(w, gap >> code.low_bits);
        else
            put_gamma(w, gap >> code.low_bits);
        as_put_bits(w, gap & ((1U << code.low_bits) - 1), code.low_bits);
    }
    as_put_padding(w);
    return true;
}

static bool decode(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices,
                   struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    const unsigned low_bits = as_get_bits(r, 5);
    const bool is_unary = as_get_bits(r, 1);
    for (uint32_t i = 0, next = 0; i < count; next = indices[i++] + 1) {
        const uint64_t high = is_unary ? get_unary(r, elements - next) : get_gamma(r);
        const uint64_t gap = high << low_bits | as_get_bits(r, low_bits);
        if (gap >= elements - next)
            return as_fail(err, AS_BAD_INPUT, "delta: gap %" PRIu32 " leads outside the tensor",
                           i + 1);
        indices[i] = next + (uint32_t)gap;
    }
    as_skip_padding(r);
    return true;
}

const struct as_index_codec_ops as_delta_indices = {.encode = encode, .decode = decode};
