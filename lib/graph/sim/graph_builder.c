#include "graph/sim/graph_builder.h"

#include "core/number.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

enum { SIGNAL_BYTES = 4 };

struct as_builder_op {
    struct as_op op;
    int64_t *outputs;
    bool signals;
};

struct as_builder_read {
    int32_t from, to, output;
    int32_t position, edge_position; /* in the input: its own, and that of its edge's first */
};

struct as_builder_label {
    const char *text;
    int32_t op;
};

static uint64_t key_of(const char *name)
{
    return as_hash_bytes(name, strlen(name));
}

static bool check_op(const struct as_op *op, const int64_t *outputs, size_t count,
                     struct as_error *err)
{
    int64_t ignored;
    bool ok =
        as_check_int((double)op->time_us, "its time", 0, AS_MAX_OP_US, &ignored, err) &&
        as_check_int((double)op->temp, "its scratch", 0, AS_MAX_OP_BYTES, &ignored, err) &&
        as_check_int((double)op->persistent, "its own size", 0, AS_MAX_OP_BYTES, &ignored, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = as_check_int((double)outputs[i], "an output", 0, AS_MAX_OP_BYTES, &ignored, err);
    return ok || as_fail_at(err, "op %s", op->name);
}

static bool add_op(struct as_graph_builder *d, struct as_op op, const int64_t *outputs, size_t count,
                   struct as_error *err)
{
    uint32_t number;
    if (d->nops == AS_MAX_OPS || count > AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph may have %d ops and %d tensors", AS_MAX_OPS,
                       AS_MAX_EDGES);
    if (!check_op(&op, outputs, count, err) ||
        !as_hash_index_put(&d->names, key_of(op.name), &number, err))
        return false;
    if (number < d->nops)
        return as_fail(err, AS_BAD_INPUT, "ops %" PRIu32 " and %zu are both named %s", number,
                       d->nops, op.name);
    struct as_builder_op *ops = as_grow(d->ops, &d->ops_room, d->nops + 1, sizeof *ops, err);
    if (!ops)
        return false;
    struct as_builder_op *own = &(d->ops = ops)[d->nops];
    *own = (struct as_builder_op){op};
    own->op.time_us = AS_MAX(op.time_us, 1);
    own->op.tied_to = AS_NO_OP;
    own->op.noutputs = (int32_t)count;
    if (!(own->op.name = as_mem_arena_copy(&d->pool, op.name, strlen(op.name), err)) ||
        (op.module &&
         !(own->op.module = as_mem_arena_copy(&d->pool, op.module, strlen(op.module), err))) ||
        !AS_ARENA_NEW(&d->pool, own->outputs, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        own->outputs[i] = outputs[i];
    d->nops++;
    return true;
}

int32_t as_graph_add_op(struct as_graph_builder *d, struct as_op op, const int64_t *outputs, size_t count)
{
    d->failed = d->failed || !add_op(d, op, outputs, count, &d->why);
    return d->failed ? AS_NO_OP : (int32_t)d->nops - 1;
}

int32_t as_graph_builder_find(const struct as_graph_builder *d, const char *name)
{
    uint32_t number;
    const bool found = as_hash_index_get(&d->names, key_of(name), &number) && number < d->nops &&
                       strcmp(d->ops[number].op.name, name) == 0;
    return found ? (int32_t)number : AS_NO_OP;
}

const char *as_graph_builder_op_name(const struct as_graph_builder *d, int32_t op)
{
    return op == AS_NO_OP ? NULL : d->ops[op].op.name;
}

int32_t as_graph_builder_noutputs(const struct as_graph_builder *d, int32_t op)
{
    return op == AS_NO_OP ? 0 : d->ops[op].op.noutputs;
}

static bool add_read(struct as_graph_builder *d, int32_t from, int32_t to, int32_t output,
                     struct as_error *err)
{
    struct as_builder_op *producer = &d->ops[from];
    if (output < AS_CONTROL_EDGE || output >= producer->op.noutputs)
        return as_fail(err, AS_BAD_INPUT, "%s reads output %d of %s, which has %d",
                       d->ops[to].op.name, output, producer->op.name, producer->op.noutputs);
    if (d->nreads == AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph's edges may carry %d tensors in all",
                       AS_MAX_EDGES);
    struct as_builder_read *reads =
        as_grow(d->reads, &d->reads_room, d->nreads + 1, sizeof *reads, err);
    if (!reads)
        return false;
    producer->signals |= output == AS_CONTROL_EDGE;
    (d->reads = reads)[d->nreads] = (struct as_builder_read){
        from, to, output == AS_CONTROL_EDGE ? producer->op.noutputs : output, (int32_t)d->nreads};
    d->nreads++;
    return true;
}

void as_graph_add_edge(struct as_graph_builder *d, int32_t from, int32_t to, int32_t output)
{
    d->failed = d->failed || !add_read(d, from, to, output, &d->why);
}

static bool add_label(struct as_graph_builder *d, int32_t op, const char *label, struct as_error *err)
{
    struct as_builder_label *labels =
        as_grow(d->labels, &d->labels_room, d->nlabels + 1, sizeof *labels, err);
    if (!labels)
        return false;
    d->labels = labels;
    labels[d->nlabels] =
        (struct as_builder_label){as_mem_arena_copy(&d->pool, label, strlen(label), err), op};
    return labels[d->nlabels++].text != NULL;
}

void as_graph_add_label(struct as_graph_builder *d, int32_t op, const char *label)
{
    d->failed = d->failed || !add_label(d, op, label, &d->why);
}

void as_graph_add_tie(struct as_graph_builder *d, int32_t op, int32_t owner)
{
    if (!d->failed)
        d->ops[op].op.tied_to = owner;
}

static bool check_tie(const struct as_graph_builder *d, const struct as_op *op, struct as_error *err)
{
    const struct as_op *owner = op->tied_to == AS_NO_OP ? NULL : &d->ops[op->tied_to].op;
    return !owner || owner->tied_to == AS_NO_OP ||
           as_fail(err, AS_BAD_INPUT, "op %s is tied to %s, which is itself tied to %s", op->name,
                   owner->name, d->ops[owner->tied_to].op.name);
}

static bool lay_ops(const struct as_graph_builder *d, struct as_graph *g, struct as_error *err)
{
    size_t noutputs = 0;
    double bytes = 0;
    for (size_t v = 0; v < d->nops; v++)
        noutputs += (size_t)d->ops[v].op.noutputs + d->ops[v].signals;
    if (noutputs > AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph may have %d tensors", AS_MAX_EDGES);
    if (!AS_ARENA_NEW(&g->pool, g->ops, d->nops, err) ||
        !AS_ARENA_NEW(&g->pool, g->outputs, noutputs, err))
        return false;
    for (int32_t v = 0; v < (int32_t)d->nops; v++) {
        struct as_op *op = &g->ops[g->nops++];
        *op = d->ops[v].op;
        op->first_output = g->noutputs;
        op->held = 0;
        bytes += (double)(op->temp + op->persistent);
        for (int32_t i = 0; i < op->noutputs && bytes <= AS_MAX_EXACT; i++) {
            const int64_t size = d->ops[v].outputs[i], held = op->outputs_persist ? 0 : size;
            g->outputs[g->noutputs++] = (struct as_output){v, false, size, held};
            op->held += held;
            bytes += (double)size;
        }
        if (d->ops[v].signals)
            g->outputs[g->noutputs++] = (struct as_output){v, true, SIGNAL_BYTES};
        if (!check_tie(d, op, err))
            return false;
    }
    return bytes <= AS_MAX_EXACT ||
           as_fail(err, AS_TOO_LARGE, "the graph's sizes add up to more than 8 PiB");
}

static int by_tensor(const void *left, const void *right)
{
    const struct as_builder_read *a = left, *b = right;
    return a->from != b->from       ? AS_COMPARE(a->from, b->from)
           : a->to != b->to         ? AS_COMPARE(a->to, b->to)
           : a->output != b->output ? AS_COMPARE(a->output, b->output)
                                    : AS_COMPARE(a->position, b->position);
}

static int by_position(const void *left, const void *right)
{
    const struct as_builder_read *a = left, *b = right;
    return a->from != b->from                     ? AS_COMPARE(a->from, b->from)
           : a->edge_position != b->edge_position ? AS_COMPARE(a->edge_position, b->edge_position)
                                                  : AS_COMPARE(a->position, b->position);
}

/* Leaves each distinct read once, in the order of the graph's edges. An edge with tensors needs no
 * signal as well. */
static void pool_reads(struct as_graph_builder *d)
{
    struct as_builder_read *reads = d->reads;
    size_t kept = 0;
    if (d->nreads == 0)
        return;
    qsort(reads, d->nreads, sizeof *reads, by_tensor);
    for (size_t at = 0; at < d->nreads;) {
        const struct as_builder_read first = reads[at];
        const size_t edge = kept;
        int32_t position = first.position;
        for (; at < d->nreads && reads[at].from == first.from && reads[at].to == first.to; at++) {
            position = AS_MIN(position, reads[at].position);
            if (kept == edge || (reads[at].output != reads[kept - 1].output &&
                                 reads[at].output != d->ops[first.from].op.noutputs))
                reads[kept++] = reads[at];
        }
        for (size_t i = edge; i < kept; i++)
            reads[i].edge_position = position;
    }
    qsort(reads, d->nreads = kept, sizeof *reads, by_position);
}

static bool lay_edges(const struct as_graph_builder *d, struct as_graph *g, struct as_error *err)
{
    if (!AS_ARENA_NEW(&g->pool, g->edges, d->nreads, err) ||
        !AS_ARENA_NEW(&g->pool, g->carried, d->nreads, err) ||
        !AS_ARENA_NEW(&g->pool, g->in_edges, d->nreads, err) ||
        !AS_ARENA_NEW(&g->pool, g->out_start, g->nops + 1, err) ||
        !AS_ARENA_NEW(&g->pool, g->in_start, g->nops + 2, err))
        return false;
    for (size_t i = 0; i < d->nreads; i++) {
        const struct as_builder_read *read = &d->reads[i];
        if (i == 0 || read->edge_position != read[-1].edge_position) {
            g->edges[g->nedges++] = (struct as_edge){read->from, read->to, g->ncarried};
            g->out_start[read->from + 1]++;
            g->in_start[read->to + 2]++;
        }
        g->edges[g->nedges - 1].count++;
        g->carried[g->ncarried++] = g->ops[read->from].first_output + read->output;
    }
    for (int32_t v = 0; v < g->nops; v++) {
        g->out_start[v + 1] += g->out_start[v];
        g->in_start[v + 2] += g->in_start[v + 1];
    }
    for (int32_t e = 0; e < g->nedges; e++)
        g->in_edges[g->in_start[g->edges[e].to + 1]++] = e;
    return true;
}

static int32_t waiting_predecessor(const struct as_graph *g, const int32_t *waiting, int32_t op)
{
    int32_t i = g->in_start[op];
    while (waiting[g->edges[g->in_edges[i]].from] == 0)
        i++;
    return g->edges[g->in_edges[i]].from;
}

/* Every op that still waits has a predecessor that does, so going backwards must come round. */
static bool refuse_cycle(struct as_graph *g, int32_t *waiting, struct as_error *err)
{
    struct as_strbuf names = {0};
    int32_t op = 0, *cycle = g->order + g->nops;
    while (waiting[op] == 0)
        op++;
    for (; waiting[op] > 0; op = waiting_predecessor(g, waiting, op))
        waiting[op] = -1;
    for (int32_t at = op; cycle == g->order + g->nops || at != op;)
        *--cycle = at = waiting_predecessor(g, waiting, at);
    as_graph_name_ops(g, cycle, (size_t)(g->order + g->nops - cycle), &names);
    as_error_set(err, AS_BAD_INPUT, "the graph has a cycle, through %s", as_strbuf_cstr(&names));
    as_strbuf_free(&names);
    return false;
}

static bool rank_ops(struct as_graph *g, struct as_error *err)
{
    int32_t *waiting, queued = 0;
    if (!AS_ARENA_NEW(&g->pool, g->order, g->nops, err) || !AS_NEW(waiting, g->nops, err))
        return false;
    for (int32_t v = 0; v < g->nops; v++)
        if ((waiting[v] = as_in_degree(g, v)) == 0)
            g->order[queued++] = v;
    for (int32_t rank = 0; rank < queued; rank++) {
        g->ops[g->order[rank]].rank = rank;
        AS_EACH_OUT (e, g, g->order[rank])
            if (--waiting[g->edges[e].to] == 0)
                g->order[queued++] = g->edges[e].to;
    }
    bool ok = queued == g->nops || refuse_cycle(g, waiting, err);
    free(waiting);
    return ok;
}

static int by_label(const void *left, const void *right)
{
    const char *a = ((const struct as_builder_label *)left)->text;
    const char *b = ((const struct as_builder_label *)right)->text;
    return strlen(a) != strlen(b) ? AS_COMPARE(strlen(a), strlen(b)) : strcmp(a, b);
}

static bool form_groups(struct as_graph_builder *d, struct as_graph *g, struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, NULL, &g->pool, err);
    if (!sets || !AS_ARENA_NEW(&g->pool, g->labels, g->nops, err))
        return false;
    if (d->nlabels > 0)
        qsort(d->labels, d->nlabels, sizeof *d->labels, by_label);
    for (size_t i = 1; i < d->nlabels; i++)
        if (strcmp(d->labels[i - 1].text, d->labels[i].text) == 0)
            as_sets_join(sets, d->labels[i - 1].op, d->labels[i].op);
    for (size_t i = d->nlabels; i-- > 0;)
        g->labels[as_sets_find(sets, d->labels[i].op)] = d->labels[i].text;
    for (int32_t v = 0; v < g->nops; v++)
        g->labels[v] = g->labels[as_sets_find(sets, v)];
    return as_groups_from_sets(&g->groups, sets, g->nops, &g->pool, err);
}

bool as_graph_builder_finish(struct as_graph_builder *d, struct as_graph *graph, struct as_error *err)
{
    *graph = (struct as_graph){.pool = d->pool};
    d->pool = (struct as_mem_arena){0};
    if (d->failed)
        *err = d->why;
    else
        pool_reads(d);
    bool ok = !d->failed && (d->nops > 0 || as_fail(err, AS_BAD_INPUT, "the graph has no ops")) &&
              lay_ops(d, graph, err) && lay_edges(d, graph, err) && rank_ops(graph, err) &&
              form_groups(d, graph, err);
    as_graph_builder_free(d);
    if (!ok)
        as_graph_free(graph);
    return ok;
}

void as_graph_builder_free(struct as_graph_builder *d)
{
    free(d->ops);
    free(d->reads);
    free(d->labels);
    as_hash_index_free(&d->names);
    as_mem_arena_clear(&d->pool);
    *d = (struct as_graph_builder){0};
}
