/* Accelerate's device map. Accelerate puts each listed module on its device, and moves tensors only
 * as they enter such a module. Code outside them runs wherever its operands are, and fails if they
 * lie apart, as a residual sum's do when its block is divided. So we follow the tensors as it
 * would.
 */
#include "graph/export/export.h"

#include "core/emit.h"

#include <string.h>

enum { ANYWHERE = -1, SEVERAL = -2 };

struct mapping {
    const struct as_placement *placement;
    const struct as_modules *modules;
    int32_t *home;       /* for each module: the device of all its weights, or one of the above */
    int32_t *actual;     /* for each op: where Accelerate runs it */
    const cJSON **moved; /* the same: the ops whose outputs the model's own code brings to it */
    int32_t main_device; /* that takes the model's inputs, and its own weights */
};

static int32_t common_module(const struct as_modules *modules, int32_t a, int32_t b)
{
    while (a != b)
        if (a > b)
            a = modules->list[a].parent;
        else
            b = modules->list[b].parent;
    return a;
}

static bool check_weight(const struct mapping *map, int32_t v, struct as_error *err)
{
    const struct as_placement *p = map->placement;
    const struct as_graph *g = &p->graph;
    const int32_t *of = map->modules->of, owner = g->ops[v].tied_to;
    if (owner != AS_NO_OP && p->device_of[owner] != p->device_of[v])
        return as_fail(err, AS_BAD_PLAN,
                       "%s is on device %d and %s on %d, but they are tied, and Accelerate keeps "
                       "one copy; run as-place without --stages",
                       g->ops[owner].name, p->device_of[owner], g->ops[v].name, p->device_of[v]);
    AS_EACH_OUT (e, g, v) {
        const int32_t reader = g->edges[e].to;
        if (as_op_is_weight(map->modules, g, v) && of[reader] != AS_NO_MODULE &&
            p->device_of[reader] != p->device_of[v])
            return as_fail_module_split(map->modules, common_module(map->modules, of[v], of[reader]),
                                     p, v, reader, err);
    }
    return true;
}

/* Then a module's home is also that of all under it. */
static bool find_homes(struct mapping *map, struct as_pool *pool, struct as_error *err)
{
    const struct as_placement *p = map->placement;
    const struct as_modules *modules = map->modules;
    int32_t *latest; /* for each module: one more than a weight of its own */
    if (!AS_POOL_NEW(pool, latest, modules->count, err))
        return false;
    for (int32_t m = 0; m < modules->count; m++)
        map->home[m] = ANYWHERE;
    for (int32_t v = 0; v < p->graph.nops; v++) {
        const int32_t own = modules->of[v], device = p->device_of[v];
        if (!as_op_has_weights(modules, &p->graph, v))
            continue;
        if (modules->list[own].is_leaf && latest[own] && map->home[own] != device)
            return as_fail_module_split(modules, own, p, latest[own] - 1, v, err);
        if (!check_weight(map, v, err))
            return false;
        latest[own] = v + 1;
        map->main_device = AS_MIN(map->main_device, device);
        for (int32_t m = own; m != AS_NO_MODULE; m = modules->list[m].parent)
            map->home[m] = map->home[m] == ANYWHERE || map->home[m] == device ? device : SEVERAL;
    }
    for (int32_t m = AS_ROOT_MODULE + 1; m < modules->count; m++)
        if (map->home[modules->list[m].parent] >= 0)
            map->home[m] = map->home[modules->list[m].parent];
    return map->home[AS_ROOT_MODULE] != ANYWHERE ||
           as_fail(err, AS_BAD_INPUT,
                   "no module has weights, so a device map has nothing to place");
}

static bool read_moves(struct mapping *map, const cJSON *record, struct as_error *err)
{
    const cJSON *op;
    int32_t v = 0;
    cJSON_ArrayForEach (op, as_json_get(record, "ops")) {
        if (!as_json_array(op, "moved", -1, &map->moved[v], err))
            return as_fail_at(err, "op %s", map->placement->graph.ops[v].name);
        v++;
    }
    return true;
}

/* Whether the edge's reader must run where its tensors are. */
static bool binds(const struct mapping *map, const struct as_edge *edge)
{
    const struct as_graph *g = &map->placement->graph;
    const cJSON *name;
    cJSON_ArrayForEach (name, map->moved[edge->to])
        if (cJSON_IsString(name) && strcmp(name->valuestring, g->ops[edge->from].name) == 0)
            return false;
    return map->actual[edge->from] != ANYWHERE && !g->outputs[g->carried[edge->first]].is_signal;
}

static bool follow_operands(struct mapping *map, int32_t v, struct as_error *err)
{
    const struct as_graph *g = &map->placement->graph;
    int32_t *actual = map->actual, lead = AS_NO_OP, module = map->modules->of[v];
    AS_EACH_IN (i, g, v) {
        const struct as_edge *edge = &g->edges[g->in_edges[i]];
        if (!binds(map, edge))
            continue;
        if (lead != AS_NO_OP && actual[lead] != actual[edge->from]) {
            as_error_set(err, AS_BAD_PLAN,
                         "%s, in %s, would read %s on device %d and %s on %d, but Accelerate moves "
                         "tensors only into whole modules",
                         g->ops[v].name, as_module_label(map->modules, module), g->ops[lead].name,
                         actual[lead], g->ops[edge->from].name, actual[edge->from]);
            while (map->home[module] == ANYWHERE) /* a map lists only modules with weights */
                module = map->modules->list[module].parent;
            return as_advise_keep_module(map->modules, module, err);
        }
        lead = edge->from;
    }
    actual[v] = lead == AS_NO_OP ? ANYWHERE : actual[lead];
    return true;
}

/* A weight of a divided module is listed by its own name. */
static bool settle_loose_weight(struct mapping *map, int32_t v, struct as_error *err)
{
    const struct as_graph *g = &map->placement->graph;
    const int32_t module = map->modules->of[v];
    map->actual[v] = map->placement->device_of[v];
    if (!as_op_is_weight(map->modules, g, v)) {
        as_error_set(err, AS_BAD_PLAN, "%s is divided, and %s has weights that no map can name",
                     as_module_label(map->modules, module), g->ops[v].name);
        return as_advise_keep_module(map->modules, module, err);
    }
    return module != AS_ROOT_MODULE || map->actual[v] == map->main_device ||
           as_fail(err, AS_BAD_PLAN,
                   "%s is on device %d, but Accelerate puts the model's own weights on the first "
                   "that it uses, %d; exchange the numbers of those two devices",
                   g->ops[v].name, map->actual[v], map->main_device);
}

static bool follow_tensors(struct mapping *map, struct as_error *err)
{
    const struct as_graph *g = &map->placement->graph;
    bool ok = true;
    for (int32_t rank = 0; ok && rank < g->nops; rank++) {
        const int32_t v = g->order[rank], module = map->modules->of[v];
        if (module == AS_NO_MODULE)
            map->actual[v] = as_predecessors(g, v) == 0 ? map->main_device : ANYWHERE;
        else if (map->home[module] >= 0)
            map->actual[v] = map->home[module];
        else if (as_op_has_weights(map->modules, g, v))
            ok = settle_loose_weight(map, v, err);
        else
            ok = follow_operands(map, v, err);
    }
    return ok;
}

static void emit_map(const struct mapping *map, struct as_text *out)
{
    const struct as_modules *modules = map->modules;
    const struct as_graph *g = &map->placement->graph;
    for (int32_t m = 0; m < modules->count; m++)
        if (map->home[m] >= 0 && (m == AS_ROOT_MODULE || map->home[modules->list[m].parent] < 0))
            as_emit_int(out, modules->list[m].path, map->home[m]);
    for (int32_t v = 0; v < g->nops; v++)
        if (as_op_is_weight(modules, g, v) && map->home[modules->of[v]] == SEVERAL)
            as_emit_int(out, g->ops[v].name, map->actual[v]);
}

bool as_export_device_map(const struct as_placement *placement, const struct as_modules *modules,
                          const cJSON *record, const struct as_observer *observer,
                          struct as_text *out, struct as_error *err)
{
    struct mapping map = {placement, modules, .main_device = INT32_MAX};
    struct as_pool pool = {0};
    const bool ok = AS_POOL_NEW(&pool, map.home, modules->count, err) &&
                    AS_POOL_NEW(&pool, map.actual, placement->graph.nops, err) &&
                    AS_POOL_NEW(&pool, map.moved, placement->graph.nops, err) &&
                    read_moves(&map, record, err) && find_homes(&map, &pool, err) &&
                    follow_tensors(&map, err);
    if (ok) {
        as_warn_relocated_ops(modules, placement, map.actual, "Accelerate", observer);
        emit_map(&map, out);
    }
    as_pool_clear(&pool);
    return ok;
}
