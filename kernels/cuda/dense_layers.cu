// The dense operations that treat each sample on its own: activations, interactions and LSTM cells.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

// One thread for each slice of `to`.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK) multiply_elements(as_matrix to, as_matrix a, as_matrix b)
{
    GridStride::of_grid().for_slices<V>(to.rows, to.cols, [&](int64_t row, int64_t col) {
        Slice<V> product = load<V>(a, row, col);
        const Slice<V> factor = load<V>(b, row, col);
        for (unsigned i = 0; i < V; i++)
            product.at[i] *= factor.at[i];
        store(to, row, col, product);
    });
}

// Fuses bias, ReLU and dropout, with one thread for each slice of y. The dropout mask is a hash,
// and is not stored: the backward pass reads it from the zeros of y.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    activate_rows(as_matrix y, const void *bias, bool relu, as_dropout dropout)
{
    const float gain = 1 / (1 - dropout.p);
    GridStride::of_grid().for_slices<V>(y.rows, y.cols, [&](int64_t row, int64_t col) {
        Slice<V> slice = load<V>(y, row, col);
        slice.add(1, load<V>(bias, col, y.dtype));
        for (unsigned i = 0; i < V; i++) {
            if (relu && slice.at[i] < 0) // NaN propagates
                slice.at[i] = 0;
            if (dropout.p > 0) {
                const uint32_t noise =
                    as_element_hash(dropout.key, dropout.first_row + static_cast<uint32_t>(row),
                                    static_cast<uint32_t>(col) + i);
                slice.at[i] *= as_is_dropped(dropout.p, noise) ? 0 : gain;
            }
        }
        store(y, row, col, slice);
    });
}

// The index of the pair (i, j), with j < i, in the flattened lower triangle.
__device__ int64_t pair_at(int64_t i, int64_t j)
{
    return i * (i - 1) / 2 + j;
}

// The i of a pair's index. The square root is inexact, so it starts high and steps down.
__device__ int64_t pair_row(int64_t pair)
{
    auto i = static_cast<int64_t>(sqrtf(2 * static_cast<float>(pair))) + 2;
    while (pair_at(i, 0) > pair)
        i--;
    return i;
}

// x is [rows][vectors][dim] and y is [rows][pairs]. A thread group takes one pair: its lanes split
// `dim` and reduce with shuffles. A sample's vectors are read many times, but from L1.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    dot_pairs(as_matrix y, as_matrix x, int64_t dim, uint32_t lanes)
{
    const GridStride self = GridStride::of_grid();
    const ThreadGroup group(self.number, self.count, lanes);
    GridStride{group.first, group.step}.for_slices<1>(
        y.rows, y.cols, [&](int64_t row, int64_t pair) {
            const int64_t i = pair_row(pair), j = pair - pair_at(i, 0);
            float dot = 0;
            for (int64_t col = group.lane * V; col < dim; col += lanes * V) {
                const Slice<V> a = load<V>(x, row, i * dim + col),
                               b = load<V>(x, row, j * dim + col);
                for (unsigned k = 0; k < V; k++)
                    dot += a.at[k] * b.at[k];
            }
            dot = group.sum_lanes(dot);
            if (group.lane == 0)
                store(y, row, pair, Slice<1>{{dot}});
        });
}

// dx[i] is the sum over j != i of dy[pair(i, j)] * x[j]. One thread computes each slice of dx, as a
// gather, so no atomics are needed.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    dot_pairs_backward(as_matrix dx, as_matrix dy, as_matrix x, int vectors, int64_t dim)
{
    GridStride::of_grid().for_slices<V>(dx.rows, dx.cols, [&](int64_t row, int64_t col) {
        const int64_t i = col / dim, within = col % dim;
        Slice<V> sum;
        for (int64_t j = 0; j < vectors; j++)
            if (j != i)
                sum.add(load<1>(dy, row, j < i ? pair_at(i, j) : pair_at(j, i)).at[0],
                        load<V>(x, row, j * dim + within));
        store(dx, row, col, sum);
    });
}

// In both LSTM kernels, one thread takes the four gates of one hidden unit of one sequence.
__global__ void __launch_bounds__(BLOCK) lstm_units(as_lstm_cell step)
{
    GridStride::of_grid().for_slices<1>(
        step.rows, step.hidden, [&](int64_t row, int64_t unit) { as_lstm_unit(&step, row, unit); });
}

__global__ void __launch_bounds__(BLOCK)
    lstm_units_backward(as_lstm_cell step, const float *dh, float *dc)
{
    GridStride::of_grid().for_slices<1>(step.rows, step.hidden, [&](int64_t row, int64_t unit) {
        as_lstm_unit_backward(&step, row, unit, dh, dc);
    });
}

} // namespace

void hadamard(const as_dense *dense, as_matrix to, as_matrix a, as_matrix b)
{
    launch_slices(dense, "multiply_elements", allows_wide(to) && allows_wide(a) && allows_wide(b),
                  multiply_elements<WIDE>, multiply_elements<1>, to.rows * to.cols, to, a, b);
}

void activate(const as_dense *dense, as_matrix y, const void *bias, bool relu, as_dropout dropout)
{
    launch_slices(dense, "activate_rows", allows_wide(y) && allows_wide(bias, y.dtype),
                  activate_rows<WIDE>, activate_rows<1>, y.rows * y.cols, y, bias, relu, dropout);
}

void interact(const as_dense *dense, as_matrix y, as_matrix x, int vectors)
{
    constexpr uint32_t MAX_LANES = 8; // 8 lanes x 16 bytes fill a cache line
    if (vectors < 2)
        return;
    const int64_t dim = x.cols / vectors;
    const bool is_wide = allows_wide(x) && dim % WIDE == 0;
    const uint32_t lanes = AS_MIN(lanes_for(is_wide ? dim / WIDE : dim), MAX_LANES);
    if (is_wide)
        launch_items(dense, "dot_pairs", dot_pairs<WIDE>, y.rows * y.cols * lanes, y, x, dim,
                     lanes);
    else
        launch_items(dense, "dot_pairs", dot_pairs<1>, y.rows * y.cols * lanes, y, x, dim, lanes);
}

void interact_backward(const as_dense *dense, as_matrix dx, as_matrix dy, as_matrix x, int vectors)
{
    const int64_t dim = x.cols / AS_MAX(vectors, 1);
    launch_slices(dense, "dot_pairs_backward", allows_wide(dx) && allows_wide(x) && dim % WIDE == 0,
                  dot_pairs_backward<WIDE>, dot_pairs_backward<1>, dx.rows * dx.cols, dx, dy, x,
                  vectors, dim);
}

void lstm_cell(const as_dense *dense, const as_lstm_cell *step)
{
    launch_items(dense, "lstm_units", lstm_units, int64_t{step->rows} * step->hidden, *step);
}

void lstm_cell_backward(const as_dense *dense, const as_lstm_cell *step, const float *dh, float *dc)
{
    launch_items(dense, "lstm_units_backward", lstm_units_backward,
                 int64_t{step->rows} * step->hidden, *step, dh, dc);
}

} // namespace as
