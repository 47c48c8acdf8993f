/* The split_spec of torch.distributed.pipelining, which cuts the ops in the order that they were
 * traced, wherever a listed module's forward begins, and gives each stage the weights that it
 * reads.
 *
 * The stages are told from the anchors: the ops of leaf modules, and those that read weights. The
 * glue between them, such as a residual sum, goes with whichever stage it then falls in. */
#include "graph/export/export.h"

#include "core/emit.h"

enum { NOWHERE = -1 };

struct splitting {
    const struct as_placement *placement;
    const struct as_modules *modules;
    int32_t *first_op; /* for each module, of those that compute */
    int32_t *stage_of; /* for each device */
    int32_t *actual;   /* for each op that computes: the device of its stage */
    int32_t nstages;
};

static bool computes(const struct splitting *s, int32_t v)
{
    return s->modules->of[v] != AS_NO_MODULE &&
           !as_op_is_weight(s->modules, &s->placement->graph, v);
}

static bool is_anchor(const struct splitting *s, int32_t v)
{
    const struct as_graph *g = &s->placement->graph;
    if (!computes(s, v))
        return false;
    AS_EACH_IN (i, g, v)
        if (as_op_is_weight(s->modules, g, g->edges[g->in_edges[i]].from))
            return true;
    return s->modules->list[s->modules->of[v]].is_leaf || as_op_has_weights(s->modules, g, v);
}

/* The outermost module that can mark a cut just before the op. */
static int32_t opened_by(const struct splitting *s, int32_t v)
{
    int32_t found = AS_NO_MODULE;
    for (int32_t m = s->modules->of[v]; m != AS_NO_MODULE; m = s->modules->list[m].parent)
        if (m != AS_ROOT_MODULE && s->first_op[m] == v && s->modules->list[m].runs_once)
            found = m;
    return found;
}

/* Between two anchors: the first op on the later one's device that opens a module, or else the last
 * that opens one. */
static int32_t find_cut(const struct splitting *s, int32_t before, int32_t after)
{
    const int32_t *device_of = s->placement->device_of;
    int32_t cut = AS_NO_OP;
    for (int32_t v = before + 1; v <= after; v++)
        if (opened_by(s, v) != AS_NO_MODULE && device_of[cut = v] == device_of[after])
            break;
    return cut;
}

static bool refuse_cut(const struct splitting *s, int32_t before, int32_t after,
                       struct as_error *err)
{
    const struct as_op *ops = s->placement->graph.ops;
    const int32_t module = s->modules->of[after];
    return as_fail(
        err, AS_BAD_PLAN,
        "the cut between %s and %s lies %s %s, but pipelining cuts only before a module "
        "that runs once; run as-place with --stages, and --keep-modules for such modules",
        ops[before].name, ops[after].name,
        s->modules->list[module].runs_once ? "inside" : "at a call of",
        as_module_label(s->modules, module));
}

/* Marks in `actual` the op at which each stage starts. */
static bool cut_stages(struct splitting *s, struct as_text *out, struct as_error *err)
{
    const struct as_graph *g = &s->placement->graph;
    const int32_t *device_of = s->placement->device_of;
    for (int32_t v = 0, before = AS_NO_OP, cut = 0; v < g->nops; v++) {
        const int32_t device = device_of[v];
        if (!is_anchor(s, v))
            continue;
        if (before == AS_NO_OP || device != device_of[before]) {
            if (s->stage_of[device] != NOWHERE)
                return as_fail(err, AS_BAD_PLAN,
                               "device %d is no contiguous stage: it takes up again at %s, in %s, "
                               "after device %d; run as-place with --stages and --keep-modules",
                               device, g->ops[v].name,
                               as_module_label(s->modules, s->modules->of[v]), device_of[before]);
            if (before != AS_NO_OP && (cut = find_cut(s, before, v)) == AS_NO_OP)
                return refuse_cut(s, before, v, err);
            if (before != AS_NO_OP)
                as_emit_string(out, s->modules->list[opened_by(s, cut)].path, "BEGINNING");
            s->stage_of[device] = s->nstages++;
            s->actual[cut] = device;
        }
        before = v;
    }
    return s->nstages > 0 || as_fail(err, AS_BAD_INPUT, "no module computes anything");
}

static bool check_order(const struct as_graph *g, const struct as_modules *modules,
                        struct as_error *err)
{
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++)
        if (edge->to < edge->from && modules->of[edge->to] != AS_NO_MODULE &&
            modules->of[edge->from] != AS_NO_MODULE && !as_op_is_weight(modules, g, edge->from))
            return as_fail(err, AS_BAD_INPUT,
                           "%s is listed before %s, which it follows; list the ops as they run",
                           g->ops[edge->to].name, g->ops[edge->from].name);
    return true;
}

/* A weight that a stage reads under any of its names. */
static void notice_copies(const struct splitting *s, const struct as_observer *observer)
{
    const struct as_graph *g = &s->placement->graph;
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++) {
        const int32_t tie = g->ops[edge->from].tied_to, owner = tie == AS_NO_OP ? edge->from : tie;
        if (as_op_is_weight(s->modules, g, edge->from) && computes(s, edge->to) &&
            s->actual[edge->to] != s->placement->device_of[owner])
            as_notice(observer,
                      "stage %d gets its own copy of %s; in training, keep such copies equal by "
                      "summing their gradients",
                      s->stage_of[s->actual[edge->to]], g->ops[owner].name);
    }
}

static void give_notices(struct splitting *s, const struct as_observer *observer)
{
    const struct as_placement *p = s->placement;
    for (int32_t v = 0, device = NOWHERE; v < p->graph.nops; v++) {
        device = s->actual[v] == NOWHERE ? device : s->actual[v];
        s->actual[v] = computes(s, v) ? device : NOWHERE;
    }
    as_warn_relocated_ops(s->modules, p, s->actual, "pipelining", observer);
    notice_copies(s, observer);
    if (s->nstages < p->devices.count)
        as_notice(observer, "there %s only %d stage%s for %d devices",
                  s->nstages > 1 ? "are" : "is", s->nstages, AS_PLURAL(s->nstages),
                  p->devices.count);
    for (int32_t d = 0; d < p->devices.count; d++)
        if (s->stage_of[d] != NOWHERE && s->stage_of[d] != d)
            as_notice(observer, "stage %d was placed on device %d", s->stage_of[d], d);
}

bool as_export_split_spec(const struct as_placement *placement, const struct as_modules *modules,
                          const struct as_observer *observer, struct as_text *out,
                          struct as_error *err)
{
    const struct as_graph *g = &placement->graph;
    struct splitting s = {placement, modules};
    struct as_pool pool = {0};
    bool ok = check_order(g, modules, err) && AS_POOL_NEW(&pool, s.first_op, modules->count, err) &&
              AS_POOL_NEW(&pool, s.stage_of, placement->devices.count, err) &&
              AS_POOL_NEW(&pool, s.actual, g->nops, err);
    for (int32_t d = 0; ok && d < placement->devices.count; d++)
        s.stage_of[d] = NOWHERE;
    for (int32_t m = 0; ok && m < modules->count; m++)
        s.first_op[m] = AS_NO_OP;
    for (int32_t v = g->nops; ok && v-- > 0;) {
        s.actual[v] = NOWHERE;
        for (int32_t m = computes(&s, v) ? modules->of[v] : AS_NO_MODULE; m != AS_NO_MODULE;
             m = modules->list[m].parent)
            s.first_op[m] = v;
    }
    if ((ok = ok && cut_stages(&s, out, err)))
        give_notices(&s, observer);
    as_pool_clear(&pool);
    return ok;
}
