/* Reads the graphs of msr-fiddle/dnn-partitioning. A node's size is allocated for the whole step
 * and includes its output, whose own size is given on the edges. */
#include "graph/import/profiles.h"

#include "core/number.h"
#include "graph/sim/graph_builder.h"

#include <stdlib.h>

struct profile_edge {
    int32_t from, to, output;
    int64_t bytes;
};

struct partitioning_reader {
    struct as_graph_builder builder;
    struct as_hash_index *ids;
    struct as_mem_arena arena;
    struct profile_edge *edges;        /* in the order of the file */
    struct profile_edge **by_producer; /* the same edges, sorted by producer and size */
    size_t nedges, next_edge;          /* the second indexes `by_producer` */
    int64_t *sizes;                    /* of one node's outputs */
    int64_t unsupported;
};

bool as_is_dnn_partitioning(const cJSON *json)
{
    return as_json_get(json, "nodes") && !as_json_get(json, "ops");
}

static bool read_id(const cJSON *json, const char *key, int64_t *id, struct as_error *err)
{
    return as_json_require(json, key, err) &&
           as_json_int(json, key, -AS_MAX_EXACT, AS_MAX_EXACT, id, err);
}

static bool read_amount(const cJSON *json, const char *key, double max, double *amount,
                        struct as_error *err)
{
    return as_json_require(json, key, err) && as_json_real(json, key, 0, max, amount, err);
}

/* The files spell booleans both as true and false and as 1 and 0. */
static bool read_flag(const cJSON *json, const char *key, bool *flag, struct as_error *err)
{
    const cJSON *item = as_json_get(json, key);
    if (!cJSON_IsNumber(item) || (item->valuedouble != 0 && item->valuedouble != 1))
        return as_json_bool(json, key, flag, err);
    *flag = item->valuedouble == 1;
    return true;
}

static bool number_nodes(struct as_hash_index *ids, const cJSON *nodes, struct as_error *err)
{
    const cJSON *node;
    cJSON_ArrayForEach (node, nodes) {
        const size_t position = ids->count;
        int64_t id = 0;
        uint32_t number;
        if (!as_json_is_object(node, "it", err) || !read_id(node, "id", &id, err))
            return as_fail_at(err, "nodes[%zu]", position);
        if (!as_hash_index_put(ids, (uint64_t)id, &number, err))
            return false;
        if (number < position)
            return as_fail(err, AS_BAD_INPUT,
                           "nodes[%" PRIu32 "] and nodes[%zu] both have the id %" PRId64, number,
                           position, id);
    }
    return true;
}

static bool read_endpoint(const struct as_hash_index *ids, const cJSON *edge, const char *key,
                          int32_t *op, struct as_error *err)
{
    int64_t id = 0;
    uint32_t number;
    if (!read_id(edge, key, &id, err))
        return false;
    if (!as_hash_index_get(ids, (uint64_t)id, &number))
        return as_fail(err, AS_BAD_INPUT, "%s is %" PRId64 ", but no node has that id", key, id);
    *op = (int32_t)number;
    return true;
}

static int by_producer(const void *left, const void *right)
{
    const struct profile_edge *a = *(struct profile_edge *const *)left,
                              *b = *(struct profile_edge *const *)right;
    return a->from != b->from ? AS_COMPARE(a->from, b->from) : AS_COMPARE(a->bytes, b->bytes);
}

static bool read_edges(struct partitioning_reader *r, const cJSON *edges, struct as_error *err)
{
    const int count = cJSON_GetArraySize(edges);
    const cJSON *edge;
    if (!AS_ARENA_NEW(&r->arena, r->edges, count, err) ||
        !AS_ARENA_NEW(&r->arena, r->by_producer, count, err) ||
        !AS_ARENA_NEW(&r->arena, r->sizes, count, err))
        return false;
    cJSON_ArrayForEach (edge, edges) {
        struct profile_edge *parsed = &r->edges[r->nedges];
        double bytes = 0;
        if (!as_json_is_object(edge, "it", err) ||
            !read_endpoint(r->ids, edge, "sourceId", &parsed->from, err) ||
            !read_endpoint(r->ids, edge, "destId", &parsed->to, err) ||
            !read_amount(edge, "size", AS_MAX_OP_BYTES, &bytes, err))
            return as_fail_at(err, "edges[%zu]", r->nedges);
        parsed->bytes = llround(bytes);
        r->by_producer[r->nedges++] = parsed;
    }
    qsort(r->by_producer, r->nedges, sizeof(struct profile_edge *), by_producer);
    return true;
}

/* Gives the next node one output for each distinct size on its edges, which is nearly always
 * one. */
static size_t gather_outputs(struct partitioning_reader *r)
{
    size_t count = 0;
    for (; r->next_edge < r->nedges; r->next_edge++) {
        struct profile_edge *parsed = r->by_producer[r->next_edge];
        if ((size_t)parsed->from != r->builder.nops)
            break;
        if (count == 0 || r->sizes[count - 1] != parsed->bytes)
            r->sizes[count++] = parsed->bytes;
        parsed->output = (int32_t)count - 1;
    }
    return count;
}

/* Names in this format are only labels, and may be missing or repeated. */
static const char *unique_name(struct partitioning_reader *r, const char *name, int64_t id,
                               struct as_error *err)
{
    return *name && as_graph_builder_find(&r->builder, name) == AS_NO_OP
               ? name
               : as_mem_arena_format(&r->arena, err, "%s#%" PRId64, name, id);
}

static bool read_node(struct partitioning_reader *r, const cJSON *node, struct as_error *err)
{
    struct as_op op = {.name = "", .outputs_persist = true};
    int64_t id = 0, color = 0;
    double ms = 0, bytes = 0;
    bool is_supported = true;
    char label[32];
    if (!read_id(node, "id", &id, err) || !as_json_string(node, "name", &op.name, err) ||
        !read_amount(node, "fpgaLatency", AS_MAX_OP_MS, &ms, err) ||
        !read_amount(node, "size", AS_MAX_OP_BYTES, &bytes, err) ||
        !read_flag(node, "isBackwardNode", &op.is_backward, err) ||
        !read_flag(node, "supportedOnFpga", &is_supported, err) ||
        !as_json_int(node, "colorClass", -AS_MAX_EXACT, AS_MAX_EXACT, &color, err))
        return as_fail_at(err, "node %" PRId64 "%s%s", id, *op.name ? ", " : "", op.name);
    if (!(op.name = unique_name(r, op.name, id, err)))
        return false;
    op.time_us = as_profiled_us(ms);
    op.persistent = llround(bytes);
    r->unsupported += !is_supported;
    const int32_t added = as_graph_add_op(&r->builder, op, r->sizes, gather_outputs(r));
    snprintf(label, sizeof label, "color%" PRId64, color);
    if (as_json_get(node, "colorClass"))
        as_graph_add_label(&r->builder, added, label);
    return true;
}

bool as_dnn_partitioning_read(struct as_graph *graph, struct as_hash_index *ids, const cJSON *json,
                              const struct as_observer *observer, struct as_error *err)
{
    struct partitioning_reader r = {.ids = ids};
    const cJSON *nodes = NULL, *edges = NULL;
    *graph = (struct as_graph){0};
    bool ok = as_json_array(json, "nodes", -1, &nodes, err) &&
              as_json_require(json, "edges", err) &&
              as_json_array(json, "edges", -1, &edges, err) && number_nodes(ids, nodes, err) &&
              read_edges(&r, edges, err);
    for (const cJSON *node = nodes ? nodes->child : NULL; ok && node; node = node->next)
        ok = read_node(&r, node, err);
    for (size_t i = 0; ok && i < r.nedges; i++)
        as_graph_add_edge(&r.builder, r.edges[i].from, r.edges[i].to, r.edges[i].output);
    ok = ok && as_graph_builder_finish(&r.builder, graph, err);
    if (ok && r.unsupported > 0)
        as_warn(observer,
                "supportedOnFpga is false for %" PRId64 " node%s, but all devices are alike "
                "here, and every node takes its fpgaLatency",
                r.unsupported, AS_PLURAL(r.unsupported));
    as_graph_builder_free(&r.builder);
    as_mem_arena_clear(&r.arena);
    return ok;
}

bool as_passes_are_disconnected(const struct as_graph *graph)
{
    for (const struct as_edge *edge = graph->edges; edge < graph->edges + graph->nedges; edge++)
        if (graph->ops[edge->from].is_backward != graph->ops[edge->to].is_backward)
            return false;
    return as_graph_has_backward(graph);
}
