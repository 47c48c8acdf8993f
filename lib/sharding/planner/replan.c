#include "sharding/planner/replan.h"

#include "core/emit.h"
#include "core/number.h"
#include "core/stage.h"
#include "sharding/plan/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void keep_failure(void *context, const struct as_error *error)
{
    *(struct as_error *)context = *error;
}

static bool add_earlier(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                        struct as_error *err)
{
    struct as_previous_plans *a = context;
    struct as_previous_plan *items = as_grow(a->items, &a->capacity, a->count + 1, sizeof *items, err);
    (void)out;
    if (!items)
        return false;
    a->items = items;
    struct as_previous_plan *e = &items[a->count++];
    *e = (struct as_previous_plan){.number = -1};
    return (as_task_read(&e->task, record->json, NULL, err) &&
            as_plan_read(&e->plan, &e->task, record->json, err) &&
            as_json_int(record->json, "task", 0, AS_MAX_EXACT, &e->number, err)) ||
           as_fail_at(err, "%s:%" PRId64, stage->input.name, record->line);
}

bool as_previous_plans_read(struct as_previous_plans *archive, const char *path, struct as_error *err)
{
    struct as_error unread = {0};
    const struct as_observer observer = {.failure = keep_failure, .context = &unread};
    struct as_stage stage = {"plan", .observer = &observer};
    *archive = (struct as_previous_plans){path};
    bool ok = as_stage_run(&stage, path, add_earlier, archive, NULL, err);
    if (ok && *unread.message)
        *err = unread;
    return (ok && !*unread.message &&
            (archive->count > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no plan", path))) ||
           as_fail_at(err, "--from");
}

void as_previous_plans_free(struct as_previous_plans *archive)
{
    for (size_t i = 0; i < archive->count; i++) {
        as_plan_free(&archive->items[i].plan);
        as_task_free(&archive->items[i].task);
    }
    free(archive->items);
    *archive = (struct as_previous_plans){0};
}

static const struct as_previous_plan *choose(const struct as_previous_plans *a, const struct as_task *task,
                                       int64_t number, struct as_error *err)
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
                     "--from: %s has %zu plans for this task; it must have one, so pick it out, as "
                     "with jq 'select(.plan.label == \"search\")'",
                     a->path, matches);
    return matches == 1 ? found : NULL;
}

/* A table's key. Equal ones are told apart by how many came before, which `seen` counts. */
static bool identify(const struct as_task *task, size_t t, struct as_index *seen, uint64_t *key,
                     struct as_error *err)
{
    const struct as_table *table = &task->tables[t];
    *key = table->name ? as_hash_string(0, table->name) : as_hash(1, (uint64_t)table->features->id);
    if (!table->name && table->features->id < 0)
        *key = as_hash(2, t);
    for (size_t before = seen->count;; *key = as_hash(*key, 0)) {
        uint32_t number;
        if (!as_index_put(seen, *key, &number, err))
            return false;
        if (seen->count > before)
            return true;
    }
}

static bool match_tables(struct as_replan *o, const struct as_task *task, struct as_pool *pool,
                         struct as_error *err)
{
    const struct as_previous_plan *e = o->earlier;
    struct as_index old = {0}, seen = {0};
    struct as_previous_table *pasts;
    uint64_t key;
    size_t matched = 0;
    bool ok = AS_POOL_NEW(pool, pasts, e->task.ntables, err);
    for (size_t t = 0; ok && t < e->task.ntables; t++)
        ok = identify(&e->task, t, &old, &key, err);
    for (size_t i = e->plan.nshards; ok && i-- > 0;) {
        const size_t t = e->plan.shards[i].table;
        pasts[t] = (struct as_previous_table){&e->plan.shards[i], pasts[t].count + 1, e->plan.sharding[t],
                                    e->task.tables[t].rows};
    }
    for (size_t t = 0; ok && t < task->ntables; t++) {
        uint32_t was;
        ok = identify(task, t, &seen, &key, err) && as_index_put(&old, key, &was, err);
        if (ok && was < e->task.ntables) {
            o->tables[t] = pasts[was];
            matched++;
        }
    }
    as_index_free(&old);
    as_index_free(&seen);
    return ok && (matched > 0 ||
                  as_fail(err, AS_BAD_INPUT, "--from: %s has none of this task's tables", o->path));
}

bool as_replan_create(struct as_replan *origin, const struct as_previous_plans *archive,
                    const struct as_task *task, int64_t number, struct as_pool *pool,
                    struct as_error *err)
{
    *origin = (struct as_replan){archive->path, choose(archive, task, number, err)};
    return origin->earlier && AS_POOL_NEW(pool, origin->tables, task->ntables, err) &&
           match_tables(origin, task, pool, err);
}

static double shared(struct as_range a, struct as_range b)
{
    return fmax((double)(AS_MIN(a.end, b.end) - AS_MAX(a.first, b.first)), 0);
}

/* Of a shard's weights, and their state, what an old shard held. */
static double held_bytes(const struct as_table *table, const struct as_shard *shard,
                         const struct as_shard *old)
{
    const int64_t cols = (int64_t)shared(shard->cols, old->cols);
    return cols > 0 ? shared(shard->rows, old->rows) * as_row_bytes(table, cols) : 0;
}

double as_shard_moved_bytes(const struct as_replan *origin, const struct as_task *task,
                      const struct as_shard *shard)
{
    const struct as_previous_table *past = &origin->tables[shard->table];
    const struct as_table *table = &task->tables[shard->table];
    double bytes = 0;
    if (past->type == AS_DATA_PARALLEL)
        return (size_t)shard->device < past->count ? 0 : held_bytes(table, shard, past->shards);
    for (size_t i = 0; i < past->count; i++)
        if (past->shards[i].device != shard->device)
            bytes += held_bytes(table, shard, &past->shards[i]);
    return bytes;
}

double as_plan_moved_bytes(const struct as_replan *origin, const struct as_task *task,
                           const struct as_plan *plan)
{
    double bytes = 0;
    for (size_t i = 0; i < plan->nshards; i++)
        bytes += as_shard_moved_bytes(origin, task, &plan->shards[i]);
    return bytes;
}

/* A shard's rows, in a table that now has `rows`. One that TorchRec could not have cut stays. */
static struct as_range follow_rows(const struct as_previous_table *past, const struct as_shard *shard,
                                   int64_t rows)
{
    int blocks = 0;
    if (!(AS_TYPE(past->type) & AS_ROW_TYPES))
        return (struct as_range){0, rows};
    for (size_t i = 0; i < past->count; i++)
        blocks += past->shards[i].cols.first == 0;
    const int block = shard->device % AS_MAX(blocks, 1);
    const struct as_range regular = as_row_block(past->rows, AS_MAX(blocks, 1), block);
    const bool is_regular = shard->rows.first == regular.first && shard->rows.end == regular.end;
    return is_regular ? as_row_block(rows, AS_MAX(blocks, 1), block) : shard->rows;
}

bool as_replan_baseline(const struct as_replan *o, struct as_id_shares *shares,
                       const struct as_plan *present, struct as_plan *plan, bool *exists,
                       struct as_error *err)
{
    const struct as_task *task = shares->task;
    const struct as_plan *old = &o->earlier->plan;
    struct as_error ignored;
    if (!as_plan_table_wise(plan, task, old->ndevices, 0, err) ||
        !AS_POOL_NEW(&plan->pool, plan->shards, old->nshards, err))
        return false;
    plan->topology = present->topology;
    plan->memory_rule = present->memory_rule;
    if (old->ndevices != present->ndevices) {
        plan->topology.speeds = old->topology.speeds;
        plan->topology.devices_per_host = old->topology.devices_per_host;
    }
    plan->nshards = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_previous_table *past = &o->tables[t];
        plan->sharding[t] = past->type;
        for (const struct as_shard *s = past->shards; s < past->shards + past->count; s++)
            plan->shards[plan->nshards++] = (struct as_shard){
                .table = t,
                .device = s->device,
                .rows = past->rows == task->tables[t].rows
                            ? s->rows
                            : follow_rows(past, s, task->tables[t].rows),
                .cols = s->cols,
            };
    }
    *exists = as_plan_validate(plan, task, &ignored);
    return !*exists || as_plan_set_id_shares(shares, plan, err);
}

/* TorchRec saves a replica's optimizer state with the dense layers', and a shard's with its table.
 * So a table that becomes a replica, or ceases to be one, does not find it again. */
static void emit_type_changes(const struct as_replan *o, const struct as_task *task,
                              const struct as_plan *plan, const struct as_observer *observer,
                              struct as_text *out)
{
    as_emit_open(out, "type_changes", '[');
    for (size_t t = 0; t < task->ntables; t++) {
        const enum as_sharding before = o->tables[t].type, after = plan->sharding[t];
        if (o->tables[t].count == 0 || before == after)
            continue;
        as_emit_open(out, NULL, '{');
        as_emit_int(out, "table", (int64_t)t);
        as_emit_string(out, "from", as_sharding_names[before]);
        as_emit_string(out, "to", as_sharding_names[after]);
        as_emit_close(out, '}');
        if (before == AS_DATA_PARALLEL || after == AS_DATA_PARALLEL)
            as_notice(observer,
                      "%s goes from %s to %s, so TorchRec will not find its saved optimizer state; "
                      "--freeze-sharding keeps every type",
                      as_table_label(task, t).text, as_sharding_names[before],
                      as_sharding_names[after]);
    }
    as_emit_close(out, ']');
}

static size_t emit_moves(const struct as_replan *o, const struct as_task *task,
                         const struct as_plan *plan, struct as_text *out)
{
    size_t count = 0;
    as_emit_open(out, "moves", '[');
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_previous_table *past = &o->tables[s->table];
        const double bytes = as_shard_moved_bytes(o, task, s);
        if (bytes == 0)
            continue;
        count++;
        as_emit_open(out, NULL, '{');
        as_shard_emit(s, out);
        as_emit_open(out, "from", '[');
        for (const struct as_shard *old = past->shards; old < past->shards + past->count; old++)
            if (old->device != s->device && held_bytes(&task->tables[s->table], s, old) > 0)
                as_emit_int(out, NULL, old->device);
        as_emit_close(out, ']');
        as_emit_real(out, "bytes", bytes);
        as_emit_close(out, '}');
    }
    as_emit_close(out, ']');
    return count;
}

bool as_replan_emit(const struct as_replan *o, struct as_cost_estimator *pricer,
                    struct as_id_shares *shares, const struct as_plan *plan, double step_ms,
                    struct as_text *out, struct as_error *err)
{
    const struct as_task *task = pricer->task;
    const struct as_observer *observer = shares->observer;
    const double moved = as_plan_moved_bytes(o, task, plan);
    struct as_plan old;
    struct as_prediction before = {0};
    struct as_error ignored;
    bool exists = false;
    bool ok = as_replan_baseline(o, shares, plan, &old, &exists, err);
    exists = exists && as_estimate_plan(pricer, &old, &old.pool, &before, &ignored) && step_ms > 0;

    as_emit_open(out, "replan", '{');
    as_emit_string(out, "from", o->path);
    as_emit_real(out, "moved_bytes", moved);
    const size_t moves = emit_moves(o, task, plan, out);
    emit_type_changes(o, task, plan, observer, out);
    if (exists) {
        as_emit_real(out, "predicted_step_ms_before", as_round_ms(before.step_ms));
        as_emit_real(out, "predicted_speedup", round(before.step_ms / step_ms * 1e4) / 1e4);
    }
    as_emit_close(out, '}');
    char gain[96] = "; tables have changed, so the earlier plan has no price";
    if (exists)
        snprintf(gain, sizeof gain, ", where it was %.4g ms", before.step_ms);
    as_notice(observer, "%s moves, in %zu shard%s, and the predicted step is %.4g ms%s",
              as_bytes(moved).text, moves, AS_PLURAL(moves), step_ms, gain);
    as_plan_free(&old);
    return ok;
}
