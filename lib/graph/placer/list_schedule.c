/* m-ETF and m-SCT. At each instant every idle device proposes a node that could start on it at
 * once, and the proposal of least rank is taken. With none left, the clock moves to the next
 * instant at which there could be one.
 *
 * Each transfer that is booked delays the estimates of all the others, so a step costs as much as
 * there are nodes to choose from. On a large graph the choice is therefore among a window of the
 * released nodes, and the rest wait in the backlog, by rank. */
#include "graph/placer/methods.h"

#include "core/heap.h"

#include <stdlib.h>
#include <string.h>

#define NEVER INT64_MAX
enum {
    EFFORT = 1 << 24, /* nodes times devices times the window's width */
    NARROWEST_WINDOW = 32,
    MANY_INPUTS = 256, /* a node with more is estimated only once for each device */
    UNESTIMATED = -1,
};

/* What a device can do for a node. While it is stale, `data_us` is a lower bound. */
struct offer {
    int64_t data_us, incoming;
    int32_t as_of; /* the number of transfers that had been booked */
};

struct candidate {
    int32_t node, rank;
    struct offer *offers; /* for each device */
};

struct unit {
    int64_t free_us, channel_us;
    int32_t running, last_run; /* the first is AS_NO_OP while it is idle */
};

struct scheduler {
    struct as_memory_tracker *ledger;
    const struct as_graph *graph;
    const struct as_devices *devices;
    const int32_t *rank_of, *favourite_of;
    struct unit *units;
    int32_t *by_speed; /* the devices, fastest first */
    int32_t *waiting;  /* for each node: predecessors that have yet to end */
    int64_t *end_us;
    struct candidate *window; /* by rank; the slots past `ncandidates` keep their offers' storage */
    int32_t ncandidates, width;
    uint64_t *backlog; /* a heap of ranks */
    size_t nbacklog;
    int64_t now_us, next_us;
};

/* Where a rank is in the window, or where it belongs. */
static struct candidate *locate(const struct scheduler *s, int32_t rank)
{
    int32_t low = 0;
    for (int32_t high = s->ncandidates; low < high;) {
        const int32_t middle = (low + high) / 2;
        if (s->window[middle].rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return &s->window[low];
}

static void admit(struct scheduler *s, int32_t rank)
{
    struct candidate *at = locate(s, rank), *end = &s->window[s->ncandidates++];
    struct offer *offers = end->offers;
    memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
    *at = (struct candidate){s->ledger->nodes->with_rank[rank], rank, offers};
    for (int32_t d = 0; d < s->devices->count; d++)
        offers[d] = (struct offer){.as_of = UNESTIMATED};
}

static void dismiss(struct scheduler *s, struct candidate *c)
{
    struct candidate *last = &s->window[--s->ncandidates];
    struct offer *offers = c->offers;
    memmove(c, c + 1, (size_t)(last - c) * sizeof *c);
    last->offers = offers;
}

/* Each edge is estimated alone, as one transfer of the tensors that are not there yet. */
static int64_t estimate_data(const struct scheduler *s, int32_t node, int32_t to)
{
    const struct as_graph *g = s->graph;
    int64_t data_us = 0;
    AS_EACH_IN (i, g, node) {
        const struct as_edge *edge = &g->edges[g->in_edges[i]];
        const int32_t from = as_tracker_device(s->ledger, edge->from);
        if (from == to)
            continue;
        int64_t arrival_us = AS_MAX(s->units[from].channel_us, s->units[to].channel_us);
        arrival_us = AS_MAX(arrival_us, s->end_us[edge->from]);
        AS_EACH_CARRIED (c, edge) {
            const struct as_replica *copy = as_tracker_find_copy(s->ledger, g->carried[c], to);
            if (!copy)
                arrival_us += as_transfer_us(s->devices, g->outputs[g->carried[c]].bytes, from, to);
            data_us = AS_MAX(data_us, copy ? copy->arrival_us : arrival_us);
        }
    }
    return data_us;
}

static const struct offer *refresh(const struct scheduler *s, const struct candidate *c, int32_t d)
{
    struct offer *offer = &c->offers[d];
    if (offer->as_of == UNESTIMATED ||
        (offer->as_of != s->ledger->nreplicas && as_in_degree(s->graph, c->node) <= MANY_INPUTS))
        *offer = (struct offer){estimate_data(s, c->node, d),
                                as_tracker_incoming(s->ledger, c->node, d), s->ledger->nreplicas};
    return offer;
}

static bool is_bound_elsewhere(const struct scheduler *s, const struct candidate *c, int32_t d)
{
    const int32_t bound = as_tracker_device(s->ledger, c->node);
    return bound != AS_UNBOUND && bound != d;
}

/* NEVER if the node is not allowed on the device. */
static int64_t earliest_start(const struct scheduler *s, const struct candidate *c, int32_t d)
{
    if (is_bound_elsewhere(s, c, d))
        return NEVER;
    const struct offer *offer = refresh(s, c, d);
    if (s->devices->limits && as_tracker_shortfall(s->ledger, c->node, d, offer->incoming) > 0)
        return NEVER;
    return AS_MAX(AS_MAX(s->now_us, s->units[d].free_us), offer->data_us);
}

/* Otherwise the clock will stop at that time. */
static bool is_due(struct scheduler *s, int64_t time_us)
{
    if (time_us > s->now_us)
        s->next_us = AS_MIN(s->next_us, time_us);
    return time_us <= s->now_us;
}

static bool can_start(struct scheduler *s, const struct candidate *c, int32_t d)
{
    return !is_bound_elsewhere(s, c, d) && is_due(s, c->offers[d].data_us) &&
           is_due(s, earliest_start(s, c, d));
}

/* It could start at once wherever it is allowed, so waiting gains it nothing. */
static bool is_urgent(struct scheduler *s, const struct candidate *c)
{
    for (int32_t d = 0; d < s->devices->count; d++) {
        const int64_t start_us = earliest_start(s, c, d);
        if (start_us != NEVER && !is_due(s, start_us))
            return false;
    }
    return true;
}

static int32_t favourite_on(const struct scheduler *s, int32_t d)
{
    const int32_t last = s->units[d].last_run;
    return s->favourite_of && last != AS_NO_OP ? s->favourite_of[last] : AS_NO_OP;
}

/* The favourite child that a device keeps itself free for, or NULL. */
static struct candidate *awaited(const struct scheduler *s, int32_t d)
{
    const int32_t child = favourite_on(s, d);
    if (child == AS_NO_OP || as_tracker_device(s->ledger, child) != AS_UNBOUND)
        return NULL;
    struct candidate *c = locate(s, s->rank_of[child]);
    if (c == s->window + s->ncandidates || c->node != child)
        return NULL;
    const int64_t here_us = earliest_start(s, c, d);
    for (int32_t other = 0; other < s->devices->count && here_us > s->now_us; other++)
        if (here_us == NEVER || earliest_start(s, c, other) < here_us)
            return NULL;
    return c;
}

/* An idle device's proposal, if it comes before `rival`; or else the rival. */
static struct candidate *propose(struct scheduler *s, int32_t d, struct candidate *rival)
{
    struct candidate *child = awaited(s, d);
    const bool child_would_win = child && can_start(s, child, d) && child < rival;
    struct candidate *end = child_would_win ? s->window + s->ncandidates : rival;
    for (struct candidate *c = s->window; c < end; c++)
        if (can_start(s, c, d) && (!child || is_urgent(s, c)))
            return AS_MIN(c, rival);
    return child_would_win ? child : rival;
}

/* Books the transfers of the copies that the ledger has just made, which are those from `fresh` on.
 * Each leaves once its producer has ended, which may be before now. */
static int64_t fetch_inputs(struct scheduler *s, int32_t node, int32_t to,
                            const struct as_replica *fresh)
{
    const struct as_graph *g = s->graph;
    int64_t data_us = 0;
    AS_EACH_IN (i, g, node) {
        const struct as_edge *edge = &g->edges[g->in_edges[i]];
        const int32_t from = as_tracker_device(s->ledger, edge->from);
        if (from == to)
            continue;
        int64_t *sender = &s->units[from].channel_us, *receiver = &s->units[to].channel_us;
        AS_EACH_CARRIED (c, edge) {
            struct as_replica *copy = as_tracker_find_copy(s->ledger, g->carried[c], to);
            if (copy >= fresh) {
                const int64_t sent_us = AS_MAX(s->end_us[edge->from], *sender);
                const int64_t time_us =
                    as_transfer_us(s->devices, g->outputs[g->carried[c]].bytes, from, to);
                *sender = sent_us + time_us;
                *receiver = copy->arrival_us = AS_MAX(sent_us, *receiver) + time_us;
            }
            data_us = AS_MAX(data_us, copy->arrival_us);
        }
    }
    return data_us;
}

static void start(struct scheduler *s, struct candidate *c, int32_t d)
{
    const int32_t node = c->node;
    const struct as_replica *fresh = s->ledger->replicas + s->ledger->nreplicas;
    struct unit *unit = &s->units[d];
    dismiss(s, c);
    as_tracker_run(s->ledger, node, d);
    const int64_t data_us = fetch_inputs(s, node, d, fresh);
    unit->free_us = s->end_us[node] =
        AS_MAX(s->now_us, data_us) + as_op_us(s->devices, &s->graph->ops[node], d);
    unit->running = unit->last_run = node;
}

/* A favourite child passes the backlog: the window has a spare slot for each device. */
static void finish(struct scheduler *s, int32_t d)
{
    const struct as_graph *g = s->graph;
    AS_EACH_OUT (e, g, s->units[d].running) {
        const int32_t next = g->edges[e].to;
        if (--s->waiting[next] > 0)
            continue;
        if (next == favourite_on(s, d) && s->ncandidates < s->width + s->devices->count)
            admit(s, s->rank_of[next]);
        else
            as_heap_push(s->backlog, s->nbacklog++, (uint64_t)s->rank_of[next]);
    }
    s->units[d].running = AS_NO_OP;
}

/* Nothing runs and nothing fits, so something must overshoot: the first node, where it lacks least.
 */
static void force(struct scheduler *s)
{
    struct candidate *c = s->window;
    int64_t least = INT64_MAX;
    int32_t best = 0;
    for (int32_t d = 0; d < s->devices->count; d++) {
        if (is_bound_elsewhere(s, c, d))
            continue;
        const int64_t lack = as_tracker_shortfall(s->ledger, c->node, d, refresh(s, c, d)->incoming);
        if (lack < least) {
            least = lack;
            best = d;
        }
    }
    start(s, c, best);
}

static void step(struct scheduler *s)
{
    s->next_us = NEVER;
    for (int32_t d = 0; d < s->devices->count; d++)
        if (s->units[d].running != AS_NO_OP && is_due(s, s->units[d].free_us))
            finish(s, d);
    while (s->nbacklog > 0 && s->ncandidates < s->width)
        admit(s, (int32_t)as_heap_pop(s->backlog, --s->nbacklog));

    struct candidate *const none = s->window + s->ncandidates, *best = none;
    int32_t proposer = 0;
    for (int32_t i = 0; i < s->devices->count && best > s->window; i++) {
        const int32_t d = s->by_speed[i];
        struct candidate *c = s->units[d].running == AS_NO_OP ? propose(s, d, best) : best;
        proposer = c < best ? d : proposer;
        best = c;
    }
    if (best != none)
        start(s, best, proposer);
    else if (s->next_us != NEVER)
        s->now_us = s->next_us;
    else
        force(s);
}

static int by_falling_speed(const void *left, const void *right, void *context)
{
    const double *speeds = ((const struct scheduler *)context)->devices->speeds;
    const int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return speeds && speeds[a] != speeds[b] ? AS_COMPARE(speeds[b], speeds[a]) : AS_COMPARE(a, b);
}

static bool prepare(struct scheduler *s, struct as_mem_arena *pool, struct as_error *err)
{
    const int32_t nnodes = s->graph->nops, ndevices = s->devices->count;
    struct offer *offers;
    s->width = AS_MIN(AS_MAX(EFFORT / nnodes / ndevices, NARROWEST_WINDOW), nnodes);
    const int32_t nslots = AS_MIN(s->width + ndevices, nnodes);
    if (!AS_ARENA_NEW(pool, s->units, ndevices, err) ||
        !AS_ARENA_NEW(pool, s->by_speed, ndevices, err) ||
        !AS_ARENA_NEW(pool, s->waiting, nnodes, err) || !AS_ARENA_NEW(pool, s->end_us, nnodes, err) ||
        !AS_ARENA_NEW(pool, s->backlog, nnodes, err) || !AS_ARENA_NEW(pool, s->window, nslots, err) ||
        !AS_ARENA_NEW(pool, offers, nslots * ndevices, err))
        return false;
    for (int32_t slot = 0; slot < nslots; slot++)
        s->window[slot].offers = &offers[slot * ndevices];
    for (int32_t d = 0; d < ndevices; d++) {
        s->units[d].running = s->units[d].last_run = AS_NO_OP;
        s->by_speed[d] = d;
    }
    qsort_r(s->by_speed, (size_t)ndevices, sizeof *s->by_speed, by_falling_speed, s);
    for (int32_t node = 0; node < nnodes; node++)
        if ((s->waiting[node] = as_in_degree(s->graph, node)) == 0)
            as_heap_push(s->backlog, s->nbacklog++, (uint64_t)s->rank_of[node]);
    return true;
}

bool as_list_schedule(struct as_memory_tracker *ledger, const int32_t *favourite_of, struct as_error *err)
{
    struct scheduler s = {ledger, ledger->nodes->graph, ledger->devices, ledger->nodes->rank_of,
                          favourite_of};
    if (!prepare(&s, &ledger->pool, err))
        return false;
    while (ledger->turn < s.graph->nops)
        step(&s);
    return true;
}
