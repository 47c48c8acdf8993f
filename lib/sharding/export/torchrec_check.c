/* Checks that TorchRec and FBGEMM can train a plan exactly as it is. */
#include "sharding/export/torchrec.h"

#include "core/hash_index.h"
#include "core/names.h"
#include "core/random.h"
#include "sharding/plan/torchrec_support.h"

#include <stdlib.h>

/* Orders a table's shards by column block, and within a block by rows. */
static int by_block(const void *left, const void *right)
{
    const struct as_shard *a = left, *b = right;
    return a->table != b->table             ? AS_COMPARE(a->table, b->table)
           : a->cols.first != b->cols.first ? AS_COMPARE(a->cols.first, b->cols.first)
           : a->rows.first != b->rows.first ? AS_COMPARE(a->rows.first, b->rows.first)
                                            : AS_COMPARE(a->device, b->device);
}

static bool check_shard(const struct as_table *table, enum as_sharding type,
                        const struct as_shard *shard, struct as_error *err)
{
    const int64_t width = as_range_size(shard->cols);
    const int64_t multiple = width < table->dim ? as_col_multiple(table) : 4;
    if (width == 0 || width % multiple != 0)
        return as_fail(err, AS_BAD_PLAN,
                       "its shard on device %d is %" PRId64
                       " columns wide, but TorchRec takes only multiples of %" PRId64
                       "; change the table's %s",
                       shard->device, width, multiple, table->dim % 4 ? "dim" : "sharding");
    if (!(AS_TYPE(type) & as_module_types(table)))
        return as_fail(err, AS_BAD_PLAN, "it is %s, which TorchRec lacks for %s table",
                       as_sharding_names[type], as_module_kind(table));
    if (table->has_managed_collisions && as_range_size(shard->rows) == 0)
        return as_fail(err, AS_BAD_PLAN,
                       "it has no rows on device %d, but a managed-collision map needs some on "
                       "every rank",
                       shard->device);
    if (as_shard_is_on_host(shard) && as_returns_sparse_gradient(table))
        return as_fail(err, AS_BAD_PLAN,
                       "it is in host memory, where FBGEMM cannot run the optimizer \"none\"");
    if (as_torchrec_supports(table, type, width))
        return true;
    if (width > AS_MAX_SHARD_DIM)
        return as_fail(err, AS_BAD_PLAN,
                       "its shard on device %d is %" PRId64
                       " columns wide, and above %d FBGEMM has "
                       "been reported to return zeros; plan again, and allow column_wise",
                       shard->device, width, AS_MAX_SHARD_DIM);
    return as_fail(err, AS_BAD_PLAN,
                   "it has mean pooling and is %s, and TorchRec's outputs are wrong when such a "
                   "table is split by rows; plan again, and allow table_wise or column_wise",
                   as_sharding_names[type]);
}

/* TorchRec routes ids to equal row blocks on `span` consecutive ranks, of which the first is a
 * multiple of `span`. */
static bool check_rows(const struct as_table *table, const struct as_shard *shards, size_t count,
                       int span, bool is_grid, struct as_error *err)
{
    if (count % (size_t)span != 0 || (!is_grid && count != (size_t)span))
        return as_fail(err, AS_BAD_PLAN, "it has %zu shards, but TorchRec splits its rows into %d",
                       count, span);
    for (size_t i = 0; i < count; i++) {
        const int block = (int)(i % (size_t)span);
        const struct as_shard *s = &shards[i], *first = s - block;
        const struct as_range rows = as_row_block(table->rows, span, block);
        const int device = first->device / span * span + block;
        if (s->rows.first != rows.first || s->rows.end != rows.end || s->device != device)
            return as_fail(err, AS_BAD_PLAN,
                           "it has rows %" PRId64 " to %" PRId64
                           " on device %d, where TorchRec can "
                           "only have rows %" PRId64 " to %" PRId64 " on device %d",
                           s->rows.first, s->rows.end, s->device, rows.first, rows.end, device);
        if (s->cols.first != first->cols.first ||
            as_range_size(s->cols) != as_range_size(shards->cols))
            return as_fail(err, AS_BAD_PLAN,
                           "its column blocks differ, but TorchRec needs them equal");
    }
    return true;
}

static bool check_table(const struct as_plan *plan, const struct as_table *table,
                        const struct as_shard *shards, size_t count, struct as_error *err)
{
    const enum as_sharding type = plan->sharding[shards->table];
    const int local_size = as_plan_devices_per_host(plan);
    if (table->rows == 0)
        return as_fail(err, AS_BAD_PLAN, "it has no rows, but TorchRec needs at least one");
    for (size_t i = 0; i < count; i++) {
        if (!check_shard(table, type, &shards[i], err))
            return false;
        if (type == AS_TABLE_COLUMN_WISE &&
            shards[i].device / local_size != shards->device / local_size)
            return as_fail(err, AS_BAD_PLAN, "it is table_column_wise, but spans several hosts");
    }
    if (type == AS_ROW_WISE)
        return check_rows(table, shards, count, plan->ndevices, false, err);
    return (type != AS_TABLE_ROW_WISE && type != AS_GRID_SHARD) ||
           check_rows(table, shards, count, local_size, type == AS_GRID_SHARD, err);
}

/* Shards with the same key must be equally wide. An unpooled collection has one all-to-all for each
 * sharding type, and a device has one FBGEMM call for it. */
static bool width_key(const struct as_plan *plan, const struct as_table *table,
                      const struct as_shard *shard, uint64_t *key)
{
    const enum as_sharding type = plan->sharding[shard->table];
    *key = as_hash(as_hash(0, table->collection), type);
    if (table->pooling == AS_UNPOOLED)
        return type == AS_COLUMN_WISE;
    *key = as_hash(*key, (uint64_t)shard->device);
    return type != AS_DATA_PARALLEL && as_returns_sparse_gradient(table);
}

static bool check_widths(struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    struct as_hash_index groups = {0};
    int64_t *widths;
    bool ok = AS_ARENA_NEW(&plan->arena, widths, plan->nshards, err);
    for (const struct as_shard *s = plan->shards; ok && s < plan->shards + plan->nshards; s++) {
        const struct as_table *table = &task->tables[s->table];
        const int64_t width = as_range_size(s->cols);
        uint64_t key;
        uint32_t group;
        if (!width_key(plan, table, s, &key) ||
            !(ok = as_hash_index_put(&groups, key, &group, err)))
            continue;
        if (widths[group] != 0 && widths[group] != width)
            ok = as_fail(err, AS_BAD_PLAN,
                         "%s has a shard of %" PRId64 " columns beside one of %" PRId64
                         ", but %s needs shards of one width in a module",
                         as_table_label(task, s->table).text, width, widths[group],
                         table->pooling == AS_UNPOOLED ? "an unpooled lookup"
                                                       : "the optimizer \"none\"");
        widths[group] = width;
    }
    as_hash_index_free(&groups);
    return ok;
}

bool as_torchrec_check(struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    const int local_size = as_plan_devices_per_host(plan);
    if (plan->ndevices % local_size != 0)
        return as_fail(err, AS_BAD_PLAN,
                       "%d devices do not fill hosts of %d; give a --devices-per-host that divides "
                       "them",
                       plan->ndevices, local_size);
    qsort(plan->shards, plan->nshards, sizeof *plan->shards, by_block);
    for (size_t t = 0, count; t < task->ntables; t++) {
        const struct as_shard *shards = as_plan_shards_of(plan, t, &count);
        if (!check_table(plan, &task->tables[t], shards, count, err))
            return as_fail_at(err, "%s", as_table_label(task, t).text);
    }
    return check_widths(plan, task, err);
}

bool as_torchrec_check_optimizers(const struct as_task *task, struct as_error *err)
{
    size_t t = 0;
    while (t < task->ntables && task->tables[t].has_optimizer)
        t++;
    if (t == task->ntables || task->is_inference)
        return true;
    struct as_strbuf names = {0};
    as_list_choices(as_optimizer_names, &names);
    as_error_set(err, AS_BAD_INPUT,
                 "%s names no optimizer, so its memory cannot be counted; give --optimizer (%s) to "
                 "as-select or as-export, or set the task's \"optimizer\"",
                 task->trains ? as_table_label(task, t).text : "the task", as_strbuf_cstr(&names));
    as_strbuf_free(&names);
    return false;
}

bool as_torchrec_set_hosts(struct as_plan *plan, const struct as_task *task,
                           int64_t devices_per_host, struct as_error *err)
{
    const unsigned host_dependent =
        AS_TYPE(AS_TABLE_COLUMN_WISE) | AS_TYPE(AS_TABLE_ROW_WISE) | AS_TYPE(AS_GRID_SHARD);
    const int planned = as_plan_devices_per_host(plan);
    const int actual = (int)AS_MIN(devices_per_host, plan->ndevices);
    for (size_t t = 0; actual != planned && t < task->ntables; t++)
        if (AS_TYPE(plan->sharding[t]) & host_dependent)
            return as_fail(err, AS_BAD_PLAN,
                           "%s is %s on hosts of %d, and cannot run on hosts of %d; plan again "
                           "with --devices-per-host %d",
                           as_table_label(task, t).text, as_sharding_names[plan->sharding[t]],
                           planned, actual, actual);
    plan->topology.devices_per_host = actual;
    return true;
}
