/* Baechi's op fusion, by edge contraction. An arc joins two vertices, and is dead once either has
 * been merged away. The surviving vertex gets new arcs instead, which join the work queue. */
#include "graph/placer/nodes.h"

#include "core/hash_index.h"
#include "core/random.h"

#include <stdlib.h>

enum { OUT, IN, SIDES };
enum { NO_ARC = -1 };
enum {
    HUB_ARCS = 64,          /* the consumer survives if it has this many more arcs */
    MAX_SEARCH_ARCS = 1000, /* arcs to follow before assuming that another path exists */
};

/* An arc is in the OUT list of its producer, end[OUT], and in the IN list of end[IN]. */
struct fusion_arc {
    int32_t end[SIDES], next[SIDES];
};

struct fusion_vertex {
    int32_t first[SIDES], last[SIDES], degree[SIDES];
    int32_t level;   /* never decreases along an arc, which bounds path searches */
    int32_t seen_by; /* 1 + the arc whose search last visited this vertex */
    bool is_merged;
};

struct edge_fusion {
    const int32_t *group_of;
    int32_t *sets, *rank_of;
    struct fusion_vertex *vertices;
    struct fusion_arc *arcs; /* in creation order, so this is also the work queue */
    size_t capacity;
    struct as_hash_index pairs; /* maps a pair of vertices to its arc */
};

static bool add_arc(struct edge_fusion *f, int32_t from, int32_t to, struct as_error *err)
{
    const size_t count = f->pairs.count;
    uint32_t number;
    if (!AS_GROW(f->arcs, f->capacity, count + 1, err))
        return false;
    if (!as_hash_index_put(&f->pairs, as_mix((uint64_t)from << 32 | (uint64_t)to), &number, err))
        return false;
    if (number < count)
        return true;
    f->arcs[number] = (struct fusion_arc){.end = {from, to}, .next = {NO_ARC, NO_ARC}};
    for (int side = 0; side < SIDES; side++) {
        struct fusion_vertex *v = &f->vertices[f->arcs[number].end[side]];
        *(v->first[side] == NO_ARC ? &v->first[side] : &f->arcs[v->last[side]].next[side]) =
            (int32_t)number;
        v->last[side] = (int32_t)number;
        v->degree[side]++;
    }
    return true;
}

static bool merge_vertices(struct edge_fusion *f, int32_t survivor, int32_t victim,
                           struct as_error *err)
{
    f->vertices[victim].is_merged = true;
    for (int side = SIDES; side-- > 0;)
        for (int32_t a = f->vertices[victim].first[side]; a != NO_ARC; a = f->arcs[a].next[side]) {
            const int32_t other = f->arcs[a].end[!side];
            if (f->vertices[other].is_merged)
                continue;
            f->vertices[other].degree[!side]--;
            if (other != survivor && !(side == OUT ? add_arc(f, survivor, other, err)
                                                   : add_arc(f, other, survivor, err)))
                return false;
        }
    return true;
}

/* Whether the arc is the only path between its ends. If so, this also raises the producer and the
 * descendants that it visited to the consumer's level. */
static bool is_only_path(struct edge_fusion *f, int32_t arc)
{
    const int32_t target = f->arcs[arc].end[IN], level = f->vertices[target].level;
    int32_t reached[MAX_SEARCH_ARCS + 1] = {f->arcs[arc].end[OUT]}, count = 1, steps = 0;
    for (int32_t i = 0; i < count; i++)
        for (int32_t a = f->vertices[reached[i]].first[OUT]; a != NO_ARC;
             a = f->arcs[a].next[OUT]) {
            const int32_t to = f->arcs[a].end[IN];
            struct fusion_vertex *v = &f->vertices[to];
            if (++steps > MAX_SEARCH_ARCS || (to == target && a != arc))
                return false;
            if (to != target && !v->is_merged && v->level <= level && v->seen_by != arc + 1) {
                v->seen_by = arc + 1;
                reached[count++] = to;
            }
        }
    for (int32_t i = 0; i < count; i++)
        f->vertices[reached[i]].level = level;
    return true;
}

static bool try_contract(struct edge_fusion *f, int32_t arc, bool checks_disjoint_paths,
                         struct as_error *err)
{
    const int32_t from = f->arcs[arc].end[OUT], to = f->arcs[arc].end[IN];
    struct fusion_vertex *u = &f->vertices[from], *v = &f->vertices[to];
    if (u->is_merged || v->is_merged || f->group_of[from] != f->group_of[to])
        return true;
    if (u->degree[OUT] == 1)
        u->level = v->level;
    else if (v->degree[IN] == 1)
        v->level = u->level;
    else if (!checks_disjoint_paths || !is_only_path(f, arc))
        return true;
    const int32_t rank = f->rank_of[as_sets_find(f->sets, from)];
    f->rank_of[as_sets_join(f->sets, from, to)] = rank;
    /* Moving a hub's arcs for each of its neighbours would take quadratic time. */
    return v->degree[OUT] + v->degree[IN] > u->degree[OUT] + u->degree[IN] + HUB_ARCS
               ? merge_vertices(f, to, from, err)
               : merge_vertices(f, from, to, err);
}

bool as_fuse_edges(const struct as_graph *g, const struct as_groups *groups,
                   bool checks_disjoint_paths, int32_t *sets, int32_t *rank_of,
                   struct as_error *err)
{
    struct edge_fusion f = {.group_of = groups->of, .sets = sets, .rank_of = rank_of};
    bool ok = AS_NEW(f.vertices, g->nops, err);
    for (int32_t v = 0; ok && v < g->nops; v++)
        f.vertices[v] = (struct fusion_vertex){.first = {NO_ARC, NO_ARC}, .level = g->ops[v].rank};
    for (int32_t e = 0; ok && e < g->nedges; e++)
        ok = add_arc(&f, g->edges[e].from, g->edges[e].to, err);
    for (int32_t arc = 0; ok && (size_t)arc < f.pairs.count; arc++)
        ok = try_contract(&f, arc, checks_disjoint_paths, err);
    as_hash_index_free(&f.pairs);
    free(f.arcs);
    free(f.vertices);
    return ok;
}
