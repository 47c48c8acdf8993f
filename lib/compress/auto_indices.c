/* auto's indices: range-coded gaps, or range-coded runs.
 *
 * Where all runs start and end at multiples of some number, as the rows of an embedding do, blocks
 * of that many elements are coded in place of elements. That number is the grain. */
#include "compress/index_codecs.h"
#include "compress/range_coder.h"

/* Up to this many indices, both forms are tried. Beyond, runs are taken if they are two long on
 * average: the forms come within a few percent of each other, and the one with the fewer numbers to
 * code is the quicker and nearly always the smaller. */
#define MOST_TRIED_TWICE 128

#define GAP_CONTEXTS 4

/* Large entries come in clusters, so a gap is foretold by the lengths of the recent ones. */
struct gap_model {
    struct as_length_model lengths[GAP_CONTEXTS];
    struct as_mantissa_model digits;
};

/* `recent` is a running mean of the digits that gaps had after their leading one, times 16. */
static inline struct as_length_model *gap_odds(struct gap_model *model, uint32_t recent)
{
    return &model->lengths[AS_MIN(recent / 24, GAP_CONTEXTS - 1)];
}

static inline uint32_t after_gap(uint32_t recent, uint32_t gap)
{
    return recent * 3 / 4 + 4 * (as_bit_length(gap) - 1);
}

/* Holes and runs alternate, and each is foretold by whether the one before it was the shortest. */
struct run_model {
    struct as_length_model hole_lengths[2], run_lengths[2];
    struct as_mantissa_model hole_digits, run_digits;
};

static void put_gaps(const uint32_t *indices, uint32_t count, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct gap_model model = {0};
    for (uint32_t i = 0, next = 0, recent = 0; i < count; next = indices[i++] + 1) {
        const uint32_t gap = indices[i] - next + 1;
        as_range_put_number(&e, gap_odds(&model, recent), &model.digits, gap);
        recent = after_gap(recent, gap);
    }
    as_range_encoder_finish(&e);
}

static bool get_gaps(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct gap_model model = {0};
    for (uint32_t i = 0, next = 0, recent = 0; i < count; i++) {
        const uint32_t gap = as_range_get_number(&d, gap_odds(&model, recent), &model.digits);
        if (gap > elements - next)
            return false;
        next += gap;
        indices[i] = next - 1;
        recent = after_gap(recent, gap);
    }
    return as_range_decoder_finish(&d, r);
}

static inline uint32_t run_at(const uint32_t *indices, uint32_t first, uint32_t count)
{
    uint32_t end = first + 1;
    while (end < count && indices[end] == indices[end - 1] + 1)
        end++;
    return end - first;
}

/* Only the first hole can be empty, so it is counted from -1. */
static void put_runs(const uint32_t *indices, uint32_t count, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct run_model model = {0};
    for (uint32_t i = 0, end = UINT32_MAX, run = 0; i < count; i += run) {
        const uint32_t hole = indices[i] - end;
        as_range_put_number(&e, &model.hole_lengths[run == 1], &model.hole_digits, hole);
        run = run_at(indices, i, count);
        as_range_put_number(&e, &model.run_lengths[hole == 1], &model.run_digits, run);
        end = indices[i] + run;
    }
    as_range_encoder_finish(&e);
}

static bool get_runs(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct run_model model = {0};
    int64_t at = -1;
    for (uint32_t i = 0, run = 0; i < count;) {
        const uint32_t hole =
            as_range_get_number(&d, &model.hole_lengths[run == 1], &model.hole_digits);
        run = as_range_get_number(&d, &model.run_lengths[hole == 1], &model.run_digits);
        at += hole;
        if (run > count - i || at + run > elements)
            return false;
        for (const uint32_t end = i + run; i < end; i++)
            indices[i] = (uint32_t)at++;
    }
    return as_range_decoder_finish(&d, r);
}

static uint32_t common_divisor(uint32_t a, uint32_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static uint32_t grain_of(const uint32_t *indices, uint32_t count)
{
    uint32_t grain = 0;
    for (uint32_t i = 0, run; i < count && grain != 1; i += run) {
        run = run_at(indices, i, count);
        grain = common_divisor(indices[i], common_divisor(run, grain));
    }
    return grain;
}

static uint32_t count_runs(const uint32_t *indices, uint32_t count)
{
    uint32_t runs = 1;
    for (uint32_t i = 1; i < count; i++)
        runs += indices[i] != indices[i - 1] + 1;
    return runs;
}

static void put_blocks(const uint32_t *blocks, uint32_t count, uint32_t grain, bool as_runs,
                       struct as_bit_writer *w)
{
    as_put_varint(w, (uint64_t)grain << 1 | as_runs);
    (as_runs ? put_runs : put_gaps)(blocks, count, w);
}

/* Writes one form after the other, and keeps the shorter. */
static void put_smaller(const uint32_t *blocks, uint32_t count, uint32_t grain,
                        struct as_bit_writer *w)
{
    struct as_text *out = w->out;
    as_put_padding(w);
    const size_t start = out->length;
    put_blocks(blocks, count, grain, false, w);
    const size_t gap_bytes = out->length - start;
    put_blocks(blocks, count, grain, true, w);
    const size_t run_bytes = out->length - start - gap_bytes;
    if (run_bytes < gap_bytes)
        memmove(out->data + start, out->data + start + gap_bytes, run_bytes);
    as_text_cut(out, start + AS_MIN(gap_bytes, run_bytes));
}

static bool encode_auto_indices(const uint32_t *indices, uint32_t count, uint32_t elements,
                                struct as_bit_writer *w, struct as_pool *pool, struct as_error *err)
{
    (void)elements;
    if (count == 0)
        return true;
    const uint32_t grain = grain_of(indices, count);
    if (grain > 1) {
        uint32_t *blocks;
        count /= grain;
        if (!AS_POOL_NEW(pool, blocks, count, err))
            return false;
        for (uint32_t i = 0; i < count; i++)
            blocks[i] = indices[i * grain] / grain;
        indices = blocks;
    }

    if (count <= MOST_TRIED_TWICE)
        put_smaller(indices, count, grain, w);
    else
        put_blocks(indices, count, grain, count / count_runs(indices, count) >= 2, w);
    return true;
}

static bool decode_auto_indices(struct as_bit_reader *r, uint32_t count, uint32_t elements,
                                uint32_t *indices, struct as_pool *pool, struct as_error *err)
{
    (void)pool;
    if (count == 0)
        return true;
    const uint64_t form = as_get_varint(r);
    if (form < 2 || count % (form / 2) != 0)
        return as_fail(err, AS_BAD_INPUT,
                       "auto: %" PRIu32 " indices do not make blocks of %" PRIu64, count, form / 2);
    const uint32_t grain = (uint32_t)(form / 2), nblocks = count / grain;
    if (!(form & 1 ? get_runs : get_gaps)(r, nblocks, elements / grain, indices))
        return as_fail(err, AS_BAD_INPUT,
                       "auto: the %s do not give %" PRIu32 " indices below %" PRIu32,
                       form & 1 ? "runs" : "gaps", count, elements);

    /* From the back, so that no block is overwritten before its turn. */
    for (uint32_t block = nblocks; grain > 1 && block-- > 0;) {
        const uint32_t first = indices[block] * grain;
        for (uint32_t i = 0; i < grain; i++)
            indices[(size_t)block * grain + i] = first + i;
    }
    return true;
}

const struct as_index_codec_ops as_auto_indices = {encode_auto_indices, decode_auto_indices};
