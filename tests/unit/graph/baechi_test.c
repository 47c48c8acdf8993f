/* Tests Baechi's placers and simulator against its recorded runs, and on random graphs. */
#include "core/file.h"
#include "core/stage.h"
#include "graph/import/import.h"
#include "graph/placer/nodes.h"
#include "tests/unit/graph/graphs.h"

#include <stdlib.h>

static const char *shared_graphs(const char *name)
{
    return check_shared("graphs", name);
}

/* Loads a graph through as-graph's record. Baechi ran only PipeDream's forward passes. */
static void load_graph(struct as_graph *graph, const char *name)
{
    const struct as_graph_import_options options = {.input = shared_graphs(name),
                                                    .forward_only = strstr(name, "pipedream"),
                                                    .optimizer = -1,
                                                    .config = as_builtin_config_unset()};
    struct as_record record = {0};
    char *text;
    size_t length;
    int64_t failures;
    FILE *out = open_memstream(&text, &length);
    CHECK_OK(as_graph_import_stream(&options, out, NULL, &failures, &err));
    CHECK(fclose(out) == 0 && failures == 0);
    CHECK_OK(as_record_parse(&record, text, length, &err) &&
             as_graph_read(graph, record.json, &err));
    as_record_free(&record);
    free(text);
}

static double number_field(const cJSON *run, const char *key)
{
    return cJSON_GetNumberValue(as_json_get(run, key));
}

static const char *string_field(const cJSON *run, const char *key)
{
    return cJSON_GetStringValue(as_json_get(run, key));
}

static bool field_is(const cJSON *run, const char *key, const char *text)
{
    return strcmp(string_field(run, key), text) == 0;
}

/* Returns the number of runs for which `check` returned true. */
static int check_recorded_runs(bool (*check)(const struct as_graph *, const cJSON *))
{
    struct as_stage stage = {0};
    struct as_record run;
    struct as_graph graph = {0};
    const char *loaded = "";
    int checked = 0;
    CHECK_OK(as_stage_open(&stage, shared_graphs("baechi_results.jsonl"), &err));
    for (; as_stage_read(&stage, &run, &err) == AS_NEXT_ITEM; as_record_free(&run)) {
        const char *name = string_field(run.json, "graph");
        check_context("line %" PRId64 ", %s", run.line, name);
        if (strcmp(name, loaded) != 0) {
            as_graph_free(&graph);
            load_graph(&graph, name);
            loaded = as_mem_arena_copy(&arena, name, strlen(name), &err);
        }
        checked += check(&graph, run.json);
    }
    as_graph_free(&graph);
    as_stage_close(&stage);
    return checked;
}

static bool check_simulation(const struct as_graph *graph, const cJSON *run)
{
    const struct as_devices devices = as_devices_default((int32_t)number_field(run, "devices"));
    const char *digits = string_field(run, "placement");
    int32_t *device_of = check_alloc((size_t)graph->nops, sizeof *device_of);
    struct as_simulation sim;
    if (!digits)
        return false;
    CHECK_EQUAL(graph->nops, number_field(run, "ops"));
    CHECK_EQUAL(graph->nedges, number_field(run, "edges"));
    CHECK_OK(as_simulation_create(&sim, graph, &devices, AS_SIMULATOR_BAECHI, &err));
    CHECK_EQUAL(sim.critical_path_us, number_field(run, "critical_path_us"));
    CHECK_EQUAL(sim.work_per_device_us, number_field(run, "work_per_device_us"));

    as_simulate(&sim, device_of);
    CHECK_EQUAL(sim.step_us, number_field(run, "one_device_us"));
    CHECK_EQUAL(sim.peak_bytes[0], number_field(run, "one_device_peak"));

    for (int32_t v = 0; v < graph->nops; v++)
        device_of[v] = digits[v] - '0';
    as_simulate(&sim, device_of);
    CHECK_EQUAL(sim.step_us, number_field(run, "makespan_us"));
    for (int32_t d = 0; d < devices.count; d++)
        CHECK_EQUAL(sim.peak_bytes[d],
                    cJSON_GetNumberValue(cJSON_GetArrayItem(as_json_get(run, "peak_memory"), d)));
    as_simulation_free(&sim);
    return true;
}

TEST(baechi_recorded_placements_give_the_recorded_steps_and_peaks)
{
    CHECK(check_recorded_runs(check_simulation) > 200);
}

static void check_valid(const struct as_place_problem *problem, const int32_t *device_of)
{
    const struct as_groups *groups = &problem->graph->groups;
    struct as_simulation sim;
    for (int32_t v = 0; v < problem->graph->nops; v++) {
        CHECK(device_of[v] >= 0 && device_of[v] < problem->devices->count);
        CHECK_EQUAL(device_of[v], device_of[as_group_first_op(groups, groups->of[v])]);
    }
    CHECK_OK(
        as_simulation_create(&sim, problem->graph, problem->devices, problem->simulator, &err));
    as_simulate(&sim, device_of);
    CHECK_OK(as_simulation_fits(&sim, device_of, &err));
    as_simulation_free(&sim);
}

static struct as_baechi_options options_of(const cJSON *run)
{
    int method = 0, grouper = 0, type = 0;
    CHECK_OK(as_json_choice(run, "algorithm", as_baechi_method_names, &method, &err));
    CHECK_OK(as_json_choice(run, "grouper", as_grouper_names, &grouper, &err));
    CHECK_OK(as_json_choice(run, "placer_type", as_placer_type_names, &type, &err));
    return (struct as_baechi_options){.method = method,
                                      .grouper = grouper,
                                      .placer_type = type,
                                      .sct_threshold = AS_SCT_THRESHOLD};
}

/* Which recorded placements must be reproduced exactly. The others differ by design: m-SCT's
 * program has many optima, a reserve does not count persistent bytes twice, a fused node keeps its
 * internal tensors, and coplace respects a tight limit. */
static bool must_reproduce(const cJSON *run, struct as_baechi_options options)
{
    return field_is(run, "status", "ok") &&
           (options.placer_type == AS_PLACER_DEFAULT
                ? options.method == AS_M_ETF || options.method == AS_M_TOPO
                : options.method == AS_M_ETF && field_is(run, "memory", "ample"));
}

static bool check_placer(const struct as_graph *graph, const cJSON *run)
{
    if (field_is(run, "algorithm", "local_search"))
        return false;
    const struct as_baechi_options options = options_of(run);
    const int64_t limit = (int64_t)number_field(run, "memory_limit");
    const int64_t limits[] = {limit, limit, limit, limit};
    struct as_devices devices = as_devices_default(AS_COUNT(limits));
    const struct as_place_problem problem = {
        .graph = graph, .devices = &devices, .simulator = AS_SIMULATOR_BAECHI};
    int32_t *device_of = check_alloc((size_t)graph->nops, sizeof *device_of);
    struct as_baechi_stats stats;
    devices.limits = limits;
    if (!as_baechi_place(&problem, &options, device_of, &stats, &err)) {
        CHECK_OK(err.code == AS_NO_FIT && options.method == AS_M_TOPO &&
                 field_is(run, "status", "over_limit"));
        return false;
    }
    check_valid(&problem, device_of);
    if (options.grouper == AS_GROUPER_TF || field_is(run, "memory", "ample")) {
        CHECK_EQUAL(stats.groups, number_field(run, "groups"));
        CHECK_EQUAL(stats.placed_nodes, number_field(run, "placed_nodes"));
        if (options.method == AS_M_SCT || options.method == AS_M_SCT_RESERVE)
            CHECK_NEAR(stats.lp_objective_us, number_field(run, "lp_objective_us"), 1e-3);
    }
    if (!must_reproduce(run, options))
        return false;
    for (int32_t v = 0; v < graph->nops; v++)
        CHECK_EQUAL(device_of[v], string_field(run, "placement")[v] - '0');
    return true;
}

TEST(baechi_recorded_placements_groups_and_optima_are_reproduced)
{
    CHECK_EQUAL(check_recorded_runs(check_placer), 60);
}

static struct as_baechi_options random_options(enum as_baechi_method method)
{
    struct as_baechi_options options = {.method = method};
    options.grouper = (enum as_grouper)random_in(AS_GROUPER_TF, AS_GROUPER_COPLACE);
    options.placer_type = (enum as_placer_type)random_in(AS_PLACER_DEFAULT, AS_PLACER_COLOCATION);
    options.checks_disjoint_paths = random_in(0, 1);
    options.sct_threshold = random_in(0, 1) ? AS_SCT_THRESHOLD : 1;
    return options;
}

TEST(baechi_methods_keep_groups_and_limits_and_fail_only_for_lack_of_memory)
{
    int fitted = 0, refused = 0;
    for (int trial = 0; trial < 600; trial++) {
        const int32_t nops = (int32_t)random_in(1, 40);
        const struct as_baechi_options options = random_options(trial % AS_BAECHI_METHODS);
        struct as_devices devices = as_devices_default((int32_t)random_in(1, 4));
        struct as_graph graph;
        struct as_baechi_stats stats;
        int64_t limits[4];
        int32_t *device_of = check_alloc((size_t)nops, sizeof *device_of);
        const struct as_place_problem problem = {
            .graph = &graph, .devices = &devices, .simulator = (enum as_simulator)random_in(0, 1)};
        check_context("trial %d", trial);
        random_graph(&graph,
                     (struct random_graph_spec){
                         .nops = nops, .max_us = 400, .max_bytes = 100, .has_groups = true});
        CHECK_OK(as_baechi_place(&problem, &options, device_of, &stats, &err));
        check_valid(&problem, device_of);

        for (int32_t d = 0; d < devices.count; d++)
            limits[d] = 200 + random_in(20, 80) * nops / devices.count;
        devices.limits = limits;
        if (as_baechi_place(&problem, &options, device_of, &stats, &err)) {
            check_valid(&problem, device_of);
            fitted++;
        } else {
            CHECK_OK(err.code == AS_NO_FIT);
            refused++;
        }
        as_graph_free(&graph);
    }
    CHECK_THAT(fitted > 100 && refused > 100, "%d fitted and %d did not", fitted, refused);
}

TEST(baechi_fusion_keeps_the_tensors_inside_a_node_as_its_scratch)
{
    const struct as_baechi_options options = {.placer_type = AS_PLACER_FUSION};
    struct as_graph graph;
    struct as_nodes nodes;
    CHECK_OK(read_graph(
        "{'ops':[{'name':'a','time_us':1,'outputs':[500],'persistent_bytes':7,'group':'g'},"
        "{'name':'b','time_us':2,'outputs':[200],'temp_bytes':30,'group':'g'},"
        "{'name':'c','time_us':4,'outputs':[10],'persistent_bytes':2,'group':'g'},"
        "{'name':'d','time_us':8}],'edges':[[0,1],[1,2],[2,3]]}",
        &graph));
    CHECK_OK(as_nodes_create(&nodes, &graph, &graph.groups, &options, &err));
    CHECK_EQUAL(nodes.graph->nops, 2);
    CHECK_EQUAL(nodes.graph->ops[0].time_us, 7);
    CHECK_EQUAL(nodes.graph->ops[0].persistent, 9);
    CHECK_EQUAL(nodes.graph->ops[0].output_bytes, 10);
    CHECK_EQUAL(nodes.graph->ops[0].temp, 500 + 200 + 30 - 10);
    as_nodes_free(&nodes);
    as_graph_free(&graph);
}

/* Making the nodes fails on a cycle. */
TEST(baechi_fusion_makes_no_cycle_and_stays_within_groups)
{
    for (int trial = 0; trial < 1000; trial++) {
        const struct as_baechi_options options = random_options(AS_M_ETF);
        const int32_t nops = (int32_t)random_in(2, 60);
        int32_t *sets = as_sets_create(nops, NULL, &arena, &err);
        struct as_graph graph;
        struct as_groups groups;
        struct as_nodes nodes;
        check_context("trial %d", trial);
        random_graph(&graph, (struct random_graph_spec){.nops = nops, .max_us = 9, .max_bytes = 9});
        for (int32_t v = 3; v < nops; v++) /* three groups, which wait for each other */
            as_sets_join(sets, v, (int32_t)random_in(0, 2));
        CHECK_OK(as_groups_from_sets(&groups, sets, nops, &arena, &err));
        CHECK_OK(as_nodes_create(&nodes, &graph, &groups, &options, &err));
        for (int32_t v = 0; v < nops; v++)
            CHECK_EQUAL(nodes.groups.of[nodes.parts.of[v]], groups.of[v]);
        as_nodes_free(&nodes);
        as_graph_free(&graph);
    }
}
