/* Writes what TorchRec needs to build each table's ParameterSharding, and what load_plan needs to
 * recount the plan's memory. */
#include "sharding/export/torchrec.h"

#include "core/json_writer.h"
#include "core/names.h"

#include <string.h>

/* The id shares are a separate array, so that a shard has only ShardMetadata's fields. */
static void emit_recount_inputs(const struct as_task *task, const struct as_shard *shards,
                                size_t count, struct as_strbuf *out)
{
    const struct as_table *table = &task->tables[shards->table];
    bool has_shares = false;
    if (table->has_optimizer)
        as_json_put_string(out, "optimizer", as_optimizer_names[table->optimizer]);
    as_json_begin(out, "pooling_factors", '[');
    for (size_t f = 0; f < table->nfeatures; f++)
        as_json_put_real(out, NULL, table->features[f].pooling_factor);
    as_json_end(out, ']');
    for (size_t i = 0; i < count; i++)
        has_shares |= shards[i].id_share > 0;
    if (!has_shares)
        return;
    as_json_begin(out, "id_shares", '[');
    for (size_t i = 0; i < count; i++)
        as_json_put_real(out, NULL, as_shard_id_share(task, &shards[i]));
    as_json_end(out, ']');
}

static void emit_table(const struct as_plan *plan, const struct as_table *table,
                       const struct as_shard *shards, size_t count, const char *device,
                       struct as_strbuf *out)
{
    const enum as_sharding type = plan->sharding[shards->table];
    as_json_put_int(out, "num_embeddings", table->rows);
    as_json_put_int(out, "embedding_dim", table->dim);
    as_json_put_string(out, "dtype", as_dtype_names[table->dtype]);
    as_json_put_string(out, "sharding_type", as_sharding_names[type]);
    as_json_put_string(out, "compute_kernel",
                       as_compute_kernel_names[as_shard_kernel(plan, shards)]);
    as_json_begin(out, "ranks", '[');
    for (size_t i = 0; i < count; i++)
        as_json_put_int(out, NULL, shards[i].device);
    as_json_end(out, ']');
    if (type == AS_DATA_PARALLEL)
        return;
    as_json_begin(out, "shards", '[');
    for (const struct as_shard *s = shards; s < shards + count; s++) {
        char placement[64];
        const int length = snprintf(placement, sizeof placement, "rank:%d/%s", s->device, device);
        if (strcmp(device, "cpu") != 0)
            snprintf(placement + length, sizeof placement - (size_t)length, ":%" PRId64,
                     s->device % plan->topology.devices_per_host);
        as_json_begin(out, NULL, '{');
        as_json_put_ints(out, "shard_offsets", (int64_t[]){s->rows.first, s->cols.first}, 2);
        as_json_put_ints(out, "shard_sizes",
                         (int64_t[]){as_range_size(s->rows), as_range_size(s->cols)}, 2);
        as_json_put_string(out, "placement", placement);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
}

static const char **name_tables(struct as_plan *plan, const struct as_task *task,
                                const struct as_observer *observer, struct as_error *err)
{
    const char **names, **sorted, *duplicate;
    if (!AS_ARENA_NEW(&plan->arena, names, 2 * task->ntables, err))
        return NULL;
    sorted = names + task->ntables;
    for (size_t t = 0; t < task->ntables; t++) {
        if (!task->tables[t].name)
            as_warn(observer, "TorchRec identifies tables by name, so unnamed tables are called "
                              "table_0, table_1 and so on, by position");
        sorted[t] = names[t] = task->tables[t].name
                                   ? task->tables[t].name
                                   : as_mem_arena_format(&plan->arena, err, "table_%zu", t);
        if (!names[t])
            return NULL;
    }
    if ((duplicate = as_names_duplicate(sorted, task->ntables)))
        as_error_set(err, AS_BAD_INPUT, "two tables would be called %.80s; name them all",
                     duplicate);
    return duplicate ? NULL : names;
}

bool as_export_torchrec(struct as_plan *plan, const struct as_task *task, const char *device,
                        const struct as_observer *observer, struct as_strbuf *out,
                        struct as_error *err)
{
    const char **names = name_tables(plan, task, observer, err);
    if (!names || !as_torchrec_check(plan, task, err) ||
        (strcmp(device, "cpu") == 0 && !as_torchrec_check_cpu(plan, task, err)))
        return false;
    as_json_put_int(out, "format", AS_RECORD_FORMAT);
    as_json_put_string(out, "kind", "torchrec_plan");
    as_json_put_int(out, "world_size", plan->ndevices);
    as_json_put_int(out, "local_size", as_plan_devices_per_host(plan));
    as_json_put_int(out, "batch_size", task->batch_size);
    as_json_put_int(out, "dense_bytes", task->dense_bytes);
    if (plan->capacity[AS_HBM])
        as_json_put_ints(out, "capacity_bytes", plan->capacity[AS_HBM], (size_t)plan->ndevices);
    if (plan->capacity[AS_HBM] && plan->reserve)
        as_json_put_ints(out, "reserve_bytes", plan->reserve, (size_t)plan->ndevices);
    as_json_begin(out, "tables", '{');
    for (size_t t = 0, count; t < task->ntables; t++) {
        const struct as_shard *shards = as_plan_shards_of(plan, t, &count);
        as_json_begin(out, names[t], '{');
        emit_table(plan, &task->tables[t], shards, count, device, out);
        emit_recount_inputs(task, shards, count, out);
        as_json_end(out, '}');
    }
    as_json_end(out, '}');
    return true;
}
