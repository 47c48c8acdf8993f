// The second half of the backward pass, which sums each distinct row's gradients and then updates
// the row or stores the sum.
//
// Each table owns a range of blocks. Within it, a thread group takes one run of sorted ids at a
// time, and each lane V columns. One group owns each row, so no atomics are needed and results are
// bitwise reproducible.
//
// Ids are skewed, and a hot row's run would keep one group busy long after the others end. So
// sum_partials first sums every aligned chunk of 64 ids, and then of 4096, that lies within one
// run. The run's owner adds those partial sums, and single gradients only at the run's ends.
#include "kernels/cuda/subwarp.cuh"
#include "kernels/optimizer.h"

namespace as
{
namespace
{

// Sums ranges of one table's sorted gradients. Positions count from the table's first id.
template <unsigned V>
struct RunReducer {
    const Table &table;
    const uint32_t *values;

    // Adds the items [first, end) of a level: gradients at level 0, and partial sums above.
    __device__ void add(Slice<V> &sum, uint32_t level, uint32_t first, uint32_t end,
                        uint32_t column) const
    {
        const GradientSource *sources = level == 0 ? table.sources : nullptr;
        const float *base = level == 0 ? table.output_gradient : table.partials[level - 1];
        const int64_t stride = level == 0 ? table.stride : table.dim;
        sum_rows<float>(sum, first, end, [&](uint32_t at) {
            const uint32_t item = level == 0 ? __ldg(values + table.first_id + at) : at;
            const GradientSource source =
                sources ? sources[item] : GradientSource{base + item * stride, 1};
            return Term<float>{source.gradient + column, source.scale};
        });
    }

    // Sums a whole run. Each level adds the two unaligned ends, and leaves the middle to the next.
    __device__ Slice<V> run(uint32_t first, uint32_t end, uint32_t column) const
    {
        Slice<V> sum;
        for (uint32_t level = 0; first < end; level++) {
            const uint32_t upper_first = AS_CEIL_DIV(first, FAN_IN), upper_end = end / FAN_IN;
            if (level == LEVELS || upper_first >= upper_end) {
                add(sum, level, first, end, column);
                break;
            }
            add(sum, level, first, upper_first * FAN_IN, column);
            add(sum, level, upper_end * FAN_IN, end, column);
            first = upper_first;
            end = upper_end;
        }
        return sum;
    }
};

// A thread group computes one partial sum, partials[level][item][dim], and skips a chunk that spans
// more than one run.
template <typename T, unsigned V>
struct SumPartials {
    __device__ static void run(const Table &table, const BlockRange<Table> &range, const Runs &runs,
                               uint32_t level)
    {
        const ThreadGroup group(range, table.lanes);
        const RunReducer<V> reducer{table, runs.values};
        const uint32_t dim = table.dim;
        uint32_t span = FAN_IN; // the ids that one partial sum covers
        for (uint32_t below = 0; below < level; below++)
            span *= FAN_IN;

        for (uint32_t item = group.first; item < table.ids / span; item += group.step) {
            const uint32_t *run_ids = runs.run_ids + table.first_id + size_t{item} * span;
            if (__ldg(run_ids) != __ldg(run_ids + span - 1))
                continue;
            for (uint32_t column = group.lane * V; column < dim; column += group.lanes * V) {
                Slice<V> sum;
                reducer.add(sum, level, item * FAN_IN, (item + 1) * FAN_IN, column);
                sum.store(table.partials[level] + size_t{item} * dim + column);
            }
        }
    }
};

// These two update the optimizer's state, and replace the gradient with the update before the
// learning rate.
template <unsigned V>
__device__ void apply_adagrad(const Table &table, const as_hparams &hparams, size_t at,
                              Slice<V> &step)
{
    Slice<V> v = Slice<V>::load(table.second_moment + at);
    for (unsigned i = 0; i < V; i++) {
        v.at[i] += step.at[i] * step.at[i];
        step.at[i] /= AS_ADAGRAD_DIVISOR(hparams, v.at[i], sqrtf);
    }
    v.store(table.second_moment + at);
}

template <unsigned V>
__device__ void apply_adam(const Table &table, const as_hparams &hparams, size_t at, Slice<V> &step)
{
    Slice<V> m = Slice<V>::load(table.first_moment + at);
    Slice<V> v = Slice<V>::load(table.second_moment + at);
    for (unsigned i = 0; i < V; i++) {
        m.at[i] = AS_ADAM_FIRST_MOMENT(hparams, m.at[i], step.at[i]);
        v.at[i] = AS_ADAM_SECOND_MOMENT(hparams, v.at[i], step.at[i]);
        step.at[i] = AS_ADAM_STEP(hparams, m.at[i], v.at[i], sqrtf);
    }
    m.store(table.first_moment + at);
    v.store(table.second_moment + at);
}

// Applies the optimizer to one row, fused or not. gradient(column) gives a slice of the row's
// gradient. Row-wise Adagrad first reduces the row's squares across the group. Only a lane's first
// slice stays in registers meanwhile, so any later slices are computed twice.
template <typename T, unsigned V, typename Gradient>
__device__ void update_row(const Table &table, const as_hparams &hparams, const ThreadGroup &group,
                           uint32_t row, Gradient gradient)
{
    const uint32_t dim = table.dim, first = group.lane * V, stride = group.lanes * V;
    Slice<V> step = first < dim ? gradient(first) : Slice<V>{};
    float lr = hparams.learning_rate;

    if (table.optimizer == AS_ROWWISE_ADAGRAD) {
        float squares = step.squares();
        for (uint32_t column = first + stride; column < dim; column += stride)
            squares += gradient(column).squares();
        float state = group.sum_lanes(squares) / static_cast<float>(dim);
        if (group.lane == 0)
            state = table.second_moment[row] += state;
        lr /= AS_ADAGRAD_DIVISOR(hparams, group.broadcast(state), sqrtf);
    }
    for (uint32_t column = first; column < dim; column += stride) {
        const size_t at = size_t{row} * dim + column;
        if (column != first)
            step = gradient(column);
        switch (table.optimizer) {
        case AS_SGD:
        case AS_ROWWISE_ADAGRAD:
            break;
        case AS_ADAGRAD:
            apply_adagrad(table, hparams, at, step);
            break;
        case AS_ADAM:
            apply_adam(table, hparams, at, step);
            break;
        }
        T *weights = static_cast<T *>(table.weights) + at;
        Slice<V> slice = Slice<V>::load(weights);
        for (unsigned i = 0; i < V; i++)
            slice.at[i] -= lr * step.at[i];
        slice.store(weights);
    }
}

struct Run {
    uint32_t row, first, end;
};

// Calls visit(number, run) for this group's share of the table's runs, and returns their total.
template <typename Visit>
__device__ uint32_t for_runs(const Table &table, const Runs &runs, const ThreadGroup &group,
                             Visit visit)
{
    if (table.ids == 0 || table.rows == 0)
        return 0;
    const uint32_t before = __ldg(runs.run_ids + table.first_id) - 1;
    const uint32_t count = __ldg(runs.run_ids + table.first_id + table.ids - 1) - before;
    for (uint32_t number = group.first; number < count; number += group.step) {
        const uint32_t run = before + number;
        visit(number, Run{__ldg(runs.keys + run) - static_cast<uint32_t>(table.first_key),
                          __ldg(runs.starts + run) - table.first_id,
                          __ldg(runs.starts + run + 1) - table.first_id});
    }
    return count;
}

// The fused optimizer: a row's gradient goes from registers to its weights, and is never stored.
template <typename T, unsigned V>
struct SumAndUpdate {
    __device__ static void run(const Table &table, const BlockRange<Table> &range, const Runs &runs,
                               const as_hparams &hparams)
    {
        const ThreadGroup group(range, table.lanes);
        const RunReducer<V> reducer{table, runs.values};
        for_runs(table, runs, group, [&](uint32_t, Run run) {
            update_row<T, V>(table, hparams, group, run.row, [&](uint32_t column) {
                return reducer.run(run.first, run.end, column);
            });
        });
    }
};

// Stores the gradient: run n goes to row n of a sparse gradient, or to its own row of a dense one.
template <typename T, unsigned V>
struct SumAndStore {
    __device__ static void run(const Table &table, const BlockRange<Table> &range, const Runs &runs)
    {
        const ThreadGroup group(range, table.lanes);
        const RunReducer<V> reducer{table, runs.values};
        const as_row_gradient out = table.gradient;
        const uint32_t dim = table.dim;
        const uint32_t count = for_runs(table, runs, group, [&](uint32_t number, Run run) {
            float *values = out.values + size_t{out.rows ? number : run.row} * dim;
            for (uint32_t column = group.lane * V; column < dim; column += group.lanes * V)
                reducer.run(run.first, run.end, column).store(values + column);
            if (out.rows && group.lane == 0)
                out.rows[number] = run.row;
        });
        if (out.rows && range.thread == 0)
            *out.count = count;
    }
};

// The separate update: a thread group takes one row of the stored gradient.
template <typename T, unsigned V>
struct Update {
    __device__ static void run(const Table &table, const BlockRange<Table> &range,
                               const as_hparams &hparams, int *faulted)
    {
        const ThreadGroup group(range, table.lanes);
        const as_row_gradient in = table.gradient;
        const int64_t count = in.rows ? int64_t{*in.count} : table.rows;
        if (in.rows && count > in.capacity) {
            *faulted = 1;
            return;
        }
        for (int64_t number = group.first; number < count; number += group.step) {
            const uint32_t row = in.rows ? in.rows[number] : static_cast<uint32_t>(number);
            const float *values = in.values + number * table.dim;
            if (row < table.rows)
                update_row<T, V>(table, hparams, group, row,
                                 [&](uint32_t column) { return Slice<V>::load(values + column); });
            else
                *faulted = 1;
        }
    }
};

__global__ void __launch_bounds__(BLOCK) sum_partials(BagsCall call, Runs runs, uint32_t level)
{
    const BlockRange<Table> range =
        find_range(call.tables, call.ntables, PARTIALS + static_cast<int>(level));
    dispatch<SumPartials>(range.owner, range, runs, level);
}

__global__ void __launch_bounds__(BLOCK, 2)
    sum_and_update(BagsCall call, Runs runs, as_hparams hparams)
{
    const BlockRange<Table> range = find_range(call.tables, call.ntables, ROWS);
    dispatch<SumAndUpdate>(range.owner, range, runs, hparams);
}

__global__ void __launch_bounds__(BLOCK, 2) sum_and_store(BagsCall call, Runs runs)
{
    const BlockRange<Table> range = find_range(call.tables, call.ntables, ROWS);
    dispatch<SumAndStore>(range.owner, range, runs);
}

__global__ void __launch_bounds__(BLOCK, 3) update_rows(BagsCall call, as_hparams hparams)
{
    const BlockRange<Table> range = find_range(call.tables, call.ntables, UPDATE);
    dispatch<Update>(range.owner, range, hparams, call.faulted);
}

bool clear_dense_gradients(const Device &device, const BoundBags &b, as_error *err)
{
    for (const Table *table = b.tables; table < b.tables + b.call.ntables; table++) {
        const size_t bytes = static_cast<size_t>(table->rows * table->dim) * sizeof(float);
        if (!table->gradient.rows &&
            !CHECK(cudaMemsetAsync(table->gradient.values, 0, bytes, device.stream), err))
            return false;
    }
    return true;
}

} // namespace

bool backward(as_bound_bags *bound, const as_hparams *hparams, as_error *err)
{
    const BoundBags &b = *reinterpret_cast<BoundBags *>(bound);
    const uint32_t *blocks = b.tables[b.call.ntables].first_block;
    const Device *device = set_device(bound->backend, err);
    Runs runs = {};
    if (!device || !find_runs(*device, b, &runs, err))
        return false;
    for (uint32_t level = 0; level < LEVELS; level++)
        if (!launch(*device, "sum_partials", sum_partials, blocks[PARTIALS + level], err, b.call,
                    runs, level))
            return false;
    if (hparams)
        return launch(*device, "sum_and_update", sum_and_update, blocks[ROWS], err, b.call, runs,
                      *hparams);
    return clear_dense_gradients(*device, b, err) &&
           launch(*device, "sum_and_store", sum_and_store, blocks[ROWS], err, b.call, runs);
}

bool update(as_bound_bags *bound, const as_hparams *hparams, as_error *err)
{
    const BoundBags &b = *reinterpret_cast<BoundBags *>(bound);
    const Device *device = set_device(bound->backend, err);
    return device && launch(*device, "update_rows", update_rows,
                            b.tables[b.call.ntables].first_block[UPDATE], err, b.call, *hparams);
}

} // namespace as
