/* What the value codecs share, and their entries in the table of values.c. autoshard-codecs(7)
 * gives their layouts.
 *
 * Ranks stay alike only if they all decode the same bits, on whatever processor. So a decoder uses
 * only the operations that IEEE 754 rounds exactly, and never a fused one. */
#ifndef AS_COMPRESS_VALUE_CODECS_H
#define AS_COMPRESS_VALUE_CODECS_H

#include "compress/values.h"

#include <float.h>
#include <math.h>

typedef bool as_value_encoder(const struct as_grace_config *, const float *values, uint32_t count,
                              uint64_t seed, struct as_bit_writer *, float *decoded,
                              struct as_pool *, struct as_error *);
typedef bool as_value_decoder(struct as_bit_reader *, uint32_t count, float *values,
                              struct as_pool *, struct as_error *);

as_value_encoder as_plain_values_encode, as_qsgd_encode, as_polyfit_encode, as_polyfit_knots_encode,
    as_dexp_encode, as_quantiles_encode, as_sketch_encode, as_auto_values_encode;
as_value_decoder as_plain_values_decode, as_qsgd_decode, as_polyfit_decode, as_polyfit_knots_decode,
    as_dexp_decode, as_quantiles_decode, as_sketch_decode, as_auto_values_decode;

/* The nearest finite float; for a NaN, the least. */
static inline float as_saturate(double value)
{
    value = value > -FLT_MAX ? value : -FLT_MAX;
    return (float)(value < FLT_MAX ? value : FLT_MAX);
}

bool as_all_finite(const float *values, size_t count);

#endif
