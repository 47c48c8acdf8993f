/* The huffman index codec, which Huffman-codes each of an index's four bytes. The code is built
 * from the byte frequencies of all the indices 0 to elements - 1, so the decoder can derive it
 * from the tensor's size. */
#include "compress/index_codecs.h"
#include "compress/prefix_code.h"

enum { BYTE_VALUES = 256 };

static bool derive_code(struct as_prefix_code *code, uint32_t elements, struct as_mem_arena *arena,
                        struct as_error *err)
{
    uint64_t counts[BYTE_VALUES] = {0};
    /* As an index counts up, each of its bytes keeps a value for `period` consecutive indices. */
    for (uint64_t period = 1; period <= 1 << 24; period *= BYTE_VALUES) {
        const uint64_t cycles = elements / (period * BYTE_VALUES);
        uint64_t remainder = elements % (period * BYTE_VALUES);
        for (size_t byte = 0; byte < BYTE_VALUES; byte++) {
            counts[byte] += cycles * period + AS_MIN(remainder, period);
            remainder -= AS_MIN(remainder, period);
        }
    }
    return as_prefix_build(code, counts, BYTE_VALUES, arena, err);
}

static bool encode(const uint32_t *indices, uint32_t count, uint32_t elements,
                   struct as_bit_writer *w, struct as_mem_arena *arena, struct as_error *err)
{
    struct as_prefix_code code;
    if (!derive_code(&code, elements, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++)
        for (unsigned shift = 0; shift < 32; shift += 8)
            as_prefix_put(&code, w, indices[i] >> shift & 0xff);
    as_put_padding(w);
    return true;
}

static bool decode(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices,
                   struct as_mem_arena *arena, struct as_error *err)
{
    struct as_prefix_code code;
    if (!derive_code(&code, elements, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = 0, bytes_seen = 0;
        for (unsigned shift = 0; shift < 32; shift += 8) {
            const uint32_t byte = as_prefix_get(&code, r);
            index |= byte << shift;
            bytes_seen |= byte;
        }
        if (bytes_seen >= BYTE_VALUES || index >= elements || (i > 0 && index <= indices[i - 1]))
            return as_fail(err, AS_BAD_INPUT,
                           "huffman: index %" PRIu32 " is out of order or outside the tensor",
                           i + 1);
        indices[i] = index;
    }
    as_skip_padding(r);
    return true;
}

const struct as_index_codec_ops as_huffman_indices = {.encode = encode, .decode = decode};
