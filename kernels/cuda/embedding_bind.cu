// Binding on a GPU: fits lanes to each table, deals out the blocks of every launch, and lays out
// the scratch space.
#include "kernels/cuda/cuda.cuh"

#include <cstdlib>

namespace as
{
namespace
{

bool is_aligned(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// The widest load that every row of every buffer allows.
void fit_lanes(Table &table, const Lookup *lookup, const Lookup *end)
{
    bool aligned = table.dim % 4 == 0 && is_aligned(table.weights) &&
                   is_aligned(table.first_moment) && is_aligned(table.gradient.values) &&
                   (as_optimizers[table.optimizer].second_moment != AS_PER_WEIGHT ||
                    is_aligned(table.second_moment));
    for (; lookup < end; lookup++)
        aligned &= lookup->stride % 4 == 0 && is_aligned(lookup->output) &&
                   is_aligned(lookup->output_gradient);
    table.vector = !aligned ? 1 : table.dtype != AS_FP32 && table.dim % 8 == 0 ? 8 : 4;
    table.lanes = lanes_for(AS_CEIL_DIV(table.dim, table.vector));
}

// Ends an owner's range of blocks, which is where the next owner's starts.
template <typename Owner>
void deal(Owner *owner, int grid, uint64_t threads)
{
    owner[1].first_block[grid] = owner->first_block[grid] + blocks_for(threads);
}

void describe_table(Table *table, Lookup *first, Lookup *end, as_carver *scratch)
{
    bool needs_sources = end - first > 1;
    fit_lanes(*table, first, end);
    for (Lookup *lookup = first; lookup < end; lookup++) {
        lookup->first_id = table->first_id + table->ids;
        deal(lookup, FORWARD, uint64_t{lookup->samples} * table->lanes);
        deal(lookup, KEYS, AS_MAX(lookup->count, lookup->samples));
        needs_sources |= lookup->id_weights || lookup->pooling == AS_MEAN;
        table->ids += lookup->count;
        table->output_gradient = lookup->output_gradient;
        table->stride = lookup->stride;
    }
    if (needs_sources)
        table->sources = static_cast<Source *>(as_carve(scratch, table->ids, sizeof(Source)));

    // Only the device will know how many rows are distinct, so there are blocks for the most.
    const as_row_gradient &gradient = table->gradient;
    const auto rows = static_cast<uint64_t>(table->rows);
    deal(table, ROWS, AS_MAX(AS_MIN(rows, table->ids), 1) * table->lanes);
    deal(table, UPDATE, AS_MAX(gradient.rows ? gradient.capacity : table->rows, 1) * table->lanes);
    size_t items = table->ids;
    for (int level = 0; level < static_cast<int>(LEVELS); level++) {
        items /= FAN;
        deal(table, PARTIALS + level, items * table->lanes);
        table->partials[level] =
            static_cast<float *>(as_carve(scratch, items * table->dim, sizeof(float)));
    }
    table[1].first_id = table->first_id + table->ids;
    table[1].first_key = table->first_key + (table->ids > 0 ? AS_MAX(rows, 1) : 0);
}

bool describe(Bound &b, as_carver *scratch, as_error *err)
{
    constexpr size_t MOST_OWNERS = 100000; // keeps every grid below 2^31 blocks
    const as_bags &bags = b.bound.bags;
    if (AS_MAX(bags.ntables, bags.nlookups) > MOST_OWNERS)
        return as_fail(err, AS_TOO_LARGE, "one call on a GPU takes up to %zu tables and lookups",
                       MOST_OWNERS);
    b.tables = static_cast<Table *>(as_pool_alloc(&b.pool, bags.ntables + 1, sizeof(Table), err));
    b.lookups =
        static_cast<Lookup *>(as_pool_alloc(&b.pool, bags.nlookups + 1, sizeof(Lookup), err));
    if (!b.tables || !b.lookups)
        return false;

    b.call.tables = static_cast<Table *>(as_carve(scratch, bags.ntables + 1, sizeof(Table)));
    b.call.lookups = static_cast<Lookup *>(as_carve(scratch, bags.nlookups + 1, sizeof(Lookup)));
    b.call.faulted = static_cast<int *>(as_carve(scratch, 1, sizeof(int)));
    b.call.ntables = static_cast<uint32_t>(bags.ntables);
    b.call.nlookups = static_cast<uint32_t>(bags.nlookups);
    for (size_t t = 0, next = 0; t < bags.ntables; t++) {
        const size_t first = next;
        for (; next < bags.nlookups && static_cast<size_t>(bags.lookups[next].table) == t; next++)
            static_cast<as_bag_lookup &>(b.lookups[next]) = bags.lookups[next];
        static_cast<as_bag_table &>(b.tables[t]) = bags.tables[t];
        describe_table(&b.tables[t], b.lookups + first, b.lookups + next, scratch);
    }

    const Table &end = b.tables[bags.ntables];
    b.ids = end.first_id;
    for (b.key_bits = 1; uint64_t{1} << b.key_bits < end.first_key;)
        b.key_bits++;
    for (int half = 0; half < 2; half++) {
        b.keys[half] = as_carve(scratch, b.ids, b.key_bits > 32 ? 8 : 4);
        b.values[half] = static_cast<uint32_t *>(as_carve(scratch, b.ids, sizeof(uint32_t)));
    }
    b.run_starts = static_cast<uint32_t *>(as_carve(scratch, size_t{b.ids} + 1, sizeof(uint32_t)));
    if (!sort_space(b, &b.cub_bytes, err))
        return false;
    b.cub_space = as_carve(scratch, b.cub_bytes, 1);
    return true;
}

bool send(const Bound &b, as_error *err)
{
    as_backend *backend = b.bound.backend;
    const int no = 0;
    return backend->ops->upload(backend, const_cast<Table *>(b.call.tables), b.tables,
                                (b.call.ntables + 1) * sizeof(Table), err) &&
           backend->ops->upload(backend, const_cast<Lookup *>(b.call.lookups), b.lookups,
                                (b.call.nlookups + 1) * sizeof(Lookup), err) &&
           backend->ops->upload(backend, b.call.faulted, &no, sizeof no, err);
}

} // namespace

bool scratch_bytes(as_backend *backend, const as_bags *bags, size_t *bytes, as_error *err)
{
    Bound b = {};
    as_carver nowhere = {};
    b.bound = {backend, *bags};
    const bool ok = enter(backend, err) && describe(b, &nowhere, err);
    as_pool_clear(&b.pool);
    *bytes = nowhere.used;
    return ok;
}

as_bound_bags *bind(as_backend *backend, const as_bags *bags, void *scratch, as_error *err)
{
    auto *b = static_cast<Bound *>(as_alloc(1, sizeof(Bound), err));
    if (!b)
        return nullptr;
    as_carver carver = {static_cast<char *>(scratch), 0};
    b->bound = {backend, *bags};
    if (enter(backend, err) && describe(*b, &carver, err) && send(*b, err))
        return &b->bound;
    unbind(&b->bound);
    return nullptr;
}

void unbind(as_bound_bags *bound)
{
    auto *b = reinterpret_cast<Bound *>(bound);
    as_pool_clear(&b->pool);
    free(b);
}

bool wait(as_bound_bags *bound, bool *faulted, as_error *err)
{
    as_backend *backend = bound->backend;
    int *flag = reinterpret_cast<Bound *>(bound)->call.faulted;
    const int no = 0;
    int raised = 0;
    if (!backend->ops->download(backend, &raised, flag, sizeof raised, err))
        return false;
    *faulted = raised != 0;
    return !raised || backend->ops->upload(backend, flag, &no, sizeof no, err);
}

} // namespace as
