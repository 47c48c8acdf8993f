// Selecting the elements of the largest magnitude. Each warp has one stretch of the vector.
//
// The key of the last element to keep is found a byte at a time, from the top, with a histogram of
// the keys that match so far. Then every warp counts what it keeps, and writes that after what the
// warps before it keep. The atomics are on integers, so their order does not show. A warp works out
// for itself what earlier kernels have found, which spares a launch after each.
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
constexpr unsigned AT_ONCE = 4;           // loads that a lane has in flight
constexpr uint32_t STEP = AT_ONCE * WARP; // elements
constexpr uint32_t SHORTEST = 4 * STEP;   // of stretches
constexpr uint32_t MOST_WARPS = 4096;

struct Tally {
    uint32_t above, tied;
};

struct Scratch {
    struct {
        uint32_t histograms[DIGITS][BINS];
        int32_t largest;
    } zeroed;
    Tally tallies[MOST_WARPS];
};

__device__ Scratch &scratch_of(const as_topk &s)
{
    return *static_cast<Scratch *>(s.scratch);
}

__device__ Team this_warp()
{
    const Worker worker = Worker::of_grid();
    return {worker.number, worker.count, WARP};
}

__device__ uint32_t count_lanes(unsigned lanes)
{
    return static_cast<uint32_t>(__popc(lanes));
}

// All lanes call visit(index, value, key) together, for 32 elements at a time and in order. Past
// the vector's end the key is -1.
template <typename Visit>
__device__ void for_stretch(const as_topk &s, const Team &warp, Visit visit)
{
    const uint64_t length = AS_CEIL_DIV(uint64_t{s.count}, uint64_t{warp.step} * STEP) * STEP;
    const uint64_t end = AS_MIN((warp.first + 1) * length, uint64_t{s.count});
    for (uint64_t start = warp.first * length; start < end; start += STEP) {
        const uint64_t at = start + warp.lane;
        float values[AT_ONCE];
        for (unsigned i = 0; i < AT_ONCE; i++)
            values[i] = at + i * WARP < end ? __ldg(s.x + at + i * WARP) : 0;
        for (unsigned i = 0; i < AT_ONCE; i++)
            visit(static_cast<uint32_t>(at + i * WARP), values[i],
                  at + i * WARP < end ? as_magnitude_key(values[i]) : -1);
    }
}

// Finding the cut

// The leading digits of the last kept key, and how many of the keys that start so are kept.
struct Prefix {
    uint32_t digits, kept;
};

__device__ uint32_t sum_of_higher_lanes(const Team &warp, uint32_t value)
{
    uint32_t higher = 0;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const uint32_t other = __shfl_xor_sync(ALL_LANES, value, static_cast<int>(distance));
        higher += warp.lane & distance ? 0 : other;
        value += other;
    }
    return higher;
}

// Each lane looks through a few bins, and exactly one finds the digit.
__device__ Prefix lengthen(Prefix prefix, const uint32_t *histogram, const Team &warp)
{
    constexpr unsigned EACH = BINS / WARP;
    const uint32_t *bins = histogram + warp.lane * EACH;
    uint32_t sum = 0;
    Prefix found = {};
    for (unsigned i = 0; i < EACH; i++)
        sum += bins[i];
    uint32_t above = sum_of_higher_lanes(warp, sum);
    for (unsigned i = EACH; i-- > 0; above += bins[i])
        if (above < prefix.kept && prefix.kept <= above + bins[i])
            found = {prefix.digits * BINS + warp.lane * EACH + i, prefix.kept - above};
    return {warp.total(found.digits), warp.total(found.kept)};
}

__device__ Prefix prefix_of(const as_topk &s, unsigned digits, const Team &warp)
{
    Prefix prefix = {0, s.most};
    for (unsigned digit = 0; digit < digits; digit++)
        prefix = lengthen(prefix, scratch_of(s).zeroed.histograms[digit], warp);
    return prefix;
}

__global__ void __launch_bounds__(BLOCK) count_digits(as_topk s, unsigned digit)
{
    __shared__ uint32_t histograms[BLOCK / WARP][BINS];
    uint32_t *bins = histograms[threadIdx.x / WARP];
    const Team warp = this_warp();
    const uint32_t prefix = prefix_of(s, digit, warp).digits;
    for (unsigned bin = warp.lane; bin < BINS; bin += WARP)
        bins[bin] = 0;
    __syncwarp();
    for_stretch(s, warp, [&](uint32_t, float, int32_t key) {
        const uint32_t head = static_cast<uint32_t>(key) >> (DIGITS - 1 - digit) * DIGIT_BITS;
        if (key >= 0 && head / BINS == prefix)
            atomicAdd(&bins[head % BINS], 1U);
    });
    __syncwarp();
    for (unsigned bin = warp.lane; bin < BINS; bin += WARP)
        if (bins[bin] > 0)
            atomicAdd(&scratch_of(s).zeroed.histograms[digit][bin], bins[bin]);
}

__global__ void __launch_bounds__(BLOCK) find_largest(as_topk s)
{
    const Team warp = this_warp();
    int32_t largest = 0;
    for_stretch(s, warp, [&](uint32_t, float, int32_t key) { largest = AS_MAX(largest, key); });
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const int32_t other = __shfl_xor_sync(ALL_LANES, largest, distance);
        largest = AS_MAX(largest, other);
    }
    if (warp.lane == 0)
        atomicMax(&scratch_of(s).zeroed.largest, largest);
}

__device__ as_cutoff cut_of(const as_topk &s, const Team &warp)
{
    if (s.most == 0)
        return as_cutoff_for_threshold(s.threshold, scratch_of(s).zeroed.largest);
    const Prefix last = prefix_of(s, DIGITS, warp);
    const auto key = static_cast<int32_t>(last.digits);
    return {key - 1, key, last.kept};
}

// Keeping

__device__ bool is_tied(int32_t key, as_cutoff cut)
{
    return key > cut.floor && key <= cut.ceiling;
}

__device__ Tally total_of(Tally tally, const Team &warp)
{
    return {warp.total(tally.above), warp.total(tally.tied)};
}

__device__ uint32_t kept_of(Tally tally, as_cutoff cut)
{
    return tally.above + AS_MIN(tally.tied, cut.ties);
}

// Adds the elements of some lanes, given which of all are above and which are tied.
__device__ Tally advance(Tally tally, unsigned above, unsigned tied, unsigned lanes)
{
    return {tally.above + count_lanes(above & lanes), tally.tied + count_lanes(tied & lanes)};
}

__global__ void __launch_bounds__(BLOCK) tally_stretches(as_topk s)
{
    const Team warp = this_warp();
    const as_cutoff cut = cut_of(s, warp);
    Tally tally = {};
    for_stretch(s, warp, [&](uint32_t, float, int32_t key) {
        tally.above += key > cut.ceiling;
        tally.tied += is_tied(key, cut);
    });
    tally = total_of(tally, warp);
    if (warp.lane == 0)
        scratch_of(s).tallies[warp.first] = tally;
}

__global__ void __launch_bounds__(BLOCK) write_kept(as_topk s)
{
    const Team warp = this_warp();
    const as_cutoff cut = cut_of(s, warp);
    Tally passed = {};
    for (uint32_t i = warp.lane; i < warp.first; i += WARP) {
        passed.above += scratch_of(s).tallies[i].above;
        passed.tied += scratch_of(s).tallies[i].tied;
    }
    passed = total_of(passed, warp);
    for_stretch(s, warp, [&](uint32_t index, float value, int32_t key) {
        const unsigned above = __ballot_sync(ALL_LANES, key > cut.ceiling);
        const unsigned tied = __ballot_sync(ALL_LANES, is_tied(key, cut));
        const Tally before = advance(passed, above, tied, (1U << warp.lane) - 1);
        if (key > (before.tied < cut.ties ? cut.floor : cut.ceiling)) {
            s.indices[kept_of(before, cut)] = index;
            s.values[kept_of(before, cut)] = value;
        }
        passed = advance(passed, above, tied, ALL_LANES);
    });
    if (warp.first == warp.step - 1 && warp.lane == 0)
        *s.found = kept_of(passed, cut);
}

} // namespace

size_t selection_bytes(const as_dense *, uint32_t)
{
    return sizeof(Scratch);
}

void select(const as_dense *dense, const as_topk *selection)
{
    static_assert(MOST_WARPS * WARP % BLOCK == 0, "whole blocks have no more warps than tallies");
    const int64_t warps = AS_MIN(selection->count / SHORTEST + 1, MOST_WARPS);
    as_topk s = *selection;
    s.most = AS_MIN(s.most, s.count);

    attempt(dense, [&](const Device &device, as_error *err) {
        return CHECK(cudaMemsetAsync(s.scratch, 0, sizeof Scratch::zeroed, device.stream), err);
    });
    if (s.most == 0)
        run(dense, "find_largest", find_largest, warps * WARP, s);
    else
        for (unsigned digit = 0; digit < DIGITS; digit++)
            run(dense, "count_digits", count_digits, warps * WARP, s, digit);
    run(dense, "tally_stretches", tally_stretches, warps * WARP, s);
    run(dense, "write_kept", write_kept, warps * WARP, s);
}

} // namespace as
