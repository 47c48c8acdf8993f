/* Tests the built-in models: their parameters, FLOPs, wiring and estimated times. */
#include "tests/unit/sharding/fixtures.h"

#include "graph/import/import.h"
#include "graph/sim/simulation.h"

#include <stdlib.h>

/* A batch of 3, of 5 words out of 11, in 4 layers. Recurrent cells are 7 wide. */
static const double B = 3, T = 5, V = 11, L = 4, U = 7;

static struct as_builtin_config small(const char *name)
{
    struct as_builtin_config config = as_builtin_config_unset();
    config.name = name;
    config.batch_size = (int64_t)B;
    config.length = (int64_t)T;
    config.vocabulary = (int64_t)V;
    config.layers = (int64_t)L;
    config.units = strcmp(name, "transformer") == 0 ? -1 : (int64_t)U;
    return config;
}

static struct as_builtin_model build(struct as_builtin_config config, bool forward_only,
                                     enum as_graph_optimizer optimizer)
{
    struct as_builtin_model built;
    CHECK_OK(as_builtin_config_resolve(&config, &err));
    CHECK_OK(as_builtin_build(&config, forward_only, optimizer, &built, &err));
    return built;
}

static double persistent_bytes(const struct as_graph *graph)
{
    int64_t bytes = 0;
    for (int32_t v = 0; v < graph->nops; v++)
        bytes += graph->ops[v].persistent;
    return (double)bytes;
}

/* Whatever the model, training must reach all weights and leave no gradient unread. */
static void check_totals(struct as_builtin_config config, double parameters, double flops)
{
    struct as_builtin_model whole = build(config, false, AS_GRAPH_ADAM);
    struct as_builtin_model forward = build(config, true, AS_GRAPH_ADAM);
    const struct as_graph *g = &whole.graph;
    CHECK_EQUAL(whole.parameters, parameters);
    CHECK_EQUAL(whole.forward_flops, flops);
    CHECK_EQUAL(persistent_bytes(&forward.graph), 4 * parameters);
    CHECK_EQUAL(persistent_bytes(g), 4 * 4 * parameters);
    for (int32_t v = 0; v < g->nops; v++) {
        const struct as_op *op = &g->ops[v];
        check_context("%s: %s", config.name, op->name);
        CHECK(op->is_backward == (v >= forward.graph.nops));
        CHECK(as_group_first_op(&g->groups, g->groups.of[v]) < forward.graph.nops);
        CHECK((as_out_degree(g, v) == 0) == (strstr(op->name, ".update") != NULL));
        CHECK(strncmp(op->name, op->module, strlen(op->module)) == 0);
    }
    as_graph_free(&whole.graph);
    as_graph_free(&forward.graph);
}

static void check_recurrent(const char *name, int encoder, int cell)
{
    const bool is_gnmt = strncmp(name, "gnmt", 4) == 0, attends = strcmp(name, "nmt") != 0;
    const double gates = (cell == AS_CELL_GRU ? 3 : 4) * U;
    const double M = encoder == AS_ENCODER_BI ? 2 * U : U; /* the width of a context */
    const double cells = 2 * L + (encoder == AS_ENCODER_GNMT);
    const double inputs =
        cells * 2 * U + (encoder == AS_ENCODER_GNMT) * U + (is_gnmt ? L : attends) * M;
    const double projection = (attends && !is_gnmt ? M : U) * V;
    const double queries = attends * (strcmp(name, "gnmt") == 0 ? T - 1 : T);
    struct as_builtin_config config = small(name);
    config.encoder = encoder;
    config.cell = cell;
    check_context("%s, %s, %s", name, as_encoder_names[encoder], as_cell_names[cell]);
    check_totals(config,
                 2 * V * U + (inputs + cells) * gates + attends * (M + U + 1) * U + projection,
                 2 * B * T * (inputs * gates + attends * M * U + projection) +
                     2 * B * queries * (U * U + T * U + T * M));
}

TEST(builtin_counts_the_weights_and_flops_of_recurrent_models)
{
    static const char *const names[] = {"gnmt_v2", "gnmt", "attention_nmt", "nmt"};
    for (size_t i = 0; i < AS_COUNT(names); i++)
        for (int encoder = 0; as_encoder_names[encoder]; encoder++)
            for (int cell = 0; as_cell_names[cell]; cell++)
                check_recurrent(names[i], encoder, cell);
}

TEST(builtin_counts_the_weights_and_flops_of_transformers)
{
    static const double widths[] = {1024, 512, 32}, inners[] = {4096, 2048, 256};
    for (int type = 0; type < (int)AS_COUNT(widths); type++) {
        const double D = widths[type], F = inners[type];
        const double matrices = L * (3 * 4 * D * D + 2 * 2 * D * F) + V * D;
        struct as_builtin_config config = small("transformer");
        config.transformer = type;
        check_totals(config, matrices + 2 * L * (F + D) + (5 * L + 2) * 2 * D,
                     2 * B * T * (matrices + 3 * L * 2 * T * D));
    }
}

static int32_t op_named(const struct as_graph *graph, const char *name)
{
    for (int32_t v = 0; v < graph->nops; v++)
        if (strcmp(graph->ops[v].name, name) == 0)
            return v;
    check_fail(__FILE__, __LINE__, "no op is named %s", name);
}

static bool feeds(const struct as_graph *graph, const char *from, const char *to)
{
    const int32_t producer = op_named(graph, from), consumer = op_named(graph, to);
    AS_EACH_OUT (e, graph, producer)
        if (graph->edges[e].to == consumer)
            return true;
    return false;
}

TEST(builtin_wires_gnmt_as_its_version_says)
{
    for (int is_v2 = 0; is_v2 <= 1; is_v2++) {
        struct as_graph g = build(small(is_v2 ? "gnmt_v2" : "gnmt"), true, AS_GRAPH_ADAM).graph;
        CHECK(feeds(&g, "decoder.attention.t2.context.product", "decoder.layers.0.t3.gates"));
        CHECK(feeds(&g, "decoder.attention.t2.context.product", "decoder.layers.3.t2.gates") ==
              is_v2);
        CHECK(feeds(&g, "decoder.attention.t2.context.product", "decoder.layers.3.t3.gates") ==
              !is_v2);
        CHECK(feeds(&g, "encoder.reversed.0.t3.state", "encoder.reversed.0.t2.gates"));
        CHECK(feeds(&g, "encoder.reversed.0.t0.state", "decoder.layers.0.t0.gates"));
        CHECK(feeds(&g, "encoder.layers.2.t4.state", "decoder.layers.2.t0.gates"));
        CHECK(feeds(&g, "decoder.layers.1.t1.state", "decoder.layers.2.t1.residual"));
        CHECK_EQUAL(as_out_degree(&g, op_named(&g, "encoder.layers.1.weights")), T);
        as_graph_free(&g);
    }
}

TEST(builtin_times_an_op_by_its_roofline)
{
    struct as_builtin_config config = small("nmt");
    config.roofline = (struct as_roofline){
        .tflops = 1e-6, .gb_per_s = 1e3, .launch_us = 2}; /* a FLOP takes a microsecond */
    struct as_graph g = build(config, false, AS_GRAPH_ADAM).graph;
    CHECK_EQUAL(g.ops[op_named(&g, "projection.product")].time_us, 2 + 2 * B * T * U * V);
    CHECK_EQUAL(g.ops[op_named(&g, "projection.product.backward")].time_us, 2 + 4 * B * T * U * V);
    as_graph_free(&g);

    config.roofline = (struct as_roofline){
        .tflops = 1e3, .gb_per_s = 4e-3, .launch_us = 2}; /* now an element takes a microsecond */
    g = build(config, false, AS_GRAPH_ADAM).graph;
    CHECK_EQUAL(g.ops[op_named(&g, "projection.product")].time_us, 2 + B * T * (U + V) + U * V);
    CHECK_EQUAL(g.ops[op_named(&g, "projection.weights.update")].time_us, 2 + 7 * U * V);
    as_graph_free(&g);
}

/* The weights dwarf the activations here. If the contributions to their gradients were kept until
 * the end, they would take 50 times the weights' memory. */
TEST(builtin_accumulates_weight_gradients_in_place)
{
    const struct as_devices device = as_devices_default(1);
    struct as_builtin_config config = small("gnmt_v2");
    struct as_simulation sim;
    config.batch_size = 1;
    config.length = 50;
    config.units = 1024;
    struct as_builtin_model built = build(config, false, AS_GRAPH_SGD);
    CHECK_OK(as_simulation_create(&sim, &built.graph, &device, AS_SIMULATOR_CLOCK, &err));
    as_simulate(&sim, check_alloc((size_t)built.graph.nops, sizeof(int32_t)));
    const double copies = (double)sim.peak_bytes[0] / (4 * built.parameters);
    CHECK_THAT(copies > 2 && copies < 3, "the peak is %.2f times the weights", copies);
    as_simulation_free(&sim);
    as_graph_free(&built.graph);
}
