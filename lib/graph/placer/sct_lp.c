/* Solves m-SCT's linear program, which picks each op's favourite child. Op i starts at s(i) and
 * takes p(i). An edge pays the fraction x, from 0 to 1, of its transfer time c.
 *
 *     minimise w, where   s(i) + p(i) + c x <= s(j)    for each edge from i to j
 *                         s(i) + p(i) <= w             for each sink
 *                         sum of x >= degree - 1       for each op's out-edges, and its in-edges
 *
 * So each op may skip the transfer to at most one child, and from at most one parent. */
#include "graph/placer/methods.h"

#include "graph/placer/simplex.h"

#include <float.h>

/* The constraint rows of an op, or NO_ROW. The edges' rows come before all of these. */
enum { NO_ROW = -1 };
struct sct_op_rows {
    int children, parents, end;
};

static int add_row(struct as_linear_program *p, double lower)
{
    p->lower[p->nrows] = lower;
    return p->nrows++;
}

static void add_entry(struct as_linear_program *p, int row, double value)
{
    if (row != NO_ROW && value != 0) {
        p->rows[p->nentries] = row;
        p->values[p->nentries++] = value;
    }
}

static void end_column(struct as_linear_program *p, double upper, double cost)
{
    p->upper[p->ncolumns] = upper;
    p->costs[p->ncolumns++] = cost;
    p->starts[p->ncolumns] = p->nentries;
}

/* The edge's transfer time between devices 0 and 1. */
static double edge_us(const struct as_graph *g, const struct as_devices *devices,
                      const struct as_edge *edge)
{
    const struct as_link_cost *link = &devices->links[as_link_between(devices, 0, 1)];
    int64_t time_us = 0;
    AS_EACH_CARRIED (c, edge)
        time_us += as_link_cost_us(link, g->outputs[g->carried[c]].bytes);
    return (double)time_us;
}

/* Ops are timed on the fastest device. */
static void add_rows(struct as_linear_program *p, const struct as_graph *g,
                     const struct as_devices *devices, struct sct_op_rows *rows)
{
    const int32_t fastest = as_fastest_device(devices);
    for (int32_t e = 0; e < g->nedges; e++)
        add_row(p, (double)as_op_us(devices, &g->ops[g->edges[e].from], fastest));
    for (int32_t v = 0; v < g->nops; v++) {
        const int32_t children = as_out_degree(g, v), parents = as_in_degree(g, v);
        rows[v].children = children > 1 ? add_row(p, children - 1) : NO_ROW;
        rows[v].parents = parents > 1 ? add_row(p, parents - 1) : NO_ROW;
        rows[v].end =
            children == 0 ? add_row(p, (double)as_op_us(devices, &g->ops[v], fastest)) : NO_ROW;
    }
}

/* The columns are each edge's x, each op's s, and w. */
static bool formulate(struct as_linear_program *p, const struct as_graph *g,
                      const struct as_devices *devices, struct as_mem_arena *arena,
                      struct as_error *err)
{
    const int32_t ncolumns = g->nedges + g->nops + 1, nentries = 5 * g->nedges + 2 * g->nops;
    struct sct_op_rows *rows;
    if (!AS_ARENA_NEW(arena, rows, g->nops, err) || !AS_ARENA_NEW(arena, p->rows, nentries, err) ||
        !AS_ARENA_NEW(arena, p->values, nentries, err) ||
        !AS_ARENA_NEW(arena, p->starts, ncolumns + 1, err) ||
        !AS_ARENA_NEW(arena, p->upper, ncolumns, err) ||
        !AS_ARENA_NEW(arena, p->costs, ncolumns, err) ||
        !AS_ARENA_NEW(arena, p->lower, g->nedges + 2 * g->nops, err))
        return false;
    add_rows(p, g, devices, rows);
    for (int32_t e = 0; e < g->nedges; e++) {
        add_entry(p, e, -edge_us(g, devices, &g->edges[e]));
        add_entry(p, rows[g->edges[e].from].children, 1);
        add_entry(p, rows[g->edges[e].to].parents, 1);
        end_column(p, 1, 0);
    }
    for (int32_t v = 0; v < g->nops; v++) {
        AS_EACH_IN (i, g, v)
            add_entry(p, g->in_edges[i], 1);
        AS_EACH_OUT (e, g, v)
            add_entry(p, e, -1);
        add_entry(p, rows[v].end, -1);
        end_column(p, DBL_MAX, 0);
    }
    for (int32_t v = 0; v < g->nops; v++)
        add_entry(p, rows[v].end, 1);
    end_column(p, DBL_MAX, 1);
    return true;
}

/* With a threshold of 0.5 or more, several edges can qualify at one op. The later edge wins. */
static void choose_favourites(const struct as_graph *g, const double *x, double threshold,
                              bool *is_chosen, int32_t *favourite_of)
{
    for (int32_t v = 0; v < g->nops; v++)
        favourite_of[v] = AS_NO_OP;
    for (int32_t e = g->nedges; e-- > 0;) {
        const struct as_edge *edge = &g->edges[e];
        if (x[e] <= threshold && favourite_of[edge->from] == AS_NO_OP && !is_chosen[edge->to]) {
            favourite_of[edge->from] = edge->to;
            is_chosen[edge->to] = true;
        }
    }
}

bool as_sct_lp_solve(const struct as_graph *graph, const struct as_devices *devices,
                     double threshold, int32_t *favourite_of, double *objective_us,
                     struct as_error *err)
{
    struct as_mem_arena arena = {0};
    struct as_linear_program program = {0};
    bool *is_chosen;
    double *x;
    const bool ok =
        AS_ARENA_NEW(&arena, is_chosen, graph->nops, err) &&
        formulate(&program, graph, devices, &arena, err) &&
        AS_ARENA_NEW(&arena, x, program.ncolumns, err) &&
        (as_simplex(&program, x, objective_us, err) || as_fail_at(err, "m-SCT's linear program"));
    if (ok) {
        choose_favourites(graph, x, threshold, is_chosen, favourite_of);
        *objective_us = round(*objective_us * 1e6) / 1e6; /* finer digits are solver noise */
    }
    as_mem_arena_clear(&arena);
    return ok;
}
