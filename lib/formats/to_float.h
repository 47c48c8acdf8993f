/* Stored real numbers of any precision, as floats. */
#ifndef AS_FORMATS_TO_FLOAT_H
#define AS_FORMATS_TO_FLOAT_H

#include "formats/safetensors.h"
#include "kernels/scalar.h"

#include <float.h>
#include <math.h>

static inline bool as_tensor_dtype_is_float(enum as_tensor_dtype element)
{
    return element == AS_F16 || element == AS_BFLOAT16 || element == AS_F32 || element == AS_F64;
}

/* The data need not be aligned. A double that is too large becomes infinite. */
static inline float as_element_to_float(const void *data, enum as_tensor_dtype element, size_t at)
{
    const size_t size = as_tensor_dtype_bytes(element);
    union {
        uint16_t half;
        float single;
        double wide;
    } value = {.wide = 0};
    memcpy(&value, (const char *)data + at * size, size);
    if (element == AS_F64)
        return fabs(value.wide) > FLT_MAX ? (value.wide > 0 ? INFINITY : -INFINITY)
                                          : (float)value.wide;
    return element == AS_F32   ? value.single
           : element == AS_F16 ? as_half_to_float(value.half)
                               : as_bf16_to_float(value.half);
}

#endif
