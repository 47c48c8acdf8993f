// The second half of the backward pass: a team of lanes sums one row's gradients, and updates the
// row or hands the sum back. No atomics are used, so every run gives the same bits.
#include "kernels/cuda/subwarp.cuh"
#include "kernels/optimizer.h"

namespace as
{
namespace
{

// Sums stretches of one table's sorted gradients. Positions count from the table's first id.
template <unsigned V>
struct Summer {
    const Table &table;
    const uint32_t *values;

    // Items [first, end) of a level: gradients at level 0, and partial sums above.
    __device__ void add(Slice<V> &sum, uint32_t level, uint32_t first, uint32_t end,
                        uint32_t column) const
    {
        const Source *sources = level == 0 ? table.sources : nullptr;
        const float *base = level == 0 ? table.output_gradient : table.partials[level - 1];
        const int64_t stride = level == 0 ? table.stride : table.dim;
        accumulate<float>(sum, first, end, [&](uint32_t at) {
            const uint32_t item = level == 0 ? __ldg(values + table.first_id + at) : at;
            const Source source = sources ? sources[item] : Source{base + item * stride, 1};
            return Term<float>{source.gradient + column, source.scale};
        });
    }

    // A whole run: its two ragged ends from each level, and its middle from the next.
    __device__ Slice<V> run(uint32_t first, uint32_t end, uint32_t column) const
    {
        Slice<V> sum;
        for (uint32_t level = 0; first < end; level++) {
            const uint32_t upper_first = AS_CEIL_DIV(first, FAN), upper_end = end / FAN;
            if (level == LEVELS || upper_first >= upper_end) {
                add(sum, level, first, end, column);
                break;
            }
            add(sum, level, first, upper_first * FAN, column);
            add(sum, level, upper_end * FAN, end, column);
            first = upper_first;
            end = upper_end;
        }
        return sum;
    }
};

template <typename T, unsigned V>
struct SumPartials {
    __device__ static void run(const Table &table, const Place<Table> &place, const Runs &runs,
                               uint32_t level)
    {
        const Team team(place, table.lanes);
        const Summer<V> summer{table, runs.values};
        const uint32_t dim = table.dim;
        uint32_t span = FAN; // ids under one sum
        for (uint32_t below = 0; below < level; below++)
            span *= FAN;

        for (uint32_t item = team.first; item < table.ids / span; item += team.step) {
            const uint32_t *ranks = runs.ranks + table.first_id + size_t{item} * span;
            if (__ldg(ranks) != __ldg(ranks + span - 1))
                continue;
            for (uint32_t column = team.lane * V; column < dim; column += team.lanes * V) {
                Slice<V> sum;
                summer.add(sum, level, item * FAN, (item + 1) * FAN, column);
                sum.store(table.partials[level] + size_t{item} * dim + column);
            }
        }
    }
};

// Moves Adam's moments, and turns the gradient into the step that they call for.
template <unsigned V>
__device__ void apply_adam(const Table &table, const as_hparams &rates, size_t at, Slice<V> &step)
{
    Slice<V> m = Slice<V>::load(table.first_moment + at);
    Slice<V> v = Slice<V>::load(table.second_moment + at);
    for (unsigned i = 0; i < V; i++) {
        m.at[i] = AS_ADAM_FIRST_MOMENT(rates, m.at[i], step.at[i]);
        v.at[i] = AS_ADAM_SECOND_MOMENT(rates, v.at[i], step.at[i]);
        step.at[i] = AS_ADAM_STEP(rates, m.at[i], v.at[i], sqrtf);
    }
    m.store(table.first_moment + at);
    v.store(table.second_moment + at);
}

// The optimizers, for both forms of backward. gradient(column) gives a slice of the row's gradient.
// Adagrad needs the whole row's norm first, so it asks twice for any slice after a lane's first.
template <typename T, unsigned V, typename Gradient>
__device__ void update_row(const Table &table, const as_hparams &rates, const Team &team,
                           uint32_t row, Gradient gradient)
{
    const uint32_t dim = table.dim, first = team.lane * V, turn = team.lanes * V;
    Slice<V> step = first < dim ? gradient(first) : Slice<V>{};
    float rate = rates.learning_rate;

    if (table.optimizer == AS_ROWWISE_ADAGRAD) {
        float squares = step.squares();
        for (uint32_t column = first + turn; column < dim; column += turn)
            squares += gradient(column).squares();
        float state = team.total(squares) / static_cast<float>(dim);
        if (team.lane == 0)
            state = table.second_moment[row] += state;
        rate /= AS_ADAGRAD_DIVISOR(rates, team.from_leader(state), sqrtf);
    }
    for (uint32_t column = first; column < dim; column += turn) {
        const size_t at = size_t{row} * dim + column;
        if (column != first)
            step = gradient(column);
        switch (table.optimizer) {
        case AS_SGD:
        case AS_ROWWISE_ADAGRAD:
            break;
        case AS_ADAM:
            apply_adam(table, rates, at, step);
            break;
        }
        T *weights = static_cast<T *>(table.weights) + at;
        Slice<V> slice = Slice<V>::load(weights);
        for (unsigned i = 0; i < V; i++)
            slice.at[i] -= rate * step.at[i];
        slice.store(weights);
    }
}

struct Run {
    uint32_t row, first, end;
};

// Calls visit(number, run) for this team's share of the table's runs, and returns how many it has.
template <typename Visit>
__device__ uint32_t for_runs(const Table &table, const Runs &runs, const Team &team, Visit visit)
{
    if (table.ids == 0 || table.rows == 0)
        return 0;
    const uint32_t before = __ldg(runs.ranks + table.first_id) - 1;
    const uint32_t count = __ldg(runs.ranks + table.first_id + table.ids - 1) - before;
    for (uint32_t number = team.first; number < count; number += team.step) {
        const uint32_t run = before + number;
        visit(number, Run{__ldg(runs.keys + run) - static_cast<uint32_t>(table.first_key),
                          __ldg(runs.starts + run) - table.first_id,
                          __ldg(runs.starts + run + 1) - table.first_id});
    }
    return count;
}

template <typename T, unsigned V>
struct SumAndUpdate {
    __device__ static void run(const Table &table, const Place<Table> &place, const Runs &runs,
                               const as_hparams &rates)
    {
        const Team team(place, table.lanes);
        const Summer<V> summer{table, runs.values};
        for_runs(table, runs, team, [&](uint32_t, Run run) {
            update_row<T, V>(table, rates, team, run.row, [&](uint32_t column) {
                return summer.run(run.first, run.end, column);
            });
        });
    }
};

template <typename T, unsigned V>
struct SumAndKeep {
    __device__ static void run(const Table &table, const Place<Table> &place, const Runs &runs)
    {
        const Team team(place, table.lanes);
        const Summer<V> summer{table, runs.values};
        const as_row_gradient out = table.gradient;
        const uint32_t dim = table.dim;
        const uint32_t count = for_runs(table, runs, team, [&](uint32_t number, Run run) {
            float *values = out.values + size_t{out.rows ? number : run.row} * dim;
            for (uint32_t column = team.lane * V; column < dim; column += team.lanes * V)
                summer.run(run.first, run.end, column).store(values + column);
            if (out.rows && team.lane == 0)
                out.rows[number] = run.row;
        });
        if (out.rows && place.thread == 0)
            *out.count = count;
    }
};

template <typename T, unsigned V>
struct Update {
    __device__ static void run(const Table &table, const Place<Table> &place, const as_hparams &rates,
                               int *faulted)
    {
        const Team team(place, table.lanes);
        const as_row_gradient in = table.gradient;
        const int64_t count = in.rows ? int64_t{*in.count} : table.rows;
        if (in.rows && count > in.capacity) {
            *faulted = 1;
            return;
        }
        for (int64_t number = team.first; number < count; number += team.step) {
            const uint32_t row = in.rows ? in.rows[number] : static_cast<uint32_t>(number);
            const float *values = in.values + number * table.dim;
            if (row < table.rows)
                update_row<T, V>(table, rates, team, row,
                                 [&](uint32_t column) { return Slice<V>::load(values + column); });
            else
                *faulted = 1;
        }
    }
};

__global__ void __launch_bounds__(BLOCK) sum_partials(Call call, Runs runs, uint32_t level)
{
    const Place<Table> place =
        locate(call.tables, call.ntables, PARTIALS + static_cast<int>(level));
    dispatch<SumPartials>(place.owner, place, runs, level);
}

__global__ void __launch_bounds__(BLOCK, 2) sum_and_update(Call call, Runs runs, as_hparams rates)
{
    const Place<Table> place = locate(call.tables, call.ntables, ROWS);
    dispatch<SumAndUpdate>(place.owner, place, runs, rates);
}

__global__ void __launch_bounds__(BLOCK, 2) sum_and_keep(Call call, Runs runs)
{
    const Place<Table> place = locate(call.tables, call.ntables, ROWS);
    dispatch<SumAndKeep>(place.owner, place, runs);
}

__global__ void __launch_bounds__(BLOCK) update_rows(Call call, as_hparams rates)
{
    const Place<Table> place = locate(call.tables, call.ntables, UPDATE);
    dispatch<Update>(place.owner, place, rates, call.faulted);
}

bool clear_dense_gradients(const Device &device, const Bound &b, as_error *err)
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

bool backward(as_bound_bags *bound, const as_hparams *rates, as_error *err)
{
    const Bound &b = *reinterpret_cast<Bound *>(bound);
    const uint32_t *blocks = b.tables[b.call.ntables].first_block;
    const Device *device = enter(bound->backend, err);
    Runs runs = {};
    if (!device || !find_runs(*device, b, &runs, err))
        return false;
    for (uint32_t level = 0; level < LEVELS; level++)
        if (!launch(*device, "sum_partials", sum_partials, blocks[PARTIALS + level], err, b.call,
                    runs, level))
            return false;
    if (rates)
        return launch(*device, "sum_and_update", sum_and_update, blocks[ROWS], err, b.call, runs,
                      *rates);
    return clear_dense_gradients(*device, b, err) &&
           launch(*device, "sum_and_keep", sum_and_keep, blocks[ROWS], err, b.call, runs);
}

bool update(as_bound_bags *bound, const as_hparams *rates, as_error *err)
{
    const Bound &b = *reinterpret_cast<Bound *>(bound);
    const Device *device = enter(bound->backend, err);
    return device && launch(*device, "update_rows", update_rows,
                            b.tables[b.call.ntables].first_block[UPDATE], err, b.call, *rates);
}

} // namespace as
