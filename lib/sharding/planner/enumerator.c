/* Enumerates the sharding options of each table, and estimates their perf and storage. */
#include "sharding/planner/enumerator.h"

#include "core/number.h"
#include "sharding/plan/memory_limit.h"
#include "sharding/plan/torchrec_support.h"

#include <math.h>
#include <string.h>

enum {
    MAX_OPTIONS = 256,
    USUAL_MAX_BLOCKS = 256, /* enough for any split of the widest shard, on any world size */
    ROUNDING_BYTES = 32,    /* the most that interpolated memory can be off by */
};

/* A table's options come from the first of these filters that leaves any. */
enum option_filter {
    USEFUL,    /* supported, not equivalent to another option, and with no empty shard */
    SUPPORTED, /* whatever TorchRec trains correctly */
    ALLOWED,   /* whatever the constraints allow, if none of that is supported */
};

struct as_enumerator {
    struct as_search_space *space;
    struct as_plan *plan;
    double max_capacity[AS_MEMORY_TIERS]; /* the largest limit of any device */

    size_t table;
    struct as_kernel_config config;
    bool wants_simplest; /* stop at the first option that fits, and assume evenly spread ids */
    enum option_filter filter;
    struct as_block_shares world_shares, host_shares; /* id shares of its row-wise shards */
    bool has_world_shares, has_host_shares;
    struct as_sharding_option options[MAX_OPTIONS];
    size_t count;
};

struct as_shard as_option_shard(const struct as_task *task, size_t table,
                                const struct as_sharding_option *option, int block, int first,
                                int i)
{
    const int64_t rows = task->tables[table].rows, width = task->tables[table].dim / option->blocks;
    const bool is_replica = option->type == AS_DATA_PARALLEL;
    return (struct as_shard){
        .table = table,
        .device = first + i,
        .rows = is_replica ? (struct as_range){.end = rows} : as_row_block(rows, option->span, i),
        .cols = {.first = width * block, .end = width * (block + 1)},
        .id_share = option->id_shares ? option->id_shares[i] : 0,
        .config = option->config,
    };
}

static bool allows(const struct as_enumerator *e, enum as_sharding type)
{
    return e->space->problem->constraints[e->table].types & AS_TYPE(type);
}

static void add_option(struct as_enumerator *e, enum as_sharding type, int blocks, int span,
                       bool is_useful)
{
    const struct as_table *table = &e->space->problem->task->tables[e->table];
    const int64_t cols = table->dim / blocks, *row_lines = e->space->problem->row_line_cols;
    struct as_kernel_config config = e->config;
    if (!allows(e, type) || e->count == MAX_OPTIONS)
        return;
    if (e->filter == USEFUL && !is_useful)
        return;
    if (row_lines && row_lines[e->table] > 0 && (type == AS_ROW_WISE || type == AS_TABLE_ROW_WISE))
        config.line_cols = row_lines[e->table];
    if (config.line_cols > 0 && cols > config.line_cols)
        return;
    if (e->filter == ALLOWED || as_torchrec_supports(table, type, cols))
        e->options[e->count++] =
            (struct as_sharding_option){.type = type,
                                        .exchange = as_exchange_index(table->collection, type),
                                        .blocks = blocks,
                                        .span = span,
                                        .config = config};
}

/* Every replica updates every row, which can only pay off if the batch reads about as many rows. */
static bool replica_may_help(const struct as_enumerator *e)
{
    const struct as_task *task = e->space->problem->task;
    const struct as_table *table = &task->tables[e->table];
    const double ids = (double)task->batch_size * as_table_pooling_factor(table);
    return e->plan->ndevices > 1 && (double)table->rows <= 2 * (ids + (double)task->batch_size);
}

static bool fills_row_blocks(int64_t rows, int blocks)
{
    return blocks > 1 && as_range_size(as_row_block(rows, blocks, blocks - 1)) > 0;
}

static void add_column_options(struct as_enumerator *e, int blocks)
{
    const int world = e->plan->ndevices, local = as_plan_devices_per_host(e->plan);
    const struct as_table *table = &e->space->problem->task->tables[e->table];
    const int64_t rows = table->rows;
    const bool is_new = blocks > 1 || !allows(e, AS_TABLE_WISE);
    if (!as_constraints_allow_cols(&e->space->problem->constraints[e->table], table,
                                   table->dim / blocks))
        return;
    add_option(e, AS_COLUMN_WISE, blocks, 1,
               is_new || (e->plan->topology.has_links && table->pooling != AS_UNPOOLED));
    add_option(e, AS_TABLE_COLUMN_WISE, blocks, 1, is_new && !allows(e, AS_COLUMN_WISE));
    if (blocks <= world / local)
        add_option(e, AS_GRID_SHARD, blocks, local, local < world && fills_row_blocks(rows, local));
}

static void add_all_options(struct as_enumerator *e)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_table *table = &p->task->tables[e->table];
    const int world = e->plan->ndevices, local = as_plan_devices_per_host(e->plan);
    const bool was_replica = p->replan && p->replan->tables[e->table].type == AS_DATA_PARALLEL;
    e->count = 0;
    if (!e->space->whole_is_column_wise[table->collection])
        add_option(e, AS_TABLE_WISE, 1, 1, true);
    if (p->estimator->source == AS_COST_FROM_TABLES)
        return;

    add_column_options(e, 1);
    if (p->constraints[e->table].device >= 0)
        return;
    for (int blocks = 2; blocks <= table->dim / 4; blocks++)
        if (table->dim % (as_col_multiple(table) * blocks) == 0 &&
            (blocks <= AS_MAX(world, USUAL_MAX_BLOCKS) || e->count == 0))
            add_column_options(e, blocks);
    add_option(e, AS_ROW_WISE, 1, world, fills_row_blocks(table->rows, world));
    add_option(e, AS_TABLE_ROW_WISE, 1, local,
               fills_row_blocks(table->rows, local) && (local < world || !allows(e, AS_ROW_WISE)));
    if (e->plan->topology.has_links && e->config.kernel == AS_KERNEL_FUSED)
        add_option(e, AS_DATA_PARALLEL, 1, world, was_replica || replica_may_help(e));
}

static bool find_id_shares(struct as_enumerator *e, int span, struct as_block_shares *out,
                           struct as_error *err)
{
    const bool is_world = span == e->plan->ndevices;
    struct as_block_shares *shares = is_world ? &e->world_shares : &e->host_shares;
    bool *is_known = is_world ? &e->has_world_shares : &e->has_host_shares;
    if (!*is_known && !as_row_block_shares(e->space->problem->id_shares, e->table, span,
                                           &e->space->arena, shares, err))
        return false;
    *is_known = true;
    *out = *shares;
    return true;
}

static bool estimate_shard(const struct as_enumerator *e, const struct as_shard *shard,
                           struct as_shard_cost *cost, struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_payload payload = p->estimator->comm.payload(p->task, e->plan, shard);
    const struct as_memory memory = as_shard_memory(p->task, e->plan, shard);
    *cost = (struct as_shard_cost){
        .bytes = as_memory_total(memory),
        .host_bytes = memory.host_bytes,
        .ids = payload.ids,
        .values = p->task->is_inference ? payload.values : (payload.values + payload.gradients) / 2,
    };
    return as_estimate_shard(p->estimator, e->plan, shard, &cost->ms, err);
}

/* Only the coldest and the hottest row-wise shard are estimated, and the others are interpolated.
 * If the position of the hot rows is only assumed, every shard is sized as the hottest. */
static bool estimate_row_shards(const struct as_enumerator *e, struct as_sharding_option *o,
                                struct as_shard shard, bool is_assumed, struct as_error *err)
{
    struct as_shard_cost cold, hot;
    double min_share = 1, max_share = 0;
    for (int i = 0; i < o->span; i++) {
        min_share = fmin(min_share, o->id_shares[i]);
        max_share = fmax(max_share, o->id_shares[i]);
    }
    min_share = is_assumed ? max_share : min_share;
    shard.id_share = min_share;
    if (!estimate_shard(e, &shard, &cold, err))
        return false;
    shard.id_share = max_share;
    if (!estimate_shard(e, &shard, &hot, err))
        return false;
    const double range = max_share > min_share ? max_share - min_share : 1;
    o->per_share = (struct as_shard_cost){.ms = (hot.ms - cold.ms) / range,
                                          .bytes = (hot.bytes - cold.bytes) / range,
                                          .ids = (hot.ids - cold.ids) / range,
                                          .values = (hot.values - cold.values) / range};
    o->base = cold;
    o->base.ms -= min_share * o->per_share.ms;
    o->base.ids -= min_share * o->per_share.ids;
    o->base.values -= min_share * o->per_share.values;
    if (hot.bytes > cold.bytes)
        o->base.bytes += ROUNDING_BYTES - floor(min_share * o->per_share.bytes);
    return true;
}

static bool estimate_option(struct as_enumerator *e, struct as_sharding_option *o,
                            struct as_error *err)
{
    const struct as_task *task = e->space->problem->task;
    struct as_block_shares shares = {0};
    e->plan->sharding[e->table] = o->type;
    if (AS_TYPE(o->type) & AS_ROW_TYPES && !e->wants_simplest &&
        !find_id_shares(e, o->span, &shares, err))
        return false;
    o->id_shares = shares.of_block;
    const struct as_shard first = as_option_shard(task, e->table, o, 0, 0, 0);
    const struct as_shard last = as_option_shard(task, e->table, o, 0, 0, o->span - 1);
    if (o->id_shares ? !estimate_row_shards(e, o, first, shares.is_assumed, err)
                     : !estimate_shard(e, &first, &o->base, err))
        return false;
    o->common_bytes = o->blocks * (as_shard_common_bytes(task, e->plan, &first) +
                                   as_shard_common_bytes(task, e->plan, &last) * (o->span - 1));
    for (int i = 0; i < o->span; i++) {
        const struct as_shard_cost cost = as_option_cost(o, i);
        o->total.ms += o->blocks * cost.ms;
        o->total.bytes += o->blocks * cost.bytes;
        o->total.host_bytes += o->blocks * cost.host_bytes;
        o->total.ids += o->blocks * cost.ids;
        o->total.values += o->blocks * cost.values;
        o->largest.ms = AS_MAX(o->largest.ms, cost.ms);
        o->largest.bytes = AS_MAX(o->largest.bytes, cost.bytes);
        o->largest.host_bytes = AS_MAX(o->largest.host_bytes, cost.host_bytes);
        o->largest.ids = AS_MAX(o->largest.ids, cost.ids);
        o->largest.values = AS_MAX(o->largest.values, cost.values);
    }
    return true;
}

static double device_bytes(const struct as_enumerator *e, const struct as_sharding_option *option)
{
    return option->largest.bytes + option->common_bytes + e->space->common_bytes;
}

static bool fits(const struct as_enumerator *e, const struct as_sharding_option *option)
{
    return device_bytes(e, option) <= e->max_capacity[AS_HBM] &&
           option->largest.host_bytes <= e->max_capacity[AS_DDR];
}

/* Estimates the options, and drops those with a shard that fits on no device. */
static bool keep_fitting(struct as_enumerator *e, double *min_need, struct as_error *err)
{
    size_t kept = 0;
    for (struct as_sharding_option *o = e->options; o < e->options + e->count; o++) {
        if (!estimate_option(e, o, err))
            return false;
        *min_need = fmin(*min_need, device_bytes(e, o));
        if (fits(e, o))
            e->options[kept++] = *o;
        if (kept > 0 && e->wants_simplest)
            break;
    }
    e->count = kept;
    return true;
}

static bool fail_no_option(const struct as_enumerator *e, double min_need, struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_label label = as_table_label(p->task, e->table);
    const bool has_cost_ms = p->estimator->source == AS_COST_FROM_TABLES;
    const int largest = as_largest_device(e->plan);
    if (isinf(min_need))
        return as_fail(err, AS_BAD_INPUT, "%s may %s", label.text,
                       has_cost_ms ? "not be table_wise, but a cost_ms is for a whole table"
                                   : "only be data_parallel, which --comm none excludes");
    const char *alternative = has_cost_ms ? "drop cost_ms so that it can be split"
                              : p->constraints[e->table].device >= 0 ? "remove its pin"
                              : p->task->tables[e->table].pooling == AS_MEAN
                                  ? "pool it by sum, so that TorchRec can shard it by rows"
                              : p->constraints[e->table].is_default ? "raise --ndevices"
                                                                    : "allow more sharding types";
    return as_fail(err, AS_NO_FIT,
                   "%s needs %s on one device even with its smallest sharding option, but the "
                   "largest memory limit is %s; %s, or %s",
                   label.text, as_bytes(min_need).text,
                   as_memory_limit_phrase(e->plan, largest).text,
                   as_raise_memory_phrase(e->plan, largest, min_need).text, alternative);
}

/* Stores a data_parallel option after the table's own, if only the default constraints exclude
 * it. */
static bool add_trial_replica(struct as_enumerator *e, struct as_option_list *out,
                              struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_table *table = &p->task->tables[e->table];
    struct as_sharding_option *replica = &out->items[out->count];
    if (!p->constraints[e->table].is_default || allows(e, AS_DATA_PARALLEL) || p->replan)
        return true;
    if (p->configs || !(p->constraints[e->table].kernels & AS_KERNEL(AS_KERNEL_DENSE)))
        return true;
    if (!e->plan->topology.has_links || p->estimator->source == AS_COST_FROM_TABLES)
        return true;
    if (!replica_may_help(e) || !as_torchrec_supports(table, AS_DATA_PARALLEL, table->dim))
        return true;
    *replica = (struct as_sharding_option){.type = AS_DATA_PARALLEL,
                                           .exchange = as_exchange_index(0, AS_DATA_PARALLEL),
                                           .blocks = 1,
                                           .span = e->plan->ndevices};
    if (!estimate_option(e, replica, err))
        return false;
    out->has_trial_replica = fits(e, replica);
    return true;
}

/* Leaves the options of the first filter that has any, and the least memory that one would need. */
static bool find_options(struct as_enumerator *e, double *min_need, struct as_error *err)
{
    *min_need = INFINITY;
    e->has_world_shares = e->has_host_shares = false;
    e->count = 0;
    for (e->filter = USEFUL; e->count == 0 && e->filter <= ALLOWED; e->filter++) {
        if (e->filter == ALLOWED && (isfinite(*min_need) || e->config.kernel != AS_KERNEL_FUSED))
            break;
        add_all_options(e);
        if (!keep_fitting(e, min_need, err))
            return false;
    }
    return true;
}

bool as_simplest_option(struct as_search_space *space, size_t table, struct as_kernel_config config,
                        struct as_sharding_option *option, struct as_error *err)
{
    struct as_enumerator *e = space->enumerator;
    double min_need;
    e->table = table;
    e->config = config;
    e->wants_simplest = true;
    const bool ok = find_options(e, &min_need, err);
    *option = e->count ? *e->options : (struct as_sharding_option){0};
    return ok;
}

/* Appends the options under a kernel, and leaves space for one more. */
static bool append_options(struct as_enumerator *e, struct as_kernel_config config,
                           struct as_option_list *out, double *min_need, struct as_error *err)
{
    const struct as_sharding_option *earlier = out->items;
    e->config = config;
    if (!find_options(e, min_need, err) ||
        !AS_ARENA_NEW(&e->space->arena, out->items, out->count + e->count + 1, err))
        return false;
    if (earlier)
        memcpy(out->items, earlier, out->count * sizeof *earlier);
    memcpy(out->items + out->count, e->options, e->count * sizeof *e->options);
    out->count += e->count;
    return true;
}

static bool enumerate(struct as_enumerator *e, struct as_option_list *out, struct as_error *err)
{
    static const struct as_kernel_config uncached[] = {{.kernel = AS_KERNEL_FUSED},
                                                       {.kernel = AS_KERNEL_UVM}};
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_kernel_config own = p->configs ? p->configs[e->table] : *uncached;
    const unsigned others = p->constraints[e->table].kernels & ~AS_KERNEL(own.kernel);
    double min_need, ignored;
    e->wants_simplest = false;
    if (!append_options(e, own, out, &min_need, err))
        return false;
    for (size_t i = 0; p->mixes_kernels && i < AS_COUNT(uncached); i++)
        if (others & AS_KERNEL(uncached[i].kernel) &&
            !append_options(e, uncached[i], out, &ignored, err))
            return false;
    if (out->count == 0)
        return fail_no_option(e, min_need, err);
    if (!add_trial_replica(e, out, err))
        return false;
    const size_t stored = out->count + out->has_trial_replica;
    e->space->has_choices |= stored > 1;
    for (const struct as_sharding_option *o = out->items; o < out->items + stored; o++) {
        out->max_blocks = AS_MAX(out->max_blocks, o->blocks);
        e->space->max_shards = AS_MAX(e->space->max_shards, as_option_shards(o));
    }
    return true;
}

/* Fails early if even the smallest options exceed the total memory. */
static bool check_total(struct as_search_space *s, struct as_error *err)
{
    const double devices = s->plan->ndevices;
    double need = s->common_bytes * devices;
    for (size_t t = 0; t < s->problem->task->ntables; t++) {
        const struct as_option_list *options = &s->tables[t];
        double own = INFINITY, with_common = INFINITY;
        for (size_t i = 0; i < options->count; i++) {
            const struct as_sharding_option *o = &options->items[i];
            own = fmin(own, o->total.bytes);
            with_common = fmin(with_common, o->total.bytes + o->common_bytes * devices);
        }
        s->min_bytes += own;
        need += with_common;
    }
    return as_check_total_memory(s->plan, need, err);
}

static void find_whole_column_wise(struct as_search_space *s)
{
    const struct as_sharding_problem *p = s->problem;
    for (size_t c = 0; c <= p->task->ncollections; c++)
        s->whole_is_column_wise[c] =
            s->plan->topology.has_links && p->estimator->source != AS_COST_FROM_TABLES;
    for (size_t t = 0; t < p->task->ntables; t++) {
        const struct as_table *table = &p->task->tables[t];
        const unsigned types = p->constraints[t].types;
        if (table->pooling == AS_UNPOOLED ||
            (types & AS_TYPE(AS_TABLE_WISE) && !(types & AS_TYPE(AS_COLUMN_WISE))))
            s->whole_is_column_wise[table->collection] = false;
    }
}

bool as_search_space_create(struct as_search_space *space,
                            const struct as_sharding_problem *problem, struct as_plan *plan,
                            struct as_error *err)
{
    struct as_enumerator *e;
    *space = (struct as_search_space){
        .problem = problem,
        .plan = plan,
        .common_bytes = as_task_common_bytes(problem->task, plan),
    };
    if (!AS_ARENA_NEW(&space->arena, space->tables, problem->task->ntables, err) ||
        !AS_ARENA_NEW(&space->arena, space->whole_is_column_wise, problem->task->ncollections + 1,
                      err) ||
        !AS_ARENA_NEW(&space->arena, e, 1, err))
        return false;
    find_whole_column_wise(space);
    space->enumerator = e;
    e->space = space;
    e->plan = plan;
    for (enum as_memory_tier tier = 0; tier < AS_MEMORY_TIERS; tier++)
        for (int d = 0; plan->capacity[tier] && d < plan->ndevices; d++)
            e->max_capacity[tier] = fmax(e->max_capacity[tier], (double)plan->capacity[tier][d]);
    return true;
}

bool as_search_space_enumerate(struct as_search_space *space, struct as_error *err)
{
    struct as_enumerator *e = space->enumerator;
    for (e->table = 0; e->table < space->problem->task->ntables; e->table++)
        if (!enumerate(e, &space->tables[e->table], err))
            return false;
    return check_total(space, err);
}

void as_search_space_free(struct as_search_space *space)
{
    as_mem_arena_clear(&space->arena);
}
