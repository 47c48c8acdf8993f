/* How every backend says which elements a selection keeps. An element's key is the bits of its
 * magnitude, which as integers are in the magnitudes' order. */
#ifndef AS_KERNELS_DENSE_TOPK_H
#define AS_KERNELS_DENSE_TOPK_H

#include "kernels/scalar.h"

#define AS_NAN_KEY 0x7f800001 /* one above infinity's */

/* All NaNs tie, since processors differ in which ones they make. */
AS_HOST_DEVICE static inline int32_t as_magnitude_key(float value)
{
    const int32_t key = (int32_t)(as_float_bits(value) & 0x7fffffffU);
    return AS_MIN(key, AS_NAN_KEY);
}

/* Keeps every key above the ceiling, and the first `ties` of the others above the floor. */
struct as_cutoff {
    int32_t floor, ceiling;
    uint32_t ties;
};

AS_HOST_DEVICE static inline struct as_cutoff as_cutoff_above(int32_t key)
{
    const struct as_cutoff cut = {key, key, 0};
    return cut;
}

/* The cut of a threshold, given the largest key. It keeps no zero. */
AS_HOST_DEVICE static inline struct as_cutoff as_cutoff_for_threshold(float threshold, int32_t largest)
{
    const int32_t least = threshold > 0 ? AS_MIN(as_magnitude_key(threshold), largest) : 0;
    return as_cutoff_above(AS_MAX(least - 1, 0));
}

#endif
