#include "compress/permutation.h"

#include "kernels/cpu/sort.h"

#include <math.h>

#define SIGN 0x80000000U

static bool has_signs(const struct as_mapping *mapping)
{
    return mapping->order == AS_MAGNITUDES_ASCENDING;
}

static unsigned place_bits(const struct as_mapping *mapping)
{
    return mapping->count > 0 ? as_bit_length(mapping->count - 1) : 0;
}

/* Makes room for the places, and for a sort of as many keys: twice their number. */
static bool prepare_sort(struct as_mapping *mapping, as_entry **keys, struct as_pool *pool,
                         struct as_error *err)
{
    return AS_POOL_NEW(pool, mapping->places, mapping->count, err) &&
           AS_POOL_NEW(pool, *keys, 2 * (size_t)mapping->count, err);
}

bool as_permutation_sort(struct as_mapping *mapping, const float *values, float *sorted,
                     struct as_pool *pool, struct as_error *err)
{
    const uint32_t count = mapping->count;
    as_entry *keys;
    if (!prepare_sort(mapping, &keys, pool, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        keys[i] = has_signs(mapping) ? as_make_entry(bits & ~SIGN, i | (bits & SIGN))
                                     : as_make_entry(bits & SIGN ? bits : bits ^ ~SIGN, i);
    }
    keys = as_sort_entries(keys, keys + count, count, 0, UINT32_MAX);
    for (uint32_t i = 0; i < count; i++) {
        mapping->places[i] = (uint32_t)keys[i];
        const float value = values[mapping->places[i] & ~SIGN];
        sorted[i] = has_signs(mapping) ? fabsf(value) : value;
    }
    return true;
}

void as_permutation_unsort(const struct as_mapping *mapping, const float *sorted, float *values)
{
    for (uint32_t i = 0; i < mapping->count; i++)
        values[mapping->places[i] & ~SIGN] = mapping->places[i] & SIGN ? -sorted[i] : sorted[i];
}

void as_permutation_write(const struct as_mapping *mapping, struct as_bit_writer *w)
{
    const unsigned width = place_bits(mapping);
    for (uint32_t i = 0; i < mapping->count; i++) {
        as_put_bits(w, mapping->places[i] & ~SIGN, width);
        as_put_bits(w, mapping->places[i] >> 31, has_signs(mapping));
    }
    as_put_padding(w);
}

bool as_permutation_read(struct as_mapping *mapping, struct as_bit_reader *r, struct as_pool *pool,
                     struct as_error *err)
{
    const unsigned width = place_bits(mapping);
    bool *is_taken;
    if (!AS_POOL_NEW(pool, mapping->places, mapping->count, err) ||
        !AS_POOL_NEW(pool, is_taken, mapping->count, err))
        return false;
    for (uint32_t i = 0; i < mapping->count; i++) {
        const uint32_t place = as_get_bits(r, width);
        if (place >= mapping->count || is_taken[place])
            return as_fail(err, AS_BAD_INPUT,
                           "the mapping is no permutation: value %" PRIu32
                           " cannot go to place %" PRIu32,
                           i + 1, place);
        is_taken[place] = true;
        mapping->places[i] = place | as_get_bits(r, has_signs(mapping)) << 31;
    }
    as_skip_padding(r);
    return true;
}

void as_permutation_write_indices(const struct as_mapping *mapping, const uint32_t *indices,
                              struct as_bit_writer *w)
{
    for (uint32_t i = 0; i < mapping->count; i++)
        as_put_bits(w, indices[mapping->places[i] & ~SIGN] | (mapping->places[i] & SIGN), 32);
}

bool as_permutation_read_indices(struct as_mapping *mapping, struct as_bit_reader *r, uint32_t elements,
                             uint32_t *indices, struct as_pool *pool, struct as_error *err)
{
    const uint32_t count = mapping->count, sign = has_signs(mapping) ? SIGN : 0;
    as_entry *keys;
    if (!prepare_sort(mapping, &keys, pool, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t word = as_get_bits(r, 32), index = word & ~sign;
        if (index >= elements)
            return as_fail(err, AS_BAD_INPUT, "the index %" PRIu32 " is outside the tensor", index);
        mapping->places[i] = word & sign;
        keys[i] = as_make_entry(index, i);
    }
    keys = as_sort_entries(keys, keys + count, count, 0, elements);
    for (uint32_t place = 0; place < count; place++) {
        indices[place] = as_entry_row(keys[place]);
        if (place > 0 && indices[place] == indices[place - 1])
            return as_fail(err, AS_BAD_INPUT, "the index %" PRIu32 " stands twice", indices[place]);
        mapping->places[(uint32_t)keys[place]] |= place;
    }
    return true;
}
