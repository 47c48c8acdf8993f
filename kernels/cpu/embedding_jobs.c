/* The jobs of the forward, backward and update passes on the CPU. Each checks its ids first, in a
 * vector loop that also brings them into the cache, and does nothing if one is bad. */
#include "core/order.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/radix_sort.h"

#include <string.h>

static bool are_rows(const struct as_cpu_isa *isa, const struct as_bag_table *table,
                     const uint32_t *ids, size_t count)
{
    return isa->count_below(ids, count, (uint32_t)table->rows) == count;
}

static bool is_sound(const struct as_cpu_isa *isa, const struct as_bag_table *table,
                     struct as_forward_job slice)
{
    const struct as_bag_lookup *lookup = slice.lookup;
    const uint32_t *offsets = lookup->offsets;
    return offsets[0] == 0 && offsets[lookup->samples] == lookup->count &&
           offsets[slice.end] <= lookup->count &&
           isa->is_rising(offsets + slice.first, (size_t)slice.end - slice.first + 1) &&
           are_rows(isa, table, lookup->ids + offsets[slice.first],
                    offsets[slice.end] - offsets[slice.first]);
}

static void forward_job(void *context, size_t job, int member)
{
    (void)member;
    struct as_cpu_bound_bags *b = context;
    struct as_forward_job slice = b->slices[job];
    const struct as_bag_table *table = &b->bound.bags.tables[slice.lookup->table];
    if (is_sound(b->cpu->isa, table, slice))
        b->cpu->isa->pool(table, slice.lookup, slice.first, slice.end);
    else
        b->faulted = true;
}

bool as_cpu_forward(struct as_bound_bags *bound, struct as_error *err)
{
    (void)err;
    struct as_cpu_bound_bags *b = (struct as_cpu_bound_bags *)bound;
    as_team_share(b->cpu->team, forward_job, b, b->nslices);
    return true;
}

/* Backward */

struct range {
    uint32_t low, high;
    size_t below; /* ids in lower rows */
};

/* Parts meet at quantiles of a sample of the ids, which each of them draws alike. */
static struct range range_of(const struct as_cpu_isa *isa, const struct as_row_partition *part)
{
    enum { SAMPLE = 256 };
    const struct as_cpu_table *t = part->table;
    struct range range = {.high = (uint32_t)t->table->rows};
    if (t->nparts == 1)
        return range;

    uint32_t sample[SAMPLE];
    const struct as_bag_lookup *lookup = t->lookups;
    for (size_t i = 0, passed = 0; i < SAMPLE; i++) {
        size_t at = t->ids * i / SAMPLE;
        while (at >= passed + lookup->count)
            passed += lookup++->count;
        sample[i] = lookup->ids[at - passed];
    }
    as_sort_u32(sample, SAMPLE);
    if (part->number > 0)
        range.low = sample[SAMPLE * part->number / t->nparts];
    if (part->number + 1 < t->nparts)
        range.high = sample[SAMPLE * (part->number + 1) / t->nparts];
    for (lookup = t->lookups; range.low > 0 && lookup < t->lookups + t->nlookups; lookup++)
        range.below += isa->count_below(lookup->ids, lookup->count, range.low);
    return range;
}

/* Appends the lookup's ids that lie in the range. `with_sources` is a constant at each call. */
static inline __attribute__((always_inline)) void
gather(const struct as_bag_lookup *lookup, struct range range, struct as_cpu_sort_space space,
       struct as_runs *runs, const bool with_sources)
{
    const uint32_t *ids = lookup->ids, *offsets = lookup->offsets;
    size_t count = runs->count;
    for (uint32_t sample = 0, at = 0, samples = lookup->samples; sample < samples; sample++) {
        const uint32_t stop = offsets[sample + 1];
        struct as_gradient_source source = {runs->gradient + sample * runs->stride, 1};
        if (with_sources && lookup->pooling == AS_MEAN && stop > at)
            source.scale /= (float)(stop - at);
        for (; at < stop; at++) {
            space.entries[count] = as_make_entry(ids[at], with_sources ? (uint32_t)count : sample);
            if (with_sources) {
                space.sources[count] = source;
                space.sources[count].scale *= lookup->id_weights ? lookup->id_weights[at] : 1;
            }
            count += ids[at] - range.low < range.high - range.low;
        }
    }
    runs->count = count;
}

/* Sorted, unless the table tallies. */
static struct as_runs find_entries(const struct as_cpu_bound_bags *b, const struct as_row_partition *part,
                                   struct range range, const struct as_thread_scratch *desk)
{
    const struct as_cpu_table *t = part->table;
    struct as_cpu_sort_space space = desk->space;
    if (t->nparts > 1) {
        size_t start = range.below + part->number;
        space = (struct as_cpu_sort_space){t->space.entries + start, t->space.spare + start,
                                           t->space.sources + (t->needs_sources ? start : 0)};
    }
    struct as_runs runs = {t->table, .sources = t->needs_sources ? space.sources : NULL,
                           .will_update = b->rates != NULL};
    for (const struct as_bag_lookup *lookup = t->lookups; lookup < t->lookups + t->nlookups;
         lookup++) {
        runs.gradient = t->packs ? desk->packed : lookup->output_gradient;
        runs.stride = (size_t)(t->packs ? t->table->dim : lookup->stride);
        if (t->needs_sources)
            gather(lookup, range, space, &runs, true);
        else
            gather(lookup, range, space, &runs, false);
    }
    runs.entries =
        t->tallies ? space.entries
                   : as_sort_entries(space.entries, space.spare, runs.count, range.low, range.high);
    if (t->packs)
        b->cpu->isa->pack(t->lookups, (size_t)t->table->dim, desk->packed);
    return runs;
}

/* Where a block that starts at `first` ends: after whole runs, and few enough to fit a desk. */
static size_t block_end(const struct as_runs *runs, size_t first)
{
    size_t end = AS_MIN(first + AS_CPU_BLOCK_FLOATS / (size_t)runs->table->dim, runs->count);
    const uint32_t row = as_entry_row(runs->entries[end - 1]);
    for (size_t step = 16; step > 0; step /= 4)
        while (end + step <= runs->count && as_entry_row(runs->entries[end + step - 1]) == row)
            end += step;
    return end;
}

/* Takes a block of rows and their sums from the desk: to the update, or into the gradient. */
static void deliver(const struct as_cpu_bound_bags *b, struct as_row_partition *part,
                    const struct as_thread_scratch *desk, size_t count)
{
    const struct as_bag_table *table = part->table->table;
    const struct as_row_gradient *gradient = &table->gradient;
    const size_t dim = (size_t)table->dim, at = part->start + part->count;
    if (b->rates) {
        b->cpu->isa->update(table, b->rates, desk->rows, desk->sums, count, part->table->tallies);
    } else if (gradient->rows) {
        memcpy(gradient->rows + at, desk->rows, count * sizeof *desk->rows);
        memcpy(gradient->values + at * dim, desk->sums, count * dim * sizeof(float));
        part->count += count;
    } else {
        for (size_t i = 0; i < count; i++)
            memcpy(gradient->values + desk->rows[i] * dim, desk->sums + i * dim,
                   dim * sizeof(float));
    }
}

/* Each row's gradients are added in the same order as after the stable sort, so the bits agree. */
static void tally_part(const struct as_cpu_bound_bags *b, struct as_row_partition *part, struct range range,
                       const struct as_runs *runs, const struct as_thread_scratch *desk)
{
    const size_t dim = (size_t)runs->table->dim, rows = range.high - range.low,
                 block = AS_CPU_BLOCK_FLOATS / dim;
    size_t count = 0;
    memset(desk->tallies + range.low * dim, 0, rows * dim * sizeof(float));
    memset(desk->seen + range.low, 0, rows * sizeof(bool));
    b->cpu->isa->tally(runs, desk->tallies, desk->seen);
    for (uint32_t row = range.low; row < range.high; row++) {
        desk->rows[count] = row;
        count += desk->seen[row];
        if (count == block || row + 1 == range.high) {
            for (size_t i = 0; i < count; i++)
                memcpy(desk->sums + i * dim, desk->tallies + desk->rows[i] * dim,
                       dim * sizeof(float));
            deliver(b, part, desk, count);
            count = 0;
        }
    }
}

static void backward_job(void *context, size_t job, int member)
{
    struct as_cpu_bound_bags *b = context;
    struct as_row_partition *part = b->parts[job];
    const struct as_cpu_table *t = part->table;
    const struct as_cpu_isa *isa = b->cpu->isa;
    const struct as_thread_scratch *desk = &b->desks[member];
    const struct as_row_gradient *gradient = &t->table->gradient;
    const size_t dim = (size_t)t->table->dim;

    part->start = part->count = 0;
    for (size_t i = 0; i < t->nlookups; i++) {
        if (!is_sound(isa, t->table,
                      (struct as_forward_job){&t->lookups[i], 0, t->lookups[i].samples})) {
            b->faulted = true;
            return;
        }
    }
    struct range range = range_of(isa, part);
    if (!b->rates && !gradient->rows)
        memset(gradient->values + range.low * dim, 0,
               (range.high - range.low) * dim * sizeof(float));
    if (t->ids == 0)
        return;

    struct as_runs runs = find_entries(b, part, range, desk);
    part->start = AS_MIN(range.below, range.low); /* lower parts cannot have more rows */
    if (t->tallies) {
        tally_part(b, part, range, &runs, desk);
        return;
    }
    for (size_t first = 0, end; first < runs.count; first = end) {
        end = block_end(&runs, first);
        deliver(b, part, desk, isa->sum_runs(&runs, first, end, desk->rows, desk->sums));
    }
}

/* Closes the gaps between the parts of one table's sparse gradient. */
static void join_job(void *context, size_t job, int member)
{
    (void)member;
    const struct as_cpu_table *t = &((const struct as_cpu_bound_bags *)context)->tables[job];
    const struct as_row_gradient *gradient = &t->table->gradient;
    size_t count = 0, dim = (size_t)t->table->dim;
    if (!gradient->rows)
        return;
    for (const struct as_row_partition *part = t->parts; part < t->parts + t->nparts; part++) {
        if (part->start != count) {
            memmove(gradient->rows + count, gradient->rows + part->start,
                    part->count * sizeof *gradient->rows);
            memmove(gradient->values + count * dim, gradient->values + part->start * dim,
                    part->count * dim * sizeof *gradient->values);
        }
        count += part->count;
    }
    *gradient->count = (uint32_t)count;
}

bool as_cpu_backward(struct as_bound_bags *bound, const struct as_hparams *rates, struct as_error *err)
{
    (void)err;
    struct as_cpu_bound_bags *b = (struct as_cpu_bound_bags *)bound;
    b->rates = rates;
    as_team_share(b->cpu->team, backward_job, b, b->nparts);
    if (!rates)
        as_team_share(b->cpu->team, join_job, b, bound->bags.ntables);
    return true;
}

/* Update: each table is cut into one job for each thread. */

static void update_job(void *context, size_t job, int member)
{
    struct as_cpu_bound_bags *b = context;
    const struct as_cpu_isa *isa = b->cpu->isa;
    const size_t threads = (size_t)b->cpu->backend.threads, piece = job % threads;
    const struct as_bag_table *table = &b->bound.bags.tables[job / threads];
    const struct as_row_gradient *gradient = &table->gradient;
    const size_t count = gradient->rows ? *gradient->count : (size_t)table->rows;
    const size_t end = count * (piece + 1) / threads, dim = (size_t)table->dim;
    size_t first = count * piece / threads;

    if (!gradient->rows) {
        for (uint32_t *rows = b->desks[member].rows; first < end; first += AS_CPU_BLOCK_FLOATS) {
            size_t block = AS_MIN(end - first, AS_CPU_BLOCK_FLOATS);
            for (size_t i = 0; i < block; i++)
                rows[i] = (uint32_t)(first + i);
            isa->update(table, b->rates, rows, gradient->values + first * dim, block, false);
        }
    } else if (count <= (size_t)gradient->capacity &&
               are_rows(isa, table, gradient->rows + first, end - first)) {
        isa->update(table, b->rates, gradient->rows + first, gradient->values + first * dim,
                    end - first, true);
    } else {
        b->faulted = true;
    }
}

bool as_cpu_update(struct as_bound_bags *bound, const struct as_hparams *rates, struct as_error *err)
{
    (void)err;
    struct as_cpu_bound_bags *b = (struct as_cpu_bound_bags *)bound;
    b->rates = rates;
    as_team_share(b->cpu->team, update_job, b,
                  bound->bags.ntables * (size_t)bound->backend->threads);
    return true;
}

bool as_cpu_wait(struct as_bound_bags *bound, bool *faulted, struct as_error *err)
{
    (void)err;
    *faulted = atomic_exchange(&((struct as_cpu_bound_bags *)bound)->faulted, false);
    return true;
}
