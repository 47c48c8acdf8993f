#include "graph/placer/pipeline.h"

#include <stdlib.h>

enum { UNREACHED = -1 };

/* Cut c lies before place c. A stage runs from one cut to another, and may be empty. */
struct cutting {
    struct as_simulation *sim;
    const struct as_groups *lineup;
    int32_t ncuts, ndevices;
    int64_t *work_us, *resident; /* for each cut: of all that lies before it */
    int64_t *crossing_us[AS_LINKS];
    int32_t *earliest; /* for each device and cut: where a stage that ends there may begin */
    int32_t *begin;    /* the same: where it does, or UNREACHED */
    int32_t *window;
    int32_t *cuts; /* where each stage begins, and the last ends */
};

/* A tensor crosses every cut between the first place that makes or reads it and the last. */
static bool weigh_tensors(struct cutting *c, struct as_mem_arena *pool, struct as_error *err)
{
    const struct as_graph *g = c->sim->graph;
    const int32_t *place_of = c->lineup->of;
    struct span {
        int32_t first, last;
    } * spans;
    if (!AS_ARENA_NEW(pool, spans, g->noutputs, err))
        return false;
    for (int32_t t = 0; t < g->noutputs; t++)
        spans[t] = (struct span){place_of[g->outputs[t].op], place_of[g->outputs[t].op]};
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++)
        AS_EACH_CARRIED (i, edge) {
            struct span *span = &spans[g->carried[i]];
            span->first = AS_MIN(span->first, place_of[edge->to]);
            span->last = AS_MAX(span->last, place_of[edge->to]);
        }
    for (int32_t t = 0; t < g->noutputs; t++)
        for (int l = 0; l < AS_LINKS && spans[t].first < spans[t].last; l++) {
            const int64_t us = as_link_cost_us(&c->sim->devices->hops[l], g->outputs[t].bytes);
            c->crossing_us[l][spans[t].first + 1] += us;
            c->crossing_us[l][spans[t].last + 1] -= us;
        }
    return true;
}

static bool prepare(struct cutting *c, struct as_mem_arena *pool, struct as_error *err)
{
    const struct as_graph *g = c->sim->graph;
    const size_t cells = (size_t)c->ndevices * (size_t)c->ncuts;
    if (!AS_ARENA_NEW(pool, c->work_us, c->ncuts, err) ||
        !AS_ARENA_NEW(pool, c->resident, c->ncuts, err) ||
        !AS_ARENA_NEW(pool, c->crossing_us[AS_INTRA], c->ncuts, err) ||
        !AS_ARENA_NEW(pool, c->crossing_us[AS_INTER], c->ncuts, err) ||
        !AS_ARENA_NEW(pool, c->earliest, cells, err) || !AS_ARENA_NEW(pool, c->begin, cells, err) ||
        !AS_ARENA_NEW(pool, c->window, c->ncuts, err) ||
        !AS_ARENA_NEW(pool, c->cuts, c->ndevices + 1, err) || !weigh_tensors(c, pool, err))
        return false;
    for (int32_t v = 0; v < g->nops; v++) {
        c->work_us[c->lineup->of[v] + 1] += as_op_base_us(c->sim->devices, &g->ops[v]);
        c->resident[c->lineup->of[v] + 1] += g->ops[v].persistent;
    }
    for (int32_t cut = 1; cut < c->ncuts; cut++) {
        c->work_us[cut] += c->work_us[cut - 1];
        c->resident[cut] += c->resident[cut - 1];
        for (int l = 0; l < AS_LINKS; l++)
            c->crossing_us[l][cut] += c->crossing_us[l][cut - 1];
    }
    return true;
}

/* Which stages can end where, if none takes longer than `most_us`. The cuts that a stage may begin
 * at form a sliding window, which is kept with its cheapest crossing at the head. */
static void reach(struct cutting *c, int32_t d, int64_t most_us)
{
    const struct as_devices *devices = c->sim->devices;
    const int64_t *in_us = c->crossing_us[as_link_between(devices, AS_MAX(d - 1, 0), d)];
    const int64_t *out_us = c->crossing_us[as_link_between(devices, d, d + 1)];
    const int32_t *earliest = c->earliest + (size_t)d * (size_t)c->ncuts;
    int32_t *begin = c->begin + (size_t)d * (size_t)c->ncuts, *window = c->window;
    for (int32_t end = 0, head = 0, tail = 0; end < c->ncuts; end++) {
        while (head < tail &&
               (window[head] < earliest[end] ||
                as_scale_us(devices, c->work_us[end] - c->work_us[window[head]], d) > most_us ||
                c->resident[end] - c->resident[window[head]] > as_device_limit(devices, d)))
            head++;
        begin[end] =
            head < tail && in_us[window[head]] + out_us[end] <= most_us ? window[head] : UNREACHED;
        if (d == 0 ? end > 0 : begin[end - c->ncuts] == UNREACHED)
            continue;
        begin[end] = end; /* the devices before can do it alone */
        while (head < tail && in_us[window[tail - 1]] >= in_us[end])
            tail--;
        window[tail++] = end;
    }
    c->sim->steps += c->ncuts / 4 + 1;
}

static bool can_cut(struct cutting *c, int64_t most_us)
{
    for (int32_t d = 0; d < c->ndevices; d++)
        reach(c, d, most_us);
    if (c->begin[(size_t)c->ndevices * (size_t)c->ncuts - 1] == UNREACHED)
        return false;
    c->cuts[c->ndevices] = c->ncuts - 1;
    for (int32_t d = c->ndevices; d-- > 0;)
        c->cuts[d] = c->begin[(size_t)d * (size_t)c->ncuts + (size_t)c->cuts[d + 1]];
    return true;
}

/* Leaves the best cuts, and raises *least_us to their time. */
static bool cut_best(struct cutting *c, int64_t *least_us)
{
    int64_t enough_us = *least_us;
    if (can_cut(c, enough_us))
        return true;
    if (!can_cut(c, INT64_MAX))
        return false;
    while (!can_cut(c, enough_us *= 2))
        *least_us = enough_us;
    while (enough_us - *least_us > 1) {
        const int64_t middle_us = *least_us + (enough_us - *least_us) / 2;
        *(can_cut(c, middle_us) ? &enough_us : least_us) = middle_us;
    }
    *least_us = enough_us;
    return true;
}

/* A run that overflows its device is ruled out there, and so is every run that holds it. When the
 * effort is running out, so are runs that are shorter by `haste` times the overflow's share. */
static void rule_out(struct cutting *c, double haste)
{
    for (int32_t d = 0; d < c->ndevices; d++) {
        const int64_t peak = c->sim->peak_bytes[d], limit = as_device_limit(c->sim->devices, d);
        int32_t *earliest = c->earliest + (size_t)d * (size_t)c->ncuts;
        if (peak <= limit)
            continue;
        const int32_t shorter = (int32_t)(haste * (double)(peak - limit) / (double)peak *
                                          (c->cuts[d + 1] - c->cuts[d] - 1));
        for (int32_t end = c->cuts[d + 1] - shorter; end < c->ncuts; end++)
            earliest[end] =
                AS_MAX(earliest[end], c->cuts[d] + 1 + (end < c->cuts[d + 1] ? 0 : shorter));
    }
}

static void assign(const struct cutting *c, int32_t *device_of)
{
    for (int32_t d = 0; d < c->ndevices; d++)
        for (int32_t m = c->lineup->start[c->cuts[d]]; m < c->lineup->start[c->cuts[d + 1]]; m++)
            device_of[c->lineup->members[m]] = d;
}

bool as_pipeline_partition(struct as_simulation *sim, const struct as_groups *lineup, int64_t effort,
                     int32_t *device_of, struct as_error *err)
{
    struct cutting c = {sim, lineup, lineup->count + 1, sim->devices->count};
    struct as_mem_arena pool = {0};
    const int64_t began = sim->steps;
    int64_t least_us = 1;
    bool ok = prepare(&c, &pool, err);
    for (int32_t v = 0; v < sim->graph->nops; v++)
        device_of[v] = (int32_t)((int64_t)lineup->of[v] * c.ndevices / lineup->count);
    while (ok && cut_best(&c, &least_us)) {
        assign(&c, device_of);
        as_simulate(sim, device_of);
        const double spent = (double)(sim->steps - began) / (double)effort;
        if (as_simulation_excess(sim) == 0 || spent >= 1)
            break;
        rule_out(&c, fmax(2 * spent - 1, 0));
    }
    as_mem_arena_clear(&pool);
    return ok;
}
