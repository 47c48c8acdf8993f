/* Writes what TorchRec needs to build each table's ParameterSharding, and what load_plan needs to
 * recount the plan's memory. */
#include "sharding/export/torchrec.h"

#include "core/emit.h"
#include "core/names.h"

#include <string.h>

/* The id shares are a separate array, so that a shard has only ShardMetadata's fields. */
static void emit_recount_inputs(const struct as_task *task, const struct as_shard *shards,
                                size_t count, struct as_text *out)
{
    const struct as_table *table = &task->tables[shards->table];
    bool has_shares = false;
    if (table->has_optimizer)
        as_emit_string(out, "optimizer", as_optimizer_names[table->optimizer]);
    as_emit_open(out, "pooling_factors", '[');
    for (size_t f = 0; f < table->nfeatures; f++)
        as_emit_real(out, NULL, table->features[f].pooling_factor);
    as_emit_close(out, ']');
    for (size_t i = 0; i < count; i++)
        has_shares |= shards[i].id_share > 0;
    if (!has_shares)
        return;
    as_emit_open(out, "id_shares", '[');
    for (size_t i = 0; i < count; i++)
        as_emit_real(out, NULL, as_shard_id_share(task, &shards[i]));
    as_emit_close(out, ']');
}

static void emit_table(const struct as_plan *plan, const struct as_table *table,
                       const struct as_shard *shards, size_t count, const char *device,
                       struct as_text *out)
{
    const enum as_sharding type = plan->sharding[shards->table];
    as_emit_int(out, "num_embeddings", table->rows);
    as_emit_int(out, "embedding_dim", table->dim);
    as_emit_string(out, "dtype", as_dtype_names[table->dtype]);
    as_emit_string(out, "sharding_type", as_sharding_names[type]);
    as_emit_string(out, "compute_kernel", as_compute_kernel_names[as_shard_kernel(plan, shards)]);
    as_emit_open(out, "ranks", '[');
    for (size_t i = 0; i < count; i++)
        as_emit_int(out, NULL, shards[i].device);
    as_emit_close(out, ']');
    if (type == AS_DATA_PARALLEL)
        return;
    as_emit_open(out, "shards", '[');
    for (const struct as_shard *s = shards; s < shards + count; s++) {
        char placement[64];
        const int length = snprintf(placement, sizeof placement, "rank:%d/%s", s->device, device);
        if (strcmp(device, "cpu") != 0)
            snprintf(placement + length, sizeof placement - (size_t)length, ":%" PRId64,
                     s->device % plan->topology.devices_per_host);
        as_emit_open(out, NULL, '{');
        as_emit_ints(out, "shard_offsets", (int64_t[]){s->rows.first, s->cols.first}, 2);
        as_emit_ints(out, "shard_sizes",
                     (int64_t[]){as_range_size(s->rows), as_range_size(s->cols)}, 2);
        as_emit_string(out, "placement", placement);
        as_emit_close(out, '}');
    }
    as_emit_close(out, ']');
}

static const char **name_tables(struct as_plan *plan, const struct as_task *task,
                                const struct as_observer *observer, struct as_error *err)
{
    const char **names, **sorted, *duplicate;
    if (!AS_POOL_NEW(&plan->pool, names, 2 * task->ntables, err))
        return NULL;
    sorted = names + task->ntables;
    for (size_t t = 0; t < task->ntables; t++) {
        if (!task->tables[t].name)
            as_notice(observer, "TorchRec identifies tables by name, so unnamed tables are called "
                                "table_0, table_1 and so on, by position");
        sorted[t] = names[t] = task->tables[t].name
                                   ? task->tables[t].name
                                   : as_pool_format(&plan->pool, err, "table_%zu", t);
        if (!names[t])
            return NULL;
    }
    if ((duplicate = as_names_repeat(sorted, task->ntables)))
        as_error_set(err, AS_BAD_INPUT, "two tables would be called %.80s; name them all",
                     duplicate);
    return duplicate ? NULL : names;
}

bool as_export_torchrec(struct as_plan *plan, const struct as_task *task, const char *device,
                        const struct as_observer *observer, struct as_text *out,
                        struct as_error *err)
{
    const char **names = name_tables(plan, task, observer, err);
    if (!names || !as_torchrec_check(plan, task, err) ||
        (strcmp(device, "cpu") == 0 && !as_torchrec_check_cpu(plan, task, err)))
        return false;
    as_emit_int(out, "format", AS_RECORD_FORMAT);
    as_emit_string(out, "kind", "torchrec_plan");
    as_emit_int(out, "world_size", plan->ndevices);
    as_emit_int(out, "local_size", as_plan_devices_per_host(plan));
    as_emit_int(out, "batch_size", task->batch_size);
    as_emit_int(out, "dense_bytes", task->dense_bytes);
    if (plan->capacity[AS_HBM])
        as_emit_ints(out, "capacity_bytes", plan->capacity[AS_HBM], (size_t)plan->ndevices);
    if (plan->capacity[AS_HBM] && plan->reserve)
        as_emit_ints(out, "reserve_bytes", plan->reserve, (size_t)plan->ndevices);
    as_emit_open(out, "tables", '{');
    for (size_t t = 0, count; t < task->ntables; t++) {
        const struct as_shard *shards = as_plan_shards_of(plan, t, &count);
        as_emit_open(out, names[t], '{');
        emit_table(plan, &task->tables[t], shards, count, device, out);
        emit_recount_inputs(task, shards, count, out);
        as_emit_close(out, '}');
    }
    as_emit_close(out, '}');
    return true;
}
