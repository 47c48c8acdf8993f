// Emulates CUB's inclusive scan, whose input and output may be the same array.
#pragma once

#include <cuda_runtime.h>

#include <cstring>
#include <numeric>

namespace cub
{

struct DeviceScan {
    template <typename T>
    static cudaError_t InclusiveSum(void *space, size_t &bytes, const T *in, T *out, int count,
                                    cudaStream_t stream = nullptr)
    {
        const size_t needed = 2000;
        if (!space) {
            bytes = needed;
            return cudaSuccess;
        }
        if (bytes < needed)
            return cudaErrorInvalidValue;
        if (const cudaError_t status = shim::call(stream, space, bytes))
            return status;
        memset(space, 0xff, bytes);
        std::partial_sum(in, in + count, out);
        return cudaSuccess;
    }
};

} // namespace cub
