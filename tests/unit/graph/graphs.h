/* Builds test graphs, at random or from JSON in which ' means ". Free them with as_graph_free. */
#ifndef AS_TESTS_UNIT_GRAPH_GRAPHS_H
#define AS_TESTS_UNIT_GRAPH_GRAPHS_H

#include "graph/sim/graph_builder.h"
#include "graph/sim/placement.h"
#include "tests/check.h"

static inline cJSON *parse_quoted(const char *record)
{
    char *text = as_mem_arena_copy(&arena, record, strlen(record), &err);
    int64_t lines;
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *json = as_json_parse(text, strlen(text), &lines, &err);
    CHECK_OK(json);
    return json;
}

/* Says whether the record was accepted. */
static inline bool read_graph(const char *record, struct as_graph *graph)
{
    cJSON *json = parse_quoted(record);
    const bool ok = as_graph_read(graph, json, &err);
    cJSON_Delete(json);
    return ok;
}

/* What a random graph may have. Small bounds make many ties. */
struct random_graph_spec {
    int32_t nops;
    int64_t max_us, max_bytes;
    bool has_groups; /* of colocation, which may form cycles among themselves */
    bool has_ties;   /* of weights */
};

static inline void add_random_op(struct as_graph_builder *builder,
                                 const struct random_graph_spec *spec)
{
    const int32_t v = (int32_t)builder->nops;
    const int64_t max = spec->max_bytes;
    const int64_t outputs[] = {random_in(0, max), random_in(0, max), random_in(0, max)};
    const size_t count = (size_t)(random_in(0, 1) ? 1 : random_in(0, 3));
    const bool is_tied = spec->has_ties && v > 1 && random_in(0, 7) == 0;
    struct as_op op = {.name = as_mem_arena_format(&arena, &err, "op%d", v)};
    op.time_us = random_in(1, spec->max_us);
    op.temp = random_in(0, 2) ? 0 : random_in(0, max);
    op.persistent = is_tied || random_in(0, 2) ? 0 : random_in(0, max);
    op.outputs_persist = op.persistent > 0 && random_in(0, 2) == 0;
    as_graph_add_op(builder, op, outputs, count);
    if (is_tied)
        as_graph_add_tie(builder, v, (int32_t)random_in(0, 1));
    if (spec->has_groups && random_in(0, 2) == 0)
        as_graph_add_label(
            builder, v,
            as_mem_arena_format(&arena, &err, "g%d", (int)random_in(0, spec->nops / 6)));
}

/* Ops have up to three outputs and three inputs, mostly from nearby ops, and some edges are control
 * edges. The input order is not topological, and there may be isolated ops. */
static inline void random_graph(struct as_graph *graph, struct random_graph_spec spec)
{
    struct as_graph_builder builder = {0};
    uint32_t *order = check_alloc((size_t)spec.nops, sizeof *order);
    for (int32_t v = 0; v < spec.nops; v++) {
        add_random_op(&builder, &spec);
        order[v] = (uint32_t)v;
    }
    as_random_sample(&rng, order, (size_t)spec.nops, (size_t)spec.nops);
    for (int32_t i = 1; i < spec.nops; i++) {
        for (int64_t left = random_in(0, 3); left > 0; left--) {
            const int64_t reach = random_in(0, 3) ? AS_MIN(i, 4) : i;
            const int32_t from = (int32_t)order[i - random_in(1, reach)];
            const int32_t count = as_graph_builder_noutputs(&builder, from);
            const bool is_control = count == 0 || random_in(0, 9) == 0;
            as_graph_add_edge(&builder, from, (int32_t)order[i],
                              is_control ? AS_CONTROL_EDGE : (int32_t)random_in(0, count - 1));
        }
    }
    CHECK_OK(as_graph_builder_finish(&builder, graph, &err));
}

/* Each op reads the one before. */
static inline void chain_graph(struct as_graph *graph, int32_t nops, int64_t us, int64_t bytes)
{
    struct as_graph_builder builder = {0};
    for (int32_t v = 0; v < nops; v++) {
        const char *name = as_mem_arena_format(&arena, &err, "op%d", v);
        as_graph_add_op(&builder, (struct as_op){.name = name, .time_us = us}, &bytes, 1);
        if (v > 0)
            as_graph_add_edge(&builder, v - 1, v, 0);
    }
    CHECK_OK(as_graph_builder_finish(&builder, graph, &err));
}

/* A device for each op, with every group whole. It lasts as long as the test. */
static inline int32_t *random_placement(const struct as_graph *graph, int32_t ndevices)
{
    const struct as_groups *groups = &graph->groups;
    int32_t *device_of = check_alloc((size_t)graph->nops, sizeof *device_of);
    for (int32_t group = 0; group < groups->count; group++) {
        const int32_t device = (int32_t)random_in(0, ndevices - 1);
        AS_EACH_MEMBER (m, groups, group)
            device_of[groups->members[m]] = device;
    }
    return device_of;
}

#endif
