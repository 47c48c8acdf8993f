// What the files of the CUDA backend share: the device, a bound call, and checked launches.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

extern "C" {
#include "core/alloc.h"
#include "kernels/backend.h"
}

namespace as
{

constexpr unsigned BLOCK = 256; // threads
constexpr unsigned WARP = 32;

// A hot row's gradients are summed as a tree, so that no thread walks a long run alone: each level
// holds the sums of FAN items of the one below, where those all belong to one row.
constexpr unsigned FAN = 64;
constexpr unsigned LEVELS = 2;

struct Device {
    as_backend backend;
    int ordinal;
    cudaStream_t stream;
    cudaEvent_t start, stop;
    size_t l2_bytes;
    as_buffer sweep; // read to flush the L2 cache
};

// An embedding kernel is one launch for all tables. Each table or lookup owns some of its blocks.
enum LookupGrid { FORWARD, KEYS, LOOKUP_GRIDS };
enum TableGrid { ROWS, UPDATE, PARTIALS, TABLE_GRIDS = PARTIALS + LEVELS };

struct alignas(16) Source {
    const float *gradient;
    float scale;
};

struct Table : as_bag_table {
    uint32_t first_block[TABLE_GRIDS];
    uint32_t vector;        // columns that a lane loads at once
    uint32_t lanes;         // that share a row: a power of two, up to a warp
    uint32_t first_id, ids; // its stretch of the call's ids, before the sort and after
    uint64_t first_key;     // a row's sort key is this plus the row

    // An id's sorted value is a position in `sources`; or, when that is null, a sample.
    Source *sources;
    const float *output_gradient;
    int64_t stride;
    float *partials[LEVELS];
};

struct Lookup : as_bag_lookup {
    uint32_t first_block[LOOKUP_GRIDS];
    uint32_t first_id;
};

// The argument of every embedding kernel. Both arrays have one more entry, whose first blocks end
// the grids.
struct Call {
    const Table *tables;
    const Lookup *lookups;
    uint32_t ntables, nlookups;
    int *faulted;
};

struct Bound {
    as_bound_bags bound;
    as_pool pool;
    Call call;     // in device memory
    Table *tables; // the host's copies
    Lookup *lookups;

    uint32_t ids;
    int key_bits; // above 32, keys take 64 bits
    void *keys[2];
    uint32_t *values[2];
    uint32_t *run_starts;
    void *cub_space;
    size_t cub_bytes;
};

inline bool check(cudaError_t status, const char *what, as_error *err)
{
    if (status == cudaSuccess)
        return true;
    (void)cudaGetLastError(); // or the next caller of CUB would be handed this error again
    return as_fail(err, status == cudaErrorMemoryAllocation ? AS_TOO_LARGE : AS_DEVICE,
                   "CUDA: %s: %s", what, cudaGetErrorString(status));
}

#define CHECK(call, err) as::check(call, #call, err)

// The current device belongs to the thread, so every entry point selects its own.
inline Device *enter(as_backend *backend, as_error *err)
{
    auto *device = reinterpret_cast<Device *>(backend);
    return CHECK(cudaSetDevice(device->ordinal), err) ? device : nullptr;
}

template <typename... Parameters, typename... Arguments>
bool launch(const Device &device, const char *name, void (*kernel)(Parameters...), uint32_t blocks,
            as_error *err, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(BLOCK);
    config.stream = device.stream;
    return blocks == 0 || check(cudaLaunchKernelEx(&config, kernel, arguments...), name, err);
}

// Enough blocks for `threads`, up to a bound: kernels loop over what is left.
inline uint32_t blocks_for(uint64_t threads)
{
    return static_cast<uint32_t>(AS_MIN(AS_CEIL_DIV(threads, BLOCK), 1U << 14));
}

// The least power of two that gives each item a lane, up to a warp.
inline uint32_t lanes_for(int64_t items)
{
    uint32_t lanes = 1;
    while (lanes < WARP && lanes < items)
        lanes *= 2;
    return lanes;
}

// dense.cu
bool open_dense(as_dense *dense, as_error *err);

// bind.cu
bool scratch_bytes(as_backend *backend, const as_bags *bags, size_t *bytes, as_error *err);
as_bound_bags *bind(as_backend *backend, const as_bags *bags, void *scratch, as_error *err);
void unbind(as_bound_bags *bound);
bool wait(as_bound_bags *bound, bool *faulted, as_error *err);

// forward.cu and backward.cu
bool forward(as_bound_bags *bound, as_error *err);
bool backward(as_bound_bags *bound, const as_hparams *rates, as_error *err);
bool update(as_bound_bags *bound, const as_hparams *rates, as_error *err);

// sort.cu. A run is a stretch of sorted ids with one row.
struct Runs {
    const uint32_t *values; // of each sorted id
    const uint32_t *ranks;  // of each sorted id: its run, counted from 1
    const uint32_t *starts; // of each run, and the end of the last
    const uint32_t *keys;   // of each run: the low 32 bits
};
bool sort_space(const Bound &bound, size_t *bytes, as_error *err);
bool find_runs(const Device &device, const Bound &bound, Runs *runs, as_error *err);

} // namespace as
