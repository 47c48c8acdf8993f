#include "graph/placer/search.h"

#include "core/machine.h"
#include "graph/placer/balance.h"
#include "graph/placer/linear_order.h"
#include "graph/placer/pipeline.h"
#include "graph/placer/anneal.h"

#include <string.h>

enum { RUNNERS = 8, MOST_LP_NODES = 20000 };

/* Temperatures, as shares of the goal. */
static const double HOT = 2e-3, COOL = 1e-4, COLD = 2e-5, FROZEN = 2e-7;

const char *const as_objective_names[] = {"time", "memory", NULL};

struct runner {
    struct as_place_score grade;
    int32_t *device_of;
};

struct search {
    const struct as_place_problem *placing;
    const struct as_graph_search_options *options;
    struct as_simulation sim;
    struct as_place_annealer walker;
    struct as_groups lineups[AS_LINEAR_ORDERS], stageable[AS_LINEAR_ORDERS];
    int32_t nlineups;
    int64_t effort;
    struct runner runners[RUNNERS]; /* the best starts, in order */
    int nrunners;
    int32_t *trial;
    size_t size; /* of a placement, in bytes */
    struct as_mem_arena pool;
};

/* A small graph is done long before the cap, which rises slowly for the large ones. */
static int64_t default_effort(const struct as_graph *g)
{
    const int64_t one_run = g->nops + 32;
    return AS_MIN(3000 * (int64_t)g->groups.count * one_run, 200000000 + 6000 * one_run);
}

static bool prepare(struct search *s, struct as_error *err)
{
    const struct as_graph_search_options *o = s->options;
    const struct as_graph *g = s->placing->graph;
    const struct as_devices *devices = s->placing->devices;
    const bool in_runs = o->in_stages && o->may_begin;
    s->size = (size_t)g->nops * sizeof(int32_t);
    s->effort = o->steps ? o->steps : default_effort(g);
    s->nlineups = in_runs ? 1 : AS_LINEAR_ORDERS;
    s->walker = (struct as_place_annealer){
        &s->sim,
        {g, in_runs ? s->stageable : s->lineups, s->nlineups, devices->count,
         in_runs        ? AS_MOVE_IN_RANGES
         : o->in_stages ? AS_STAGES
                        : AS_MOVE_FREELY,
         as_random_stream(s->placing->seed, "place")},
        o->objective == AS_OBJECTIVE_MEMORY ? AS_MINIMIZE_PEAK
        : o->in_stages                      ? AS_MINIMIZE_STAGE
                                            : AS_MINIMIZE_STEP,
        AS_NO_LIMIT,
        o->time_limit > 0 ? as_now() + o->time_limit : INFINITY,
    };
    bool ok = as_simulation_create(&s->sim, g, devices, s->placing->simulator, err) &&
              as_linear_orders_create(g, s->lineups, &s->pool, err) &&
              as_place_annealer_init(&s->walker, &s->pool, err) &&
              AS_ARENA_NEW(&s->pool, s->trial, g->nops, err);
    for (int r = 0; ok && r < RUNNERS; r++)
        ok = AS_ARENA_NEW(&s->pool, s->runners[r].device_of, g->nops, err);
    for (int32_t l = 0; ok && o->in_stages && l < s->nlineups; l++)
        ok = as_linear_order_for_stages(g, &s->lineups[l], o->may_begin, &s->stageable[l], &s->pool, err);
    return ok;
}

static void sort_runners(struct search *s)
{
    for (int r = 1; r < s->nrunners; r++) {
        const struct runner runner = s->runners[r];
        int at = r;
        for (; at > 0 && as_place_score_less(runner.grade, s->runners[at - 1].grade); at--)
            s->runners[at] = s->runners[at - 1];
        s->runners[at] = runner;
    }
}

static void enter(void *context, const int32_t *device_of)
{
    struct search *s = context;
    const struct as_place_score grade = as_place_annealer_evaluate(&s->walker, device_of);
    for (int r = 0; r < s->nrunners; r++)
        if (memcmp(&grade, &s->runners[r].grade, sizeof grade) == 0)
            return;
    if (s->nrunners == RUNNERS && !as_place_score_less(grade, s->runners[RUNNERS - 1].grade))
        return;
    s->nrunners = AS_MIN(s->nrunners + 1, RUNNERS);
    s->runners[s->nrunners - 1].grade = grade;
    memcpy(s->runners[s->nrunners - 1].device_of, device_of, s->size);
    sort_runners(s);
}

static void enter_single_devices(struct search *s)
{
    const struct as_devices *devices = s->placing->devices;
    for (int32_t d = 0; d < devices->count; d++) {
        if (d > 0 && as_device_limit(devices, d) <= as_device_limit(devices, d - 1) &&
            !(devices->speeds && devices->speeds[d] != devices->speeds[d - 1]))
            continue;
        for (int32_t v = 0; v < s->placing->graph->nops; v++)
            s->trial[v] = d;
        enter(s, s->trial);
    }
}

static bool enter_pipelines(struct search *s, struct as_error *err)
{
    const bool in_stages = s->options->in_stages;
    for (int32_t l = 0; l < s->nlineups && as_now() < s->walker.stop_at; l++) {
        if (!as_pipeline_partition(&s->sim, in_stages ? &s->stageable[l] : &s->lineups[l],
                             AS_MAX(s->effort / (in_stages ? 16 : 100), 1), s->trial, err))
            return false;
        enter(s, s->trial);
    }
    return true;
}

static bool enter_balancers(struct search *s, const struct as_place_problem *quiet, struct as_error *err)
{
    bool ok = true;
    for (enum as_balancer b = AS_W_TF; ok && b <= AS_PESTO_CLU; b++)
        for (enum as_initial_metric metric = 0; ok && metric <= (b < AS_W_INC); metric++) {
            struct as_balance_options options = as_balance_defaults(b);
            struct as_strbuf notes = {0}, measured = {0};
            options.metric = metric;
            if (as_now() > s->walker.stop_at ||
                (b == AS_W_INC && quiet->graph->nops > MOST_LP_NODES))
                continue;
            if (as_balance(quiet, &options, s->trial, &notes, &measured, err))
                enter(s, s->trial);
            else
                ok = err->code == AS_NO_FIT || err->code == AS_BAD_INPUT;
            as_strbuf_free(&notes);
            as_strbuf_free(&measured);
        }
    return ok;
}

static bool enter_starts(struct search *s, struct as_error *err)
{
    struct as_place_problem quiet = *s->placing;
    quiet.observer = NULL;
    enter_single_devices(s);
    if (quiet.devices->count == 1)
        return true;
    return enter_pipelines(s, err) &&
           (s->options->in_stages || (enter_balancers(s, &quiet, err) &&
                                      (as_now() > s->walker.stop_at ||
                                       as_baechi_place_all(&quiet, MOST_LP_NODES, enter, s, err))));
}

/* Every start has a short walk, the best three a longer one, and the winner most of the effort.
 * What is left goes to a walk so cold that it only polishes. */
static void race(struct search *s, int64_t effort)
{
    for (int heat = 0; heat < 2; heat++) {
        for (struct runner *r = s->runners; r < s->runners + s->nrunners; r++)
            r->grade =
                as_place_anneal(&s->walker, r->device_of, HOT, COOL, effort * 15 / 100 / s->nrunners);
        sort_runners(s);
        s->nrunners = AS_MIN(s->nrunners, 3);
    }
    as_place_anneal(&s->walker, s->runners[0].device_of, HOT, COLD, effort * 67 / 100);
    memcpy(s->trial, s->walker.best_device_of, s->size);
    as_place_anneal(&s->walker, s->trial, COLD, FROZEN, effort * 3 / 100);
}

/* Many placements share the least peak, so the last part of the effort looks for a fast one. */
static void lower_peak(struct search *s)
{
    struct as_place_annealer *w = &s->walker;
    race(s, s->effort / 4 * 3);
    if (w->best.excess > 0)
        return;
    as_place_annealer_set_goal(w, s->options->in_stages ? AS_MINIMIZE_STAGE : AS_MINIMIZE_STEP,
                  AS_MAX(w->best.goal, 1));
    memcpy(s->trial, w->best_device_of, s->size);
    as_place_anneal(w, s->trial, 2e-4, 2e-6, s->effort / 4);
}

static bool run(struct search *s, struct as_error *err)
{
    if (!prepare(s, err) || !enter_starts(s, err))
        return false;
    if (s->options->objective == AS_OBJECTIVE_MEMORY)
        lower_peak(s);
    else
        race(s, s->effort);
    return true;
}

static void finish(struct search *s)
{
    as_simulation_free(&s->sim);
    as_mem_arena_clear(&s->pool);
}

/* Chasing time can leave a walk far from the few placements that fit. The search for the least
 * peak is better at finding one, and from there the walk goes on. */
static bool rescue(struct search *s, struct as_error *err)
{
    struct as_graph_search_options frugal = *s->options;
    struct search other = {s->placing, &frugal};
    frugal.objective = AS_OBJECTIVE_MEMORY;
    if (frugal.time_limit > 0 && (frugal.time_limit = s->walker.stop_at - as_now()) <= 0)
        return true;
    const bool ok = run(&other, err);
    if (ok && as_place_annealer_evaluate(&s->walker, other.walker.best_device_of).excess == 0)
        as_place_anneal(&s->walker, other.walker.best_device_of, HOT, COLD, s->effort / 2);
    finish(&other);
    return ok;
}

bool as_graph_search(const struct as_place_problem *placing,
                     const struct as_graph_search_options *options, int32_t *device_of,
                     struct as_error *err)
{
    struct search s = {placing, options};
    bool ok = run(&s, err);
    if (ok && s.walker.best.excess > 0 && options->objective != AS_OBJECTIVE_MEMORY)
        ok = rescue(&s, err);
    if (ok)
        memcpy(device_of, s.walker.best_device_of, s.size);
    finish(&s);
    return ok;
}
