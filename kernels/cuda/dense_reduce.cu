// The dense operations that sum over samples. One kernel leaves partial sums in the workspace, and
// a second adds those in a fixed order. No atomics are used, so every run gives the same bits.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

// Columns. Band b of n has the rows b, b + n, b + 2n and so on, and a row of `sums` to add them to.

template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    gate_and_sum(as_matrix dy, as_matrix y, float gain, as_matrix sums, bool adds)
{
    Worker::of_grid().for_slices<V>(sums.rows, sums.cols, [&](int64_t band, int64_t col) {
        Slice<V> sum = adds ? load<V>(sums, band, col) : Slice<V>{};
        for (int64_t row = band; row < dy.rows; row += sums.rows) {
            Slice<V> gradient = load<V>(dy, row, col);
            if (y.data) {
                const Slice<V> output = load<V>(y, row, col);
                for (unsigned i = 0; i < V; i++)
                    gradient.at[i] *= output.at[i] == 0 ? 0 : gain;
                store(dy, row, col, gradient);
            }
            sum.add(1, gradient);
        }
        store(sums, band, col, sum);
    });
}

// A team takes one column.
__global__ void __launch_bounds__(BLOCK) add_bands(as_matrix to, as_matrix bands, uint32_t lanes)
{
    const Worker worker = Worker::of_grid();
    const Team team(worker.number, worker.count, lanes);
    for (int64_t col = team.first; col < to.cols; col += team.step) {
        float sum = 0;
        for (int64_t band = team.lane; band < bands.rows; band += lanes)
            sum += static_cast<const float *>(bands.data)[band * bands.cols + col];
        sum = team.total(sum);
        if (team.lane == 0)
            store(to, 0, col, Slice<1>{{load<1>(to, 0, col).at[0] + sum}});
    }
}

// Totals, in double precision. Each warp leaves one partial sum of each.

constexpr int64_t MOST_WARPS = 4096;
static_assert(2 * MOST_WARPS * sizeof(double) <= WORKSPACE_BYTES, "room for two totals");

__device__ void leave(double *partials, int total, double sum)
{
    const Worker worker = Worker::of_grid();
    const Team warp(worker.number, worker.count, WARP);
    sum = warp.total(sum);
    if (warp.lane == 0)
        partials[total * MOST_WARPS + warp.first] = sum;
}

// A warp takes one total.
__global__ void __launch_bounds__(BLOCK)
    add_partials(double *totals, uint32_t ntotals, const double *partials, uint32_t warps)
{
    const Team warp(threadIdx.x, BLOCK, WARP);
    double sum = 0;
    if (warp.first >= ntotals)
        return;
    for (uint32_t i = warp.lane; i < warps; i += WARP)
        sum += partials[warp.first * MOST_WARPS + i];
    sum = warp.total(sum);
    if (warp.lane == 0)
        totals[warp.first] += sum;
}

// Runs kernel(partials, arguments...), and adds up what it leaves.
template <typename Kernel, typename... Arguments>
void find_totals(const as_dense *dense, const char *name, Kernel kernel, int64_t items,
                 double *totals, uint32_t ntotals, const Arguments &...arguments)
{
    constexpr int64_t PER_THREAD = 4;
    const int64_t threads = AS_MIN(AS_CEIL_DIV(items, PER_THREAD), MOST_WARPS * WARP);
    auto *partials = static_cast<double *>(state_of(dense).workspace.data);
    if (items == 0)
        return;
    run(dense, name, kernel, threads, partials, arguments...);
    run(dense, "add_partials", add_partials, BLOCK, totals, ntotals, partials,
        blocks_for(threads) * (BLOCK / WARP));
}

__global__ void __launch_bounds__(BLOCK)
    score_logits(double *partials, as_matrix logits, const float *labels, float scale,
                 as_matrix gradient)
{
    double loss = 0, right = 0;
    Worker::of_grid().for_slices<1>(logits.rows, 1, [&](int64_t row, int64_t) {
        const as_bce_result score = as_bce_with_logits(load<1>(logits, row, 0).at[0], labels[row]);
        loss += score.loss;
        right += score.is_right;
        if (gradient.data)
            store(gradient, row, 0, Slice<1>{{score.gradient * scale}});
    });
    leave(partials, 0, loss);
    leave(partials, 1, right);
}

// No float's square overflows a double.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK)
    sum_squares(double *partials, as_matrix x, const uint32_t *count)
{
    const int64_t rows = count ? AS_MIN(int64_t{*count}, x.rows) : x.rows;
    double sum = 0;
    Worker::of_grid().for_slices<V>(rows, x.cols, [&](int64_t row, int64_t col) {
        const Slice<V> slice = load<V>(x, row, col);
        for (const double value : slice.at)
            sum += value * value;
    });
    leave(partials, 0, sum);
}

} // namespace

void activate_backward(const as_dense *dense, as_matrix dy, as_matrix y, float gain, void *dbias)
{
    constexpr int64_t FEWEST_ROWS = 8, MOST_BANDS = 1024, ROOM = WORKSPACE_BYTES / sizeof(float);
    if (as_matrix_is_empty(dy))
        return;
    const int64_t bands = AS_MIN(AS_MIN(dy.rows / FEWEST_ROWS, MOST_BANDS), ROOM / dy.cols);
    const bool is_direct = bands <= 1;
    const as_matrix bias = as_matrix_at(dbias, dy.dtype, 1, dy.cols);
    const as_matrix sums =
        is_direct ? bias : as_matrix_at(state_of(dense).workspace.data, AS_FP32, bands, dy.cols);
    run_slices(dense, "gate_and_sum", allows_wide(dy) && allows_wide(y) && allows_wide(sums),
               gate_and_sum<WIDE>, gate_and_sum<1>, sums.rows * sums.cols, dy, y, gain, sums,
               is_direct);
    if (!is_direct) {
        const uint32_t lanes = lanes_for(bands / FEWEST_ROWS);
        run(dense, "add_bands", add_bands, dy.cols * lanes, bias, sums, lanes);
    }
}

void log_loss(const as_dense *dense, as_matrix logits, const float *labels, float scale,
              as_matrix gradient, double *totals)
{
    find_totals(dense, "score_logits", score_logits, logits.rows, totals, 2, logits, labels, scale,
                gradient);
}

void square_sum(const as_dense *dense, as_matrix x, const uint32_t *count, double *total)
{
    if (!count && x.stride == x.cols)
        x = as_matrix_flatten(x);
    if (allows_wide(x))
        find_totals(dense, "sum_squares", sum_squares<WIDE>, x.rows * x.cols / WIDE, total, 1, x,
                    count);
    else
        find_totals(dense, "sum_squares", sum_squares<1>, x.rows * x.cols, total, 1, x, count);
}

} // namespace as
