// Exact top-k by magnitude, as a radix select.
//
// Each warp owns one contiguous segment of the vector, and its lanes read consecutive elements.
//
//     count_digits     4 launches find the k-th largest key a byte at a time, from the top, with a
//                      histogram of the keys that match the bytes found so far
//     find_largest     runs instead for a threshold, which is limited to the largest key
//     count_kept       each warp counts the elements above the cutoff, and the ties
//     write_kept       each warp writes its elements after those of the warps before it
//
// The atomics are on integers, so their order does not affect the result. Each warp derives the
// cutoff from the histograms by itself, which saves a launch after each histogram and any copy to
// the host.
#include "kernels/cuda/dense.cuh"

extern "C" {
#include "kernels/dense_topk.h"
}

namespace as
{
namespace
{

constexpr unsigned DIGITS = 4, DIGIT_BITS = 8, BINS = 1U << DIGIT_BITS;
constexpr unsigned ALL_LANES = ~0U;
constexpr unsigned IN_FLIGHT = 4;           // loads that a lane has in flight
constexpr uint32_t STEP = IN_FLIGHT * WARP; // elements
constexpr uint32_t MIN_SEGMENT = 4 * STEP;  // elements of a segment, where there are enough
constexpr uint32_t MAX_WARPS = 4096;

struct Counts {
    uint32_t above, tied;
};

struct Scratch {
    struct {
        uint32_t histograms[DIGITS][BINS];
        int32_t largest;
    } zeroed;
    Counts warp_counts[MAX_WARPS];
};

__device__ Scratch &scratch_of(const as_topk &s)
{
    return *static_cast<Scratch *>(s.scratch);
}

__device__ ThreadGroup this_warp()
{
    const GridStride self = GridStride::of_grid();
    return {self.number, self.count, WARP};
}

__device__ uint32_t count_lanes(unsigned lanes)
{
    return static_cast<uint32_t>(__popc(lanes));
}

// All lanes call visit(index, value, key) together, for 32 elements at a time and in order. Past
// the vector's end the key is -1.
template <typename Visit>
__device__ void for_segment(const as_topk &s, const ThreadGroup &warp, Visit visit)
{
    const uint64_t length = AS_CEIL_DIV(uint64_t{s.count}, uint64_t{warp.step} * STEP) * STEP;
    const uint64_t end = AS_MIN((warp.first + 1) * length, uint64_t{s.count});
    for (uint64_t start = warp.first * length; start < end; start += STEP) {
        const uint64_t at = start + warp.lane;
        float values[IN_FLIGHT];
        for (unsigned i = 0; i < IN_FLIGHT; i++)
            values[i] = at + i * WARP < end ? __ldg(s.x + at + i * WARP) : 0;
        for (unsigned i = 0; i < IN_FLIGHT; i++)
            visit(static_cast<uint32_t>(at + i * WARP), values[i],
                  at + i * WARP < end ? as_magnitude_key(values[i]) : -1);
    }
}

// Finding the cutoff

// The leading digits of the k-th largest key, and how many keys with that prefix are kept.
struct Prefix {
    uint32_t digits, kept;
};

__device__ uint32_t sum_of_higher_lanes(const ThreadGroup &warp, uint32_t value)
{
    uint32_t higher = 0;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const uint32_t other = __shfl_xor_sync(ALL_LANES, value, static_cast<int>(distance));
        higher += warp.lane & distance ? 0 : other;
        value += other;
    }
    return higher;
}

// Appends the next digit. Each lane scans 8 of the 256 bins, and exactly one finds the digit. The
// others contribute zeros, so a sum over the warp broadcasts it.
__device__ Prefix extend_prefix(Prefix prefix, const uint32_t *histogram, const ThreadGroup &warp)
{
    constexpr unsigned BINS_PER_LANE = BINS / WARP;
    const uint32_t *bins = histogram + warp.lane * BINS_PER_LANE;
    uint32_t sum = 0;
    Prefix found = {};
    for (unsigned i = 0; i < BINS_PER_LANE; i++)
        sum += bins[i];
    uint32_t above = sum_of_higher_lanes(warp, sum);
    for (unsigned i = BINS_PER_LANE; i-- > 0; above += bins[i])
        if (above < prefix.kept && prefix.kept <= above + bins[i])
            found = {prefix.digits * BINS + warp.lane * BINS_PER_LANE + i, prefix.kept - above};
    return {warp.sum_lanes(found.digits), warp.sum_lanes(found.kept)};
}

__device__ Prefix prefix_of(const as_topk &s, unsigned digits, const ThreadGroup &warp)
{
    Prefix prefix = {0, s.k};
    for (unsigned digit = 0; digit < digits; digit++)
        prefix = extend_prefix(prefix, scratch_of(s).zeroed.histograms[digit], warp);
    return prefix;
}

// Each warp has its own histogram in shared memory, which limits contention and needs no block-wide
// barrier. It then adds its nonzero bins to the global histogram.
__global__ void __launch_bounds__(BLOCK) count_digits(as_topk s, unsigned digit)
{
    __shared__ uint32_t histograms[BLOCK / WARP][BINS];
    uint32_t *bins = histograms[threadIdx.x / WARP];
    const ThreadGroup warp = this_warp();
    const uint32_t prefix = prefix_of(s, digit, warp).digits;
    for (unsigned bin = warp.lane; bin < BINS; bin += WARP)
        bins[bin] = 0;
    __syncwarp();
    for_segment(s, warp, [&](uint32_t, float, int32_t key) {
        const uint32_t head = static_cast<uint32_t>(key) >> (DIGITS - 1 - digit) * DIGIT_BITS;
        if (key >= 0 && head / BINS == prefix)
            atomicAdd(&bins[head % BINS], 1U);
    });
    __syncwarp();
    for (unsigned bin = warp.lane; bin < BINS; bin += WARP)
        if (bins[bin] > 0)
            atomicAdd(&scratch_of(s).zeroed.histograms[digit][bin], bins[bin]);
}

// A maximum over each warp by shuffles, and then one atomic for each warp.
__global__ void __launch_bounds__(BLOCK) find_largest(as_topk s)
{
    const ThreadGroup warp = this_warp();
    int32_t largest = 0;
    for_segment(s, warp, [&](uint32_t, float, int32_t key) { largest = AS_MAX(largest, key); });
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const int32_t other = __shfl_xor_sync(ALL_LANES, largest, distance);
        largest = AS_MAX(largest, other);
    }
    if (warp.lane == 0)
        atomicMax(&scratch_of(s).zeroed.largest, largest);
}

__device__ as_cutoff find_cutoff(const as_topk &s, const ThreadGroup &warp)
{
    if (s.k == 0)
        return as_cutoff_for_threshold(s.threshold, scratch_of(s).zeroed.largest);
    const Prefix last = prefix_of(s, DIGITS, warp);
    const auto key = static_cast<int32_t>(last.digits);
    return {key - 1, key, last.kept};
}

// Stream compaction

__device__ bool is_tied(int32_t key, as_cutoff cutoff)
{
    return key > cutoff.floor && key <= cutoff.ceiling;
}

__device__ Counts sum_counts(Counts counts, const ThreadGroup &warp)
{
    return {warp.sum_lanes(counts.above), warp.sum_lanes(counts.tied)};
}

__device__ uint32_t kept_count(Counts counts, as_cutoff cutoff)
{
    return counts.above + AS_MIN(counts.tied, cutoff.ties);
}

// Adds the elements of `lanes` to the counts, given the warp's ballots for above and tied.
__device__ Counts advance(Counts counts, unsigned above, unsigned tied, unsigned lanes)
{
    return {counts.above + count_lanes(above & lanes), counts.tied + count_lanes(tied & lanes)};
}

__global__ void __launch_bounds__(BLOCK) count_kept(as_topk s)
{
    const ThreadGroup warp = this_warp();
    const as_cutoff cutoff = find_cutoff(s, warp);
    Counts counts = {};
    for_segment(s, warp, [&](uint32_t, float, int32_t key) {
        counts.above += key > cutoff.ceiling;
        counts.tied += is_tied(key, cutoff);
    });
    counts = sum_counts(counts, warp);
    if (warp.lane == 0)
        scratch_of(s).warp_counts[warp.first] = counts;
}

// A warp first sums the counts of the warps before it. Ballots then give each lane its output
// position, so the indices come out in ascending order and the lower index wins a tie.
__global__ void __launch_bounds__(BLOCK) write_kept(as_topk s)
{
    const ThreadGroup warp = this_warp();
    const as_cutoff cutoff = find_cutoff(s, warp);
    Counts preceding = {};
    for (uint32_t i = warp.lane; i < warp.first; i += WARP) {
        preceding.above += scratch_of(s).warp_counts[i].above;
        preceding.tied += scratch_of(s).warp_counts[i].tied;
    }
    preceding = sum_counts(preceding, warp);
    for_segment(s, warp, [&](uint32_t index, float value, int32_t key) {
        const unsigned above = __ballot_sync(ALL_LANES, key > cutoff.ceiling);
        const unsigned tied = __ballot_sync(ALL_LANES, is_tied(key, cutoff));
        const Counts before = advance(preceding, above, tied, (1U << warp.lane) - 1);
        if (key > (before.tied < cutoff.ties ? cutoff.floor : cutoff.ceiling)) {
            s.indices[kept_count(before, cutoff)] = index;
            s.values[kept_count(before, cutoff)] = value;
        }
        preceding = advance(preceding, above, tied, ALL_LANES);
    });
    if (warp.first == warp.step - 1 && warp.lane == 0)
        *s.found = kept_count(preceding, cutoff);
}

} // namespace

size_t topk_scratch_bytes(const as_dense *, uint32_t)
{
    return sizeof(Scratch);
}

void topk(const as_dense *dense, const as_topk *args)
{
    static_assert(MAX_WARPS * WARP % BLOCK == 0, "whole blocks have no more warps than counts");
    const int64_t warps = AS_MIN(args->count / MIN_SEGMENT + 1, MAX_WARPS);
    as_topk s = *args;
    s.k = AS_MIN(s.k, s.count);

    with_device(dense, [&](const Device &device, as_error *err) {
        return CHECK(cudaMemsetAsync(s.scratch, 0, sizeof Scratch::zeroed, device.stream), err);
    });
    if (s.k == 0)
        launch_items(dense, "find_largest", find_largest, warps * WARP, s);
    else
        for (unsigned digit = 0; digit < DIGITS; digit++)
            launch_items(dense, "count_digits", count_digits, warps * WARP, s, digit);
    launch_items(dense, "count_kept", count_kept, warps * WARP, s);
    launch_items(dense, "write_kept", write_kept, warps * WARP, s);
}

} // namespace as
