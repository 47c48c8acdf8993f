/* Binding on the CPU: cuts a call into jobs for the threads, and lays out their scratch space. */
#include "kernels/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>

enum {
    SLICES_PER_THREAD = 8,
    FEWEST_SLICE_SAMPLES = 32,
    FEWEST_PART_IDS = 2048,
    MOST_TALLY_BYTES = 8 * AS_MIB,
    MOST_PACKED_BYTES = 4 * AS_MIB, /* beyond this, packed gradients miss the cache as well */
};

/* In rough units of one column of one id. */
static double work_of(size_t ids, int32_t dim)
{
    return (double)ids * (dim + 32);
}

static double describe_tables(struct as_cpu_bound_bags *b)
{
    const struct as_bags *bags = &b->bound.bags;
    double work = 0;
    for (size_t t = 0; t < bags->ntables; t++)
        b->tables[t].table = &bags->tables[t];
    for (size_t i = 0; i < bags->nlookups; i++) {
        const struct as_bag_lookup *lookup = &bags->lookups[i];
        struct as_cpu_table *t = &b->tables[lookup->table];
        if (t->nlookups++ == 0)
            t->lookups = lookup;
        t->ids += lookup->count;
        t->needs_sources = t->nlookups > 1 || lookup->id_weights || lookup->pooling == AS_MEAN;
        t->tallies = t->ids >= 2 * (size_t)t->table->rows &&
                     (size_t)(t->table->rows * t->table->dim) * sizeof(float) <= MOST_TALLY_BYTES;
        t->packs =
            !t->tallies && t->nlookups == 1 && lookup->stride > t->table->dim &&
            lookup->count >= 2 * (size_t)lookup->samples &&
            (size_t)lookup->samples * (size_t)t->table->dim * sizeof(float) <= MOST_PACKED_BYTES;
        work += work_of(lookup->count, t->table->dim);
    }
    return work + 1;
}

static bool cut_slices(struct as_cpu_bound_bags *b, double all_work, struct as_error *err)
{
    const struct as_bags *bags = &b->bound.bags;
    int threads = b->cpu->backend.threads;
    size_t wanted = threads > 1 ? (size_t)threads * SLICES_PER_THREAD : 0;
    if (!AS_POOL_NEW(&b->pool, b->slices, bags->nlookups + wanted, err))
        return false;
    for (size_t i = 0; i < bags->nlookups; i++) {
        const struct as_bag_lookup *lookup = &bags->lookups[i];
        double share = work_of(lookup->count, bags->tables[lookup->table].dim) / all_work;
        size_t samples = lookup->samples;
        size_t pieces =
            1 + AS_MIN((size_t)(share * (double)wanted), samples / FEWEST_SLICE_SAMPLES);
        for (size_t p = 0; p < pieces; p++)
            b->slices[b->nslices++] = (struct as_forward_job){
                lookup, (uint32_t)(samples * p / pieces), (uint32_t)(samples * (p + 1) / pieces)};
    }
    return true;
}

static int most_work_first(const void *a, const void *b)
{
    return AS_ORDER((*(struct as_row_partition *const *)b)->work,
                    (*(struct as_row_partition *const *)a)->work);
}

/* Every part reads all its table's ids, so a table is cut only when it would hold the others up. */
static bool cut_parts(struct as_cpu_bound_bags *b, double all_work, struct as_error *err)
{
    size_t threads = (size_t)b->cpu->backend.threads, ntables = b->bound.bags.ntables;
    if (!AS_POOL_NEW(&b->pool, b->parts, ntables + 2 * threads, err))
        return false;
    for (struct as_cpu_table *t = b->tables; t < b->tables + ntables; t++) {
        double work = work_of(t->ids, t->table->dim);
        size_t cuts = (size_t)(1.5 * (double)threads * work / all_work);
        t->nparts = 1 + AS_MIN(cuts, AS_MIN(threads - 1, t->ids / FEWEST_PART_IDS));
        if (!AS_POOL_NEW(&b->pool, t->parts, t->nparts, err))
            return false;
        for (size_t p = 0; p < t->nparts; p++) {
            t->parts[p] = (struct as_row_partition){t, p, .work = work / (double)t->nparts};
            b->parts[b->nparts++] = &t->parts[p];
        }
    }
    qsort(b->parts, b->nparts, sizeof(struct as_row_partition *), most_work_first);
    return true;
}

static struct as_cpu_sort_space carve_space(struct as_carver *scratch, size_t entries,
                                            size_t sources)
{
    struct as_cpu_sort_space space;
    space.entries = as_carve(scratch, entries, sizeof *space.entries);
    space.spare = as_carve(scratch, entries, sizeof *space.spare);
    space.sources = as_carve(scratch, sources, sizeof *space.sources);
    return space;
}

/* What it would pack if it had its table to itself, and did not tally. Asking this of every lookup
 * keeps a smaller call from needing more room than a larger one. */
static size_t packing_room(const struct as_bag_lookup *lookup, int32_t dim)
{
    const size_t samples = AS_MIN(lookup->samples, lookup->count / 2);
    return AS_MIN(samples * (size_t)dim, MOST_PACKED_BYTES / sizeof(float));
}

/* Each part needs one entry more than it keeps, since it filters without branching. */
static void carve(struct as_cpu_bound_bags *b, struct as_carver *scratch)
{
    size_t entries = 0, sources = 0, packed = 0, tallies = 0, seen = 0;
    for (struct as_cpu_table *t = b->tables; t < b->tables + b->bound.bags.ntables; t++) {
        size_t room = t->ids + t->nparts, source_room = t->needs_sources ? room : 0;
        if (t->nparts > 1) {
            t->space = carve_space(scratch, room, source_room);
        } else {
            entries = AS_MAX(entries, room);
            sources = AS_MAX(sources, source_room);
        }
        if (t->tallies) {
            tallies = AS_MAX(tallies, (size_t)(t->table->rows * t->table->dim));
            seen = AS_MAX(seen, (size_t)t->table->rows);
        }
        for (size_t i = 0; i < t->nlookups; i++)
            packed = AS_MAX(packed, packing_room(&t->lookups[i], t->table->dim));
    }
    for (struct as_thread_scratch *desk = b->desks; desk < b->desks + b->cpu->backend.threads; desk++) {
        desk->space = carve_space(scratch, entries, sources);
        desk->packed = as_carve(scratch, packed, sizeof *desk->packed);
        desk->tallies = as_carve(scratch, tallies, sizeof *desk->tallies);
        desk->seen = as_carve(scratch, seen, sizeof *desk->seen);
        desk->sums = as_carve(scratch, AS_CPU_BLOCK_FLOATS, sizeof *desk->sums);
        desk->rows = as_carve(scratch, AS_CPU_BLOCK_FLOATS, sizeof *desk->rows);
    }
}

static struct as_bound_bags *schedule(struct as_backend *backend, const struct as_bags *bags,
                                 struct as_carver *scratch, struct as_error *err)
{
    struct as_cpu_bound_bags *b;
    if (!AS_NEW(b, 1, err))
        return NULL;
    b->bound = (struct as_bound_bags){backend, *bags};
    b->cpu = (const struct as_cpu *)backend;
    if (AS_POOL_NEW(&b->pool, b->tables, bags->ntables, err) &&
        AS_POOL_NEW(&b->pool, b->desks, backend->threads, err)) {
        double work = describe_tables(b);
        if (cut_slices(b, work, err) && cut_parts(b, work, err)) {
            carve(b, scratch);
            return &b->bound;
        }
    }
    as_cpu_unbind(&b->bound);
    return NULL;
}

bool as_cpu_scratch_bytes(struct as_backend *backend, const struct as_bags *bags, size_t *bytes,
                          struct as_error *err)
{
    struct as_carver nowhere = {0};
    struct as_bound_bags *bound = schedule(backend, bags, &nowhere, err);
    if (!bound)
        return false;
    as_cpu_unbind(bound);
    *bytes = nowhere.used;
    return true;
}

struct as_bound_bags *as_cpu_bind(struct as_backend *backend, const struct as_bags *bags, void *scratch,
                             struct as_error *err)
{
    return schedule(backend, bags, &(struct as_carver){.base = scratch}, err);
}

void as_cpu_unbind(struct as_bound_bags *bound)
{
    struct as_cpu_bound_bags *b = (struct as_cpu_bound_bags *)bound;
    as_pool_clear(&b->pool);
    free(b);
}
