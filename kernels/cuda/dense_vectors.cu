// scale_add, gather and scatter, with one thread for each slice or element. Positions are distinct,
// so scatter needs no atomics. To match the CPU's bits, each product is rounded before it is added:
// nvcc never fuses __fmul_rn into an FMA.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    scale_add_slices(as_matrix to, as_matrix from, float scale, bool accumulate)
{
    GridStride::of_grid().for_slices<V>(1, to.cols, [&](int64_t, int64_t col) {
        const Slice<V> old = accumulate ? load<V>(to, 0, col) : Slice<V>{};
        Slice<V> slice = load<V>(from, 0, col);
        for (unsigned i = 0; i < V; i++) {
            slice.at[i] = __fmul_rn(scale, slice.at[i]);
            if (accumulate)
                slice.at[i] += fabsf(old.at[i]) < INFINITY ? old.at[i] : 0;
        }
        store(to, 0, col, slice);
    });
}

__global__ void __launch_bounds__(BLOCK)
    gather_values(float *values, const float *from, const uint32_t *positions, uint32_t count)
{
    GridStride::of_grid().for_slices<1>(
        1, count, [&](int64_t, int64_t i) { values[i] = from[positions[i]]; });
}

__global__ void __launch_bounds__(BLOCK)
    scatter_values(float *to, const uint32_t *positions, const float *values, uint32_t count,
                   float scale)
{
    GridStride::of_grid().for_slices<1>(
        1, count, [&](int64_t, int64_t i) { to[positions[i]] += __fmul_rn(scale, values[i]); });
}

} // namespace

void scale_add(const as_dense *dense, float *to, const void *from, as_dtype dtype, size_t count,
               float scale, bool accumulate)
{
    const as_matrix result = as_matrix_at(to, AS_FP32, 1, static_cast<int64_t>(count));
    const as_matrix source = as_matrix_at(from, dtype, 1, result.cols);
    launch_slices(dense, "scale_add_slices", allows_wide(result) && allows_wide(source),
                  scale_add_slices<WIDE>, scale_add_slices<1>, result.cols, result, source, scale,
                  accumulate);
}

void gather(const as_dense *dense, float *values, const float *from, const uint32_t *positions,
            uint32_t count)
{
    launch_items(dense, "gather_values", gather_values, count, values, from, positions, count);
}

void scatter(const as_dense *dense, float *to, const uint32_t *positions, const float *values,
             uint32_t count, float scale)
{
    launch_items(dense, "scatter_values", scatter_values, count, to, positions, values, count,
                 scale);
}

} // namespace as
