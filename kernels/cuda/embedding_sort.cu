// The first half of the backward pass: sorts all tables' ids at once, and finds the runs.
#include "kernels/cuda/subwarp.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace as
{
namespace
{

// The bag that holds a position. Whatever the offsets are, the answer is one of the samples.
__device__ uint32_t find_sample(const as_bag_lookup &lookup, uint32_t at)
{
    uint32_t low = 0;
    for (uint32_t high = lookup.samples; high - low > 1;) {
        const uint32_t middle = (low + high) / 2;
        if (__ldg(lookup.offsets + middle) <= at)
            low = middle;
        else
            high = middle;
    }
    return low;
}

// A thread for each id. A bad id stands in for row 0, so that later kernels stay in bounds.
template <typename Key>
__global__ void __launch_bounds__(BLOCK) make_keys(Call call, Key *keys, uint32_t *values)
{
    const Place<Lookup> place = locate(call.lookups, call.nlookups, KEYS);
    const Lookup lookup = place.owner;
    const Table &table = call.tables[lookup.table];
    bool sound = true;

    for (uint32_t sample = place.thread; sample < lookup.samples; sample += place.threads)
        sound &= is_sound(lookup, sample, lookup.offsets[sample], lookup.offsets[sample + 1]);

    for (uint32_t at = place.thread; at < lookup.count; at += place.threads) {
        const uint32_t id = __ldg(lookup.ids + at), sample = find_sample(lookup, at);
        const uint32_t in_call = lookup.first_id + at, in_table = in_call - table.first_id;
        sound &= id < table.rows;
        keys[in_call] = static_cast<Key>(table.first_key + (id < table.rows ? id : 0));
        values[in_call] = table.sources ? in_table : sample;
        if (table.sources) {
            float scale = lookup.id_weights ? lookup.id_weights[at] : 1;
            if (lookup.pooling == AS_MEAN)
                scale /= static_cast<float>(lookup.offsets[sample + 1] - lookup.offsets[sample]);
            table.sources[in_table] = {lookup.output_gradient + sample * lookup.stride, scale};
        }
    }
    if (!sound)
        *call.faulted = 1;
}

template <typename Key>
__global__ void __launch_bounds__(BLOCK) mark_runs(const Key *keys, uint32_t count, uint32_t *marks)
{
    for (uint32_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK)
        marks[i] = i == 0 || keys[i] != keys[i - 1];
}

template <typename Key>
__global__ void __launch_bounds__(BLOCK)
    list_runs(const Key *keys, const uint32_t *ranks, uint32_t count, uint32_t *starts,
              uint32_t *run_keys)
{
    for (uint32_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) {
        if (i == 0 || ranks[i] != ranks[i - 1]) {
            starts[ranks[i] - 1] = i;
            run_keys[ranks[i] - 1] = static_cast<uint32_t>(keys[i]);
        }
        if (i == count - 1)
            starts[ranks[i]] = count;
    }
}

template <typename Key>
bool sort_space_as(const Bound &b, size_t *bytes, as_error *err)
{
    cub::DoubleBuffer<Key> keys;
    cub::DoubleBuffer<uint32_t> values;
    uint32_t *ranks = nullptr;
    const int count = static_cast<int>(b.ids);
    size_t sort = 0, scan = 0;
    const bool ok =
        CHECK(cub::DeviceRadixSort::SortPairs(nullptr, sort, keys, values, count, 0, b.key_bits),
              err) &&
        CHECK(cub::DeviceScan::InclusiveSum(nullptr, scan, ranks, ranks, count), err);
    *bytes = AS_MAX(sort, scan);
    return ok;
}

template <typename Key>
bool find_runs_as(const Device &device, const Bound &b, Runs *runs, as_error *err)
{
    cub::DoubleBuffer<Key> keys(static_cast<Key *>(b.keys[0]), static_cast<Key *>(b.keys[1]));
    cub::DoubleBuffer<uint32_t> values(b.values[0], b.values[1]);
    const int count = static_cast<int>(b.ids);
    size_t space = b.cub_bytes;
    if (!launch(device, "make_keys", make_keys<Key>, b.lookups[b.call.nlookups].first_block[KEYS],
                err, b.call, keys.Current(), values.Current()))
        return false;
    if (count == 0)
        return true;
    if (!CHECK(cub::DeviceRadixSort::SortPairs(b.cub_space, space, keys, values, count, 0,
                                               b.key_bits, device.stream),
               err))
        return false;

    // The sort's two spare buffers are free again.
    uint32_t *ranks = values.Alternate();
    auto *run_keys = reinterpret_cast<uint32_t *>(keys.Alternate());
    *runs = {values.Current(), ranks, b.run_starts, run_keys};
    const uint32_t blocks = blocks_for(b.ids);
    return launch(device, "mark_runs", mark_runs<Key>, blocks, err, keys.Current(), b.ids, ranks) &&
           CHECK(cub::DeviceScan::InclusiveSum(b.cub_space, space, ranks, ranks, count,
                                               device.stream),
                 err) &&
           launch(device, "list_runs", list_runs<Key>, blocks, err, keys.Current(), ranks, b.ids,
                  b.run_starts, run_keys);
}

} // namespace

bool sort_space(const Bound &bound, size_t *bytes, as_error *err)
{
    return bound.key_bits > 32 ? sort_space_as<uint64_t>(bound, bytes, err)
                               : sort_space_as<uint32_t>(bound, bytes, err);
}

bool find_runs(const Device &device, const Bound &bound, Runs *runs, as_error *err)
{
    return bound.key_bits > 32 ? find_runs_as<uint64_t>(device, bound, runs, err)
                               : find_runs_as<uint32_t>(device, bound, runs, err);
}

} // namespace as
