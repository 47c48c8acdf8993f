/* Creates and validates plans. */
#include "sharding/plan/plan.h"

#include "core/hash_index.h"
#include "core/number.h"
#include "core/random.h"
#include "sharding/plan/memory.h"

#include <stdlib.h>
#include <string.h>

const char *const as_memory_rule_names[] = {"weights", "training", NULL};

bool as_plan_table_wise(struct as_plan *plan, const struct as_task *task, int ndevices,
                        int64_t capacity, struct as_error *err)
{
    *plan = (struct as_plan){.seconds = -1,
                             .ndevices = ndevices,
                             .topology = as_topology_default(ndevices),
                             .memory_rule = as_task_defines_step(task) ? AS_MEMORY_TRAINING
                                                                       : AS_MEMORY_WEIGHTS,
                             .nshards = task->ntables};
    if (!AS_ARENA_NEW(&plan->arena, plan->sharding, task->ntables, err) ||
        !AS_ARENA_NEW(&plan->arena, plan->shards, task->ntables, err) ||
        (capacity > 0 && !AS_ARENA_NEW(&plan->arena, plan->capacity[AS_HBM], ndevices, err)))
        return false;
    for (int d = 0; plan->capacity[AS_HBM] && d < ndevices; d++)
        plan->capacity[AS_HBM][d] = capacity;
    for (size_t t = 0; t < task->ntables; t++)
        plan->shards[t] = as_whole_shard(task, t);
    return true;
}

bool as_plan_table_wise_like(struct as_plan *plan, const struct as_task *task,
                             const struct as_plan *other, struct as_error *err)
{
    const bool ok = as_plan_table_wise(plan, task, other->ndevices, 0, err);
    plan->topology = other->topology;
    plan->memory_rule = other->memory_rule;
    memcpy(plan->capacity, other->capacity, sizeof plan->capacity);
    plan->reserve = other->reserve;
    return ok;
}

void as_plan_free(struct as_plan *plan)
{
    as_mem_arena_clear(&plan->arena);
    *plan = (struct as_plan){0};
}

bool as_plan_uses_host(const struct as_plan *plan)
{
    for (size_t i = 0; i < plan->nshards; i++)
        if (as_shard_is_on_host(&plan->shards[i]))
            return true;
    return false;
}

double as_shard_id_share(const struct as_task *task, const struct as_shard *shard)
{
    const int64_t own = as_range_size(shard->rows), all = task->tables[shard->table].rows;
    return shard->id_share > 0 && own < all ? shard->id_share
                                            : (double)own / (double)AS_MAX(all, 1);
}

struct as_range as_shard_samples(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard)
{
    if (plan->sharding[shard->table] != AS_DATA_PARALLEL)
        return (struct as_range){.end = task->batch_size};
    return (struct as_range){.first = task->batch_size * shard->device / plan->ndevices,
                             .end = task->batch_size * (shard->device + 1) / plan->ndevices};
}

struct as_range as_row_block(int64_t rows, int blocks, int block)
{
    const int64_t size = AS_CEIL_DIV(rows, blocks);
    return (struct as_range){.first = AS_MIN(size * block, rows),
                             .end = AS_MIN(size * (block + 1), rows)};
}

const struct as_shard *as_plan_shards_of(const struct as_plan *plan, size_t table, size_t *count)
{
    size_t low = 0;
    for (size_t high = plan->nshards; low < high;) {
        const size_t middle = (low + high) / 2;
        if (plan->shards[middle].table < table)
            low = middle + 1;
        else
            high = middle;
    }
    for (*count = 0; low + *count < plan->nshards && plan->shards[low + *count].table == table;)
        ++*count;
    return plan->shards + low;
}

static int compare_shards(const void *left, const void *right)
{
    const struct as_shard *a = left, *b = right;
    return a->table != b->table             ? AS_COMPARE(a->table, b->table)
           : a->rows.first != b->rows.first ? AS_COMPARE(a->rows.first, b->rows.first)
           : a->cols.first != b->cols.first ? AS_COMPARE(a->cols.first, b->cols.first)
                                            : AS_COMPARE(a->device, b->device);
}

static bool overlap(struct as_range a, struct as_range b)
{
    return AS_MAX(a.first, b.first) < AS_MIN(a.end, b.end);
}

/* Rectangles inside a table that do not overlap cover it if their areas add up to its own. */
static bool check_coverage(const struct as_table *table, const struct as_shard *shards,
                           size_t count, struct as_error *err)
{
    int64_t area = 0;
    for (const struct as_shard *a = shards, *end = shards + count; a < end; a++) {
        for (const struct as_shard *b = a + 1; b < end && b->rows.first < a->rows.end; b++)
            if (overlap(a->rows, b->rows) && overlap(a->cols, b->cols))
                return as_fail(
                    err, AS_BAD_PLAN,
                    "its shards on devices %d and %d overlap at row %" PRId64 ", column %" PRId64,
                    a->device, b->device, b->rows.first, AS_MAX(a->cols.first, b->cols.first));
        area += as_range_size(a->rows) * as_range_size(a->cols);
    }
    return area == table->rows * table->dim ||
           as_fail(err, AS_BAD_PLAN,
                   "a shard is missing: the others cover %" PRId64 " of its %" PRId64 " x %" PRId64
                   " weights; if the table has changed, plan it again",
                   area, table->rows, table->dim);
}

static bool type_matches_shards(enum as_sharding type, size_t count, bool all_rows, bool all_cols)
{
    if (type == AS_COLUMN_WISE || type == AS_TABLE_COLUMN_WISE)
        return all_rows;
    if (type == AS_ROW_WISE || type == AS_TABLE_ROW_WISE)
        return all_cols;
    return type != AS_TABLE_WISE || count == 1;
}

static bool check_table(const struct as_table *table, const struct as_shard *shards, size_t count,
                        int ndevices, enum as_sharding *sharding, struct as_error *err)
{
    bool all_rows = true, all_cols = true, one_per_device = count == (size_t)ndevices;
    if (count == 0)
        return as_fail(err, AS_BAD_PLAN, "it has no shard");
    for (size_t i = 0; i < count; i++) {
        const struct as_shard *shard = &shards[i];
        if (shard->device < 0 || shard->device >= ndevices)
            return as_fail(err, AS_BAD_PLAN, "it is on device %d, but the plan has devices 0 to %d",
                           shard->device, ndevices - 1);
        if (shard->rows.end > table->rows || shard->cols.end > table->dim)
            return as_fail(err, AS_BAD_PLAN,
                           "its shard on device %d reaches past its %" PRId64 " rows or %" PRId64
                           " columns",
                           shard->device, table->rows, table->dim);
        if (shard->config.kernel != shards->config.kernel ||
            shard->config.cache_load_factor != shards->config.cache_load_factor)
            return as_fail(err, AS_BAD_PLAN,
                           "its shards differ in their compute_kernel or cache_load_factor");
        all_rows &= as_range_size(shard->rows) == table->rows;
        all_cols &= as_range_size(shard->cols) == table->dim;
        one_per_device &= shard->device == (int)i;
    }
    const bool is_replicated = all_rows && all_cols && one_per_device;
    if (*sharding == AS_DATA_PARALLEL && as_shard_is_on_host(shards))
        return as_fail(err, AS_BAD_PLAN, "it is data_parallel, so it cannot be in host memory");
    if (*sharding == AS_DATA_PARALLEL)
        return is_replicated ||
               as_fail(err, AS_BAD_PLAN,
                       "it is data_parallel, so it needs one whole shard on every device");
    if (is_replicated && count > 1 && table->rows > 0)
        return as_fail(err, AS_BAD_PLAN,
                       "its shards overlap because each is the whole table; to replicate it, set "
                       "its sharding to data_parallel");
    if (!check_coverage(table, shards, count, err))
        return false;

    if (!type_matches_shards(*sharding, count, all_rows, all_cols))
        *sharding = all_cols ? AS_ROW_WISE : all_rows ? AS_COLUMN_WISE : AS_GRID_SHARD;
    return true;
}

uint64_t as_cache_group(const struct as_table *t)
{
    const uint64_t parts[] = {
        t->collection, t->is_inference ? 0 : t->dtype, t->pooling,
        t->optimizer,  (uint64_t)t->cache_bits,        t->has_prefetch_pipeline};
    return as_hash_bytes(parts, sizeof parts);
}

/* Identifies the FBGEMM call that runs a cached shard. Under prefetching, each width has its own.
 */
static uint64_t kernel_call_key(const struct as_plan *plan, const struct as_task *task,
                                const struct as_shard *shard)
{
    const struct as_table *t = &task->tables[shard->table];
    const uint64_t parts[] = {as_cache_group(t), (uint64_t)shard->device,
                              plan->sharding[shard->table],
                              t->has_prefetch_pipeline ? (uint64_t)as_range_size(shard->cols) : 0};
    return as_hash_bytes(parts, sizeof parts);
}

static bool set_cache_lines(struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    struct as_hash_index calls = {0};
    int64_t *widest;
    bool ok = AS_NEW(widest, plan->nshards, err);
    for (int pass = 0; pass < 2; pass++) { /* the first finds each call's widest shard */
        for (struct as_shard *s = plan->shards; ok && s < plan->shards + plan->nshards; s++) {
            uint32_t call;
            if (s->config.kernel == AS_KERNEL_UVM_CACHING &&
                (ok = as_hash_index_put(&calls, kernel_call_key(plan, task, s), &call, err)))
                s->config.line_cols = widest[call] = AS_MAX(widest[call], as_range_size(s->cols));
        }
    }
    as_hash_index_free(&calls);
    free(widest);
    return ok;
}

/* Only weights are checked, so that a stored plan opens however its buffers were counted. */
static bool check_weights(const struct as_plan *plan, const struct as_task *task,
                          struct as_error *err)
{
    struct as_memory *memory = as_plan_memory(plan, task, err);
    bool ok = memory != NULL;
    for (int d = 0; ok && d < plan->ndevices; d++)
        if (memory[d].bytes[AS_WEIGHTS] > (double)plan->capacity[AS_HBM][d])
            ok = as_fail(err, AS_BAD_PLAN, "device %d holds %s, which is over its limit of %s", d,
                         as_bytes(memory[d].bytes[AS_WEIGHTS]).text,
                         as_bytes((double)plan->capacity[AS_HBM][d]).text);
    free(memory);
    return ok;
}

bool as_plan_validate(struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    qsort(plan->shards, plan->nshards, sizeof *plan->shards, compare_shards);
    for (size_t t = 0, end = 0; t < task->ntables; t++) {
        size_t first = end;
        while (end < plan->nshards && plan->shards[end].table == t)
            end++;
        if (!check_table(&task->tables[t], plan->shards + first, end - first, plan->ndevices,
                         &plan->sharding[t], err))
            return as_fail_at(err, "%s", as_table_label(task, t).text);
    }
    return (!as_plan_uses_host(plan) || set_cache_lines(plan, task, err)) &&
           (!plan->capacity[AS_HBM] || check_weights(plan, task, err));
}

bool as_plan_check_ranks(const struct as_plan *plan, int ranks, struct as_error *err)
{
    return ranks == plan->ndevices ||
           as_fail(err, AS_BAD_PLAN,
                   "the plan is for %d device%s, but the job has %d rank%s; start it with mpirun "
                   "-np %d, or plan with --ndevices %d",
                   plan->ndevices, AS_PLURAL(plan->ndevices), ranks, AS_PLURAL(ranks),
                   plan->ndevices, ranks);
}
