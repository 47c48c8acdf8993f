/* Conversions, hashes and rounding of single values, on which all backends and their tests
 * agree. */
#ifndef AS_KERNELS_SCALAR_H
#define AS_KERNELS_SCALAR_H

#include "kernels/backend.h"

#include <string.h>

#ifdef __CUDACC__
#define AS_HOST_DEVICE __host__ __device__
#else
#define AS_HOST_DEVICE
#endif

/* The random value at a position. It uses 32-bit arithmetic so that a loop over it vectorises. */
AS_HOST_DEVICE static inline float as_fill_value(struct as_fill fill, uint64_t position)
{
    uint32_t x = (uint32_t)position + (fill.seed + (uint32_t)(position >> 32)) * 0x9e3779b9U;
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    const float fraction = (float)(int32_t)(x >> 8) * 0x1p-24F;
#ifdef __CUDA_ARCH__ /* nvcc would emit an FMA, whereas the CPU rounds twice */
    return fill.low + __fmul_rn(fill.high - fill.low, fraction);
#else
    return fill.low + (fill.high - fill.low) * fraction;
#endif
}

AS_HOST_DEVICE static inline uint32_t as_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

AS_HOST_DEVICE static inline float as_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* IEEE half precision, for processors without the instructions. */
static inline float as_half_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + ((magnitude >= 0x7c00U ? 255U - 31 : 127U - 15) << 23);
    if (magnitude < 0x400U) /* subnormal: a count of 2^-24 */
        bits = as_float_bits((float)(int32_t)magnitude * 0x1p-24F);
    return as_bits_float(bits | (half & 0x8000U) << 16);
}

/* To nearest, ties to even. */
static inline uint16_t as_float_to_half(float value)
{
    uint32_t sign = as_float_bits(value) >> 16 & 0x8000U;
    uint32_t magnitude = as_float_bits(value) & 0x7fffffffU, half;
    if (magnitude >= as_float_bits(0x1p16F))
        half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    else if (magnitude < as_float_bits(0x1p-14F)) /* next to 0.5, floats are 2^-24 apart */
        half = as_float_bits(as_bits_float(magnitude) + 0.5F) - as_float_bits(0.5F);
    else
        half = (magnitude - ((127U - 15) << 23) + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    return (uint16_t)(sign | half);
}

/* bfloat16 is the upper half of a float. */
static inline float as_bf16_to_float(uint16_t half)
{
    return as_bits_float((uint32_t)half << 16);
}

static inline uint16_t as_float_to_bf16(float value)
{
    const uint32_t bits = as_float_bits(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return (uint16_t)(is_nan ? bits >> 16 | 0x40U : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

/* MurmurHash3's finalizer, with an offset so that 0 does not map to 0. */
AS_HOST_DEVICE static inline uint32_t as_fmix32(uint32_t x)
{
    x += 0x9e3779b9U;
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
}

/* A matrix element's random bits, for dropout and stochastic rounding. They are counter-based, so
 * they do not depend on which thread or rank computes the element. */
AS_HOST_DEVICE static inline uint32_t as_element_hash(uint32_t key, uint32_t row, uint32_t col)
{
    return as_fmix32(as_fmix32(as_fmix32(key) + row) + col);
}

AS_HOST_DEVICE static inline bool as_is_dropped(float p, uint32_t noise)
{
    return (float)(int32_t)(noise >> 8) * 0x1p-24F < p;
}

/* Rounds to one of the two nearest values of a 16-bit type, without bias: it adds noise to the
 * mantissa bits that the type lacks, and truncates them. An fp16 subnormal is first offset into the
 * lowest normal binade, which has the same spacing. There is no branch, so a loop over it
 * vectorises. */
AS_HOST_DEVICE static inline float as_stochastic_round(float value, uint32_t noise,
                                                       enum as_dtype dtype)
{
    const uint32_t low_bits = dtype == AS_FP16 ? 0x1fffU : 0xffffU;
    const uint32_t least = dtype == AS_FP16 ? as_float_bits(0x1p-14F) : 0;
    const uint32_t bits = as_float_bits(value), size = bits & 0x7fffffffU;
    const float offset = as_bits_float(least & -(uint32_t)(size < least));
    const uint32_t truncated =
        (as_float_bits(as_bits_float(size) + offset) + (noise & low_bits)) & ~low_bits;
    const uint32_t nan = 0x7fc00000U & -(uint32_t)(size > 0x7f800000U);
    return as_bits_float(as_float_bits(as_bits_float(truncated) - offset) | (bits ^ size) | nan);
}

/* One element of an array of any type, in the host's memory. */
static inline float as_load_element(const void *data, size_t at, enum as_dtype dtype)
{
    return dtype == AS_FP32   ? ((const float *)data)[at]
           : dtype == AS_FP16 ? as_half_to_float(((const uint16_t *)data)[at])
                              : as_bf16_to_float(((const uint16_t *)data)[at]);
}

static inline void as_store_element(void *data, size_t at, float value, enum as_dtype dtype)
{
    if (dtype == AS_FP32)
        ((float *)data)[at] = value;
    else
        ((uint16_t *)data)[at] =
            dtype == AS_FP16 ? as_float_to_half(value) : as_float_to_bf16(value);
}

#endif
