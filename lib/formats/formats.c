/* Sizes and checks of the tensor type that the binary formats share. */
#include "formats/formats.h"

#include <math.h>

size_t as_tensor_dtype_bytes(enum as_tensor_dtype dtype)
{
    static const size_t bytes[] = {
        [AS_U32] = 4, [AS_I32] = 4, [AS_U64] = 8,      [AS_I64] = 8,           [AS_F16] = 2,
        [AS_F32] = 4, [AS_F64] = 8, [AS_BFLOAT16] = 2, [AS_UNKNOWN_DTYPE] = 1,
    };
    return bytes[dtype];
}

int64_t as_tensor_numel(const struct as_tensor *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

bool as_tensor_check_finite(const struct as_tensor *tensor, struct as_error *err)
{
    const int64_t count = as_tensor_numel(tensor);
    for (int64_t i = 0; i < count; i++) {
        double value = tensor->dtype == AS_F32   ? ((const float *)tensor->data)[i]
                       : tensor->dtype == AS_F64 ? ((const double *)tensor->data)[i]
                                                 : 0;
        if (!isfinite(value))
            return as_fail(err, AS_BAD_INPUT, "tensor %s holds %s at element %" PRId64,
                           tensor->name, isnan(value) ? "a NaN" : "an infinity", i);
    }
    return true;
}
