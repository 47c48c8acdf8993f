/* as-costmodel sample: turns each task into varied plans to measure, as training data for a cost
 * model. A task's dims are redrawn only once, so that all its plans are timed in one measurement
 * group and on the same ids. Each plan then assigns the shards to loads of very different sizes. */
#include "sharding/cost/costmodel.h"

#include "core/json_writer.h"
#include "core/names.h"
#include "core/number.h"
#include "core/stage.h"
#include "sharding/cost/id_shares.h"
#include "sharding/plan/memory.h"
#include "sharding/plan/output_size.h"
#include "sharding/plan/torchrec_support.h"

#include <math.h>
#include <string.h>

enum { MAX_SHARDS_PER_TABLE = 8 };

struct plan_sampler {
    const struct as_costmodel_options *options;
    int64_t *dims;
    size_t ndims;
    struct as_random random;
    struct as_id_shares id_shares;
    struct as_mem_arena arena;
};

static bool parse_dims(struct plan_sampler *s, struct as_error *err)
{
    struct as_list list;
    if (!as_parse_list(s->options->dims, "--dims", &s->arena, &list, err) ||
        !AS_ARENA_NEW(&s->arena, s->dims, list.count, err))
        return false;
    for (; s->ndims < list.count; s->ndims++)
        if (!as_parse_int(list.items[s->ndims], "--dims", 1, AS_BAGS_MAX_DIM, &s->dims[s->ndims],
                          err))
            return false;
    return true;
}

/* An unpooled output and its gradient may dwarf the weights, so they always count. */
static double unpooled_bytes(const struct as_task *task, const struct as_shard *shard)
{
    return task->tables[shard->table].pooling == AS_UNPOOLED
               ? 2 * as_shard_output_size(task, shard, (double)task->batch_size).values *
                     sizeof(float)
               : 0;
}

/* A table keeps its own dim if the drawn one would take it past a load's memory limit. */
static int64_t draw_dim(struct plan_sampler *s, const struct as_task *task, size_t t)
{
    const struct as_table *table = &task->tables[t];
    struct as_shard whole = as_whole_shard(task, t);
    const int64_t dim = whole.cols.end = s->dims[as_random_below(&s->random, s->ndims)];
    const double bytes =
        (double)table->rows * as_weight_row_bytes(table, dim) + unpooled_bytes(task, &whole);
    const bool changes = as_random_real(&s->random) < s->options->redraw_fraction;
    return changes && bytes <= (double)s->options->max_memory ? dim : table->dim;
}

/* Redraws the dims in both the parsed task and the record's text. */
static bool redraw_dims(struct plan_sampler *s, struct as_task *task, struct as_record *record,
                        struct as_error *err)
{
    struct as_strbuf old = {0}, tables = {0};
    as_record_get(record, "tables", &old);
    bool ok = as_strbuf_ok(&old, err);
    as_json_begin(&tables, NULL, '[');
    for (size_t t = 0, at = 1, end; ok && t < task->ntables; t++, at = end + 1) {
        struct as_record table = {0};
        const int64_t dim = draw_dim(s, task, t);
        end = as_json_item_end(old.data, old.length - 1, at);
        as_strbuf_add(&table.text, old.data + at + 1, end - at - 2);
        if (dim != task->tables[t].dim) {
            as_record_drop(&table, "dim");
            as_record_drop(&table, "cost_ms");
            as_json_put_int(&table.text, "dim", task->tables[t].dim = dim);
        }
        as_json_begin(&tables, NULL, '{');
        as_strbuf_puts(&tables, as_strbuf_cstr(&table.text));
        as_json_end(&tables, '}');
        ok = as_strbuf_ok(&table.text, err);
        as_record_free(&table);
    }
    as_json_end(&tables, ']');
    if (ok)
        as_record_set(record, "tables", &tables);
    as_strbuf_free(&old);
    as_strbuf_free(&tables);
    return ok;
}

/* With probability --pieces, splits the table into 2, 4 or 8 equal shards, by rows or by columns. A
 * column shard's width stays a multiple of 4. */
static void split_table(struct plan_sampler *s, const struct as_table *table, size_t t,
                        struct as_plan *plan)
{
    int64_t nshards = as_random_real(&s->random) < s->options->split_fraction
                          ? (int64_t)2 << as_random_below(&s->random, 3)
                          : 1;
    const bool by_rows = as_random_below(&s->random, 2) == 0;
    while (nshards > 1 && (by_rows ? table->rows < nshards : table->dim % (4 * nshards) != 0))
        nshards /= 2;
    plan->sharding[t] = nshards == 1 ? AS_TABLE_WISE : by_rows ? AS_ROW_WISE : AS_COLUMN_WISE;
    for (int64_t i = 0; i < nshards; i++) {
        struct as_shard shard = {
            .table = t, .rows = {.end = table->rows}, .cols = {.end = table->dim}};
        struct as_range *range = by_rows ? &shard.rows : &shard.cols;
        *range = as_row_block(range->end, (int)nshards, (int)i);
        plan->shards[plan->nshards++] = shard;
    }
}

/* Shuffles the shards and packs them into loads. The number of shards in a load is log-uniform, so
 * that small loads are as common as large ones. */
static bool assign_devices(struct plan_sampler *s, const struct as_task *task, struct as_plan *plan,
                           struct as_error *err)
{
    const struct as_costmodel_options *o = s->options;
    uint32_t *order;
    if (!AS_ARENA_NEW(&plan->arena, order, plan->nshards, err))
        return false;
    for (size_t i = 0; i < plan->nshards; i++)
        order[i] = (uint32_t)i;
    as_random_sample(&s->random, order, plan->nshards, plan->nshards);

    double free_bytes = 0;
    plan->ndevices = 0;
    for (size_t i = 0, free_slots = 0; i < plan->nshards; i++, free_slots--) {
        struct as_shard *shard = &plan->shards[order[i]];
        const double bytes =
            as_memory_total(as_shard_memory(task, plan, shard)) +
            (plan->memory_rule == AS_MEMORY_WEIGHTS ? unpooled_bytes(task, shard) : 0);
        if (free_slots == 0 || bytes > free_bytes) {
            free_slots = (size_t)pow((double)o->max_tables + 1, as_random_real(&s->random));
            free_bytes = (double)o->max_memory;
            if (plan->ndevices++ == AS_MAX_DEVICES)
                return as_fail(err, AS_TOO_LARGE,
                               "the task's tables need more than %d loads; use smaller tasks",
                               AS_MAX_DEVICES);
        }
        shard->device = plan->ndevices - 1;
        free_bytes -= bytes;
    }
    plan->topology = as_topology_default(plan->ndevices);
    return true;
}

/* Picks a random shard and, if it is a whole small table, sometimes makes it data_parallel. */
static bool maybe_replicate(struct plan_sampler *s, const struct as_task *task,
                            struct as_plan *plan, struct as_error *err)
{
    const size_t pick = as_random_below(&s->random, plan->nshards), count = plan->nshards;
    const struct as_shard *old = plan->shards, whole = old[pick];
    const struct as_table *table = &task->tables[whole.table];
    const bool is_eligible = plan->ndevices > 1 && plan->sharding[whole.table] == AS_TABLE_WISE &&
                             table->rows <= 4 * task->batch_size &&
                             as_module_types(table) & AS_TYPE(AS_DATA_PARALLEL);
    if (as_random_real(&s->random) >= 10 * s->options->split_fraction || !is_eligible)
        return true;
    if (!AS_ARENA_NEW(&plan->arena, plan->shards, count + (size_t)plan->ndevices, err))
        return false;
    memcpy(plan->shards, old, count * sizeof *old);
    plan->sharding[whole.table] = AS_DATA_PARALLEL;
    for (int d = 0; d < plan->ndevices; d++)
        if (d != whole.device)
            plan->shards[plan->nshards++] = (struct as_shard){
                .table = whole.table, .device = d, .rows = whole.rows, .cols = whole.cols};
    return true;
}

static bool add_plan(struct plan_sampler *s, const struct as_task *task, struct as_record *record,
                     struct as_error *err)
{
    struct as_plan plan;
    struct as_strbuf text = {0};
    bool ok = as_plan_table_wise(&plan, task, 1, 0, err) &&
              AS_ARENA_NEW(&plan.arena, plan.shards, MAX_SHARDS_PER_TABLE * task->ntables, err);
    plan.alg = plan.label = "sample";
    plan.nshards = 0;
    for (size_t t = 0; ok && t < task->ntables; t++)
        split_table(s, &task->tables[t], t, &plan);
    ok = ok && assign_devices(s, task, &plan, err) && maybe_replicate(s, task, &plan, err);
    ok = ok && as_plan_validate(&plan, task, err) &&
         as_plan_set_id_shares(&s->id_shares, &plan, err);
    ok = ok && as_plan_emit(&plan, task, &text, err);
    if (ok)
        as_record_set(record, "plan", &text);
    as_strbuf_free(&text);
    as_plan_free(&plan);
    return ok;
}

static bool sample_record(struct as_stage *stage, struct as_record *record, void *context,
                          FILE *out, struct as_error *err)
{
    struct plan_sampler *s = context;
    struct as_task task;
    struct as_error why;
    cJSON_DeleteItemFromObjectCaseSensitive(record->json, "plan"); /* and its sharding groups */
    bool ok = true, is_valid = as_task_read(&task, record->json, stage->observer, &why) &&
                               redraw_dims(s, &task, record, &why);
    const size_t task_length = record->text.length;
    as_id_shares_start(&s->id_shares, &task, NULL, stage->observer);
    for (int64_t i = 0; ok && is_valid && i < s->options->plans; i++) {
        is_valid = add_plan(s, &task, record, &why);
        ok = !is_valid || as_record_write(record, out, err);
        as_strbuf_truncate(&record->text, task_length);
    }
    as_task_free(&task);
    if (!is_valid)
        as_stage_fail(stage, record, &why, NULL);
    return ok && (is_valid || as_record_write(record, out, err));
}

bool as_costmodel_sample(const struct as_costmodel_options *options, FILE *out,
                         const struct as_observer *observer, int64_t *failures,
                         struct as_error *err)
{
    static const char *const clears[] = {"plan", "predicted", "measured", "simulated", NULL};
    static const char *const redoes[] = {"sample", "plan", "predict", "measure", NULL};
    struct as_stage stage = {
        .name = "sample", .clears = clears, .redoes = redoes, .observer = observer};
    struct plan_sampler s = {.options = options,
                             .random = as_random_stream(options->seed, "sample")};
    bool ok = (parse_dims(&s, err) || as_mark_usage_error(err)) &&
              as_stage_run(&stage, options->input, sample_record, &s, out, err);
    *failures = stage.failures;
    as_id_shares_close(&s.id_shares);
    as_mem_arena_clear(&s.arena);
    return ok;
}
