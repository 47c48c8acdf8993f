// Emulates CUB's radix sort, and only its documented contract: it is stable, ignores the bits
// outside the given range, and leaves the result in either buffer and garbage in the other.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace cub
{

template <typename T>
struct DoubleBuffer {
    T *buffers[2] = {};
    int selector = 0;

    DoubleBuffer() = default;

    DoubleBuffer(T *current, T *alternate) : buffers{current, alternate}
    {
    }

    T *Current()
    {
        return buffers[selector];
    }

    T *Alternate()
    {
        return buffers[selector ^ 1];
    }

    void permute(const std::vector<size_t> &order, bool flip)
    {
        const std::vector<T> old(Current(), Current() + order.size());
        selector ^= flip;
        for (size_t i = 0; i < order.size(); i++)
            Current()[i] = old[order[i]];
        memset(Alternate(), 0xff, order.size() * sizeof(T));
    }
};

struct DeviceRadixSort {
    template <typename Key, typename Value>
    static cudaError_t SortPairs(void *space, size_t &bytes, DoubleBuffer<Key> &keys,
                                 DoubleBuffer<Value> &values, int count, int begin_bit, int end_bit,
                                 cudaStream_t stream = nullptr)
    {
        const size_t needed = 1000 + static_cast<size_t>(count) / 2;
        if (!space) {
            bytes = needed;
            return cudaSuccess;
        }
        if (bytes < needed || end_bit > static_cast<int>(8 * sizeof(Key)))
            return cudaErrorInvalidValue;
        if (const cudaError_t status = shim::call(stream, space, bytes))
            return status;
        memset(space, 0xff, bytes);

        const Key *key = keys.Current();
        const uint64_t mask = ~uint64_t{0} >> (64 - end_bit) >> begin_bit << begin_bit;
        std::vector<size_t> order(static_cast<size_t>(count));
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(),
                         [&](size_t a, size_t b) { return (key[a] & mask) < (key[b] & mask); });
        const bool odd_passes = (end_bit - begin_bit + 7) / 8 % 2;
        keys.permute(order, odd_passes);
        values.permute(order, odd_passes);
        return cudaSuccess;
    }
};

} // namespace cub
