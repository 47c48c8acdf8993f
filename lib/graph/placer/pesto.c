/* Coarsens a graph by heavy-edge matching, without creating cycles. */
#include "graph/placer/pesto.h"

#include "core/file.h"

#include <stdlib.h>

enum {
    UNMATCHED = -1,
    MAX_SEARCH_ARCS = 256, /* arcs to follow before assuming that there is a cycle */
    /* Rounds stop after PASSES * (ops + edges) + SPARE_EFFORT units of work. */
    PASSES = 4,
    SPARE_EFFORT = 1 << 20,
};

struct pesto_arc {
    int32_t from, to;
    double bytes;
};

struct pesto_cluster {
    int32_t op; /* any one of its ops */
    int32_t first_arc, successors, predecessors, unvisited, height;
    int32_t mate;      /* its match in this round, or UNMATCHED */
    bool is_crossable; /* a path may enter its pair here, and leave by its mate */
    int32_t seen_by;   /* the last search that came here */
    int32_t new_index; /* its index in the next round */
};

struct pesto_coarsening {
    struct pesto_cluster *clusters;
    struct pesto_arc *arcs, *heaviest; /* sorted by endpoints; a copy by descending bytes */
    int32_t count, narcs, searches;
    int32_t *queue, *sets;
};

static int by_ends(const void *left, const void *right)
{
    const struct pesto_arc *a = left, *b = right;
    return a->from != b->from ? AS_COMPARE(a->from, b->from) : AS_COMPARE(a->to, b->to);
}

static int by_descending_bytes(const void *left, const void *right)
{
    const struct pesto_arc *a = left, *b = right;
    return a->bytes != b->bytes ? AS_COMPARE(b->bytes, a->bytes) : by_ends(a, b);
}

/* Drops arcs within a cluster, merges parallel arcs, and counts each cluster's degrees. */
static void link_clusters(struct pesto_coarsening *c)
{
    int32_t kept = 0;
    qsort(c->arcs, (size_t)c->narcs, sizeof *c->arcs, by_ends);
    for (const struct pesto_arc *arc = c->arcs; arc < c->arcs + c->narcs; arc++) {
        if (kept > 0 && by_ends(arc, &c->arcs[kept - 1]) == 0) {
            c->arcs[kept - 1].bytes += arc->bytes;
        } else if (arc->from != arc->to) {
            if (c->clusters[arc->from].successors++ == 0)
                c->clusters[arc->from].first_arc = kept;
            c->clusters[arc->to].predecessors++;
            c->arcs[kept++] = *arc;
        }
    }
    c->narcs = kept;
}

static void find_heights(struct pesto_coarsening *c)
{
    int32_t queued = 0;
    for (int32_t v = 0; v < c->count; v++)
        if ((c->clusters[v].unvisited = c->clusters[v].predecessors) == 0)
            c->queue[queued++] = v;
    for (int32_t i = 0; i < queued; i++) {
        const struct pesto_cluster *from = &c->clusters[c->queue[i]];
        for (int32_t a = from->first_arc; a < from->first_arc + from->successors; a++) {
            const struct pesto_arc *arc = &c->arcs[a];
            struct pesto_cluster *to = &c->clusters[arc->to];
            to->height = AS_MAX(to->height, from->height + 1);
            if (--to->unvisited == 0)
                c->queue[queued++] = arc->to;
        }
    }
}

/* Height increases along every arc, and crossing a matched pair backwards lowers it by exactly one.
 * So a cycle must alternate between the two, at the two heights of the arc that closes it. */
static bool may_close_cycle(struct pesto_coarsening *c, const struct pesto_arc *closing)
{
    const int32_t height = c->clusters[closing->to].height, search = ++c->searches;
    int32_t queued = 0, followed = 0;
    c->queue[queued++] = closing->from;
    for (int32_t i = 0; i < queued; i++) {
        const struct pesto_cluster *from = &c->clusters[c->queue[i]];
        for (int32_t a = from->first_arc; a < from->first_arc + from->successors; a++) {
            const struct pesto_arc *arc = &c->arcs[a];
            struct pesto_cluster *to = &c->clusters[arc->to];
            if ((i > 0 && arc->to == closing->to) || ++followed > MAX_SEARCH_ARCS)
                return true;
            if (to->is_crossable && to->height == height && to->seen_by != search) {
                to->seen_by = search;
                c->queue[queued++] = to->mate;
            }
        }
    }
    return false;
}

static void match_pairs(struct pesto_coarsening *c)
{
    for (int32_t i = 0; i < c->narcs; i++)
        c->heaviest[i] = c->arcs[i];
    qsort(c->heaviest, (size_t)c->narcs, sizeof *c->heaviest, by_descending_bytes);
    c->searches = 0;
    for (const struct pesto_arc *arc = c->heaviest; arc < c->heaviest + c->narcs; arc++) {
        struct pesto_cluster *from = &c->clusters[arc->from], *to = &c->clusters[arc->to];
        const bool is_crossable = from->successors > 1 && to->predecessors > 1;
        if (from->mate != UNMATCHED || to->mate != UNMATCHED)
            continue;
        if (is_crossable && (to->height != from->height + 1 || may_close_cycle(c, arc)))
            continue;
        from->mate = arc->to;
        to->mate = arc->from;
        to->is_crossable = is_crossable;
        as_sets_join(c->sets, from->op, to->op);
    }
}

/* Returns false if no pair was matched. */
static bool contract_pairs(struct pesto_coarsening *c)
{
    const int32_t before = c->count;
    c->count = 0;
    for (int32_t v = 0; v < before; v++) {
        const int32_t mate = c->clusters[v].mate;
        c->clusters[v].new_index =
            mate != UNMATCHED && mate < v ? c->clusters[mate].new_index : c->count++;
    }
    for (struct pesto_arc *arc = c->arcs; arc < c->arcs + c->narcs; arc++)
        *arc = (struct pesto_arc){.from = c->clusters[arc->from].new_index,
                                  .to = c->clusters[arc->to].new_index,
                                  .bytes = arc->bytes};
    for (int32_t v = 0; v < before; v++)
        c->clusters[c->clusters[v].new_index] =
            (struct pesto_cluster){.op = c->clusters[v].op, .mate = UNMATCHED};
    return c->count < before;
}

static void coarsen(struct pesto_coarsening *c, const struct as_graph *g, int32_t max_clusters)
{
    for (int32_t v = 0; v < g->nops; v++)
        c->clusters[v] = (struct pesto_cluster){.op = v, .mate = UNMATCHED};
    for (int32_t e = 0; e < g->nedges; e++)
        c->arcs[e] = (struct pesto_arc){.from = g->edges[e].from,
                                        .to = g->edges[e].to,
                                        .bytes = (double)as_edge_bytes(g, &g->edges[e])};
    int32_t effort = PASSES * (g->nops + g->nedges) + SPARE_EFFORT;
    for (bool shrank = true; shrank && c->count > max_clusters && effort > 0;
         shrank = contract_pairs(c)) {
        link_clusters(c);
        find_heights(c);
        match_pairs(c);
        effort -= c->count + c->narcs;
    }
}

bool as_pesto_coarsen(const struct as_graph *g, int32_t max_clusters, struct as_groups *clusters,
                      struct as_mem_arena *arena, struct as_error *err)
{
    struct as_mem_arena scratch = {0};
    struct pesto_coarsening c = {.count = g->nops, .narcs = g->nedges};
    c.sets = as_sets_create(g->nops, NULL, &scratch, err);
    bool ok = c.sets && AS_ARENA_NEW(&scratch, c.clusters, g->nops, err) &&
              AS_ARENA_NEW(&scratch, c.queue, g->nops, err) &&
              AS_ARENA_NEW(&scratch, c.arcs, g->nedges, err) &&
              AS_ARENA_NEW(&scratch, c.heaviest, g->nedges, err);
    if (ok)
        coarsen(&c, g, max_clusters);
    ok = ok && as_groups_from_sets(clusters, c.sets, g->nops, arena, err);
    as_mem_arena_clear(&scratch);
    return ok;
}

static bool merge_by_group(const struct as_graph *g, const struct as_groups *clusters,
                           struct as_groups *units, struct as_mem_arena *arena,
                           struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, clusters, arena, err);
    for (int32_t v = 0; sets && v < g->nops; v++)
        as_sets_join(sets, v, as_group_first_op(&g->groups, g->groups.of[v]));
    return sets && as_groups_from_sets(units, sets, g->nops, arena, err);
}

bool as_pesto_sequence(struct as_group_sequence *sequence, const struct as_graph *g,
                       struct as_mem_arena *arena, struct as_error *err)
{
    struct as_groups clusters, units;
    struct as_group_sequence of_clusters;
    bool *is_listed;
    if (!as_pesto_coarsen(g, AS_PESTO_CLUSTERS, &clusters, arena, err) ||
        !merge_by_group(g, &clusters, &units, arena, err))
        return false;
    if (!as_sequence_create(&of_clusters, g, &clusters, NULL, arena, err) ||
        !as_sequence_create(sequence, g, &units, NULL, arena, err) ||
        !AS_ARENA_NEW(arena, is_listed, units.count, err))
        return false;
    for (int32_t i = 0, length = 0; i < clusters.count; i++) {
        const int32_t unit = units.of[as_group_first_op(&clusters, of_clusters.order[i])];
        if (!is_listed[unit])
            sequence->order[length++] = unit;
        is_listed[unit] = true;
    }
    return true;
}

bool as_pesto_save(const struct as_group_sequence *sequence, const struct as_graph *whole,
                   const char *path, struct as_error *err)
{
    const struct as_groups *units = &sequence->groups;
    struct as_strbuf csv = {0};
    int32_t *position;
    if (!AS_NEW(position, whole->nops, err))
        return false;
    for (int32_t v = 0, copy = 0; v < whole->nops; v++)
        if (!whole->ops[v].is_backward)
            position[copy++] = v;
    as_strbuf_puts(&csv, "op_nums,op_ids,colocation_group\n");
    for (int32_t i = 0; i < units->count; i++) {
        const int32_t unit = sequence->order[i];
        as_strbuf_printf(&csv, "%d,\"{", as_group_size(units, unit));
        AS_EACH_MEMBER (m, units, unit)
            as_strbuf_printf(&csv, "%s%d", m > units->start[unit] ? ", " : "",
                             position[units->members[m]]);
        as_strbuf_printf(&csv, "}\",%d\n", i);
    }
    const bool ok = as_file_save(path, &csv, err);
    as_strbuf_free(&csv);
    free(position);
    return ok;
}
