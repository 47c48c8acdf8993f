/* Baechi's fusion. An arc joins two vertices, and lapses when either is merged away; the vertex
 * that stays gets new arcs in their place, which join the queue. */
#include "graph/placer/nodes.h"

#include "core/hash_index.h"
#include "core/random.h"

#include <stdlib.h>

enum { OUT, IN, SIDES };
enum { NO_ARC = -1 };
enum {
    HUB_ARCS = 64,         /* a consumer with this many more than its producer is the one to stay */
    LONGEST_SEARCH = 1000, /* arcs, after which another path is assumed */
};

/* It is in the OUT list of end[OUT], its producer, and in the IN list of end[IN]. */
struct arc {
    int32_t end[SIDES], next[SIDES];
};

struct vertex {
    int32_t first[SIDES], last[SIDES], degree[SIDES];
    int32_t level;   /* never falls along an arc */
    int32_t seen_by; /* one more than the arc whose search last came here */
    bool is_gone;
};

struct fusion {
    const int32_t *group_of;
    int32_t *sets, *rank_of;
    struct vertex *vertices;
    struct arc *arcs; /* in the order of their making, so they are the queue too */
    size_t room;
    struct as_hash_index pairs; /* numbers the arcs */
};

static bool add_arc(struct fusion *f, int32_t from, int32_t to, struct as_error *err)
{
    const size_t count = f->pairs.count;
    uint32_t number;
    struct arc *arcs = as_grow(f->arcs, &f->room, count + 1, sizeof *arcs, err);
    if (!arcs)
        return false;
    f->arcs = arcs;
    if (!as_hash_index_put(&f->pairs, as_mix((uint64_t)from << 32 | (uint64_t)to), &number, err))
        return false;
    if (number < count)
        return true;
    arcs[number] = (struct arc){{from, to}, {NO_ARC, NO_ARC}};
    for (int side = 0; side < SIDES; side++) {
        struct vertex *v = &f->vertices[arcs[number].end[side]];
        *(v->first[side] == NO_ARC ? &v->first[side] : &arcs[v->last[side]].next[side]) =
            (int32_t)number;
        v->last[side] = (int32_t)number;
        v->degree[side]++;
    }
    return true;
}

static bool absorb(struct fusion *f, int32_t stays, int32_t goes, struct as_error *err)
{
    f->vertices[goes].is_gone = true;
    for (int side = SIDES; side-- > 0;)
        for (int32_t a = f->vertices[goes].first[side]; a != NO_ARC; a = f->arcs[a].next[side]) {
            const int32_t other = f->arcs[a].end[!side];
            if (f->vertices[other].is_gone)
                continue;
            f->vertices[other].degree[!side]--;
            if (other != stays &&
                !(side == OUT ? add_arc(f, stays, other, err) : add_arc(f, other, stays, err)))
                return false;
        }
    return true;
}

/* If so, it also lifts the producer and what follows it to the consumer's level. */
static bool is_only_path(struct fusion *f, int32_t arc)
{
    const int32_t target = f->arcs[arc].end[IN], level = f->vertices[target].level;
    int32_t reached[LONGEST_SEARCH + 1] = {f->arcs[arc].end[OUT]}, count = 1, steps = 0;
    for (int32_t i = 0; i < count; i++)
        for (int32_t a = f->vertices[reached[i]].first[OUT]; a != NO_ARC;
             a = f->arcs[a].next[OUT]) {
            const int32_t to = f->arcs[a].end[IN];
            struct vertex *v = &f->vertices[to];
            if (++steps > LONGEST_SEARCH || (to == target && a != arc))
                return false;
            if (to != target && !v->is_gone && v->level <= level && v->seen_by != arc + 1) {
                v->seen_by = arc + 1;
                reached[count++] = to;
            }
        }
    for (int32_t i = 0; i < count; i++)
        f->vertices[reached[i]].level = level;
    return true;
}

static bool try_arc(struct fusion *f, int32_t arc, bool checks_disjoint_paths, struct as_error *err)
{
    const int32_t from = f->arcs[arc].end[OUT], to = f->arcs[arc].end[IN];
    struct vertex *u = &f->vertices[from], *v = &f->vertices[to];
    if (u->is_gone || v->is_gone || f->group_of[from] != f->group_of[to])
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
               ? absorb(f, to, from, err)
               : absorb(f, from, to, err);
}

bool as_fuse_edges(const struct as_graph *g, const struct as_groups *groups,
                   bool checks_disjoint_paths, int32_t *sets, int32_t *rank_of,
                   struct as_error *err)
{
    struct fusion f = {groups->of, sets, rank_of};
    bool ok = AS_NEW(f.vertices, g->nops, err);
    for (int32_t v = 0; ok && v < g->nops; v++)
        f.vertices[v] = (struct vertex){{NO_ARC, NO_ARC}, .level = g->ops[v].rank};
    for (int32_t e = 0; ok && e < g->nedges; e++)
        ok = add_arc(&f, g->edges[e].from, g->edges[e].to, err);
    for (int32_t arc = 0; ok && (size_t)arc < f.pairs.count; arc++)
        ok = try_arc(&f, arc, checks_disjoint_paths, err);
    as_hash_index_free(&f.pairs);
    free(f.arcs);
    free(f.vertices);
    return ok;
}
