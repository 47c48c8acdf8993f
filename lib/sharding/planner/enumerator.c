#include "sharding/planner/enumerator.h"

#include "core/number.h"
#include "sharding/plan/memory_limit.h"

#include <math.h>
#include <string.h>

enum {
    MOST_OPTIONS = 256,
    USUAL_MOST_BLOCKS = 256, /* every divisor of the widest shard, however few the devices */
    ROUNDING_BYTES = 32,     /* that a line through two shards' memory can miss another's by */
};

/* A table's options come from the first of these that gives any. */
enum strictness {
    USEFUL,   /* no duplicates of another option, and no empty row blocks */
    TRAINED,  /* whatever TorchRec trains correctly */
    DEMANDED, /* whatever the table's rule allows, if it allows none of those */
};

struct enumerator {
    struct as_search_space *space;
    struct as_plan *plan;
    double room; /* on the largest device */

    size_t table;
    enum strictness strictness;
    struct as_block_shares world_shares, host_shares; /* of its row blocks over either span */
    bool has_world_shares, has_host_shares;
    struct as_sharding_option options[MOST_OPTIONS];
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
        .rows = is_replica ? (struct as_range){0, rows} : as_row_block(rows, option->span, i),
        .cols = {width * block, width * (block + 1)},
        .id_share = option->id_shares ? option->id_shares[i] : 0,
    };
}

static bool allows(const struct enumerator *e, enum as_sharding type)
{
    return e->space->problem->rules[e->table].types & AS_TYPE(type);
}

static void offer(struct enumerator *e, enum as_sharding type, int blocks, int span, bool is_useful)
{
    const struct as_table *table = &e->space->problem->task->tables[e->table];
    if (!allows(e, type) || e->count == MOST_OPTIONS - 1 || (e->strictness == USEFUL && !is_useful))
        return;
    if (e->strictness == DEMANDED || as_torchrec_supports(table, type, table->dim / blocks))
        e->options[e->count++] =
            (struct as_sharding_option){.type = type, .blocks = blocks, .span = span};
}

/* Every replica updates every row, which can pay only if the batch reads about as many. */
static bool replica_may_pay(const struct enumerator *e)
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

static void offer_column_blocks(struct enumerator *e, int blocks)
{
    const int world = e->plan->ndevices, local = as_plan_devices_per_host(e->plan);
    const int64_t rows = e->space->problem->task->tables[e->table].rows;
    const bool is_new = blocks > 1 || !allows(e, AS_TABLE_WISE);
    offer(e, AS_COLUMN_WISE, blocks, 1, is_new || e->plan->topology.has_links);
    offer(e, AS_TABLE_COLUMN_WISE, blocks, 1, is_new && !allows(e, AS_COLUMN_WISE));
    if (blocks <= world / local)
        offer(e, AS_GRID_SHARD, blocks, local, local < world && fills_row_blocks(rows, local));
}

static void offer_all(struct enumerator *e)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_table *table = &p->task->tables[e->table];
    const int world = e->plan->ndevices, local = as_plan_devices_per_host(e->plan);
    const bool was_replica = p->origin && p->origin->tables[e->table].type == AS_DATA_PARALLEL;
    e->count = 0;
    if (!e->space->is_whole_column_wise)
        offer(e, AS_TABLE_WISE, 1, 1, true);
    if (p->pricer->source == AS_COST_FROM_TABLES)
        return;

    /* TorchRec's kernels take widths that are multiples of 4. */
    offer_column_blocks(e, 1);
    if (p->rules[e->table].device >= 0)
        return;
    for (int blocks = 2; blocks <= table->dim / 4; blocks++)
        if (table->dim % (4 * (int64_t)blocks) == 0 &&
            (blocks <= AS_MAX(world, USUAL_MOST_BLOCKS) || e->count == 0))
            offer_column_blocks(e, blocks);
    offer(e, AS_ROW_WISE, 1, world, fills_row_blocks(table->rows, world));
    offer(e, AS_TABLE_ROW_WISE, 1, local,
          fills_row_blocks(table->rows, local) && (local < world || !allows(e, AS_ROW_WISE)));
    if (e->plan->topology.has_links)
        offer(e, AS_DATA_PARALLEL, 1, world, was_replica || replica_may_pay(e));
}

static bool find_id_shares(struct enumerator *e, int span, struct as_block_shares *out,
                           struct as_error *err)
{
    const bool is_world = span == e->plan->ndevices;
    struct as_block_shares *shares = is_world ? &e->world_shares : &e->host_shares;
    bool *is_known = is_world ? &e->has_world_shares : &e->has_host_shares;
    if (!*is_known && !as_row_block_shares(e->space->problem->id_shares, e->table, span,
                                           &e->space->pool, shares, err))
        return false;
    *is_known = true;
    *out = *shares;
    return true;
}

static bool price_shard(const struct enumerator *e, const struct as_shard *shard,
                        struct as_shard_cost *cost, struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_payload payload = p->pricer->comm.payload(p->task, e->plan, shard);
    *cost = (struct as_shard_cost){
        .bytes = as_memory_total(as_shard_memory(p->task, e->plan, shard)),
        .ids = payload.ids,
        .values = payload.values,
    };
    return as_estimate_shard(p->pricer, e->plan, shard, &cost->ms, err);
}

/* Only the coldest and the hottest row block are priced, and the others lie on the line between.
 * Where the order of the rows is only assumed, the plan must hold whichever block is the hottest.
 */
static bool price_row_blocks(const struct enumerator *e, struct as_sharding_option *o,
                             struct as_shard shard, bool is_assumed, struct as_error *err)
{
    struct as_shard_cost cold, hot;
    double least = 1, most = 0;
    for (int i = 0; i < o->span; i++) {
        least = fmin(least, o->id_shares[i]);
        most = fmax(most, o->id_shares[i]);
    }
    least = is_assumed ? most : least;
    shard.id_share = least;
    if (!price_shard(e, &shard, &cold, err))
        return false;
    shard.id_share = most;
    if (!price_shard(e, &shard, &hot, err))
        return false;
    const double range = most > least ? most - least : 1;
    o->per_share = (struct as_shard_cost){.ms = (hot.ms - cold.ms) / range,
                                          .bytes = (hot.bytes - cold.bytes) / range,
                                          .ids = (hot.ids - cold.ids) / range};
    o->base = cold;
    o->base.ms -= least * o->per_share.ms;
    o->base.ids -= least * o->per_share.ids;
    if (hot.bytes > cold.bytes)
        o->base.bytes += ROUNDING_BYTES - floor(least * o->per_share.bytes);
    return true;
}

static bool price_option(struct enumerator *e, struct as_sharding_option *o, struct as_error *err)
{
    const struct as_task *task = e->space->problem->task;
    struct as_block_shares shares = {0};
    e->plan->sharding[e->table] = o->type;
    if (AS_TYPE(o->type) & AS_ROW_TYPES && !find_id_shares(e, o->span, &shares, err))
        return false;
    o->id_shares = shares.of_block;
    const struct as_shard first = as_option_shard(task, e->table, o, 0, 0, 0);
    const struct as_shard last = as_option_shard(task, e->table, o, 0, 0, o->span - 1);
    if (o->id_shares ? !price_row_blocks(e, o, first, shares.is_assumed, err)
                     : !price_shard(e, &first, &o->base, err))
        return false;
    o->common_bytes = o->blocks * (as_shard_common_bytes(task, e->plan, &first) +
                                   as_shard_common_bytes(task, e->plan, &last) * (o->span - 1));
    for (int i = 0; i < o->span; i++) {
        const struct as_shard_cost cost = as_option_cost(o, i);
        o->total.ms += o->blocks * cost.ms;
        o->total.bytes += o->blocks * cost.bytes;
        o->total.ids += o->blocks * cost.ids;
        o->total.values += o->blocks * cost.values;
        o->largest.ms = AS_MAX(o->largest.ms, cost.ms);
        o->largest.bytes = AS_MAX(o->largest.bytes, cost.bytes);
        o->largest.ids = AS_MAX(o->largest.ids, cost.ids);
        o->largest.values = AS_MAX(o->largest.values, cost.values);
    }
    return true;
}

static double need_of(const struct enumerator *e, const struct as_sharding_option *option)
{
    return option->largest.bytes + option->common_bytes + e->space->common_bytes;
}

/* Prices the options, and drops those with a shard that fits on no device. */
static bool keep_fitting(struct enumerator *e, double *least_need, struct as_error *err)
{
    size_t kept = 0;
    for (struct as_sharding_option *o = e->options; o < e->options + e->count; o++) {
        if (!price_option(e, o, err))
            return false;
        *least_need = fmin(*least_need, need_of(e, o));
        if (need_of(e, o) <= e->room)
            e->options[kept++] = *o;
    }
    e->count = kept;
    return true;
}

static bool refuse(const struct enumerator *e, double least_need, struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_label label = as_table_label(p->task, e->table);
    const bool is_stated = p->pricer->source == AS_COST_FROM_TABLES;
    const int largest = as_largest_device(e->plan);
    if (isinf(least_need))
        return as_fail(err, AS_BAD_INPUT, "%s may %s", label.text,
                       is_stated ? "not be table_wise, but a cost_ms is for a whole table"
                                 : "only be data_parallel, which --comm none leaves out");
    const char *otherwise = is_stated ? "drop cost_ms so that it can be split"
                            : p->rules[e->table].device >= 0 ? "lift its pin"
                            : p->task->tables[e->table].pooling == AS_MEAN
                                ? "pool it by sum, so that TorchRec can cut it by rows"
                            : p->rules[e->table].is_default ? "raise --ndevices"
                                                            : "allow more sharding types";
    return as_fail(err, AS_NO_FIT,
                   "%s needs %s on one device in the smallest form that it may take, but the most "
                   "room is %s; %s, or %s",
                   label.text, as_bytes(least_need).text, as_memory_limit_phrase(e->plan, largest).text,
                   as_raise_memory_phrase(e->plan, largest, least_need).text, otherwise);
}

/* Past the options that count, if the table's rule leaves it out only by default. */
static bool add_unasked_replica(struct enumerator *e, bool *has_one, struct as_error *err)
{
    const struct as_sharding_problem *p = e->space->problem;
    const struct as_table *table = &p->task->tables[e->table];
    struct as_sharding_option *replica = &e->options[e->count];
    if (!p->rules[e->table].is_default || allows(e, AS_DATA_PARALLEL) || p->origin ||
        !e->plan->topology.has_links || p->pricer->source == AS_COST_FROM_TABLES ||
        !replica_may_pay(e) || !as_torchrec_supports(table, AS_DATA_PARALLEL, table->dim))
        return true;
    *replica =
        (struct as_sharding_option){AS_DATA_PARALLEL, .blocks = 1, .span = e->plan->ndevices};
    if (!price_option(e, replica, err))
        return false;
    *has_one = need_of(e, replica) <= e->room;
    return true;
}

static bool enumerate(struct enumerator *e, struct as_option_list *out, struct as_error *err)
{
    double least_need = INFINITY;
    e->has_world_shares = e->has_host_shares = false;
    e->count = 0;
    for (e->strictness = USEFUL; e->count == 0; e->strictness++) {
        if (e->strictness > DEMANDED || (e->strictness == DEMANDED && isfinite(least_need)))
            return refuse(e, least_need, err);
        offer_all(e);
        if (!keep_fitting(e, &least_need, err))
            return false;
    }
    if (!add_unasked_replica(e, &out->has_unasked_replica, err))
        return false;
    const size_t stored = e->count + out->has_unasked_replica;
    if (!AS_POOL_NEW(&e->space->pool, out->items, stored, err))
        return false;
    memcpy(out->items, e->options, stored * sizeof *out->items);
    out->count = e->count;
    e->space->has_choices |= stored > 1;
    for (const struct as_sharding_option *o = out->items; o < out->items + stored; o++) {
        out->most_blocks = AS_MAX(out->most_blocks, o->blocks);
        e->space->most_shards = AS_MAX(e->space->most_shards, as_option_shards(o));
    }
    return true;
}

/* Where even the leanest options are too much, there is nothing to search for. */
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
        s->least_bytes += own;
        need += with_common;
    }
    return as_check_total_memory(s->plan, need, err);
}

static bool can_whole_be_column_wise(const struct as_sharding_problem *p, const struct as_plan *plan)
{
    for (size_t t = 0; t < p->task->ntables; t++)
        if (p->rules[t].types & AS_TYPE(AS_TABLE_WISE) &&
            !(p->rules[t].types & AS_TYPE(AS_COLUMN_WISE)))
            return false;
    return plan->topology.has_links && p->pricer->source != AS_COST_FROM_TABLES;
}

bool as_search_space_create(struct as_search_space *space, const struct as_sharding_problem *problem,
                            struct as_plan *plan, struct as_error *err)
{
    struct enumerator *e;
    *space = (struct as_search_space){
        .problem = problem,
        .plan = plan,
        .common_bytes = as_task_common_bytes(problem->task, plan),
        .is_whole_column_wise = can_whole_be_column_wise(problem, plan),
    };
    if (!AS_POOL_NEW(&space->pool, space->tables, problem->task->ntables, err) ||
        !AS_POOL_NEW(&space->pool, e, 1, err))
        return false;
    e->space = space;
    e->plan = plan;
    e->room = (double)plan->capacity[AS_HBM][as_largest_device(plan)];
    for (; e->table < problem->task->ntables; e->table++)
        if (!enumerate(e, &space->tables[e->table], err))
            return false;
    return check_total(space, err);
}

void as_search_space_free(struct as_search_space *space)
{
    as_pool_clear(&space->pool);
}
