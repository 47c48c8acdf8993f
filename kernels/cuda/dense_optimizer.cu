// The dense optimizers. A step is bound by memory bandwidth, so one fused kernel reads the
// gradient, updates the moments and the weights, and zeroes the gradient.
#include "kernels/cuda/dense.cuh"
#include "kernels/optimizer.h"

namespace as
{
namespace
{

// A slice's position: `number` is its row in the gradient, and `row` its row in the weights.
struct SlicePosition {
    int64_t number, row, col;
};

template <unsigned V>
struct Moments {
    Slice<V> first, second;

    // Updates the moments of element i, and returns the update before the learning rate is applied.
    __device__ float update(const as_optimizer_step &d, unsigned i, float g)
    {
        const as_hparams &r = d.hparams;
        switch (d.optimizer) {
        case AS_SGD:
            break;
        case AS_ROWWISE_ADAGRAD: // on one column
        case AS_ADAGRAD:
            return g / AS_ADAGRAD_DIVISOR(r, second.at[i] += g * g, sqrtf);
        case AS_ADAM:
            first.at[i] = AS_ADAM_FIRST_MOMENT(r, first.at[i], g);
            second.at[i] = AS_ADAM_SECOND_MOMENT(r, second.at[i], g);
            return AS_ADAM_STEP(r, first.at[i], second.at[i], sqrtf);
        }
        return g;
    }
};

template <unsigned V>
__device__ bool is_zero(const Slice<V> &slice)
{
    bool zero = true;
    for (const float value : slice.at)
        zero &= value == 0;
    return zero;
}

// `has_moments` says whether there are per-element moments. A per-row moment is already in `lr`.
template <unsigned V>
__device__ void step_slice(const as_optimizer_step &d, SlicePosition pos, float lr,
                           bool has_moments)
{
    const int64_t from = pos.number * d.weights.cols + pos.col,
                  to = pos.row * d.weights.cols + pos.col;
    const as_dtype dtype = d.weights.dtype;
    const Slice<V> gradient = load<V>(d.gradient.data, from, d.gradient.dtype);
    if (d.is_lazy && is_zero(gradient))
        return;

    Moments<V> moments;
    Slice<V> exact = d.master ? Slice<V>::load(d.master + to) : load<V>(d.weights.data, to, dtype);
    Slice<V> rounded = d.master && d.is_lazy ? load<V>(d.weights.data, to, dtype) : exact;
    if (has_moments && d.first_moment)
        moments.first = Slice<V>::load(d.first_moment + to);
    if (has_moments && d.second_moment)
        moments.second = Slice<V>::load(d.second_moment + to);

    for (unsigned i = 0; i < V; i++) {
        if (d.is_lazy && gradient.at[i] == 0)
            continue;
        const float g = gradient.at[i] * d.scale;
        exact.at[i] *= 1 - d.hparams.learning_rate * d.weight_decay;
        exact.at[i] -= lr * (has_moments ? moments.update(d, i, g) : g);
        rounded.at[i] = exact.at[i];
        if (!d.master && dtype != AS_FP32)
            rounded.at[i] = as_stochastic_round(
                exact.at[i],
                as_element_hash(d.key, d.first_row + static_cast<uint32_t>(pos.row),
                                d.first_col + static_cast<uint32_t>(pos.col) + i),
                dtype);
    }

    store(d.weights.data, to, dtype, rounded);
    if (d.master)
        exact.store(d.master + to);
    if (has_moments && d.first_moment)
        moments.first.store(d.first_moment + to);
    if (has_moments && d.second_moment)
        moments.second.store(d.second_moment + to);
    if (d.zero_grad)
        store(d.gradient.data, from, d.gradient.dtype, Slice<V>{});
}

// One thread for each slice of the gradient, for the optimizers that treat every element alone.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK) step_elements(as_optimizer_step d)
{
    GridStride::of_grid().for_slices<V>(
        d.rows ? *d.count : d.weights.rows, d.weights.cols, [&](int64_t number, int64_t col) {
            step_slice<V>(d, {number, d.rows ? d.rows[number] : number, col},
                          d.hparams.learning_rate, d.first_moment || d.second_moment);
        });
}

// Row-wise Adagrad needs a row's mean square first, so a thread group takes one row. It reduces the
// squares with shuffles, and then reads the row again to update it.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK) step_rows(as_optimizer_step d, uint32_t lanes)
{
    const GridStride self = GridStride::of_grid();
    const ThreadGroup group(self.number, self.count, lanes);
    const int64_t count = d.rows ? *d.count : d.weights.rows, cols = d.weights.cols;
    for (int64_t number = group.first; number < count; number += group.step) {
        const int64_t row = d.rows ? d.rows[number] : number;
        float squares = 0;
        for (int64_t col = group.lane * V; col < cols; col += lanes * V) {
            Slice<V> g;
            g.add(d.scale, load<V>(d.gradient.data, number * cols + col, d.gradient.dtype));
            squares += g.squares();
        }
        float state = group.sum_lanes(squares) / static_cast<float>(cols);
        if (group.lane == 0)
            state = d.second_moment[row] += state;
        const float lr =
            d.hparams.learning_rate / AS_ADAGRAD_DIVISOR(d.hparams, group.broadcast(state), sqrtf);
        for (int64_t col = group.lane * V; col < cols; col += lanes * V)
            step_slice<V>(d, {number, row, col}, lr, false);
    }
}

bool arrays_allow_wide(const as_optimizer_step &d, bool by_rows)
{
    const bool state_allows = allows_wide(d.master, AS_FP32) &&
                              allows_wide(d.first_moment, AS_FP32) &&
                              (by_rows || allows_wide(d.second_moment, AS_FP32));
    return state_allows && allows_wide(d.weights.data, d.weights.dtype) &&
           allows_wide(d.gradient.data, d.gradient.dtype);
}

} // namespace

void optimizer_step(const as_dense *dense, const as_optimizer_step *step)
{
    as_optimizer_step d = *step;
    const bool by_rows = d.optimizer == AS_ROWWISE_ADAGRAD && d.weights.cols > 1;
    if (!by_rows && !d.rows && (d.master || d.weights.dtype == AS_FP32))
        d.weights = as_matrix_flatten(d.weights);

    const int64_t rows = d.rows ? d.gradient.rows : d.weights.rows, cols = d.weights.cols;
    const bool is_wide = cols % WIDE == 0 && arrays_allow_wide(d, by_rows);
    if (!by_rows)
        launch_slices(dense, "step_elements", is_wide, step_elements<WIDE>, step_elements<1>,
                      rows * cols, d);
    else if (is_wide)
        launch_items(dense, "step_rows", step_rows<WIDE>, rows * lanes_for(cols / WIDE), d,
                     lanes_for(cols / WIDE));
    else
        launch_items(dense, "step_rows", step_rows<1>, rows * lanes_for(cols), d, lanes_for(cols));
}

} // namespace as
