/* Collects ops, edges and labels, then validates them and packs them into a graph's arrays. */
#include "graph/sim/graph_builder.h"

#include "core/number.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

enum { CONTROL_BYTES = 4 };

struct as_builder_op {
    struct as_op op;
    int64_t *outputs;
    bool has_control;
};

struct as_builder_read {
    int32_t from, to, output;
    int32_t position, edge_position; /* input positions of this read and of its edge's first */
};

struct as_builder_label {
    const char *text;
    int32_t op;
};

static uint64_t name_hash(const char *name)
{
    return as_hash_bytes(name, strlen(name));
}

static bool check_op(const struct as_op *op, const int64_t *outputs, size_t count,
                     struct as_error *err)
{
    int64_t ignored;
    bool ok =
        as_check_int((double)op->time_us, "its time", 0, AS_MAX_OP_US, &ignored, err) &&
        as_check_int((double)op->temp, "its scratch size", 0, AS_MAX_OP_BYTES, &ignored, err) &&
        as_check_int((double)op->persistent, "its persistent size", 0, AS_MAX_OP_BYTES, &ignored,
                     err);
    for (size_t i = 0; ok && i < count; i++)
        ok = as_check_int((double)outputs[i], "an output", 0, AS_MAX_OP_BYTES, &ignored, err);
    return ok || as_fail_at(err, "op %s", op->name);
}

static bool add_op(struct as_graph_builder *b, struct as_op op, const int64_t *outputs,
                   size_t count, struct as_error *err)
{
    uint32_t number;
    if (b->nops == AS_MAX_OPS || count > AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph may have at most %d ops and %d tensors",
                       AS_MAX_OPS, AS_MAX_EDGES);
    if (!check_op(&op, outputs, count, err) ||
        !as_hash_index_put(&b->names, name_hash(op.name), &number, err))
        return false;
    if (number < b->nops)
        return as_fail(err, AS_BAD_INPUT, "ops %" PRIu32 " and %zu are both named %s", number,
                       b->nops, op.name);
    struct as_builder_op *ops = as_grow(b->ops, &b->ops_capacity, b->nops + 1, sizeof *ops, err);
    if (!ops)
        return false;
    struct as_builder_op *added = &(b->ops = ops)[b->nops];
    *added = (struct as_builder_op){.op = op};
    added->op.time_us = AS_MAX(op.time_us, 1);
    added->op.tied_to = AS_NO_OP;
    added->op.noutputs = (int32_t)count;
    if (!(added->op.name = as_mem_arena_copy(&b->arena, op.name, strlen(op.name), err)) ||
        (op.module &&
         !(added->op.module = as_mem_arena_copy(&b->arena, op.module, strlen(op.module), err))) ||
        !AS_ARENA_NEW(&b->arena, added->outputs, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        added->outputs[i] = outputs[i];
    b->nops++;
    return true;
}

int32_t as_graph_add_op(struct as_graph_builder *b, struct as_op op, const int64_t *outputs,
                        size_t count)
{
    b->failed = b->failed || !add_op(b, op, outputs, count, &b->why);
    return b->failed ? AS_NO_OP : (int32_t)b->nops - 1;
}

int32_t as_graph_builder_find(const struct as_graph_builder *b, const char *name)
{
    uint32_t number;
    const bool found = as_hash_index_get(&b->names, name_hash(name), &number) && number < b->nops &&
                       strcmp(b->ops[number].op.name, name) == 0;
    return found ? (int32_t)number : AS_NO_OP;
}

const char *as_graph_builder_op_name(const struct as_graph_builder *b, int32_t op)
{
    return op == AS_NO_OP ? NULL : b->ops[op].op.name;
}

int32_t as_graph_builder_noutputs(const struct as_graph_builder *b, int32_t op)
{
    return op == AS_NO_OP ? 0 : b->ops[op].op.noutputs;
}

static bool add_read(struct as_graph_builder *b, int32_t from, int32_t to, int32_t output,
                     struct as_error *err)
{
    struct as_builder_op *producer = &b->ops[from];
    if (output < AS_CONTROL_EDGE || output >= producer->op.noutputs)
        return as_fail(err, AS_BAD_INPUT, "%s reads output %d of %s, which has %d",
                       b->ops[to].op.name, output, producer->op.name, producer->op.noutputs);
    if (b->nreads == AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph's edges may carry at most %d tensors in all",
                       AS_MAX_EDGES);
    struct as_builder_read *reads =
        as_grow(b->reads, &b->reads_capacity, b->nreads + 1, sizeof *reads, err);
    if (!reads)
        return false;
    producer->has_control |= output == AS_CONTROL_EDGE;
    (b->reads = reads)[b->nreads] = (struct as_builder_read){
        .from = from,
        .to = to,
        .output = output == AS_CONTROL_EDGE ? producer->op.noutputs : output,
        .position = (int32_t)b->nreads};
    b->nreads++;
    return true;
}

void as_graph_add_edge(struct as_graph_builder *b, int32_t from, int32_t to, int32_t output)
{
    b->failed = b->failed || !add_read(b, from, to, output, &b->why);
}

static bool add_label(struct as_graph_builder *b, int32_t op, const char *label,
                      struct as_error *err)
{
    if (!AS_GROW(b->labels, b->labels_capacity, b->nlabels + 1, err))
        return false;
    b->labels[b->nlabels] = (struct as_builder_label){
        .text = as_mem_arena_copy(&b->arena, label, strlen(label), err), .op = op};
    return b->labels[b->nlabels++].text != NULL;
}

void as_graph_add_label(struct as_graph_builder *b, int32_t op, const char *label)
{
    b->failed = b->failed || !add_label(b, op, label, &b->why);
}

void as_graph_add_tie(struct as_graph_builder *b, int32_t op, int32_t owner)
{
    if (!b->failed)
        b->ops[op].op.tied_to = owner;
}

static bool check_tie(const struct as_graph_builder *b, const struct as_op *op,
                      struct as_error *err)
{
    const struct as_op *owner = op->tied_to == AS_NO_OP ? NULL : &b->ops[op->tied_to].op;
    return !owner || owner->tied_to == AS_NO_OP ||
           as_fail(err, AS_BAD_INPUT, "op %s is tied to %s, which is itself tied to %s", op->name,
                   owner->name, b->ops[owner->tied_to].op.name);
}

static bool pack_ops(const struct as_graph_builder *b, struct as_graph *g, struct as_error *err)
{
    size_t noutputs = 0;
    double bytes = 0;
    for (size_t v = 0; v < b->nops; v++)
        noutputs += (size_t)b->ops[v].op.noutputs + b->ops[v].has_control;
    if (noutputs > AS_MAX_EDGES)
        return as_fail(err, AS_TOO_LARGE, "a graph may have at most %d tensors", AS_MAX_EDGES);
    if (!AS_ARENA_NEW(&g->arena, g->ops, b->nops, err) ||
        !AS_ARENA_NEW(&g->arena, g->outputs, noutputs, err))
        return false;
    for (int32_t v = 0; v < (int32_t)b->nops; v++) {
        struct as_op *op = &g->ops[g->nops++];
        *op = b->ops[v].op;
        op->first_output = g->noutputs;
        op->output_bytes = 0;
        bytes += (double)(op->temp + op->persistent);
        for (int32_t i = 0; i < op->noutputs && bytes <= AS_MAX_EXACT; i++) {
            const int64_t size = b->ops[v].outputs[i], allocated = op->outputs_persist ? 0 : size;
            g->outputs[g->noutputs++] =
                (struct as_output){.op = v, .bytes = size, .allocated = allocated};
            op->output_bytes += allocated;
            bytes += (double)size;
        }
        if (b->ops[v].has_control)
            g->outputs[g->noutputs++] =
                (struct as_output){.op = v, .is_control = true, .bytes = CONTROL_BYTES};
        if (!check_tie(b, op, err))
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

/* Removes duplicate reads, and sorts the rest into the graph's edge order. An edge that carries
 * tensors drops its control token, which would be redundant. */
static void merge_reads(struct as_graph_builder *b)
{
    struct as_builder_read *reads = b->reads;
    size_t kept = 0;
    if (b->nreads == 0)
        return;
    qsort(reads, b->nreads, sizeof *reads, by_tensor);
    for (size_t at = 0; at < b->nreads;) {
        const struct as_builder_read first = reads[at];
        const size_t edge = kept;
        int32_t position = first.position;
        for (; at < b->nreads && reads[at].from == first.from && reads[at].to == first.to; at++) {
            position = AS_MIN(position, reads[at].position);
            if (kept == edge || (reads[at].output != reads[kept - 1].output &&
                                 reads[at].output != b->ops[first.from].op.noutputs))
                reads[kept++] = reads[at];
        }
        for (size_t i = edge; i < kept; i++)
            reads[i].edge_position = position;
    }
    qsort(reads, b->nreads = kept, sizeof *reads, by_position);
}

static bool pack_edges(const struct as_graph_builder *b, struct as_graph *g, struct as_error *err)
{
    if (!AS_ARENA_NEW(&g->arena, g->edges, b->nreads, err) ||
        !AS_ARENA_NEW(&g->arena, g->carried, b->nreads, err) ||
        !AS_ARENA_NEW(&g->arena, g->in_edges, b->nreads, err) ||
        !AS_ARENA_NEW(&g->arena, g->out_start, g->nops + 1, err) ||
        !AS_ARENA_NEW(&g->arena, g->in_start, g->nops + 2, err))
        return false;
    for (size_t i = 0; i < b->nreads; i++) {
        const struct as_builder_read *read = &b->reads[i];
        if (i == 0 || read->edge_position != read[-1].edge_position) {
            g->edges[g->nedges++] =
                (struct as_edge){.from = read->from, .to = read->to, .first = g->ncarried};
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

/* Every op that still waits has a predecessor that also waits, so walking backwards must enter a
 * cycle. */
static bool report_cycle(struct as_graph *g, int32_t *waiting, struct as_error *err)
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

static bool sort_topologically(struct as_graph *g, struct as_error *err)
{
    int32_t *waiting, queued = 0;
    if (!AS_ARENA_NEW(&g->arena, g->order, g->nops, err) || !AS_NEW(waiting, g->nops, err))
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
    bool ok = queued == g->nops || report_cycle(g, waiting, err);
    free(waiting);
    return ok;
}

static int by_label(const void *left, const void *right)
{
    const char *a = ((const struct as_builder_label *)left)->text;
    const char *b = ((const struct as_builder_label *)right)->text;
    return strlen(a) != strlen(b) ? AS_COMPARE(strlen(a), strlen(b)) : strcmp(a, b);
}

static bool build_groups(struct as_graph_builder *b, struct as_graph *g, struct as_error *err)
{
    int32_t *sets = as_sets_create(g->nops, NULL, &g->arena, err);
    if (!sets || !AS_ARENA_NEW(&g->arena, g->labels, g->nops, err))
        return false;
    if (b->nlabels > 0)
        qsort(b->labels, b->nlabels, sizeof *b->labels, by_label);
    for (size_t i = 1; i < b->nlabels; i++)
        if (strcmp(b->labels[i - 1].text, b->labels[i].text) == 0)
            as_sets_join(sets, b->labels[i - 1].op, b->labels[i].op);
    for (size_t i = b->nlabels; i-- > 0;)
        g->labels[as_sets_find(sets, b->labels[i].op)] = b->labels[i].text;
    for (int32_t v = 0; v < g->nops; v++)
        g->labels[v] = g->labels[as_sets_find(sets, v)];
    return as_groups_from_sets(&g->groups, sets, g->nops, &g->arena, err);
}

static bool build_graph(struct as_graph_builder *b, struct as_graph *g, struct as_error *err)
{
    if (b->failed) {
        *err = b->why;
        return false;
    }
    if (b->nops == 0)
        return as_fail(err, AS_BAD_INPUT, "the graph has no ops");
    merge_reads(b);
    return pack_ops(b, g, err) && pack_edges(b, g, err) && sort_topologically(g, err) &&
           build_groups(b, g, err);
}

bool as_graph_builder_finish(struct as_graph_builder *b, struct as_graph *graph,
                             struct as_error *err)
{
    *graph = (struct as_graph){.arena = b->arena};
    b->arena = (struct as_mem_arena){0};
    const bool ok = build_graph(b, graph, err);
    as_graph_builder_free(b);
    if (!ok)
        as_graph_free(graph);
    return ok;
}

void as_graph_builder_free(struct as_graph_builder *b)
{
    free(b->ops);
    free(b->reads);
    free(b->labels);
    as_hash_index_free(&b->names);
    as_mem_arena_clear(&b->arena);
    *b = (struct as_graph_builder){0};
}
