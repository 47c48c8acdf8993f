/* The index codec of SKCompress, which encodes the gaps between indices with a length prefix.
 *
 * The bit lengths 1 to 32 are divided into 2, 4, 8 or 16 classes, whichever gives the shortest
 * output. Each gap is sent as its Huffman-coded class, followed by the gap in that class's
 * number of bits. */
#include "compress/index_codecs.h"
#include "compress/prefix_code.h"

#define LAYOUT_BITS 2
#define MAX_CLASSES 16

struct gap_classes {
    unsigned layout, width; /* class c has (c + 1) * width bits */
    struct as_prefix_code tags;
};

static uint32_t class_count(unsigned layout)
{
    return 2U << layout;
}

static inline uint32_t gap_before(const uint32_t *indices, uint32_t i)
{
    return indices[i] - (i > 0 ? indices[i - 1] : 0);
}

/* floor(log2(gap)), or 0 for a gap of 0. */
static inline unsigned top_bit(uint32_t gap)
{
    return as_bit_length(gap | 1) - 1;
}

static bool choose_classes(struct gap_classes *best, const uint32_t *indices, uint32_t count,
                           struct as_mem_arena *arena, struct as_error *err)
{
    uint64_t by_top_bit[32] = {0}, best_bits = UINT64_MAX;
    for (uint32_t i = 0; i < count; i++)
        by_top_bit[top_bit(gap_before(indices, i))]++;

    for (unsigned layout = 0; layout < 1 << LAYOUT_BITS; layout++) {
        struct gap_classes classes = {.layout = layout, .width = 32 / class_count(layout)};
        uint64_t counts[MAX_CLASSES] = {0};
        for (unsigned bit = 0; bit < 32; bit++)
            counts[bit / classes.width] += by_top_bit[bit];
        if (!as_prefix_build(&classes.tags, counts, class_count(layout), arena, err))
            return false;
        uint64_t bits = as_prefix_written_bits(&classes.tags);
        for (uint32_t tag = 0; tag < classes.tags.nsymbols; tag++)
            bits += counts[tag] * (classes.tags.lengths[tag] + (tag + 1) * classes.width);
        if (layout == 0 || bits < best_bits) {
            best_bits = bits;
            *best = classes;
        }
    }
    return true;
}

static bool encode_sketchml_indices(const uint32_t *indices, uint32_t count, uint32_t elements,
                                    struct as_bit_writer *w, struct as_mem_arena *arena,
                                    struct as_error *err)
{
    (void)elements;
    if (count == 0)
        return true;
    struct gap_classes classes;
    if (!choose_classes(&classes, indices, count, arena, err))
        return false;
    as_put_bits(w, classes.layout, LAYOUT_BITS);
    as_prefix_write(&classes.tags, w);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t gap = gap_before(indices, i), tag = top_bit(gap) / classes.width;
        as_prefix_put(&classes.tags, w, tag);
        as_put_bits(w, gap, (tag + 1) * classes.width);
    }
    as_put_padding(w);
    return true;
}

static bool decode_sketchml_indices(struct as_bit_reader *r, uint32_t count, uint32_t elements,
                                    uint32_t *indices, struct as_mem_arena *arena,
                                    struct as_error *err)
{
    if (count == 0)
        return true;
    const uint32_t nclasses = class_count(as_get_bits(r, LAYOUT_BITS)), width = 32 / nclasses;
    struct as_prefix_code tags;
    if (!as_prefix_read(&tags, nclasses, r, arena, err))
        return as_fail_at(err, "SKCompress");
    for (uint32_t i = 0, index = 0; i < count; i++) {
        const uint32_t tag = as_prefix_get(&tags, r);
        if (tag == nclasses)
            return as_fail(err, AS_BAD_INPUT, "SKCompress: gap %" PRIu32 " has no length tag", i);
        const uint32_t gap = as_get_bits(r, (tag + 1) * width);
        if ((gap == 0 && i > 0) || gap >= elements - index)
            return as_fail(err, AS_BAD_INPUT,
                           "SKCompress: a gap of %" PRIu32 " after %" PRIu32
                           " gives no new index below %" PRIu32,
                           gap, index, elements);
        indices[i] = index += gap;
    }
    as_skip_padding(r);
    return true;
}

const struct as_index_codec_ops as_sketchml_indices = {.encode = encode_sketchml_indices,
                                                       .decode = decode_sketchml_indices};
