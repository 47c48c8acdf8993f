// The dense operations in which every sample goes its own way.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

template <unsigned V>
__global__ void __launch_bounds__(BLOCK) multiply_elements(as_matrix to, as_matrix a, as_matrix b)
{
    Worker::of_grid().for_slices<V>(to.rows, to.cols, [&](int64_t row, int64_t col) {
        Slice<V> product = load<V>(a, row, col);
        const Slice<V> factor = load<V>(b, row, col);
        for (unsigned i = 0; i < V; i++)
            product.at[i] *= factor.at[i];
        store(to, row, col, product);
    });
}

template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    activate_rows(as_matrix y, const void *bias, bool relu, as_dropout dropout)
{
    const float gain = 1 / (1 - dropout.share);
    Worker::of_grid().for_slices<V>(y.rows, y.cols, [&](int64_t row, int64_t col) {
        Slice<V> slice = load<V>(y, row, col);
        slice.add(1, load<V>(bias, col, y.dtype));
        for (unsigned i = 0; i < V; i++) {
            if (relu && slice.at[i] < 0) // a NaN stays, to be noticed
                slice.at[i] = 0;
            if (dropout.share > 0) {
                const uint32_t noise =
                    as_element_hash(dropout.key, dropout.first_row + static_cast<uint32_t>(row),
                             static_cast<uint32_t>(col) + i);
                slice.at[i] *= as_is_dropped(dropout.share, noise) ? 0 : gain;
            }
        }
        store(y, row, col, slice);
    });
}

// Where the pair (i, j) stands, for j below i.
__device__ int64_t pair_at(int64_t i, int64_t j)
{
    return i * (i - 1) / 2 + j;
}

// Its inverse, for i. The root may be a little off.
__device__ int64_t later_of(int64_t pair)
{
    auto i = static_cast<int64_t>(sqrtf(2 * static_cast<float>(pair))) + 2;
    while (pair_at(i, 0) > pair)
        i--;
    return i;
}

// A team takes one pair. A sample's vectors are read many times, but from the first-level cache.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    dot_pairs(as_matrix y, as_matrix x, int64_t dim, uint32_t lanes)
{
    const Worker worker = Worker::of_grid();
    const Team team(worker.number, worker.count, lanes);
    Worker{team.first, team.step}.for_slices<1>(y.rows, y.cols, [&](int64_t row, int64_t pair) {
        const int64_t i = later_of(pair), j = pair - pair_at(i, 0);
        float dot = 0;
        for (int64_t col = team.lane * V; col < dim; col += lanes * V) {
            const Slice<V> a = load<V>(x, row, i * dim + col), b = load<V>(x, row, j * dim + col);
            for (unsigned k = 0; k < V; k++)
                dot += a.at[k] * b.at[k];
        }
        dot = team.total(dot);
        if (team.lane == 0)
            store(y, row, pair, Slice<1>{{dot}});
    });
}

// A vector's gradient is the sum of the others, each times the gradient of their pair.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    sum_partners(as_matrix dx, as_matrix dy, as_matrix x, int vectors, int64_t dim)
{
    Worker::of_grid().for_slices<V>(dx.rows, dx.cols, [&](int64_t row, int64_t col) {
        const int64_t i = col / dim, within = col % dim;
        Slice<V> sum;
        for (int64_t j = 0; j < vectors; j++)
            if (j != i)
                sum.add(load<1>(dy, row, j < i ? pair_at(i, j) : pair_at(j, i)).at[0],
                        load<V>(x, row, j * dim + within));
        store(dx, row, col, sum);
    });
}

__global__ void __launch_bounds__(BLOCK) step_cells(as_lstm_cell step)
{
    Worker::of_grid().for_slices<1>(
        step.rows, step.hidden, [&](int64_t row, int64_t unit) { as_lstm_unit(&step, row, unit); });
}

__global__ void __launch_bounds__(BLOCK) step_cells_back(as_lstm_cell step, const float *dh, float *dc)
{
    Worker::of_grid().for_slices<1>(step.rows, step.hidden, [&](int64_t row, int64_t unit) {
        as_lstm_unit_backward(&step, row, unit, dh, dc);
    });
}

} // namespace

void hadamard(const as_dense *dense, as_matrix to, as_matrix a, as_matrix b)
{
    run_slices(dense, "multiply_elements", allows_wide(to) && allows_wide(a) && allows_wide(b),
               multiply_elements<WIDE>, multiply_elements<1>, to.rows * to.cols, to, a, b);
}

void activate(const as_dense *dense, as_matrix y, const void *bias, bool relu, as_dropout dropout)
{
    run_slices(dense, "activate_rows", allows_wide(y) && allows_wide(bias, y.dtype),
               activate_rows<WIDE>, activate_rows<1>, y.rows * y.cols, y, bias, relu, dropout);
}

void interact(const as_dense *dense, as_matrix y, as_matrix x, int vectors)
{
    constexpr uint32_t MOST_LANES = 8; // whose wide loads fill a line of the cache
    if (vectors < 2)
        return;
    const int64_t dim = x.cols / vectors;
    const bool is_wide = allows_wide(x) && dim % WIDE == 0;
    const uint32_t lanes = AS_MIN(lanes_for(is_wide ? dim / WIDE : dim), MOST_LANES);
    if (is_wide)
        run(dense, "dot_pairs", dot_pairs<WIDE>, y.rows * y.cols * lanes, y, x, dim, lanes);
    else
        run(dense, "dot_pairs", dot_pairs<1>, y.rows * y.cols * lanes, y, x, dim, lanes);
}

void interact_backward(const as_dense *dense, as_matrix dx, as_matrix dy, as_matrix x, int vectors)
{
    const int64_t dim = x.cols / AS_MAX(vectors, 1);
    run_slices(dense, "sum_partners", allows_wide(dx) && allows_wide(x) && dim % WIDE == 0,
               sum_partners<WIDE>, sum_partners<1>, dx.rows * dx.cols, dx, dy, x, vectors, dim);
}

void cell(const as_dense *dense, const as_lstm_cell *step)
{
    run(dense, "step_cells", step_cells, int64_t{step->rows} * step->hidden, *step);
}

void cell_backward(const as_dense *dense, const as_lstm_cell *step, const float *dh, float *dc)
{
    run(dense, "step_cells_back", step_cells_back, int64_t{step->rows} * step->hidden, *step, dh,
        dc);
}

} // namespace as
