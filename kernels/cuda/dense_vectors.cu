// Blending, gathering and scattering. A product is rounded before it is added, as on a CPU: nvcc
// never fuses __fmul_rn.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    blend_slices(as_matrix to, as_matrix from, float scale, bool adds)
{
    Worker::of_grid().for_slices<V>(1, to.cols, [&](int64_t, int64_t col) {
        const Slice<V> held = adds ? load<V>(to, 0, col) : Slice<V>{};
        Slice<V> slice = load<V>(from, 0, col);
        for (unsigned i = 0; i < V; i++) {
            slice.at[i] = __fmul_rn(scale, slice.at[i]);
            if (adds)
                slice.at[i] += fabsf(held.at[i]) < INFINITY ? held.at[i] : 0;
        }
        store(to, 0, col, slice);
    });
}

__global__ void __launch_bounds__(BLOCK)
    gather_values(float *values, const float *from, const uint32_t *positions, uint32_t count)
{
    Worker::of_grid().for_slices<1>(1, count,
                                    [&](int64_t, int64_t i) { values[i] = from[positions[i]]; });
}

__global__ void __launch_bounds__(BLOCK)
    scatter_values(float *to, const uint32_t *positions, const float *values, uint32_t count,
                   float scale)
{
    Worker::of_grid().for_slices<1>(
        1, count, [&](int64_t, int64_t i) { to[positions[i]] += __fmul_rn(scale, values[i]); });
}

} // namespace

void blend(const as_dense *dense, float *to, const void *from, as_dtype dtype, size_t count,
           float scale, bool adds)
{
    const as_matrix result = as_matrix_at(to, AS_FP32, 1, static_cast<int64_t>(count));
    const as_matrix source = as_matrix_at(from, dtype, 1, result.cols);
    run_slices(dense, "blend_slices", allows_wide(result) && allows_wide(source),
               blend_slices<WIDE>, blend_slices<1>, result.cols, result, source, scale, adds);
}

void gather(const as_dense *dense, float *values, const float *from, const uint32_t *positions,
            uint32_t count)
{
    run(dense, "gather_values", gather_values, count, values, from, positions, count);
}

void scatter(const as_dense *dense, float *to, const uint32_t *positions, const float *values,
             uint32_t count, float scale)
{
    run(dense, "scatter_values", scatter_values, count, to, positions, values, count, scale);
}

} // namespace as
