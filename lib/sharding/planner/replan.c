/* Matches a task's tables to a previous plan, and counts and reports the bytes that move. */
#include "sharding/planner/replan.h"

#include "core/json_writer.h"
#include "core/number.h"
#include "core/stage.h"
#include "sharding/plan/memory.h"
#include "sharding/plan/storage_reservation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void keep_failure(void *context, const struct as_error *error)
{
    *(struct as_error *)context = *error;
}

/* A policy's prediction names its own file, but has no step time. */
static bool read_costs(struct as_previous_plan *e, const cJSON *predicted, struct as_error *err)
{
    const char *source = as_json_string_or(predicted, "model", NULL);
    e->costs.hardware = e->plan.hardware;
    if (!source || !as_json_get(predicted, "step_ms"))
        return true;
    const enum as_cost_source kind = as_cost_source_find(source);
    e->costs.estimator =
        kind == AS_COST_FROM_TORCHREC ? AS_ESTIMATOR_TORCHREC : AS_ESTIMATOR_FORMULA;
    return kind != AS_COST_FROM_MODEL ||
           as_json_copy_string(predicted, "model", &e->plan.arena, &e->costs.cost_model, err);
}

static bool add_previous(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                         struct as_error *err)
{
    struct as_previous_plans *a = context;
    (void)out;
    if (!AS_GROW(a->items, a->capacity, a->count + 1, err))
        return false;
    struct as_previous_plan *e = &a->items[a->count++];
    *e = (struct as_previous_plan){.number = -1};
    return (as_task_read(&e->task, record->json, NULL, err) &&
            as_plan_read(&e->plan, &e->task, record->json, err) &&
            read_costs(e, as_json_get(record->json, "predicted"), err) &&
            as_json_int(record->json, "task", 0, AS_MAX_EXACT, &e->number, err)) ||
           as_fail_at(err, "%s:%" PRId64, stage->input.name, record->line);
}

bool as_previous_plans_read(struct as_previous_plans *plans, const char *path, struct as_error *err)
{
    struct as_error parse_error = {0};
    const struct as_observer observer = {.failure = keep_failure, .context = &parse_error};
    struct as_stage stage = {.name = "plan", .observer = &observer};
    *plans = (struct as_previous_plans){.path = path};
    if (as_stage_run(&stage, path, add_previous, plans, NULL, err)) {
        if (*parse_error.message)
            *err = parse_error;
        else if (plans->count == 0)
            as_error_set(err, AS_BAD_INPUT, "%s holds no plan", path);
        else
            return true;
    }
    return as_fail_at(err, "--from");
}

static bool differ(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static bool have_other_memory(const struct as_plan *a, const struct as_plan *b)
{
    if (!a->capacity[AS_HBM] || !b->capacity[AS_HBM])
        return a->capacity[AS_HBM] != b->capacity[AS_HBM];
    for (int d = 0; d < AS_MIN(a->ndevices, b->ndevices); d++)
        if (as_plan_device_memory(a, d) != as_plan_device_memory(b, d))
            return true;
    return false;
}

static const char *find_conflict(const struct as_previous_plan *a, const struct as_previous_plan *b,
                                 const struct as_cluster_options *cluster,
                                 const struct as_cost_estimator_options *costs)
{
    const bool has_topology = cluster->path || cluster->json;
    if (!cluster->ndevices && !has_topology && a->plan.ndevices != b->plan.ndevices)
        return "--ndevices";
    if (!costs->hardware && differ(a->costs.hardware, b->costs.hardware))
        return "--hardware";
    if (!cluster->max_memory && !has_topology && !costs->hardware &&
        have_other_memory(&a->plan, &b->plan))
        return "--max-memory";
    if (costs->cost_model || costs->estimator != AS_UNSET)
        return NULL;
    return differ(a->costs.cost_model, b->costs.cost_model) ? "--cost-model"
           : a->costs.estimator != b->costs.estimator       ? "--estimator"
                                                            : NULL;
}

/* A record names its model as it was typed, so the file may be beside the plans instead. */
static bool find_cost_model(struct as_previous_plans *plans, const char **path,
                            struct as_error *err)
{
    char folder[PATH_MAX];
    const char *name = plans->items->costs.cost_model;
    as_path_folder(folder, plans->path);
    *path = as_path_exists(name)
                ? name
                : as_mem_arena_format(&plans->items->plan.arena, err, "%s/%s", folder, name);
    return *path && (as_path_exists(*path) ||
                     as_fail(err, AS_IO,
                             "--from: the previous plan's cost model %s is not here; name it with "
                             "--cost-model, or give --estimator formula",
                             name));
}

bool as_previous_plans_inherit(struct as_previous_plans *plans,
                               const struct as_cluster_options *cluster,
                               struct as_cost_estimator_options *costs, struct as_error *err)
{
    const struct as_cost_estimator_options *first = &plans->items->costs;
    for (struct as_previous_plan *e = plans->items; e < plans->items + plans->count; e++)
        e->conflict = find_conflict(e, plans->items, cluster, costs);
    if (!costs->hardware)
        costs->hardware = first->hardware;
    if (costs->cost_model || costs->estimator != AS_UNSET)
        return true;
    costs->estimator = first->estimator;
    if (first->cost_model && differ(costs->hardware, first->hardware))
        return as_fail(err, AS_USAGE,
                       "--from: the previous plan's cost model %s may not suit --hardware %s; give "
                       "--cost-model or --estimator formula",
                       first->cost_model, costs->hardware);
    return !first->cost_model || find_cost_model(plans, &costs->cost_model, err);
}

void as_previous_plans_free(struct as_previous_plans *plans)
{
    for (size_t i = 0; i < plans->count; i++) {
        as_plan_free(&plans->items[i].plan);
        as_task_free(&plans->items[i].task);
    }
    free(plans->items);
    *plans = (struct as_previous_plans){0};
}

static const struct as_previous_plan *find_previous(const struct as_previous_plans *a,
                                                    const struct as_task *task, int64_t number,
                                                    struct as_error *err)
{
    const struct as_previous_plan *found = a->items;
    size_t matches = a->count == 1;
    for (int by_number = 0; matches == 0 && by_number <= (number >= 0); by_number++) {
        for (const struct as_previous_plan *e = a->items; e < a->items + a->count; e++) {
            if (by_number ? e->number == number : e->task.content == task->content) {
                found = e;
                matches++;
            }
        }
    }
    if (matches != 1)
        as_error_set(err, AS_BAD_INPUT,
                     "--from: %s has %zu plans for this task; it must have one, so filter it, "
                     "for example with jq 'select(.plan.label == \"search\")'",
                     a->path, matches);
    else if (found->conflict)
        as_error_set(err, AS_BAD_INPUT,
                     "--from: this task's plan and the first in %s were made with different %s; "
                     "give that option, or keep only plans that agree",
                     a->path, found->conflict);
    return matches == 1 && !found->conflict ? found : NULL;
}

/* Computes a key that identifies a table. Duplicates are rehashed until they are not in `seen`. */
static bool table_key(const struct as_task *task, size_t t, bool has_modules,
                      struct as_hash_index *seen, uint64_t *key, struct as_error *err)
{
    const struct as_table *table = &task->tables[t];
    const uint64_t module = as_hash_string(0, table->module ? table->module : "");
    *key = table->name ? as_hash_string(has_modules ? module : 0, table->name)
                       : as_hash(1, (uint64_t)table->features->id);
    if (!table->name && table->features->id < 0)
        *key = as_hash(2, t);
    for (size_t before = seen->count;; *key = as_hash(*key, 0)) {
        uint32_t number;
        if (!as_hash_index_put(seen, *key, &number, err))
            return false;
        if (seen->count > before)
            return true;
    }
}

static bool match_tables(struct as_replan *replan, const struct as_task *task,
                         struct as_mem_arena *arena, struct as_error *err)
{
    const struct as_previous_plan *e = replan->previous;
    struct as_hash_index old = {0}, seen = {0};
    struct as_previous_table *previous_tables;
    uint64_t key;
    size_t matched = 0;
    const bool has_modules = task->tables->module && e->task.tables->module;
    bool ok = AS_ARENA_NEW(arena, previous_tables, e->task.ntables, err);
    for (size_t t = 0; ok && t < e->task.ntables; t++)
        ok = table_key(&e->task, t, has_modules, &old, &key, err);
    for (size_t i = e->plan.nshards; ok && i-- > 0;) {
        const size_t t = e->plan.shards[i].table;
        previous_tables[t] = (struct as_previous_table){.shards = &e->plan.shards[i],
                                                        .count = previous_tables[t].count + 1,
                                                        .type = e->plan.sharding[t],
                                                        .rows = e->task.tables[t].rows};
    }
    for (size_t t = 0; ok && t < task->ntables; t++) {
        uint32_t was;
        ok = table_key(task, t, has_modules, &seen, &key, err) &&
             as_hash_index_put(&old, key, &was, err);
        if (ok && was < e->task.ntables) {
            replan->tables[t] = previous_tables[was];
            matched++;
        }
    }
    as_hash_index_free(&old);
    as_hash_index_free(&seen);
    return ok &&
           (matched > 0 ||
            as_fail(err, AS_BAD_INPUT, "--from: %s has none of this task's tables", replan->path));
}

bool as_replan_create(struct as_replan *replan, const struct as_previous_plans *plans,
                      const struct as_task *task, int64_t number, struct as_mem_arena *arena,
                      struct as_error *err)
{
    *replan = (struct as_replan){.path = plans->path,
                                 .previous = find_previous(plans, task, number, err)};
    return replan->previous && AS_ARENA_NEW(arena, replan->tables, task->ntables, err) &&
           match_tables(replan, task, arena, err);
}

static double overlap(struct as_range a, struct as_range b)
{
    return fmax((double)(AS_MIN(a.end, b.end) - AS_MAX(a.first, b.first)), 0);
}

/* The bytes of weights and optimizer state that a shard has in common with an old one. */
static double overlap_bytes(const struct as_table *table, const struct as_shard *shard,
                            const struct as_shard *old)
{
    const int64_t cols = (int64_t)overlap(shard->cols, old->cols);
    return cols > 0 ? overlap(shard->rows, old->rows) * as_row_bytes(table, cols) : 0;
}

double as_shard_moved_bytes(const struct as_replan *replan, const struct as_task *task,
                            const struct as_shard *shard)
{
    const struct as_previous_table *prev = &replan->tables[shard->table];
    const struct as_table *table = &task->tables[shard->table];
    double bytes = 0;
    if (prev->type == AS_DATA_PARALLEL)
        return (size_t)shard->device < prev->count ? 0 : overlap_bytes(table, shard, prev->shards);
    for (size_t i = 0; i < prev->count; i++)
        if (prev->shards[i].device != shard->device)
            bytes += overlap_bytes(table, shard, &prev->shards[i]);
    return bytes;
}

double as_plan_moved_bytes(const struct as_replan *replan, const struct as_task *task,
                           const struct as_plan *plan)
{
    double bytes = 0;
    for (size_t i = 0; i < plan->nshards; i++)
        bytes += as_shard_moved_bytes(replan, task, &plan->shards[i]);
    return bytes;
}

/* A shard's rows in a table that now has `rows`. A range that is not TorchRec's split is kept. */
static struct as_range resize_rows(const struct as_previous_table *prev,
                                   const struct as_shard *shard, int64_t rows)
{
    int blocks = 0;
    if (!(AS_TYPE(prev->type) & AS_ROW_TYPES))
        return (struct as_range){.end = rows};
    for (size_t i = 0; i < prev->count; i++)
        blocks += prev->shards[i].cols.first == 0;
    const int block = shard->device % AS_MAX(blocks, 1);
    const struct as_range regular = as_row_block(prev->rows, AS_MAX(blocks, 1), block);
    const bool is_regular = shard->rows.first == regular.first && shard->rows.end == regular.end;
    return is_regular ? as_row_block(rows, AS_MAX(blocks, 1), block) : shard->rows;
}

bool as_replan_baseline(const struct as_replan *replan, struct as_id_shares *shares,
                        const struct as_plan *current, struct as_plan *plan, bool *exists,
                        struct as_error *err)
{
    const struct as_task *task = shares->task;
    const struct as_plan *old = &replan->previous->plan;
    struct as_error ignored;
    if (!as_plan_table_wise(plan, task, old->ndevices, 0, err) ||
        !AS_ARENA_NEW(&plan->arena, plan->shards, old->nshards, err))
        return false;
    plan->topology = current->topology;
    plan->memory_rule = current->memory_rule;
    if (old->ndevices != current->ndevices) {
        plan->topology.speeds = old->topology.speeds;
        plan->topology.devices_per_host = old->topology.devices_per_host;
    }
    plan->nshards = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_previous_table *prev = &replan->tables[t];
        plan->sharding[t] = prev->type;
        for (const struct as_shard *s = prev->shards; s < prev->shards + prev->count; s++)
            plan->shards[plan->nshards++] = (struct as_shard){
                .table = t,
                .device = s->device,
                .rows = prev->rows == task->tables[t].rows
                            ? s->rows
                            : resize_rows(prev, s, task->tables[t].rows),
                .cols = s->cols,
                .config = s->config,
            };
    }
    *exists = as_plan_validate(plan, task, &ignored);
    return !*exists || as_plan_set_id_shares(shares, plan, err);
}

/* TorchRec saves a replica's optimizer state with the dense layers', and a shard's with its table.
 * So a table that changes to or from data_parallel loses its saved state. */
static void emit_type_changes(const struct as_replan *replan, const struct as_task *task,
                              const struct as_plan *plan, const struct as_observer *observer,
                              struct as_strbuf *out)
{
    as_json_begin(out, "type_changes", '[');
    for (size_t t = 0; t < task->ntables; t++) {
        const enum as_sharding before = replan->tables[t].type, after = plan->sharding[t];
        if (replan->tables[t].count == 0 || before == after)
            continue;
        as_json_begin(out, NULL, '{');
        as_json_put_int(out, "table", (int64_t)t);
        as_json_put_string(out, "from", as_sharding_names[before]);
        as_json_put_string(out, "to", as_sharding_names[after]);
        as_json_end(out, '}');
        if (before == AS_DATA_PARALLEL || after == AS_DATA_PARALLEL)
            as_warn(observer,
                    "%s goes from %s to %s, so TorchRec will not find its saved optimizer state; "
                    "--freeze-sharding keeps every type",
                    as_table_label(task, t).text, as_sharding_names[before],
                    as_sharding_names[after]);
    }
    as_json_end(out, ']');
}

static size_t emit_moves(const struct as_replan *replan, const struct as_task *task,
                         const struct as_plan *plan, struct as_strbuf *out)
{
    size_t count = 0;
    as_json_begin(out, "moves", '[');
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_previous_table *prev = &replan->tables[s->table];
        const double bytes = as_shard_moved_bytes(replan, task, s);
        if (bytes == 0)
            continue;
        count++;
        as_json_begin(out, NULL, '{');
        as_shard_emit(s, out);
        as_json_begin(out, "from", '[');
        for (const struct as_shard *old = prev->shards; old < prev->shards + prev->count; old++)
            if (old->device != s->device && overlap_bytes(&task->tables[s->table], s, old) > 0)
                as_json_put_int(out, NULL, old->device);
        as_json_end(out, ']');
        as_json_put_real(out, "bytes", bytes);
        as_json_end(out, '}');
    }
    as_json_end(out, ']');
    return count;
}

bool as_replan_emit(const struct as_replan *replan, struct as_cost_estimator *estimator,
                    struct as_id_shares *shares, const struct as_plan *plan, double step_ms,
                    struct as_strbuf *out, struct as_error *err)
{
    const struct as_task *task = estimator->task;
    const struct as_observer *observer = shares->observer;
    const double moved = as_plan_moved_bytes(replan, task, plan);
    struct as_plan old;
    struct as_prediction before = {0};
    struct as_error ignored;
    bool exists = false;
    bool ok = as_replan_baseline(replan, shares, plan, &old, &exists, err);
    exists =
        exists && as_estimate_plan(estimator, &old, &old.arena, &before, &ignored) && step_ms > 0;

    as_json_begin(out, "replan", '{');
    as_json_put_string(out, "from", replan->path);
    as_json_put_real(out, "moved_bytes", moved);
    const size_t moves = emit_moves(replan, task, plan, out);
    emit_type_changes(replan, task, plan, observer, out);
    if (exists) {
        as_json_put_real(out, "predicted_step_ms_before", as_round_ms(before.step_ms));
        as_json_put_real(out, "predicted_speedup", round(before.step_ms / step_ms * 1e4) / 1e4);
    }
    as_json_end(out, '}');
    char gain[96] = "; tables have changed, so the previous plan cannot be estimated";
    if (exists)
        snprintf(gain, sizeof gain, ", compared with %.4g ms before", before.step_ms);
    as_warn(observer, "replanning moves %s in %zu shard%s, and the predicted step is %.4g ms%s",
            as_bytes(moved).text, moves, AS_PLURAL(moves), step_ms, gain);
    as_plan_free(&old);
    return ok;
}
