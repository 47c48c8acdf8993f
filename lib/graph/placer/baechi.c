#include "graph/placer/methods.h"

#include "core/hash_index.h"
#include "core/random.h"
#include "graph/placer/feasibility.h"

#include <stdlib.h>

const char *const as_baechi_method_names[] = {"m_topo", "m_topo_nonuniform", "m_etf", "m_etf_reserve",
                                       "m_sct",  "m_sct_reserve",     NULL};
const char *const as_placer_type_names[] = {"default", "fusion", "colocation", NULL};

enum {
    MOST_PASSES = 16,
    MOST_REGROUPINGS = 3,
    SURVEY_OPS = 12000, /* ops times passes, for each of the many runs that start a search */
};

/* What all runs on a graph share. */
struct bench {
    const struct as_place_problem *placing;
    struct as_simulation sim;
    int64_t *budgets;      /* for each device */
    int32_t *favourite_of; /* for each node */
    int most_passes;
    struct as_mem_arena pool;
};

static bool open_bench(struct bench *b, const struct as_place_problem *placing, int most_passes,
                       struct as_error *err)
{
    *b = (struct bench){placing, .most_passes = most_passes};
    return as_simulation_create(&b->sim, placing->graph, placing->devices, placing->simulator,
                                err) &&
           AS_ARENA_NEW(&b->pool, b->budgets, placing->devices->count, err) &&
           AS_ARENA_NEW(&b->pool, b->favourite_of, placing->graph->nops, err);
}

static void close_bench(struct bench *b)
{
    as_simulation_free(&b->sim);
    as_mem_arena_clear(&b->pool);
}

static bool needs_favourites(enum as_baechi_method method)
{
    return method == AS_M_SCT || method == AS_M_SCT_RESERVE;
}

static bool reserves(enum as_baechi_method method)
{
    return method == AS_M_ETF_RESERVE || method == AS_M_SCT_RESERVE;
}

static bool run_pass(const struct bench *b, struct as_memory_tracker *ledger, enum as_baechi_method method,
                     double stretch, struct as_error *err)
{
    if (method == AS_M_TOPO || method == AS_M_TOPO_NONUNIFORM)
        return as_m_topo(ledger, method == AS_M_TOPO ? stretch : INFINITY, err);
    return as_list_schedule(ledger, needs_favourites(method) ? b->favourite_of : NULL, err);
}

/* A device that overflowed will take that much less than it did. The last one takes whatever m-TOPO
 * has left, so it is relieved by larger shares for the others. */
static void set_aside(struct bench *b, const struct as_memory_tracker *ledger, double *stretch)
{
    const struct as_devices *devices = b->placing->devices;
    for (int32_t d = 0; d < devices->count; d++) {
        const int64_t excess = b->sim.peak_bytes[d] - devices->limits[d];
        if (excess <= 0)
            continue;
        const int64_t taken = AS_MIN(b->budgets[d], ledger->accounts[d].admitted);
        b->budgets[d] = taken - AS_MIN(excess, taken / 4 + 1);
        if (d == devices->count - 1)
            *stretch *= *stretch < 1.1 ? 1.125 : *stretch;
    }
}

/* Passes until the simulator finds that one fits. A failure tells of the one that came nearest. */
static bool run_method(struct bench *b, const struct as_nodes *nodes, enum as_baechi_method method,
                       int32_t *device_of, struct as_error *err)
{
    const struct as_place_problem *placing = b->placing;
    int64_t least_excess = INT64_MAX;
    double stretch = 1;
    bool ok = true;
    for (int32_t d = 0; d < placing->devices->count; d++)
        b->budgets[d] = as_device_limit(placing->devices, d);
    for (int pass = 0; ok && least_excess > 0 && pass < b->most_passes; pass++) {
        struct as_memory_tracker ledger;
        ok = as_tracker_create(&ledger, placing, nodes, b->budgets, reserves(method), err) &&
             run_pass(b, &ledger, method, stretch, err);
        for (int32_t v = 0; ok && v < placing->graph->nops; v++)
            device_of[v] = as_tracker_device(&ledger, nodes->parts.of[v]);
        if (!placing->devices->limits) {
            least_excess = 0;
        } else if (ok) {
            as_simulate(&b->sim, device_of);
            if (as_simulation_excess(&b->sim) < least_excess) {
                least_excess = as_simulation_excess(&b->sim);
                as_simulation_fits(&b->sim, device_of, err);
            }
            set_aside(b, &ledger, &stretch);
        }
        as_tracker_free(&ledger);
    }
    return ok && (least_excess == 0 || as_fail_at(err, "%s gave up", as_baechi_method_names[method]));
}

static bool place_groups(struct bench *b, const struct as_groups *groups,
                         const struct as_baechi_options *options, int32_t *device_of,
                         struct as_baechi_stats *facts, struct as_error *err)
{
    struct as_nodes nodes;
    bool ok = as_nodes_create(&nodes, b->placing->graph, groups, options, err);
    *facts = (struct as_baechi_stats){groups->count, nodes.parts.count, NAN};
    ok = ok &&
         (!needs_favourites(options->method) ||
          as_sct_lp_solve(nodes.graph, b->placing->devices, options->sct_threshold,
                             b->favourite_of, &facts->lp_objective_us, err)) &&
         run_method(b, &nodes, options->method, device_of, err);
    as_nodes_free(&nodes);
    return ok;
}

/* Groups that each nearly fill a device pack badly, so coplace is asked for smaller ones. */
static bool place_smaller_groups(struct bench *b, int32_t ngroups,
                                 const struct as_baechi_options *options, int32_t *device_of,
                                 struct as_baechi_stats *facts, struct as_error *err)
{
    int64_t bound = as_largest_limit(b->placing->devices);
    for (int i = 0; i < MOST_REGROUPINGS && err->code == AS_NO_FIT; i++) {
        struct as_groups groups;
        bound /= 4;
        if (!as_coplace(b->placing->graph, bound, &groups, &b->pool, err))
            return false;
        if (groups.count == ngroups)
            continue;
        ngroups = groups.count;
        if (place_groups(b, &groups, options, device_of, facts, err)) {
            as_warn(b->placing->observer, "%s fits only with coplace's groups kept within %s",
                      as_baechi_method_names[options->method], as_bytes((double)bound).text);
            return true;
        }
    }
    return false;
}

bool as_baechi_place(const struct as_place_problem *placing, const struct as_baechi_options *options,
                     int32_t *device_of, struct as_baechi_stats *facts, struct as_error *err)
{
    struct bench b;
    struct as_groups groups;
    *facts = (struct as_baechi_stats){.lp_objective_us = NAN};
    const bool ok = open_bench(&b, placing, MOST_PASSES, err) && as_check_feasible(placing, err) &&
                    as_grouper_run(placing, options->grouper, &groups, &b.pool, err) &&
                    (place_groups(&b, &groups, options, device_of, facts, err) ||
                     (options->grouper == AS_GROUPER_COPLACE &&
                      place_smaller_groups(&b, groups.count, options, device_of, facts, err)));
    close_bench(&b);
    return ok;
}

/* Every method on every kind of node, each distinct thing once. Sets of methods are bit masks. */
enum { MOST_KINDS = (AS_PLACER_COLOCATION + 1) * (2 + MOST_REGROUPINGS) };
struct survey {
    struct bench bench;
    int32_t most_lp_nodes;
    as_placement_callback *sink;
    void *context;
    int32_t *device_of;
    struct as_hash_index kinds, given; /* hashes of nodes with groups and ranks, and of placements */
    unsigned tried[MOST_KINDS], unfit[MOST_KINDS];
    uint64_t solved; /* the hash of the nodes that the bench has favourites for */
};

static uint64_t hash_ints(const int32_t *ints, int32_t count)
{
    return as_hash_bytes(ints, (size_t)count * sizeof *ints);
}

/* A program that CLP cannot solve only loses its starts, but a missing CLP is an error. */
static bool solve_once(struct survey *s, const struct as_nodes *nodes, uint64_t parts,
                       struct as_error *err)
{
    double objective_us;
    if (s->solved == parts || nodes->parts.count > s->most_lp_nodes)
        return true;
    const bool ok = as_sct_lp_solve(nodes->graph, s->bench.placing->devices, AS_SCT_THRESHOLD,
                                       s->bench.favourite_of, &objective_us, err);
    s->solved = ok ? parts : 0;
    return ok || err->code != AS_DEVICE;
}

static bool survey_method(struct survey *s, const struct as_nodes *nodes, enum as_baechi_method method,
                          unsigned *unfit, struct as_error *err)
{
    const size_t count = s->given.count;
    uint32_t number;
    if (!run_method(&s->bench, nodes, method, s->device_of, err)) {
        *unfit |= 1U << method;
        return err->code == AS_NO_FIT;
    }
    if (!as_hash_index_put(&s->given, hash_ints(s->device_of, s->bench.placing->graph->nops), &number,
                      err))
        return false;
    if (number == count)
        s->sink(s->context, s->device_of);
    return true;
}

/* Leaves in *methods those that found no fit. */
static bool survey_nodes(struct survey *s, const struct as_nodes *nodes, unsigned *methods,
                         struct as_error *err)
{
    const uint64_t parts = hash_ints(nodes->parts.of, s->bench.placing->graph->nops);
    const uint64_t groups = hash_ints(nodes->groups.of, nodes->parts.count);
    const uint64_t ranks = hash_ints(nodes->rank_of, nodes->parts.count);
    uint32_t kind;
    if (!as_hash_index_put(&s->kinds, as_hash(as_hash(parts, groups), ranks), &kind, err))
        return false;
    for (enum as_baechi_method method = 0; method < AS_BAECHI_METHODS; method++) {
        if (!(*methods & ~s->tried[kind] & 1U << method))
            continue;
        if (needs_favourites(method) && !solve_once(s, nodes, parts, err))
            return false;
        if ((!needs_favourites(method) || s->solved == parts) &&
            !survey_method(s, nodes, method, &s->unfit[kind], err))
            return false;
    }
    s->tried[kind] |= *methods;
    *methods &= s->unfit[kind];
    return true;
}

/* The groupings take turns innermost, since it is they that can share a linear program. They are
 * tf's, coplace's, and its ever smaller ones for the methods that have yet to fit. */
static bool survey_all(struct survey *s, int regroupings, struct as_error *err)
{
    const struct as_place_problem *placing = s->bench.placing;
    const struct as_graph *g = placing->graph;
    const unsigned all = placing->devices->limits
                             ? (1U << AS_BAECHI_METHODS) - 1
                             : 1U << AS_M_TOPO | 1U << AS_M_ETF | 1U << AS_M_SCT;
    struct as_groups groups[2 + MOST_REGROUPINGS] = {g->groups};
    int64_t bound = as_largest_limit(placing->devices);
    bool ok = AS_ARENA_NEW(&s->bench.pool, s->device_of, g->nops, err);
    for (int i = 1; ok && i < 2 + regroupings; i++, bound /= 4)
        ok = as_coplace(g, bound, &groups[i], &s->bench.pool, err);
    for (enum as_placer_type type = 0; type <= AS_PLACER_COLOCATION; type++) {
        const struct as_baechi_options options = {.placer_type = type};
        unsigned methods = all;
        for (int i = 0; ok && methods && i < 2 + regroupings; i++) {
            struct as_nodes nodes;
            ok = as_nodes_create(&nodes, g, &groups[i], &options, err) &&
                 survey_nodes(s, &nodes, &methods, err);
            methods = i == 0 ? all : methods;
            as_nodes_free(&nodes);
        }
    }
    return ok;
}

bool as_baechi_place_all(const struct as_place_problem *placing, int32_t most_lp_nodes,
                         as_placement_callback *sink, void *context, struct as_error *err)
{
    struct survey s = {.most_lp_nodes = most_lp_nodes, .sink = sink, .context = context};
    const int passes = AS_MIN(AS_MAX(SURVEY_OPS / placing->graph->nops, 1), MOST_PASSES);
    const bool ok =
        open_bench(&s.bench, placing, passes, err) &&
        (!as_check_feasible(placing, err) || survey_all(&s, passes > 1 ? MOST_REGROUPINGS : 0, err));
    as_hash_index_free(&s.kinds);
    as_hash_index_free(&s.given);
    close_bench(&s.bench);
    return ok;
}
