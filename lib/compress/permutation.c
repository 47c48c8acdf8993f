/* Sorts values with a radix sort, and writes and reads the resulting permutation. */
#include "compress/permutation.h"

#include "kernels/cpu/radix_sort.h"

#include <math.h>

#define SIGN 0x80000000U

static bool has_signs(const struct as_permutation *permutation)
{
    return permutation->order == AS_MAGNITUDES_ASCENDING;
}

static unsigned entry_bits(const struct as_permutation *permutation)
{
    return permutation->count > 0 ? as_bit_length(permutation->count - 1) : 0;
}

/* Allocates `sources`, and 2 * count keys: the sort needs as much scratch space as input. */
static bool prepare_sort(struct as_permutation *permutation, as_sort_entry **keys,
                         struct as_mem_arena *arena, struct as_error *err)
{
    return AS_ARENA_NEW(arena, permutation->sources, permutation->count, err) &&
           AS_ARENA_NEW(arena, *keys, 2 * (size_t)permutation->count, err);
}

bool as_permutation_sort(struct as_permutation *permutation, const float *values, float *sorted,
                         struct as_mem_arena *arena, struct as_error *err)
{
    const uint32_t count = permutation->count;
    as_sort_entry *keys;
    if (!prepare_sort(permutation, &keys, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        /* Map the float bits to unsigned keys that ascend in the wanted order. */
        keys[i] = has_signs(permutation) ? as_make_entry(bits & ~SIGN, i | (bits & SIGN))
                                         : as_make_entry(bits & SIGN ? bits : bits ^ ~SIGN, i);
    }
    keys = as_sort_entries(keys, keys + count, count, 0, UINT32_MAX);
    for (uint32_t i = 0; i < count; i++) {
        permutation->sources[i] = (uint32_t)keys[i];
        const float value = values[permutation->sources[i] & ~SIGN];
        sorted[i] = has_signs(permutation) ? fabsf(value) : value;
    }
    return true;
}

void as_permutation_unsort(const struct as_permutation *permutation, const float *sorted,
                           float *values)
{
    for (uint32_t i = 0; i < permutation->count; i++)
        values[permutation->sources[i] & ~SIGN] =
            permutation->sources[i] & SIGN ? -sorted[i] : sorted[i];
}

void as_permutation_write(const struct as_permutation *permutation, struct as_bit_writer *w)
{
    const unsigned width = entry_bits(permutation);
    for (uint32_t i = 0; i < permutation->count; i++) {
        as_put_bits(w, permutation->sources[i] & ~SIGN, width);
        as_put_bits(w, permutation->sources[i] >> 31, has_signs(permutation));
    }
    as_put_padding(w);
}

bool as_permutation_read(struct as_permutation *permutation, struct as_bit_reader *r,
                         struct as_mem_arena *arena, struct as_error *err)
{
    const unsigned width = entry_bits(permutation);
    bool *is_taken;
    if (!AS_ARENA_NEW(arena, permutation->sources, permutation->count, err) ||
        !AS_ARENA_NEW(arena, is_taken, permutation->count, err))
        return false;
    for (uint32_t i = 0; i < permutation->count; i++) {
        const uint32_t entry = as_get_bits(r, width);
        if (entry >= permutation->count || is_taken[entry])
            return as_fail(err, AS_BAD_INPUT,
                           "the permutation is invalid: value %" PRIu32
                           " cannot go to entry %" PRIu32,
                           i + 1, entry);
        is_taken[entry] = true;
        permutation->sources[i] = entry | as_get_bits(r, has_signs(permutation)) << 31;
    }
    as_skip_padding(r);
    return true;
}

void as_permutation_write_indices(const struct as_permutation *permutation, const uint32_t *indices,
                                  struct as_bit_writer *w)
{
    for (uint32_t i = 0; i < permutation->count; i++)
        as_put_bits(w, indices[permutation->sources[i] & ~SIGN] | (permutation->sources[i] & SIGN),
                    32);
}

bool as_permutation_read_indices(struct as_permutation *permutation, struct as_bit_reader *r,
                                 uint32_t elements, uint32_t *indices, struct as_mem_arena *arena,
                                 struct as_error *err)
{
    const uint32_t count = permutation->count, sign = has_signs(permutation) ? SIGN : 0;
    as_sort_entry *keys;
    if (!prepare_sort(permutation, &keys, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t word = as_get_bits(r, 32), index = word & ~sign;
        if (index >= elements)
            return as_fail(err, AS_BAD_INPUT, "the index %" PRIu32 " is outside the tensor", index);
        permutation->sources[i] = word & sign;
        keys[i] = as_make_entry(index, i);
    }
    keys = as_sort_entries(keys, keys + count, count, 0, elements);
    for (uint32_t entry = 0; entry < count; entry++) {
        indices[entry] = as_entry_row(keys[entry]);
        if (entry > 0 && indices[entry] == indices[entry - 1])
            return as_fail(err, AS_BAD_INPUT, "the index %" PRIu32 " appears twice",
                           indices[entry]);
        permutation->sources[(uint32_t)keys[entry]] |= entry;
    }
    return true;
}
