/* --alg neuroshard: NeuroShard's search (MLSys 2023). A beam search chooses which shards to halve
 * by columns. Each candidate is placed greedily under a grid of eleven limits on a device's total
 * dim. The topology's communication model replaces the paper's learned ones. */
#include "sharding/planner/algorithm.h"

#include "sharding/plan/memory_limit.h"
#include "sharding/plan/output_size.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 10, BEAM = 3, CANDIDATES = 10, GRID_POINTS = 11 };

struct beam_shard {
    struct as_shard shard;
    double ms, bytes, width; /* alone on a device */
    double common_bytes;
    struct as_payload payload;
    uint64_t key;
};

/* The shards after some splits. Each split halves one shard in place and appends the other half. */
struct beam_candidate {
    struct beam_shard *shards;
    size_t count;
    double cost;
    uint64_t key; /* the same whatever the order of the splits */
};

struct beam_load {
    double ms, bytes, width;
    struct as_payload payload;
    uint64_t key;
};

struct beam {
    const struct as_sharding_problem *problem;
    struct as_plan *plan; /* the best so far, if `cost` is finite */
    double cost;
    double common_bytes; /* on every device, however the tables are split */

    struct as_plan one_device;  /* scratch for estimating a load */
    struct as_hash_index cache; /* from a load's key to its position in cached_ms */
    double *cached_ms;
    size_t cache_capacity;

    struct beam_load *loads;
    uint32_t *order;
    struct as_prediction prediction;
    struct as_mem_arena arena;
};

/* Estimates the compute time of `device` once the first `nplaced` shards in b->order are placed.
 * Most loads recur, so the estimates are cached. */
static bool estimate_load(struct beam *b, const struct beam_candidate *c, size_t nplaced,
                          int device, struct as_error *err)
{
    struct beam_load *load = &b->loads[device];
    const size_t before = b->cache.count;
    uint32_t number;
    if (!AS_GROW(b->cached_ms, b->cache_capacity, before + 1, err) ||
        !as_hash_index_put(&b->cache, as_mix(load->key), &number, err))
        return false;
    if (number == before) {
        b->one_device.nshards = 0;
        for (size_t i = 0; i < nplaced; i++) {
            struct as_shard shard = c->shards[b->order[i]].shard;
            if (shard.device == device)
                b->one_device.shards[b->one_device.nshards++] =
                    (struct as_shard){.table = shard.table, .rows = shard.rows, .cols = shard.cols};
        }
        if (!as_estimate_plan(b->problem->estimator, &b->one_device, &b->arena, &b->prediction,
                              err))
            return false;
        b->cached_ms[number] = *b->prediction.compute_ms;
    }
    load->ms = b->cached_ms[number] / as_device_speed(&b->plan->topology, device);
    return true;
}

static int choose_device(const struct beam *b, const struct beam_shard *item, double max_width)
{
    int choice = -1;
    for (int d = 0; d < b->plan->ndevices; d++) {
        const struct beam_load *load = &b->loads[d], *best = &b->loads[AS_MAX(choice, 0)];
        const bool fits = load->bytes + item->bytes <= (double)b->plan->capacity[AS_HBM][d] &&
                          load->width + item->width <= max_width;
        const bool is_lighter =
            load->ms < best->ms || (load->ms == best->ms && load->bytes < best->bytes);
        if (fits && (choice < 0 || is_lighter))
            choice = d;
    }
    return choice;
}

/* The step time of the current loads. All shards share the same all-to-alls. */
static double step_ms(const struct beam *b)
{
    const struct as_comm_model *comm = &b->problem->estimator->comm;
    const struct as_exchange exchange = as_exchange_of(b->problem->task->tables, AS_COLUMN_WISE);
    struct as_payload largest = {0};
    double ms = 0;
    for (const struct beam_load *load = b->loads; load < b->loads + b->plan->ndevices; load++) {
        ms = fmax(ms, load->ms);
        largest.ids = fmax(largest.ids, load->payload.ids);
        largest.values = fmax(largest.values, load->payload.values);
        largest.gradients = fmax(largest.gradients, load->payload.gradients);
    }
    for (enum as_comm_phase p = 0; b->plan->topology.has_links && p < AS_COMM_PHASES; p++)
        ms += as_phase_ms(comm, b->plan, exchange, p, as_payload_bytes(largest, p));
    return ms;
}

/* Places the shards greedily under one limit on a device's total dim. If all of them fit, this may
 * lower the candidate's cost and replace the best plan. */
static bool place_greedily(struct beam *b, struct beam_candidate *c, double max_width,
                           struct as_error *err)
{
    double common_bytes = b->common_bytes;
    for (size_t i = 0; i < c->count; i++)
        common_bytes += c->shards[i].common_bytes;
    for (int d = 0; d < b->plan->ndevices; d++) {
        b->loads[d] = (struct beam_load){.bytes = common_bytes};
        if (common_bytes > (double)b->plan->capacity[AS_HBM][d])
            return true;
    }
    for (size_t i = 0; i < c->count; i++) {
        struct beam_shard *item = &c->shards[b->order[i]];
        if ((item->shard.device = choose_device(b, item, max_width)) < 0)
            return true;
        struct beam_load *load = &b->loads[item->shard.device];
        load->bytes += item->bytes;
        load->width += item->width;
        load->payload.ids += item->payload.ids;
        load->payload.values += item->payload.values;
        load->payload.gradients += item->payload.gradients;
        load->key += item->key;
        if (!estimate_load(b, c, i + 1, item->shard.device, err))
            return false;
    }
    const double cost = step_ms(b);
    c->cost = fmin(c->cost, cost);
    if (cost < b->cost) {
        b->cost = cost;
        for (b->plan->nshards = 0; b->plan->nshards < c->count; b->plan->nshards++)
            b->plan->shards[b->plan->nshards] = c->shards[b->plan->nshards].shard;
    }
    return true;
}

struct beam_order {
    const struct beam_shard *shards;
    bool by_size;
};

/* Decreasing size or time; the later shard wins a tie. */
static int compare_shards(const void *left, const void *right, void *context)
{
    const struct beam_order *r = context;
    const uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
    const double a = r->by_size ? r->shards[i].bytes : r->shards[i].ms;
    const double b = r->by_size ? r->shards[j].bytes : r->shards[j].ms;
    return a != b ? AS_COMPARE(b, a) : AS_COMPARE(j, i);
}

static void sort_shards(const struct beam_candidate *c, bool by_size, uint32_t *order)
{
    for (uint32_t i = 0; i < c->count; i++)
        order[i] = i;
    qsort_r(order, c->count, sizeof *order, compare_shards,
            &(struct beam_order){.shards = c->shards, .by_size = by_size});
}

static bool search_grid(struct beam *b, struct beam_candidate *c, struct as_error *err)
{
    double width = 0;
    for (size_t i = 0; i < c->count; i++)
        width += c->shards[i].width;
    sort_shards(c, false, b->order);
    c->cost = INFINITY;
    for (int f = 0; f < GRID_POINTS; f++)
        if (!place_greedily(b, c, (1 + 0.5 * f / (GRID_POINTS - 1)) * width / b->plan->ndevices,
                            err))
            return false;
    return true;
}

static bool estimate_shard(struct beam *b, struct as_shard shard, struct beam_shard *item,
                           struct as_error *err)
{
    const struct as_task *task = b->problem->task;
    const int64_t cols = as_range_size(shard.cols);
    *item =
        (struct beam_shard){.shard = shard,
                            .payload = b->problem->estimator->comm.payload(task, b->plan, &shard),
                            .common_bytes = as_shard_common_bytes(task, b->plan, &shard),
                            .bytes = as_memory_total(as_shard_memory(task, b->plan, &shard)),
                            .width = as_shard_output_size(task, &shard, 1).values,
                            .key = as_hash(shard.table, (uint64_t)cols)};
    return as_estimate_shard(b->problem->estimator, b->plan, &shard, &item->ms, err);
}

static bool can_halve(const struct beam *b, const struct beam_shard *item)
{
    const struct as_constraints *allowed = &b->problem->constraints[item->shard.table];
    if (b->problem->estimator->source == AS_COST_FROM_TABLES || allowed->device >= 0)
        return false;
    return allowed->types & AS_TYPE(AS_COLUMN_WISE) && as_range_size(item->shard.cols) % 8 == 0;
}

/* Appends to `next` the parent with one more split, unless that is there already. */
static bool extend(struct beam *b, const struct beam_candidate *parent, size_t which,
                   struct beam_candidate *next, size_t *count, struct as_error *err)
{
    struct beam_candidate *c = &next[*count];
    struct as_shard left = parent->shards[which].shard, right = left;
    left.cols.end = right.cols.first = (left.cols.first + left.cols.end) / 2;
    c->key = parent->key + parent->shards[which].key;
    for (size_t i = 0; i < *count; i++)
        if (next[i].key == c->key)
            return true;
    ++*count;
    c->count = parent->count + 1;
    memcpy(c->shards, parent->shards, parent->count * sizeof *c->shards);
    return estimate_shard(b, left, &c->shards[which], err) &&
           estimate_shard(b, right, &c->shards[parent->count], err) && search_grid(b, c, err);
}

static bool extend_all(struct beam *b, const struct beam_candidate *parent,
                       struct beam_candidate *next, size_t *count, struct as_error *err)
{
    for (int by_size = 1; by_size >= 0; by_size--) {
        uint32_t top[CANDIDATES];
        const size_t ntop = AS_MIN(parent->count, CANDIDATES);
        sort_shards(parent, by_size, b->order);
        memcpy(top, b->order, ntop * sizeof *top);
        for (size_t i = 0; i < ntop; i++)
            if (can_halve(b, &parent->shards[top[i]]) &&
                !extend(b, parent, top[i], next, count, err))
                return false;
    }
    return true;
}

/* Swaps the cheapest candidates into the beam and returns their number. The earlier wins a tie. */
static size_t keep_best(struct beam_candidate *kept, struct beam_candidate *next, size_t count)
{
    size_t nkept = 0;
    for (; nkept < BEAM && count > 0; nkept++) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            best = next[i].cost < next[best].cost ? i : best;
        const struct beam_candidate spare = kept[nkept];
        kept[nkept] = next[best];
        memmove(next + best, next + best + 1, (--count - best) * sizeof *next);
        next[count] = spare;
    }
    return nkept;
}

static bool search_beam(struct beam *b, struct as_error *err)
{
    const struct as_task *task = b->problem->task;
    const size_t max_shards = task->ntables + ROUNDS;
    struct beam_candidate all[BEAM + BEAM * 2 * CANDIDATES] = {0}, *next = all + BEAM;
    bool ok = true;
    for (size_t i = 0; ok && i < AS_COUNT(all); i++)
        ok = AS_ARENA_NEW(&b->arena, all[i].shards, max_shards, err);
    for (; ok && all->count < task->ntables; all->count++)
        ok = estimate_shard(b, b->plan->shards[all->count], &all->shards[all->count], err);
    ok = ok && AS_ARENA_NEW(&b->plan->arena, b->plan->shards, max_shards, err) &&
         search_grid(b, all, err);
    for (size_t round = 0, nkept = 1; ok && round < ROUNDS; round++) {
        size_t count = 0;
        for (size_t k = 0; ok && k < nkept; k++)
            ok = extend_all(b, &all[k], next, &count, err);
        nkept = keep_best(all, next, count);
    }
    return ok;
}

/* Marks whole tables as column_wise too, so that they share the split tables' all-to-all. */
static void share_all_to_all(const struct as_sharding_problem *problem, struct as_plan *plan)
{
    for (size_t t = 0; t < problem->task->ntables; t++)
        if (problem->constraints[t].types & AS_TYPE(AS_COLUMN_WISE))
            plan->sharding[t] = AS_COLUMN_WISE;
}

static bool place(struct as_planner *planner, struct as_plan_attempt *attempt,
                  struct as_sharding_problem *problem, struct as_error *err)
{
    (void)planner;
    struct as_plan *plan = &attempt->plan;
    const size_t max_shards = problem->task->ntables + ROUNDS;
    struct beam b = {.problem = problem,
                     .plan = plan,
                     .cost = INFINITY,
                     .common_bytes = as_task_common_bytes(problem->task, plan)};
    bool ok = as_plan_table_wise(&b.one_device, problem->task, 1, 0, err) &&
              AS_ARENA_NEW(&b.arena, b.one_device.shards, max_shards, err) &&
              AS_ARENA_NEW(&b.arena, b.order, max_shards, err) &&
              AS_ARENA_NEW(&b.arena, b.loads, plan->ndevices, err);
    ok = ok && search_beam(&b, err);
    if (ok && !isfinite(b.cost))
        ok = as_fail(err, AS_NO_FIT,
                     "no plan keeps within both the memory limits%s and 1.5 times the mean total "
                     "dim per device; raise --max-memory, lower --ndevices, or try --alg search",
                     as_reserve_phrase(plan).text);
    for (size_t i = problem->task->ntables; ok && i < plan->nshards; i++)
        plan->sharding[plan->shards[i].table] = AS_COLUMN_WISE;
    if (ok && plan->nshards > problem->task->ntables && plan->topology.has_links)
        share_all_to_all(problem, plan);
    as_plan_free(&b.one_device);
    as_hash_index_free(&b.cache);
    free(b.cached_ms);
    as_mem_arena_clear(&b.arena);
    return ok;
}

const struct as_algorithm as_algorithm_neuroshard = {
    .name = "neuroshard",
    .summary = "a beam search over column splits",
    .uses_costs = true,
    .place = place,
};
