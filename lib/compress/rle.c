/* The rle index codec, which encodes the run lengths of the index bitmap. Runs of absent and
 * present elements alternate, starting with absent ones. */
#include "compress/index_codecs.h"

static bool encode(const uint32_t *indices, uint32_t count, uint32_t elements,
                   struct as_bit_writer *w, struct as_mem_arena *arena, struct as_error *err)
{
    uint32_t *runs, nruns = 0, end = 0, widest = 0;
    if (!AS_ARENA_NEW(arena, runs, 2 * (size_t)count + 1, err))
        return false;
    for (uint32_t i = 0; i < count; end = indices[i++] + 1) {
        if (i == 0 || indices[i] != end) {
            runs[nruns] = indices[i] - end;
            nruns += 2;
        }
        runs[nruns - 1]++;
    }
    if (end < elements)
        runs[nruns++] = elements - end;

    for (uint32_t i = 0; i < nruns; i++)
        widest |= runs[i];
    const unsigned width = as_bit_length(widest);
    as_put_bits(w, nruns, 32);
    as_put_bits(w, width, 8);
    for (uint32_t i = 0; i < nruns; i++)
        as_put_bits(w, runs[i], width);
    as_put_padding(w);
    return true;
}

static bool decode(struct as_bit_reader *r, uint32_t count, uint32_t elements, uint32_t *indices,
                   struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    const uint32_t nruns = as_get_bits(r, 32), width = as_get_bits(r, 8);
    uint32_t index = 0, found = 0;
    if (width > 31)
        return as_fail(err, AS_BAD_INPUT, "rle: no run needs %" PRIu32 " bits", width);
    for (uint32_t i = 0; i < nruns; i++) {
        const uint32_t run = as_get_bits(r, width);
        const bool is_present = i % 2;
        const bool fits = run <= elements - index && (!is_present || run <= count - found);
        if (!fits || (run == 0 && i > 0))
            return as_fail(err, AS_BAD_INPUT, "rle: run %" PRIu32 " cannot be %" PRIu32 " long",
                           i + 1, run);
        for (uint32_t j = 0; is_present && j < run; j++)
            indices[found++] = index + j;
        index += run;
    }
    as_skip_padding(r);
    return (index == elements && found == count) ||
           as_fail(err, AS_BAD_INPUT,
                   "rle: the runs hold %" PRIu32 " of %" PRIu32 " elements, not %" PRIu32
                   " of %" PRIu32,
                   found, index, count, elements);
}

const struct as_index_codec_ops as_rle_indices = {.encode = encode, .decode = decode};
