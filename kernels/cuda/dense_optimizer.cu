// The dense optimizers. One pass reads the gradient, moves the moments and the weights, and clears
// the gradient.
#include "kernels/cuda/dense.cuh"
#include "kernels/optimizer.h"

namespace as
{
namespace
{

// A slice's place: `number` is its row of the gradient, and `row` that of the weights.
struct Spot {
    int64_t number, row, col;
};

template <unsigned V>
struct Moments {
    Slice<V> first, second;

    // Moves lane i, and returns the step that it calls for.
    __device__ float follow(const as_optimizer_step &d, unsigned i, float g)
    {
        const as_hparams &r = d.rates;
        switch (d.optimizer) {
        case AS_SGD:
            break;
        case AS_ROWWISE_ADAGRAD:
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

// `has_moments` says whether single elements have any. If rows do, `rate` has taken them in.
template <unsigned V>
__device__ void step_slice(const as_optimizer_step &d, Spot spot, float rate, bool has_moments)
{
    const int64_t from = spot.number * d.weights.cols + spot.col,
                  to = spot.row * d.weights.cols + spot.col;
    const as_dtype dtype = d.weights.dtype;
    const Slice<V> gradient = load<V>(d.gradient.data, from, d.gradient.dtype);
    if (d.is_lazy && is_zero(gradient))
        return;

    Moments<V> moments;
    Slice<V> exact = d.master ? Slice<V>::load(d.master + to) : load<V>(d.weights.data, to, dtype);
    Slice<V> rounded = d.master && d.is_lazy ? load<V>(d.weights.data, to, dtype) : exact;
    if (has_moments && d.first)
        moments.first = Slice<V>::load(d.first + to);
    if (has_moments && d.second)
        moments.second = Slice<V>::load(d.second + to);

    for (unsigned i = 0; i < V; i++) {
        if (d.is_lazy && gradient.at[i] == 0)
            continue;
        const float g = gradient.at[i] * d.scale;
        exact.at[i] *= 1 - d.rates.learning_rate * d.decay;
        exact.at[i] -= rate * (has_moments ? moments.follow(d, i, g) : g);
        rounded.at[i] = exact.at[i];
        if (!d.master && dtype != AS_FP32)
            rounded.at[i] =
                as_stochastic_round(exact.at[i],
                                   as_element_hash(d.key, d.first_row + static_cast<uint32_t>(spot.row),
                                            d.first_col + static_cast<uint32_t>(spot.col) + i),
                                   dtype);
    }

    store(d.weights.data, to, dtype, rounded);
    if (d.master)
        exact.store(d.master + to);
    if (has_moments && d.first)
        moments.first.store(d.first + to);
    if (has_moments && d.second)
        moments.second.store(d.second + to);
    if (d.clears)
        store(d.gradient.data, from, d.gradient.dtype, Slice<V>{});
}

template <unsigned V>
__global__ void __launch_bounds__(BLOCK) step_elements(as_optimizer_step d)
{
    Worker::of_grid().for_slices<V>(
        d.rows ? *d.count : d.weights.rows, d.weights.cols, [&](int64_t number, int64_t col) {
            step_slice<V>(d, {number, d.rows ? d.rows[number] : number, col}, d.rates.learning_rate,
                          d.first || d.second);
        });
}

// Row-wise Adagrad needs a row's norm first, so a team takes one row.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK) step_rows(as_optimizer_step d, uint32_t lanes)
{
    const Worker worker = Worker::of_grid();
    const Team team(worker.number, worker.count, lanes);
    const int64_t count = d.rows ? *d.count : d.weights.rows, cols = d.weights.cols;
    for (int64_t number = team.first; number < count; number += team.step) {
        const int64_t row = d.rows ? d.rows[number] : number;
        float squares = 0;
        for (int64_t col = team.lane * V; col < cols; col += lanes * V) {
            Slice<V> g;
            g.add(d.scale, load<V>(d.gradient.data, number * cols + col, d.gradient.dtype));
            squares += g.squares();
        }
        float state = team.total(squares) / static_cast<float>(cols);
        if (team.lane == 0)
            state = d.second[row] += state;
        const float rate =
            d.rates.learning_rate / AS_ADAGRAD_DIVISOR(d.rates, team.from_leader(state), sqrtf);
        for (int64_t col = team.lane * V; col < cols; col += lanes * V)
            step_slice<V>(d, {number, row, col}, rate, false);
    }
}

} // namespace

void descend(const as_dense *dense, const as_optimizer_step *descent)
{
    as_optimizer_step d = *descent;
    const bool by_rows = d.optimizer == AS_ROWWISE_ADAGRAD && d.weights.cols > 1;
    if (!by_rows && !d.rows && (d.master || d.weights.dtype == AS_FP32))
        d.weights = as_matrix_flatten(d.weights);

    const int64_t rows = d.rows ? d.gradient.rows : d.weights.rows, cols = d.weights.cols;
    const bool is_wide = cols % WIDE == 0 && allows_wide(d.weights.data, d.weights.dtype) &&
                         allows_wide(d.gradient.data, d.gradient.dtype) &&
                         allows_wide(d.master, AS_FP32) && allows_wide(d.first, AS_FP32) &&
                         (by_rows || allows_wide(d.second, AS_FP32));
    if (!by_rows)
        run_slices(dense, "step_elements", is_wide, step_elements<WIDE>, step_elements<1>,
                   rows * cols, d);
    else if (is_wide)
        run(dense, "step_rows", step_rows<WIDE>, rows * lanes_for(cols / WIDE), d,
            lanes_for(cols / WIDE));
    else
        run(dense, "step_rows", step_rows<1>, rows * lanes_for(cols), d, lanes_for(cols));
}

} // namespace as
