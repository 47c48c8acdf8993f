/* NeuroShard's search (MLSys 2023): a beam search over which pieces to halve by columns, in which
 * each candidate is laid greedily under eleven limits on a device's total width. Its learned
 * communication models are replaced by the topology's. */
#include "sharding/planner/algorithm.h"

#include "sharding/plan/memory_limit.h"
#include "sharding/plan/output_size.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 10, BEAM = 3, CANDIDATES = 10, FACTORS = 11 };

struct piece {
    struct as_shard shard;
    double ms, bytes, width; /* alone on a device */
    double common_bytes;
    struct as_payload payload;
    uint64_t key;
};

/* The pieces after some splits. Each split halves one in place, and appends the other half. */
struct candidate {
    struct piece *pieces;
    size_t count;
    double cost;
    uint64_t key; /* the same whatever the order of the splits */
};

struct load {
    double ms, bytes, width;
    struct as_payload payload;
    uint64_t key;
};

struct beam {
    const struct as_sharding_problem *problem;
    struct as_plan *plan; /* the best so far, if `cost` is finite */
    double cost;
    double common_bytes; /* on every device, whatever is cut */

    struct as_plan alone; /* one device, to price a load on */
    struct as_index known;
    double *known_ms;
    size_t room;

    struct load *loads;
    uint32_t *order;
    struct as_prediction forecast;
    struct as_pool pool;
};

/* The cost of what `device` holds, among the first `laid` pieces in order. Most loads recur. */
static bool price_load(struct beam *b, const struct candidate *c, size_t laid, int device,
                       struct as_error *err)
{
    struct load *load = &b->loads[device];
    const size_t before = b->known.count;
    double *known = as_grow(b->known_ms, &b->room, before + 1, sizeof *known, err);
    uint32_t number;
    if (!known)
        return false;
    b->known_ms = known;
    if (!as_index_put(&b->known, as_mix(load->key), &number, err))
        return false;
    if (number == before) {
        b->alone.nshards = 0;
        for (size_t i = 0; i < laid; i++) {
            struct as_shard shard = c->pieces[b->order[i]].shard;
            if (shard.device == device)
                b->alone.shards[b->alone.nshards++] =
                    (struct as_shard){shard.table, 0, shard.rows, shard.cols};
        }
        if (!as_estimate_plan(b->problem->pricer, &b->alone, &b->pool, &b->forecast, err))
            return false;
        known[number] = *b->forecast.compute_ms;
    }
    load->ms = known[number] / as_device_speed(&b->plan->topology, device);
    return true;
}

static int choose_device(const struct beam *b, const struct piece *piece, double most_width)
{
    int choice = -1;
    for (int d = 0; d < b->plan->ndevices; d++) {
        const struct load *load = &b->loads[d], *best = &b->loads[AS_MAX(choice, 0)];
        if (load->bytes + piece->bytes <= (double)b->plan->capacity[AS_HBM][d] &&
            load->width + piece->width <= most_width &&
            (choice < 0 || load->ms < best->ms ||
             (load->ms == best->ms && load->bytes < best->bytes)))
            choice = d;
    }
    return choice;
}

/* The critical path. All pieces travel in the same all-to-alls. */
static double step_ms(const struct beam *b)
{
    const struct as_comm_model *comm = &b->problem->pricer->comm;
    struct as_payload most = {0};
    double ms = 0;
    for (const struct load *load = b->loads; load < b->loads + b->plan->ndevices; load++) {
        ms = fmax(ms, load->ms);
        most.ids = fmax(most.ids, load->payload.ids);
        most.values = fmax(most.values, load->payload.values);
    }
    for (enum as_comm_phase p = 0; b->plan->topology.has_links && p < AS_COMM_PHASES; p++)
        ms += comm->phase_ms(comm, b->plan, AS_COLUMN_WISE, p,
                             p == AS_PHASE_IDS ? most.ids : most.values);
    return ms;
}

/* Lowers the candidate's cost to this laying's, if all pieces find room. */
static bool lay(struct beam *b, struct candidate *c, double most_width, struct as_error *err)
{
    double common_bytes = b->common_bytes;
    for (size_t i = 0; i < c->count; i++)
        common_bytes += c->pieces[i].common_bytes;
    for (int d = 0; d < b->plan->ndevices; d++) {
        b->loads[d] = (struct load){.bytes = common_bytes};
        if (common_bytes > (double)b->plan->capacity[AS_HBM][d])
            return true;
    }
    for (size_t i = 0; i < c->count; i++) {
        struct piece *piece = &c->pieces[b->order[i]];
        if ((piece->shard.device = choose_device(b, piece, most_width)) < 0)
            return true;
        struct load *load = &b->loads[piece->shard.device];
        load->bytes += piece->bytes;
        load->width += piece->width;
        load->payload.ids += piece->payload.ids;
        load->payload.values += piece->payload.values;
        load->key += piece->key;
        if (!price_load(b, c, i + 1, piece->shard.device, err))
            return false;
    }
    const double cost = step_ms(b);
    c->cost = fmin(c->cost, cost);
    if (cost < b->cost) {
        b->cost = cost;
        for (b->plan->nshards = 0; b->plan->nshards < c->count; b->plan->nshards++)
            b->plan->shards[b->plan->nshards] = c->pieces[b->plan->nshards].shard;
    }
    return true;
}

struct ranking {
    const struct piece *pieces;
    bool by_size;
};

/* The most first, and of equals the later. */
static int by_rank(const void *left, const void *right, void *context)
{
    const struct ranking *r = context;
    const uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
    const double a = r->by_size ? r->pieces[i].bytes : r->pieces[i].ms;
    const double b = r->by_size ? r->pieces[j].bytes : r->pieces[j].ms;
    return a != b ? AS_ORDER(b, a) : AS_ORDER(j, i);
}

static void rank(const struct candidate *c, bool by_size, uint32_t *order)
{
    for (uint32_t i = 0; i < c->count; i++)
        order[i] = i;
    qsort_r(order, c->count, sizeof *order, by_rank, &(struct ranking){c->pieces, by_size});
}

static bool search_grid(struct beam *b, struct candidate *c, struct as_error *err)
{
    double width = 0;
    for (size_t i = 0; i < c->count; i++)
        width += c->pieces[i].width;
    rank(c, false, b->order);
    c->cost = INFINITY;
    for (int f = 0; f < FACTORS; f++)
        if (!lay(b, c, (1 + 0.5 * f / (FACTORS - 1)) * width / b->plan->ndevices, err))
            return false;
    return true;
}

static bool make_piece(struct beam *b, struct as_shard shard, struct piece *piece,
                       struct as_error *err)
{
    const struct as_task *task = b->problem->task;
    const int64_t cols = as_range_size(shard.cols);
    *piece = (struct piece){shard,
                            .payload = b->problem->pricer->comm.payload(task, b->plan, &shard),
                            .common_bytes = as_shard_common_bytes(task, b->plan, &shard),
                            .bytes = as_memory_total(as_shard_memory(task, b->plan, &shard)),
                            .width = as_shard_output_size(task, &shard, 1).values,
                            .key = as_hash(shard.table, (uint64_t)cols)};
    return as_estimate_shard(b->problem->pricer, b->plan, &shard, &piece->ms, err);
}

static bool may_halve(const struct beam *b, const struct piece *piece)
{
    return as_range_size(piece->shard.cols) % 8 == 0 &&
           b->problem->pricer->source != AS_COST_FROM_TABLES &&
           b->problem->rules[piece->shard.table].device < 0 &&
           b->problem->rules[piece->shard.table].types & AS_TYPE(AS_COLUMN_WISE);
}

/* Appends to `next` the parent with one more split, unless that is there already. */
static bool extend(struct beam *b, const struct candidate *parent, size_t which,
                   struct candidate *next, size_t *count, struct as_error *err)
{
    struct candidate *c = &next[*count];
    struct as_shard left = parent->pieces[which].shard, right = left;
    left.cols.end = right.cols.first = (left.cols.first + left.cols.end) / 2;
    c->key = parent->key + parent->pieces[which].key;
    for (size_t i = 0; i < *count; i++)
        if (next[i].key == c->key)
            return true;
    ++*count;
    c->count = parent->count + 1;
    memcpy(c->pieces, parent->pieces, parent->count * sizeof *c->pieces);
    return make_piece(b, left, &c->pieces[which], err) &&
           make_piece(b, right, &c->pieces[parent->count], err) && search_grid(b, c, err);
}

static bool extend_all(struct beam *b, const struct candidate *parent, struct candidate *next,
                       size_t *count, struct as_error *err)
{
    for (int by_size = 1; by_size >= 0; by_size--) {
        uint32_t top[CANDIDATES];
        const size_t ntop = AS_MIN(parent->count, CANDIDATES);
        rank(parent, by_size, b->order);
        memcpy(top, b->order, ntop * sizeof *top);
        for (size_t i = 0; i < ntop; i++)
            if (may_halve(b, &parent->pieces[top[i]]) &&
                !extend(b, parent, top[i], next, count, err))
                return false;
    }
    return true;
}

/* Swaps the cheapest into the beam, the first of equals first, and says how many there are. */
static size_t keep_best(struct candidate *kept, struct candidate *next, size_t count)
{
    size_t nkept = 0;
    for (; nkept < BEAM && count > 0; nkept++) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            best = next[i].cost < next[best].cost ? i : best;
        const struct candidate spare = kept[nkept];
        kept[nkept] = next[best];
        memmove(next + best, next + best + 1, (--count - best) * sizeof *next);
        next[count] = spare;
    }
    return nkept;
}

static bool search_beam(struct beam *b, struct as_error *err)
{
    const struct as_task *task = b->problem->task;
    const size_t most = task->ntables + ROUNDS;
    struct candidate all[BEAM + BEAM * 2 * CANDIDATES] = {0}, *next = all + BEAM;
    bool ok = true;
    for (size_t i = 0; ok && i < AS_COUNT(all); i++)
        ok = AS_POOL_NEW(&b->pool, all[i].pieces, most, err);
    for (; ok && all->count < task->ntables; all->count++)
        ok = make_piece(b, b->plan->shards[all->count], &all->pieces[all->count], err);
    ok = ok && AS_POOL_NEW(&b->plan->pool, b->plan->shards, most, err) && search_grid(b, all, err);
    for (size_t round = 0, nkept = 1; ok && round < ROUNDS; round++) {
        size_t count = 0;
        for (size_t k = 0; ok && k < nkept; k++)
            ok = extend_all(b, &all[k], next, &count, err);
        nkept = keep_best(all, next, count);
    }
    return ok;
}

/* As column_wise, whole tables travel with the cut ones. */
static void share_all_to_all(const struct as_sharding_problem *problem, struct as_plan *plan)
{
    for (size_t t = 0; t < problem->task->ntables; t++)
        if (problem->rules[t].types & AS_TYPE(AS_COLUMN_WISE))
            plan->sharding[t] = AS_COLUMN_WISE;
}

static bool place(struct as_planner *planner, struct as_plan_attempt *attempt,
                  struct as_sharding_problem *problem, struct as_error *err)
{
    (void)planner;
    struct as_plan *plan = &attempt->plan;
    const size_t most = problem->task->ntables + ROUNDS;
    struct beam b = {problem, plan, INFINITY, as_task_common_bytes(problem->task, plan)};
    bool ok =
        as_plan_table_wise(&b.alone, problem->task, 1, 0, err) &&
        AS_POOL_NEW(&b.pool, b.alone.shards, most, err) &&
        AS_POOL_NEW(&b.pool, b.order, most, err) &&
        AS_POOL_NEW(&b.pool, b.loads, plan->ndevices, err) && search_beam(&b, err) &&
        (isfinite(b.cost) ||
         as_fail(err, AS_NO_FIT,
                 "no plan keeps within both the caps%s and its limit of 1.5 times the mean on a "
                 "device's total width; raise --max-memory, lower --ndevices, or try --alg search",
                 as_reserve_phrase(plan).text));
    for (size_t i = problem->task->ntables; ok && i < plan->nshards; i++)
        plan->sharding[plan->shards[i].table] = AS_COLUMN_WISE;
    if (ok && plan->nshards > problem->task->ntables && plan->topology.has_links)
        share_all_to_all(problem, plan);
    as_plan_free(&b.alone);
    as_index_free(&b.known);
    free(b.known_ms);
    as_pool_clear(&b.pool);
    return ok;
}

const struct as_algorithm as_algorithm_neuroshard = {
    .name = "neuroshard",
    .summary = "a beam search over column splits",
    .uses_costs = true,
    .place = place,
};
