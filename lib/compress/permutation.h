/* Sorts values for the curve-fitting codecs, and sends the permutation that restores their
 * order.
 *
 * The DeepReduce paper calls this permutation the mapping. It is written after encoded indices.
 * Plain indices need none, because they are sent in the order of the sorted values. For a codec
 * that fits magnitudes, the signs are sent here too. */
#ifndef AS_COMPRESS_PERMUTATION_H
#define AS_COMPRESS_PERMUTATION_H

#include "compress/value_codecs.h"

/* The caller sets `order`, which is not AS_VALUES_UNSORTED, and `count`. */
struct as_permutation {
    enum as_value_order order;
    uint32_t count;
    uint32_t *sources; /* each sorted value's entry number, with its sign in the top bit */
};

/* A stable sort. The values must be finite. */
bool as_permutation_sort(struct as_permutation *permutation, const float *values, float *sorted,
                         struct as_mem_arena *arena, struct as_error *err);
void as_permutation_unsort(const struct as_permutation *permutation, const float *sorted,
                           float *values);

void as_permutation_write(const struct as_permutation *permutation, struct as_bit_writer *w);
bool as_permutation_read(struct as_permutation *permutation, struct as_bit_reader *r,
                         struct as_mem_arena *arena, struct as_error *err);

/* For plain indices: these send each sorted value's tensor index in place of its entry number.
 * The `indices` arrays are in ascending order. */
void as_permutation_write_indices(const struct as_permutation *permutation, const uint32_t *indices,
                                  struct as_bit_writer *w);
bool as_permutation_read_indices(struct as_permutation *permutation, struct as_bit_reader *r,
                                 uint32_t elements, uint32_t *indices, struct as_mem_arena *arena,
                                 struct as_error *err);

#endif
