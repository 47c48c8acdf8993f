/* Reads and writes the "plan" of a record. */
#include "sharding/plan/plan.h"

#include "core/json_writer.h"
#include "core/number.h"
#include "sharding/plan/memory.h"

#include <stdlib.h>

static bool read_range(const cJSON *shard, const char *key, struct as_range *range,
                       struct as_error *err)
{
    const cJSON *pair = NULL;
    if (!as_json_array(shard, key, 2, &pair, err))
        return false;
    return !pair ||
           (as_json_to_int(pair->child, "its start", 0, AS_MAX_ROWS, &range->first, err) &&
            as_json_to_int(pair->child->next, "its end", range->first, AS_MAX_ROWS, &range->end,
                           err)) ||
           as_fail_at(err, "%s", key);
}

static bool read_kernel(const cJSON *json, struct as_kernel_config *config, struct as_error *err)
{
    int kernel = AS_KERNEL_FUSED;
    if (!as_json_choice(json, "compute_kernel", as_compute_kernel_names, &kernel, err))
        return false;
    if (kernel == AS_KERNEL_DENSE)
        return as_fail(err, AS_BAD_PLAN,
                       "the dense kernel follows from data_parallel; leave it out");
    config->kernel = (enum as_compute_kernel)kernel;
    if (kernel != AS_KERNEL_UVM_CACHING)
        return !as_json_get(json, "cache_load_factor") ||
               as_fail(err, AS_BAD_PLAN, "only fused_uvm_caching has a cache_load_factor");
    config->cache_load_factor = AS_TORCHREC_LOAD_FACTOR;
    if (!as_json_real(json, "cache_load_factor", 1e-9, 1 - 1e-9, &config->cache_load_factor, err))
        return false;
    config->miss_rate = 1 - config->cache_load_factor; /* as for uniform ids */
    return as_json_real(json, "miss_rate", 0, 1, &config->miss_rate, err);
}

/* A missing range defaults to the whole table. */
static bool read_shard(const cJSON *json, const struct as_task *task, struct as_shard *shard,
                       struct as_error *err)
{
    int64_t table = 0, device = 0;
    if (!as_json_is_object(json, "it", err) || !as_json_require(json, "table", err) ||
        !as_json_require(json, "device", err) ||
        !as_json_int(json, "table", 0, (int64_t)task->ntables - 1, &table, err))
        return false;
    *shard = as_whole_shard(task, (size_t)table);
    if (!as_json_int(json, "device", 0, AS_MAX_DEVICES, &device, err) ||
        !read_range(json, "rows", &shard->rows, err) ||
        !read_range(json, "cols", &shard->cols, err) ||
        !as_json_real(json, "id_share", 0, 1, &shard->id_share, err) ||
        !read_kernel(json, &shard->config, err))
        return as_fail_at(err, "%s", as_table_label(task, shard->table).text);
    shard->device = (int)device;
    if (as_json_get(json, "id_share"))
        shard->id_share = AS_MAX(shard->id_share, AS_MIN_ID_SHARE);
    return true;
}

static bool read_shards(struct as_plan *plan, const struct as_task *task, const cJSON *shards,
                        struct as_error *err)
{
    const cJSON *item;
    plan->nshards = 0;
    if (!AS_ARENA_NEW(&plan->arena, plan->shards, cJSON_GetArraySize(shards), err))
        return false;
    cJSON_ArrayForEach (item, shards)
        if (!read_shard(item, task, &plan->shards[plan->nshards++], err))
            return as_fail_at(err, "shard %zu", plan->nshards - 1);
    return true;
}

/* If there are shards, the allocation only summarizes them. When the two disagree, the user has
 * edited one of them, and we cannot know which. */
static bool read_allocation(struct as_plan *plan, const struct as_task *task,
                            const cJSON *allocation, bool has_shards, struct as_error *err)
{
    const cJSON *item;
    struct as_shard *shard = plan->shards;
    cJSON_ArrayForEach (item, allocation) {
        size_t table = (size_t)(shard - plan->shards);
        int64_t device;
        if (!as_json_to_int(item, "its device", 0, AS_MAX_DEVICES, &device, err))
            return as_fail_at(err, "%s", as_table_label(task, table).text);
        bool split = table + 1 < plan->nshards && shard[1].table == table;
        if (has_shards && (split || shard->device != device))
            return as_fail(err, AS_BAD_PLAN,
                           "%s: allocation and shards disagree on its device; delete the one "
                           "that you did not edit",
                           as_table_label(task, table).text);
        shard++->device = (int)device;
    }
    return true;
}

/* If the record gives no sharding types, a table with a whole shard per device is data_parallel. */
static bool infer_replicas(struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    int *whole;
    if (!AS_ARENA_NEW(&plan->arena, whole, task->ntables, err))
        return false;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_table *table = &task->tables[s->table];
        whole[s->table] += table->rows > 0 && as_range_size(s->rows) == table->rows &&
                           as_range_size(s->cols) == table->dim;
        if (plan->ndevices > 1 && whole[s->table] == plan->ndevices)
            plan->sharding[s->table] = AS_DATA_PARALLEL;
    }
    return true;
}

static bool read_sharding(struct as_plan *plan, const struct as_task *task, const cJSON *json,
                          struct as_error *err)
{
    const cJSON *names = NULL, *item;
    size_t table = 0;
    if (!as_json_array(json, "sharding", (int64_t)task->ntables, &names, err))
        return false;
    cJSON_ArrayForEach (item, names) {
        int type;
        if (!as_json_to_choice(item, "its sharding", as_sharding_names, &type, err))
            return as_fail_at(err, "%s", as_table_label(task, table).text);
        plan->sharding[table++] = (enum as_sharding)type;
    }
    return names || infer_replicas(plan, task, err);
}

static bool read_device_bytes(struct as_plan *plan, const cJSON *json, const char *key,
                              const char *what, int64_t **bytes, struct as_error *err)
{
    const cJSON *list = NULL;
    return as_json_array(json, key, plan->ndevices, &list, err) &&
           (!list || AS_ARENA_NEW(&plan->arena, *bytes, plan->ndevices, err)) &&
           as_json_to_ints(list, what, 0, AS_MAX_EXACT, *bytes, err);
}

static bool read_metadata(struct as_plan *plan, const cJSON *json, struct as_error *err)
{
    const cJSON *topology = as_json_get(json, "topology");
    int rule = (int)plan->memory_rule;
    int64_t groups = 0;
    if (!as_json_copy_string(json, "alg", &plan->arena, &plan->alg, err) ||
        !as_json_copy_string(json, "label", &plan->arena, &plan->label, err) ||
        !as_json_copy_string(json, "hardware", &plan->arena, &plan->hardware, err) ||
        !as_json_real(json, "seconds", 0, 1e12, &plan->seconds, err))
        return false;
    if (!read_device_bytes(plan, json, "capacity_bytes", "a capacity", &plan->capacity[AS_HBM],
                           err) ||
        !read_device_bytes(plan, json, "host_capacity_bytes", "a capacity", &plan->capacity[AS_DDR],
                           err) ||
        !read_device_bytes(plan, json, "reserve_bytes", "a reserve", &plan->reserve, err) ||
        !as_json_int(json, "sharding_groups", 1, AS_MAX_DEVICES, &groups, err))
        return false;
    plan->sharding_groups = (int)groups;
    if (!as_json_choice(as_json_get(json, "memory"), "rule", as_memory_rule_names, &rule, err))
        return as_fail_at(err, "memory");
    plan->memory_rule = (enum as_memory_rule)rule;
    return !topology ||
           as_topology_read(&plan->topology, topology, plan->ndevices, &plan->arena, err) ||
           as_fail_at(err, "topology");
}

static bool read_plan(struct as_plan *plan, const struct as_task *task, const cJSON *json,
                      struct as_error *err)
{
    const cJSON *allocation = NULL, *shards = NULL;
    int64_t ndevices = 0;
    if (!as_json_is_object(json, "it", err) || !as_json_require(json, "ndevices", err) ||
        !as_json_int(json, "ndevices", 1, AS_MAX_DEVICES, &ndevices, err))
        return false;
    if (!as_json_array(json, "allocation", (int64_t)task->ntables, &allocation, err) ||
        !as_json_array(json, "shards", -1, &shards, err))
        return false;
    if (!as_plan_table_wise(plan, task, (int)ndevices, 0, err) || !read_metadata(plan, json, err))
        return false;
    if (!allocation && !shards)
        return as_fail(err, AS_BAD_PLAN, "it needs \"allocation\" or \"shards\"");
    if (!shards)
        return read_allocation(plan, task, allocation, false, err) &&
               read_sharding(plan, task, json, err) && as_plan_validate(plan, task, err);
    return read_shards(plan, task, shards, err) && read_sharding(plan, task, json, err) &&
           as_plan_validate(plan, task, err) && read_allocation(plan, task, allocation, true, err);
}

bool as_plan_read(struct as_plan *plan, const struct as_task *task, const cJSON *record,
                  struct as_error *err)
{
    const cJSON *json = as_json_get(record, "plan");
    *plan = (struct as_plan){0};
    if (!json)
        return as_fail(err, AS_BAD_PLAN, "the record has no plan; pass it through as-plan first");
    if (read_plan(plan, task, json, err))
        return true;
    if (err->code == AS_BAD_INPUT)
        err->code = AS_BAD_PLAN;
    return as_fail_at(err, "plan");
}

void as_shard_emit(const struct as_shard *shard, struct as_strbuf *out)
{
    as_json_put_int(out, "table", (int64_t)shard->table);
    as_json_put_int(out, "device", shard->device);
    as_json_put_ints(out, "rows", (int64_t[]){shard->rows.first, shard->rows.end}, 2);
    as_json_put_ints(out, "cols", (int64_t[]){shard->cols.first, shard->cols.end}, 2);
    if (shard->id_share > 0)
        as_json_put_real(out, "id_share", shard->id_share);
    if (as_shard_is_on_host(shard))
        as_json_put_string(out, "compute_kernel", as_compute_kernel_names[shard->config.kernel]);
    if (shard->config.kernel == AS_KERNEL_UVM_CACHING) {
        as_json_put_real(out, "cache_load_factor", shard->config.cache_load_factor);
        as_json_put_real(out, "miss_rate", shard->config.miss_rate);
    }
}

static void emit_layout(const struct as_plan *plan, const struct as_task *task,
                        struct as_strbuf *out)
{
    const struct as_shard *end = plan->shards + plan->nshards;
    bool table_wise = true;
    for (size_t t = 0; t < task->ntables; t++)
        table_wise &= plan->sharding[t] == AS_TABLE_WISE;
    if (table_wise) {
        as_json_begin(out, "allocation", '[');
        for (const struct as_shard *shard = plan->shards; shard < end; shard++)
            as_json_put_int(out, NULL, shard->device);
        as_json_end(out, ']');
    }
    as_json_begin(out, "sharding", '[');
    for (size_t t = 0; t < task->ntables; t++)
        as_json_put_string(out, NULL, as_sharding_names[plan->sharding[t]]);
    as_json_end(out, ']');

    as_json_begin(out, "shards", '[');
    for (const struct as_shard *shard = plan->shards; shard < end; shard++) {
        as_json_begin(out, NULL, '{');
        as_shard_emit(shard, out);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
}

static void emit_memory(const struct as_plan *plan, const struct as_task *task,
                        const struct as_memory *memory, struct as_strbuf *out)
{
    static const char *const kinds[AS_MEMORY_KINDS] = {"weights", "state", "buffers"};
    as_json_begin(out, "memory", '{');
    as_json_put_string(out, "rule", as_memory_rule_names[plan->memory_rule]);
    if (plan->memory_rule == AS_MEMORY_TRAINING && !task->trains)
        as_json_put_string(out, "optimizer", "none");
    for (int kind = 0; kind < AS_MEMORY_KINDS; kind++) {
        as_json_begin(out, kinds[kind], '[');
        for (int d = 0; d < plan->ndevices; d++)
            as_json_put_real(out, NULL, memory[d].bytes[kind]);
        as_json_end(out, ']');
    }
    if (as_plan_uses_host(plan)) {
        as_json_begin(out, "host", '[');
        for (int d = 0; d < plan->ndevices; d++)
            as_json_put_real(out, NULL, memory[d].host_bytes);
        as_json_end(out, ']');
    }
    as_json_end(out, '}');
}

bool as_plan_emit(const struct as_plan *plan, const struct as_task *task, struct as_strbuf *out,
                  struct as_error *err)
{
    struct as_memory *memory = as_plan_memory(plan, task, err);
    if (!memory)
        return false;
    as_json_begin(out, NULL, '{');
    if (plan->alg)
        as_json_put_string(out, "alg", plan->alg);
    if (plan->label)
        as_json_put_string(out, "label", plan->label);
    as_json_put_int(out, "ndevices", plan->ndevices);
    if (plan->sharding_groups > 1)
        as_json_put_int(out, "sharding_groups", plan->sharding_groups);
    if (plan->seconds >= 0)
        as_json_put_real(out, "seconds", plan->seconds);
    emit_layout(plan, task, out);
    if (plan->capacity[AS_HBM])
        as_json_put_ints(out, "capacity_bytes", plan->capacity[AS_HBM], (size_t)plan->ndevices);
    if (plan->capacity[AS_DDR])
        as_json_put_ints(out, "host_capacity_bytes", plan->capacity[AS_DDR],
                         (size_t)plan->ndevices);
    if (plan->reserve)
        as_json_put_ints(out, "reserve_bytes", plan->reserve, (size_t)plan->ndevices);
    if (plan->hardware)
        as_json_put_string(out, "hardware", plan->hardware);
    as_topology_emit(&plan->topology, plan->ndevices, out);
    emit_memory(plan, task, memory, out);
    if (plan->notes && plan->notes->length > 0)
        as_json_put_raw(out, NULL, plan->notes->data, plan->notes->length);
    out->failed |= plan->notes && plan->notes->failed;
    as_json_end(out, '}');
    free(memory);
    return as_strbuf_ok(out, err);
}

bool as_plan_refresh(const struct as_plan *plan, const struct as_task *task,
                     struct as_record *record, struct as_error *err)
{
    static const char *const derived[] = {"sharding", "memory"};
    struct as_record stored = {0}, computed = {0};
    struct as_strbuf text = {0};
    bool stale = false;
    bool ok = as_plan_emit(plan, task, &text, err) &&
              as_record_parse(&computed, text.data, text.length, err);
    as_strbuf_truncate(&text, 0);
    as_record_get(record, "plan", &text);
    ok = ok && as_strbuf_ok(&text, err) && as_record_parse(&stored, text.data, text.length, err);

    for (size_t i = 0; ok && i < AS_COUNT(derived); i++) {
        const cJSON *old = as_json_get(stored.json, derived[i]);
        if (!old || cJSON_Compare(old, as_json_get(computed.json, derived[i]), true))
            continue;
        stale = true;
        as_strbuf_truncate(&text, 0);
        as_record_get(&computed, derived[i], &text);
        as_record_set(&stored, derived[i], &text);
    }
    if (stale && (ok = as_strbuf_ok(&stored.text, err)))
        as_record_set_members(record, "plan", &stored.text);
    as_strbuf_free(&text);
    as_record_free(&stored);
    as_record_free(&computed);
    return ok;
}
