/* Converts stored floating-point elements of any precision to float. */
#ifndef AS_FORMATS_TO_FLOAT_H
#define AS_FORMATS_TO_FLOAT_H

#include "formats/formats.h"
#include "kernels/scalar.h"

#include <float.h>
#include <math.h>
#include <string.h>

static inline bool as_tensor_dtype_is_float(enum as_tensor_dtype dtype)
{
    return dtype == AS_F16 || dtype == AS_BFLOAT16 || dtype == AS_F32 || dtype == AS_F64;
}

/* The data need not be aligned. A double that is too large becomes infinite. */
static inline float as_element_to_float(const void *data, enum as_tensor_dtype dtype, size_t index)
{
    const size_t size = as_tensor_dtype_bytes(dtype);
    union {
        uint16_t bits16;
        float f32;
        double f64;
    } value = {.f64 = 0};
    memcpy(&value, (const char *)data + index * size, size);
    if (dtype == AS_F64)
        return fabs(value.f64) > FLT_MAX ? (value.f64 > 0 ? INFINITY : -INFINITY)
                                         : (float)value.f64;
    return dtype == AS_F32   ? value.f32
           : dtype == AS_F16 ? as_half_to_float(value.bits16)
                             : as_bf16_to_float(value.bits16);
}

#endif
