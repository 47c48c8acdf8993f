/* The index codec of auto: range-coded gaps, or range-coded runs.
 *
 * If all runs start and end at multiples of some block size, as the rows of an embedding
 * gradient do, the codec encodes block numbers instead of element indices. */
#include "compress/index_codecs.h"
#include "compress/range_coder.h"

/* Up to this many indices, the encoder tries both gaps and runs. Above it, it uses runs if their
 * mean length is at least 2. The two come within a few percent of each other, and the one with
 * fewer numbers to encode is faster and nearly always smaller. */
#define MAX_TO_TRY_BOTH 128

#define GAP_CONTEXTS 4

/* Large entries are clustered, so the context of a gap is the bit length of the recent gaps. */
struct gap_model {
    struct as_length_model lengths[GAP_CONTEXTS];
    struct as_mantissa_model mantissas;
};

/* `recent` is 16 times a moving average of floor(log2(gap)). */
static inline struct as_length_model *gap_context(struct gap_model *model, uint32_t recent)
{
    return &model->lengths[AS_MIN(recent / 24, GAP_CONTEXTS - 1)];
}

static inline uint32_t update_recent(uint32_t recent, uint32_t gap)
{
    return recent * 3 / 4 + 4 * (as_bit_length(gap) - 1);
}

/* Holes (runs of absent elements) alternate with runs of present ones. The context of each is
 * whether the one before it had length 1. */
struct run_model {
    struct as_length_model hole_lengths[2], run_lengths[2];
    struct as_mantissa_model hole_mantissas, run_mantissas;
};

static void put_gaps(const uint32_t *indices, uint32_t count, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct gap_model model = {0};
    for (uint32_t i = 0, next = 0, recent = 0; i < count; next = indices[i++] + 1) {
        const uint32_t gap = indices[i] - next + 1;
        as_range_put_number(&e, gap_context(&model, recent), &model.mantissas, gap);
        recent = update_recent(recent, gap);
    }
    as_range_encoder_finish(&e);
}

static bool get_gaps(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct gap_model model = {0};
    for (uint32_t i = 0, next = 0, recent = 0; i < count; i++) {
        const uint32_t gap = as_range_get_number(&d, gap_context(&model, recent), &model.mantissas);
        if (gap > elements - next)
            return false;
        next += gap;
        indices[i] = next - 1;
        recent = update_recent(recent, gap);
    }
    return as_range_decoder_finish(&d, r);
}

static inline uint32_t run_length_at(const uint32_t *indices, uint32_t first, uint32_t count)
{
    uint32_t end = first + 1;
    while (end < count && indices[end] == indices[end - 1] + 1)
        end++;
    return end - first;
}

/* The code starts at 1, and only the first hole can be empty, so that one is measured from -1. */
static void put_runs(const uint32_t *indices, uint32_t count, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct run_model model = {0};
    for (uint32_t i = 0, end = UINT32_MAX, run = 0; i < count; i += run) {
        const uint32_t hole = indices[i] - end;
        as_range_put_number(&e, &model.hole_lengths[run == 1], &model.hole_mantissas, hole);
        run = run_length_at(indices, i, count);
        as_range_put_number(&e, &model.run_lengths[hole == 1], &model.run_mantissas, run);
        end = indices[i] + run;
    }
    as_range_encoder_finish(&e);
}

static bool get_runs(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct run_model model = {0};
    int64_t index = -1;
    for (uint32_t i = 0, run = 0; i < count;) {
        const uint32_t hole =
            as_range_get_number(&d, &model.hole_lengths[run == 1], &model.hole_mantissas);
        run = as_range_get_number(&d, &model.run_lengths[hole == 1], &model.run_mantissas);
        index += hole;
        if (run > count - i || index + run > elements)
            return false;
        for (const uint32_t end = i + run; i < end; i++)
            indices[i] = (uint32_t)index++;
    }
    return as_range_decoder_finish(&d, r);
}

static uint32_t gcd(uint32_t a, uint32_t b)
{
    return b == 0 ? a : gcd(b, a % b);
}

static uint32_t block_size_of(const uint32_t *indices, uint32_t count)
{
    uint32_t block_size = 0;
    for (uint32_t i = 0, run; i < count && block_size != 1; i += run) {
        run = run_length_at(indices, i, count);
        block_size = gcd(indices[i], gcd(run, block_size));
    }
    return block_size;
}

static uint32_t count_runs(const uint32_t *indices, uint32_t count)
{
    uint32_t runs = 1;
    for (uint32_t i = 1; i < count; i++)
        runs += indices[i] != indices[i - 1] + 1;
    return runs;
}

static void put_blocks(const uint32_t *blocks, uint32_t count, uint32_t block_size, bool has_runs,
                       struct as_bit_writer *w)
{
    as_put_varint(w, (uint64_t)block_size << 1 | has_runs);
    (has_runs ? put_runs : put_gaps)(blocks, count, w);
}

/* Encodes both gaps and runs, and keeps the shorter. */
static void put_shorter(const uint32_t *blocks, uint32_t count, uint32_t block_size,
                        struct as_bit_writer *w)
{
    struct as_strbuf *out = w->out;
    as_put_padding(w);
    const size_t start = out->length;
    put_blocks(blocks, count, block_size, false, w);
    const size_t gap_bytes = out->length - start;
    put_blocks(blocks, count, block_size, true, w);
    const size_t run_bytes = out->length - start - gap_bytes;
    if (run_bytes < gap_bytes)
        memmove(out->data + start, out->data + start + gap_bytes, run_bytes);
    as_strbuf_truncate(out, start + AS_MIN(gap_bytes, run_bytes));
}

static bool encode_auto_indices(const uint32_t *indices, uint32_t count, uint32_t elements,
                                struct as_bit_writer *w, struct as_mem_arena *arena,
                                struct as_error *err)
{
    (void)elements;
    if (count == 0)
        return true;
    const uint32_t block_size = block_size_of(indices, count);
    if (block_size > 1) {
        uint32_t *blocks;
        count /= block_size;
        if (!AS_ARENA_NEW(arena, blocks, count, err))
            return false;
        for (uint32_t i = 0; i < count; i++)
            blocks[i] = indices[i * block_size] / block_size;
        indices = blocks;
    }

    if (count <= MAX_TO_TRY_BOTH)
        put_shorter(indices, count, block_size, w);
    else
        put_blocks(indices, count, block_size, count / count_runs(indices, count) >= 2, w);
    return true;
}

static bool decode_auto_indices(struct as_bit_reader *r, uint32_t count, uint32_t elements,
                                uint32_t *indices, struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    if (count == 0)
        return true;
    const uint64_t header = as_get_varint(r); /* block size << 1 | has_runs */
    if (header < 2 || count % (header / 2) != 0)
        return as_fail(err, AS_BAD_INPUT,
                       "auto: %" PRIu32 " indices do not make blocks of %" PRIu64, count,
                       header / 2);
    const uint32_t block_size = (uint32_t)(header / 2), nblocks = count / block_size;
    if (!(header & 1 ? get_runs : get_gaps)(r, nblocks, elements / block_size, indices))
        return as_fail(err, AS_BAD_INPUT,
                       "auto: the %s do not give %" PRIu32 " indices below %" PRIu32,
                       header & 1 ? "runs" : "gaps", count, elements);

    /* Expand the blocks in place from the end, so that none is overwritten before it is read. */
    for (uint32_t block = nblocks; block_size > 1 && block-- > 0;) {
        const uint32_t first = indices[block] * block_size;
        for (uint32_t i = 0; i < block_size; i++)
            indices[(size_t)block * block_size + i] = first + i;
    }
    return true;
}

const struct as_index_codec_ops as_auto_indices = {.encode = encode_auto_indices,
                                                   .decode = decode_auto_indices};
