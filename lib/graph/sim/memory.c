/* What each device of a simulation holds, once the schedule is known. */
#include "graph/sim/schedule.h"

#include <stdlib.h>
#include <string.h>

/* A change that a transfer makes, between or during the device's ops. */
struct change {
    int64_t time_us, bytes;
    int32_t device;
};

struct as_memory_state {
    int64_t *used;        /* for each device */
    size_t *cursor;       /* the same: its next change */
    int64_t *freed;       /* for each op: at its end */
    int32_t *unread;      /* the same: successors that have yet to be taken */
    int32_t *last_reader; /* for each tensor, on its producer's device */
    int64_t *sent_until;  /* the same: its last arrival elsewhere */
    struct change *changes;
    int32_t *ties, nties; /* the ops that are tied, by owner */
    int32_t *last_owner;  /* for each device, while the ties are counted */
};

static int by_owner(const void *left, const void *right, void *context)
{
    const struct as_op *ops = context;
    return AS_COMPARE(ops[*(const int32_t *)left].tied_to, ops[*(const int32_t *)right].tied_to);
}

bool as_memory_state_create(struct as_simulation *sim, struct as_error *err)
{
    const struct as_graph *g = sim->graph;
    const int32_t ndevices = sim->devices->count;
    struct as_mem_arena *pool = &sim->pool;
    struct as_memory_state *m;
    if (!AS_ARENA_NEW(pool, m, 1, err) || !AS_ARENA_NEW(pool, m->used, ndevices, err) ||
        !AS_ARENA_NEW(pool, m->cursor, ndevices, err) ||
        !AS_ARENA_NEW(pool, m->freed, g->nops, err) || !AS_ARENA_NEW(pool, m->unread, g->nops, err) ||
        !AS_ARENA_NEW(pool, m->last_reader, g->noutputs, err) ||
        !AS_ARENA_NEW(pool, m->sent_until, g->noutputs, err) ||
        !AS_ARENA_NEW(pool, m->changes, 2 * g->ncarried + 1, err) ||
        !AS_ARENA_NEW(pool, m->ties, g->nops, err) ||
        !AS_ARENA_NEW(pool, m->last_owner, ndevices, err) ||
        !AS_ARENA_NEW(pool, sim->peak_bytes, ndevices, err) ||
        !AS_ARENA_NEW(pool, sim->peak_us, ndevices, err))
        return false;
    for (int32_t v = 0; v < g->nops; v++)
        if (g->ops[v].tied_to != AS_NO_OP)
            m->ties[m->nties++] = v;
    qsort_r(m->ties, (size_t)m->nties, sizeof *m->ties, by_owner, g->ops);
    sim->memory = m;
    return true;
}

bool as_simulation_record_memory(struct as_simulation *sim, struct as_error *err)
{
    const struct as_graph *g = sim->graph;
    return AS_ARENA_NEW(&sim->pool, sim->levels, sim->devices->count + 2 * (g->nops + g->ncarried),
                       err);
}

static inline void change(struct as_simulation *sim, int32_t device, int64_t time_us, int64_t bytes)
{
    const int64_t used = sim->memory->used[device] += bytes;
    if (used > sim->peak_bytes[device]) {
        sim->peak_bytes[device] = used;
        sim->peak_us[device] = time_us;
    }
    if (sim->levels)
        sim->levels[sim->nlevels++] = (struct as_memory_sample){device, time_us, used};
}

/* Weights that are tied to those on another device need one copy on each. */
static void begin(struct as_simulation *sim, const int32_t *device_of, bool with_persistent)
{
    const struct as_graph *g = sim->graph;
    struct as_memory_state *m = sim->memory;
    sim->nlevels = 0;
    for (int32_t d = 0; d < sim->devices->count; d++) {
        m->used[d] = sim->peak_bytes[d] = sim->peak_us[d] = 0;
        m->last_owner[d] = AS_NO_OP;
    }
    for (int32_t v = 0; with_persistent && v < g->nops; v++)
        m->used[device_of[v]] += g->ops[v].persistent;
    for (int32_t i = 0; i < m->nties; i++) {
        const int32_t owner = g->ops[m->ties[i]].tied_to, d = device_of[m->ties[i]];
        if (d != device_of[owner] && m->last_owner[d] != owner)
            m->used[d] += g->ops[owner].persistent;
        m->last_owner[d] = owner;
    }
    for (int32_t d = 0; d < sim->devices->count; d++)
        change(sim, d, 0, 0);
}

static void count_as_baechi(struct as_simulation *sim, const int32_t *device_of)
{
    const struct as_graph *g = sim->graph;
    struct as_memory_state *m = sim->memory;
    begin(sim, device_of, false);
    for (int32_t i = 0; i < g->nops; i++) {
        const int32_t v = sim->sequence[i], d = device_of[v];
        const struct as_op *op = &g->ops[v];
        change(sim, d, sim->start_us[v], op->persistent + op->held + op->temp);
        m->used[d] -= op->temp;
        m->unread[v] = as_out_degree(g, v);
        AS_EACH_IN (in, g, v) {
            const int32_t u = g->edges[g->in_edges[in]].from;
            if (--m->unread[u] == 0)
                m->used[device_of[u]] -= g->ops[u].held;
        }
        change(sim, d, sim->end_us[v], 0);
    }
}

static void find_last_readers(struct as_simulation *sim, const int32_t *device_of)
{
    const struct as_graph *g = sim->graph;
    struct as_memory_state *m = sim->memory;
    for (int32_t t = 0; t < g->noutputs; t++) {
        m->last_reader[t] = g->outputs[t].op;
        m->sent_until[t] = 0;
    }
    for (const struct as_edge *edge = g->edges; edge < g->edges + g->nedges; edge++) {
        const int32_t to = device_of[edge->to];
        AS_EACH_CARRIED (c, edge) {
            const int32_t t = g->carried[c];
            int32_t *last = &m->last_reader[t];
            if (to != device_of[edge->from]) {
                struct as_tensor_transfer *transfer = as_transfer_find(sim, t, to);
                m->sent_until[t] = AS_MAX(m->sent_until[t], transfer->arrival_us);
                last = &transfer->last_reader;
            }
            if (sim->end_us[edge->to] > sim->end_us[*last])
                *last = edge->to;
        }
    }
}

/* Whatever is freed at an instant makes room for what comes at it. */
static int by_device_and_time(const void *left, const void *right)
{
    const struct change *a = left, *b = right;
    return a->device != b->device     ? AS_COMPARE(a->device, b->device)
           : a->time_us != b->time_us ? AS_COMPARE(a->time_us, b->time_us)
                                      : AS_COMPARE(a->bytes, b->bytes);
}

/* Each release goes to the end of an op, or else into the list of changes. A sink's outputs are
 * the step's results, and stay. */
static void plan_releases(struct as_simulation *sim, const int32_t *device_of)
{
    const struct as_graph *g = sim->graph;
    struct as_memory_state *m = sim->memory;
    size_t count = 0;
    memset(m->freed, 0, (size_t)g->nops * sizeof *m->freed);
    for (int32_t t = 0; t < g->noutputs; t++) {
        const struct as_output *output = &g->outputs[t];
        if (m->sent_until[t] > sim->end_us[m->last_reader[t]])
            m->changes[count++] =
                (struct change){m->sent_until[t], -output->held, device_of[output->op]};
        else if (as_out_degree(g, output->op) > 0)
            m->freed[m->last_reader[t]] += output->held;
    }
    for (const struct as_tensor_transfer *t = sim->transfers; t < sim->transfers + sim->ntransfers; t++) {
        const struct as_output *output = &g->outputs[t->output];
        if (output->is_signal)
            continue;
        m->changes[count++] = (struct change){t->arrival_us - t->time_us, output->bytes, t->to};
        m->freed[t->last_reader] += output->bytes;
    }
    qsort(m->changes, count, sizeof *m->changes, by_device_and_time);
    m->changes[count] = (struct change){.device = sim->devices->count};
    for (size_t at = 0, d = 0; d < (size_t)sim->devices->count; m->cursor[d++] = at)
        while ((size_t)m->changes[at].device < d)
            at++;
    sim->steps += 4 * (int64_t)count;
}

static inline void catch_up(struct as_simulation *sim, int32_t device, int64_t until_us)
{
    struct as_memory_state *m = sim->memory;
    for (const struct change *c = &m->changes[m->cursor[device]];
         c->device == device && c->time_us <= until_us; c++, m->cursor[device]++)
        change(sim, device, c->time_us, c->bytes);
}

static void count_by_the_clock(struct as_simulation *sim, const int32_t *device_of)
{
    const struct as_graph *g = sim->graph;
    find_last_readers(sim, device_of);
    plan_releases(sim, device_of);
    begin(sim, device_of, true);
    for (int32_t i = 0; i < g->nops; i++) {
        const int32_t v = sim->sequence[i], d = device_of[v];
        const struct as_op *op = &g->ops[v];
        catch_up(sim, d, sim->start_us[v]);
        change(sim, d, sim->start_us[v], op->held + op->temp);
        catch_up(sim, d, sim->end_us[v] - 1);
        change(sim, d, sim->end_us[v], -op->temp - sim->memory->freed[v]);
    }
    for (int32_t d = 0; d < sim->devices->count; d++)
        catch_up(sim, d, INT64_MAX);
    sim->steps += g->nops;
}

void as_simulate_memory(struct as_simulation *sim, const int32_t *device_of)
{
    if (sim->simulator == AS_SIMULATOR_BAECHI)
        count_as_baechi(sim, device_of);
    else
        count_by_the_clock(sim, device_of);
    sim->steps += sim->graph->nops;
}
