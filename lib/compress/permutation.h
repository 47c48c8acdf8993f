/* A codec that fits curves wants its values sorted, so the receiver must learn where each belongs.
 * Beside coded indices, that takes a mapping. Plain indices need none: they travel in the values'
 * order. Either way, a codec of magnitudes leaves the signs to travel here. */
#ifndef AS_COMPRESS_PERMUTATION_H
#define AS_COMPRESS_PERMUTATION_H

#include "compress/values.h"

/* Set the first two fields. The order is not AS_VALUES_UNSORTED. */
struct as_mapping {
    enum as_value_order order;
    uint32_t count;
    uint32_t *places; /* of each sorted value, among the entries; the top bit is its sign */
};

/* The values are finite, and equal ones keep their order. */
bool as_permutation_sort(struct as_mapping *mapping, const float *values, float *sorted,
                     struct as_pool *pool, struct as_error *err);
void as_permutation_unsort(const struct as_mapping *mapping, const float *sorted, float *values);

void as_permutation_write(const struct as_mapping *mapping, struct as_bit_writer *w);
bool as_permutation_read(struct as_mapping *mapping, struct as_bit_reader *r, struct as_pool *pool,
                     struct as_error *err);

/* The same with the entries' indices in place of their places. The arrays are ascending. */
void as_permutation_write_indices(const struct as_mapping *mapping, const uint32_t *indices,
                              struct as_bit_writer *w);
bool as_permutation_read_indices(struct as_mapping *mapping, struct as_bit_reader *r, uint32_t elements,
                             uint32_t *indices, struct as_pool *pool, struct as_error *err);

#endif
