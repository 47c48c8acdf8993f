/* The cutoff by which every backend decides which elements top-k keeps. An element's key is the bit
 * pattern of its magnitude: compared as integers, keys have the same order as the magnitudes. */
#ifndef AS_KERNELS_DENSE_TOPK_H
#define AS_KERNELS_DENSE_TOPK_H

#include "kernels/scalar.h"

#define AS_NAN_KEY 0x7f800001 /* one above infinity's */

/* All NaNs get one key, since processors differ in which NaNs they produce. */
AS_HOST_DEVICE static inline int32_t as_magnitude_key(float value)
{
    const int32_t key = (int32_t)(as_float_bits(value) & 0x7fffffffU);
    return AS_MIN(key, AS_NAN_KEY);
}

/* Keeps every key above `ceiling`, and the first `ties` keys in (floor, ceiling]. */
struct as_cutoff {
    int32_t floor, ceiling;
    uint32_t ties;
};

AS_HOST_DEVICE static inline struct as_cutoff as_cutoff_above(int32_t key)
{
    const struct as_cutoff cutoff = {key, key, 0};
    return cutoff;
}

/* The cutoff for min(threshold, the largest magnitude), given the latter's key. It keeps no
 * zero. */
AS_HOST_DEVICE static inline struct as_cutoff as_cutoff_for_threshold(float threshold,
                                                                      int32_t largest)
{
    const int32_t least = threshold > 0 ? AS_MIN(as_magnitude_key(threshold), largest) : 0;
    return as_cutoff_above(AS_MAX(least - 1, 0));
}

#endif
