#include "graph/placer/moves.h"

struct as_moved_op {
    int32_t op, from;
};

bool as_mover_init(struct as_mover *m, struct as_mem_arena *pool, struct as_error *err)
{
    const struct as_graph *g = m->graph;
    /* In a pipeline, a backward op that no group binds stays with the op that it follows. */
    m->units = m->shape == AS_MOVE_FREELY ? &g->groups : m->lineups;
    return AS_ARENA_NEW(pool, m->device_of, g->nops, err) &&
           AS_ARENA_NEW(pool, m->moved, g->nops, err) &&
           AS_ARENA_NEW(pool, m->has_moved, g->nops, err) &&
           AS_ARENA_NEW(pool, m->borders, 2 * g->ncarried, err) &&
           AS_ARENA_NEW(pool, m->frontier, g->groups.count, err);
}

static int32_t below(struct as_mover *m, int32_t bound)
{
    return (int32_t)as_random_below(&m->random, (uint64_t)bound);
}

static bool by_chance(struct as_mover *m, double chance)
{
    return as_random_real(&m->random) < chance;
}

/* From 1 to `most`: mostly a few, and otherwise every order of magnitude alike. */
static int32_t some(struct as_mover *m, int32_t most)
{
    const int32_t bound = by_chance(m, 0.75) ? AS_MIN(most, 16) : most;
    return (int32_t)pow(bound + 1, as_random_real(&m->random));
}

static int32_t another_device(struct as_mover *m, int32_t device)
{
    return (device + 1 + below(m, m->ndevices - 1)) % m->ndevices;
}

static void put(struct as_mover *m, int32_t op, int32_t device)
{
    m->steps++;
    if (m->device_of[op] != device && !m->has_moved[op]) {
        m->has_moved[op] = true;
        m->moved[m->nmoved++] = (struct as_moved_op){op, m->device_of[op]};
    }
    m->device_of[op] = device;
}

/* A run of a lineup's members, from an op's place onwards or backwards. */
struct run {
    const int32_t *first, *end;
};

static struct run run_from(struct as_mover *m, int32_t op, bool to_the_end)
{
    const struct as_groups *lineup = &m->lineups[below(m, m->nlineups)];
    const int32_t place = lineup->of[op];
    const int32_t length = to_the_end ? lineup->count : some(m, lineup->count);
    const int32_t first = by_chance(m, 0.5) ? place : place + 1 - length;
    return (struct run){lineup->members + lineup->start[AS_MAX(first, 0)],
                        lineup->members + lineup->start[AS_MIN(first + length, lineup->count)]};
}

static void move_run(struct as_mover *m, int32_t op, int32_t device)
{
    const struct run run = run_from(m, op, false);
    const int32_t from = m->device_of[op];
    const bool takes_all = m->shape == AS_MOVE_IN_RANGES || by_chance(m, 0.5);
    for (const int32_t *v = run.first; v < run.end; v++)
        if (takes_all || m->device_of[*v] == from)
            put(m, *v, device);
}

/* Two devices trade places along a run, which leaves the borders inside it as they are. */
static void trade_run(struct as_mover *m, int32_t op, int32_t device)
{
    const struct run run = run_from(m, op, by_chance(m, 0.3));
    const int32_t from = m->device_of[op];
    for (const int32_t *v = run.first; v < run.end; v++)
        if (m->device_of[*v] == from || m->device_of[*v] == device)
            put(m, *v, from + device - m->device_of[*v]);
}

struct growth {
    int32_t from, to;
    int32_t count, most; /* of groups in the frontier */
};

static void take(struct as_mover *m, struct growth *growth, int32_t op)
{
    const struct as_groups *groups = m->units;
    m->steps++;
    if (growth->count == growth->most || m->device_of[op] != growth->from)
        return;
    AS_EACH_MEMBER (i, groups, groups->of[op])
        put(m, groups->members[i], growth->to);
    m->frontier[growth->count++] = groups->of[op];
}

/* Moves groups that hang together on one device, outwards from an op's: with the edges, against
 * them, or both. A branch stops at its forks and joins. */
static void move_region(struct as_mover *m, int32_t op, int32_t device, bool is_branch)
{
    const struct as_graph *g = m->graph;
    const int32_t way = below(m, 3);
    const bool goes_on = way != 0, goes_back = way != 1;
    struct growth growth = {m->device_of[op], device, 0,
                            is_branch && way == 2 ? m->units->count : some(m, m->units->count)};
    take(m, &growth, op);
    for (int32_t at = 0; at < growth.count && growth.count < growth.most; at++)
        AS_EACH_MEMBER (i, m->units, m->frontier[at]) {
            const int32_t v = m->units->members[i];
            AS_EACH_OUT (e, g, v)
                if (goes_on && (!is_branch || as_in_degree(g, g->edges[e].to) == 1))
                    take(m, &growth, g->edges[e].to);
            AS_EACH_IN (in, g, v) {
                const int32_t u = g->edges[g->in_edges[in]].from;
                if (goes_back && (!is_branch || as_out_degree(g, u) == 1))
                    take(m, &growth, u);
            }
        }
}

/* Many changes push a border one way or the other, since that adds no transfer. */
static void change(struct as_mover *m)
{
    const struct as_groups *groups = m->units;
    int32_t op, device;
    if (m->nborders > 0 && by_chance(m, 0.4)) {
        const int32_t side = below(m, m->nborders);
        op = m->borders[side];
        device = m->device_of[m->borders[side ^ 1]];
    } else {
        op = groups->members[groups->start[below(m, groups->count)]];
        device = another_device(m, m->device_of[op]);
    }
    if (device == m->device_of[op])
        return;
    const double kind = m->shape == AS_MOVE_IN_RANGES ? 0 : as_random_real(&m->random);
    if (kind < 0.3)
        move_run(m, op, device);
    else if (kind < 0.4)
        trade_run(m, op, device);
    else
        move_region(m, op, device, kind < 0.75);
}

static bool edge_keeps_order(const struct as_mover *m, const struct as_edge *edge)
{
    return m->device_of[edge->from] <= m->device_of[edge->to] ||
           !as_edge_is_forward(m->graph, edge);
}

static bool keeps_shape(const struct as_mover *m, int32_t op)
{
    const struct as_graph *g = m->graph;
    const struct as_groups *row = m->lineups;
    const int32_t place = row->of[op], device = m->device_of[op];
    if (m->shape == AS_MOVE_IN_RANGES)
        return (place == 0 || m->device_of[row->members[row->start[place - 1]]] <= device) &&
               (place + 1 == row->count ||
                device <= m->device_of[row->members[row->start[place + 1]]]);
    AS_EACH_OUT (e, g, op)
        if (!edge_keeps_order(m, &g->edges[e]))
            return false;
    AS_EACH_IN (i, g, op)
        if (!edge_keeps_order(m, &g->edges[g->in_edges[i]]))
            return false;
    return true;
}

bool as_mover_propose(struct as_mover *m)
{
    m->steps += 16;
    do
        change(m);
    while (by_chance(m, 0.2));
    for (int32_t i = 0; m->shape != AS_MOVE_FREELY && i < m->nmoved; i++)
        if (!keeps_shape(m, m->moved[i].op))
            as_mover_undo(m);
    return m->nmoved > 0;
}

void as_mover_undo(struct as_mover *m)
{
    while (m->nmoved > 0) {
        const struct as_moved_op *moved = &m->moved[--m->nmoved];
        m->device_of[moved->op] = moved->from;
        m->has_moved[moved->op] = false;
    }
}

void as_mover_accept(struct as_mover *m, const struct as_simulation *sim)
{
    while (m->nmoved > 0)
        m->has_moved[m->moved[--m->nmoved].op] = false;
    m->nborders = 0;
    for (const struct as_tensor_transfer *t = sim->transfers; t < sim->transfers + sim->ntransfers; t++) {
        m->borders[m->nborders++] = m->graph->outputs[t->output].op;
        m->borders[m->nborders++] = t->last_reader;
    }
}
