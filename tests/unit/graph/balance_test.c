/* Tests the balancers: their building blocks, their rounds, and the command that measures them. */
#include "core/shell.h"
#include "graph/placer/balance.h"
#include "graph/placer/components.h"
#include "graph/placer/pesto.h"
#include "graph/placer/subset_sum.h"
#include "tests/unit/graph/graphs.h"

#define TEXT(...) as_mem_arena_format(&arena, &err, __VA_ARGS__)
#define PEAKS(...) ((const int64_t[]){__VA_ARGS__})

static const char *digits(const int32_t *numbers, int32_t count)
{
    char *text = check_alloc((size_t)count + 1, 1);
    for (int32_t i = 0; i < count; i++)
        text[i] = (char)('0' + numbers[i]);
    return text;
}

static const struct as_memory_shares *shares_of(int32_t count, const int64_t *limits)
{
    struct as_memory_shares *shares = check_alloc(1, sizeof *shares);
    struct as_devices devices = as_devices_default(count);
    devices.limits = limits;
    as_memory_shares_init(shares, &devices);
    return shares;
}

/* Ops 0 to 9, from a letter for each one's group (or a dot) and a pair of digits for each edge. */
static void small_graph(struct as_graph *graph, const char *groups, const char *edges)
{
    struct as_graph_builder builder = {0};
    for (int32_t v = 0; groups[v]; v++) {
        as_graph_add_op(&builder, (struct as_op){.name = TEXT("%d", v)}, PEAKS(8), 1);
        if (groups[v] != '.')
            as_graph_add_label(&builder, v, TEXT("%c", groups[v]));
    }
    for (; *edges; edges += edges[2] ? 3 : 2)
        as_graph_add_edge(&builder, edges[0] - '0', edges[1] - '0', 0);
    CHECK_OK(as_graph_builder_finish(&builder, graph, &err));
}

static struct as_group_sequence sequence_of(const struct as_graph *graph, const int32_t *device_of)
{
    struct as_group_sequence sequence;
    CHECK_OK(as_sequence_create(&sequence, graph, &graph->groups, device_of, &arena, &err));
    return sequence;
}

/* The building blocks. */

TEST(balance_cuts_and_updates_as_in_the_worked_example)
{
    const struct as_memory_shares *two = shares_of(2, NULL);
    struct as_graph graph;
    chain_graph(&graph, 5, 4, 8);
    struct as_group_sequence sequence = sequence_of(&graph, NULL);
    as_sequence_value_by_time(&sequence, &graph);
    CHECK_EQUAL(sequence.values[4], 4);
    as_sequence_partition(&sequence, two);
    CHECK_TEXT(digits(sequence.device, 5), "00111");
    as_sequence_update(&sequence, two, PEAKS(30, 10));
    for (int i = 0; i < 5; i++)
        CHECK_EQUAL(sequence.values[i] / sequence.values[4], i < 2 ? 3 : 1);
    as_sequence_partition(&sequence, two);
    CHECK_TEXT(digits(sequence.device, 5), "01111");
    for (int round = 0; round < 2000; round++)
        as_sequence_update(&sequence, two, PEAKS(AS_MAX_EXACT, AS_MAX_EXACT));
    as_sequence_partition(&sequence, two);
    CHECK_TEXT(digits(sequence.device, 5), "01111");
    as_graph_free(&graph);
}

TEST(balance_gives_unequal_devices_unequal_shares)
{
    const struct as_memory_shares *shares = shares_of(2, PEAKS(300, 100));
    struct as_graph graph;
    chain_graph(&graph, 9, 1, 8);
    struct as_group_sequence sequence = sequence_of(&graph, NULL);
    as_sequence_partition(&sequence, shares);
    CHECK_TEXT(digits(sequence.device, 9), "000000111");
    as_sequence_update(&sequence, shares, PEAKS(60, 90));
    CHECK(sequence.values[0] == 10 && sequence.values[8] == 30);
    as_sequence_partition(&sequence, shares);
    CHECK_TEXT(digits(sequence.device, 9), "000000011");
    CHECK(as_peaks_are_balanced(shares, PEAKS(31, 10), 0.15));
    CHECK(!as_peaks_are_balanced(shares, PEAKS(20, 20), 0.15));
    CHECK(!as_peaks_are_stable(shares, PEAKS(30, 10), PEAKS(10, 30)));
    as_graph_free(&graph);
}

TEST(balance_detects_stable_and_balanced_peaks)
{
    const struct as_memory_shares *four = shares_of(4, NULL), *five = shares_of(5, NULL);
    const int64_t before[] = {39424, 32768, 53504, 34816}, now[] = {39424, 32256, 51456, 37888};
    CHECK(as_peaks_are_stable(four, before, now));
    CHECK(as_peaks_are_stable(four, before, PEAKS(51456, 37888, 39424, 32256)));
    CHECK(!as_peaks_are_stable(four, before, PEAKS(39424, 29000, 51456, 37888)));
    CHECK(!as_peaks_are_balanced(four, now, 0.15));
    CHECK(as_peaks_are_balanced(four, now, 0.3));
    CHECK(as_peaks_are_balanced(four, PEAKS(0, 0, 0, 0), 0));
    CHECK(!as_peaks_are_balanced(five, PEAKS(10, 10, 10, 10, 7), 0.15));
}

TEST(balance_orders_groups_depth_first_even_in_a_cycle)
{
    struct as_graph graph;
    small_graph(&graph, ".....", "01 02 13 23 43");
    CHECK_TEXT(digits(sequence_of(&graph, NULL).order, 5), "40213");
    as_graph_free(&graph);
    small_graph(&graph, "abca.", "02 21 13 24");
    CHECK_TEXT(digits(sequence_of(&graph, NULL).order, 4), "0231");
    as_graph_free(&graph);
}

static const char *chosen(double target, const double *values, int32_t count)
{
    struct as_subset_sum s = {.items = check_alloc((size_t)count, sizeof *s.items),
                              .count = count,
                              .target = target,
                              .tolerance = 0.1};
    char *marks = check_alloc((size_t)count + 1, 1);
    for (int32_t i = 0; i < count; i++)
        s.items[i].value = values[i];
    CHECK_OK(as_subset_sum_solve(&s, &err));
    for (int32_t i = 0; i < count; i++)
        marks[i] = s.items[i].is_chosen ? '+' : i == s.too_large ? '/' : '.';
    return marks;
}

TEST(balance_takes_the_first_acceptable_subset)
{
    CHECK_TEXT(chosen(100, (double[]){20, 30, 65, 100}, 4), ".++.");
    CHECK_TEXT(chosen(100, (double[]){20, 60, 65, 200}, 4), "+/+.");
    CHECK_TEXT(chosen(100, (double[]){111, 200}, 2), "/.");
    CHECK_TEXT(chosen(100, (double[]){1, 2}, 2), "++");
    CHECK_TEXT(chosen(100, NULL, 0), "");
    double many[200];
    for (size_t i = 0; i < AS_COUNT(many); i++)
        many[i] = 1;
    CHECK_EQUAL(strspn(chosen(100, many, 200), "+"), 90);
    CHECK_EQUAL(strspn(chosen(200, many, 200), "+"), 180);
}

TEST(balance_joins_the_components_that_share_a_group)
{
    struct as_graph graph;
    struct as_components components;
    small_graph(&graph, "a.a....", "01 12 23 34 45");
    struct as_group_sequence sequence = sequence_of(&graph, (int32_t[]){0, 1, 0, 0, 1, 1, 0});
    CHECK_OK(as_components_find(&components, &graph, &sequence, &arena, &err));
    CHECK_EQUAL(components.count, 4);
    CHECK_TEXT(digits(sequence.order, 6), "021345");
    as_graph_free(&graph);
}

/* Assigns one chain to two devices, the first of which has the given target. */
static const char *split_chain(double target, const double *values, int32_t count)
{
    struct as_graph graph;
    struct as_components components;
    chain_graph(&graph, count, 1, 8);
    struct as_group_sequence sequence = sequence_of(&graph, NULL);
    memcpy(sequence.values, values, (size_t)count * sizeof *values);
    CHECK_OK(as_components_find(&components, &graph, &sequence, &arena, &err) &&
             as_components_assign(&components, shares_of(2, NULL), 2 * target, 0.1, &err));
    as_graph_free(&graph);
    return TEXT("%s %s", digits(sequence.device, count), digits(sequence.order, count));
}

TEST(balance_splits_at_an_end_if_it_can_and_else_takes_the_closest_run)
{
    CHECK_TEXT(split_chain(100, (double[]){50, 45, 5, 500}, 4), "0011 0123");
    CHECK_TEXT(split_chain(100, (double[]){50, 55, 500, 100}, 4), "0011 0123");
    CHECK_TEXT(split_chain(100, (double[]){500, 7, 50, 45}, 4), "1100 2301");
    CHECK_TEXT(split_chain(100, (double[]){100, 500, 105}, 3), "110 201");
    CHECK_TEXT(split_chain(100, (double[]){500, 20, 60, 41, 500}, 5), "11001 23014");
    CHECK_TEXT(split_chain(100, (double[]){300, 500}, 2), "01 01");
    CHECK_TEXT(split_chain(100, (double[]){300}, 1), "1 0");
}

/* Pesto's coarsening. */

static struct as_groups coarsened(const struct as_graph *graph, int32_t max_clusters)
{
    struct as_groups clusters;
    struct as_graph_builder builder = {0};
    struct as_graph coarse;
    CHECK_OK(as_pesto_coarsen(graph, max_clusters, &clusters, &arena, &err));
    for (int32_t c = 0; c < clusters.count; c++)
        as_graph_add_op(&builder, (struct as_op){.name = TEXT("%d", c)}, NULL, 0);
    for (const struct as_edge *e = graph->edges; e < graph->edges + graph->nedges; e++)
        if (clusters.of[e->from] != clusters.of[e->to])
            as_graph_add_edge(&builder, clusters.of[e->from], clusters.of[e->to], AS_CONTROL_EDGE);
    CHECK_OK(as_graph_builder_finish(&builder, &coarse, &err)); /* which refuses a cycle */
    as_graph_free(&coarse);
    return clusters;
}

TEST(pesto_contracts_the_heaviest_edge_first)
{
    struct as_graph graph;
    CHECK_OK(read_graph("{'ops':[{'name':'a','time_us':1,'outputs':[1]},"
                        "{'name':'b','time_us':1,'outputs':[9]},{'name':'c','time_us':1}],"
                        "'edges':[[0,1],[1,2]]}",
                        &graph));
    CHECK_TEXT(digits(coarsened(&graph, 3).of, 3), "012");
    CHECK_TEXT(digits(coarsened(&graph, 2).of, 3), "011");
    as_graph_free(&graph);
}

TEST(pesto_closes_no_cycle_and_a_refused_edge_leaves_its_ends_free)
{
    struct as_graph graph;
    small_graph(&graph, ".....", "02 03 12 13 14");
    CHECK_TEXT(digits(coarsened(&graph, 4).of, 5), "01021");
    as_graph_free(&graph);
    for (int trial = 0; trial < 200; trial++) {
        check_context("trial %d", trial);
        random_graph(&graph, (struct random_graph_spec){
                                 .nops = (int32_t)random_in(2, 120), .max_us = 9, .max_bytes = 9});
        const int32_t max_clusters = (int32_t)random_in(1, graph.nops - 1);
        CHECK(coarsened(&graph, max_clusters).count < graph.nops || graph.nedges == 0);
        as_graph_free(&graph);
    }
}

/* Two layers of `width` ops, each of the first read by `reach` of the second, in a ring. */
static void ring_graph(struct as_graph *graph, int32_t width, int32_t reach)
{
    struct as_graph_builder builder = {0};
    for (int32_t v = 0; v < 2 * width; v++)
        as_graph_add_op(&builder, (struct as_op){.name = TEXT("%d", v)}, PEAKS(8), 1);
    for (int32_t v = 0; v < width; v++)
        for (int32_t i = 0; i < reach; i++)
            as_graph_add_edge(&builder, v, width + (v + i) % width, 0);
    CHECK_OK(as_graph_builder_finish(&builder, graph, &err));
}

TEST(pesto_closes_no_long_cycle)
{
    for (int32_t width = 3; width < 1000; width *= 6) {
        struct as_graph graph;
        ring_graph(&graph, width, 2);
        CHECK(coarsened(&graph, 2 * width - 1).count < 2 * width);
        as_graph_free(&graph);
    }
}

/* The loop. */

struct balance_result {
    int32_t *device_of;
    cJSON *notes;
    const char *measured;
};

static bool balance(const struct as_graph *graph, const struct as_devices *devices,
                    struct as_balance_options options, struct balance_result *outcome)
{
    struct as_strbuf unplaced = {0}, notes = {0}, measured = {0};
    if (options.measure_with)
        as_graph_emit(graph, &unplaced);
    options.unplaced = &unplaced;
    *outcome =
        (struct balance_result){.device_of = check_alloc((size_t)graph->nops, sizeof(int32_t))};
    const bool ok = as_balance(&(struct as_place_problem){.graph = graph, .devices = devices},
                               &options, outcome->device_of, &notes, &measured, &err);
    outcome->notes = ok ? parse_quoted(TEXT("{%s}", notes.data)) : NULL;
    outcome->measured = TEXT("%s", as_strbuf_cstr(&measured));
    as_strbuf_free(&unplaced);
    as_strbuf_free(&notes);
    as_strbuf_free(&measured);
    return ok;
}

static double max_fullness(const cJSON *round, const struct as_devices *devices)
{
    const cJSON *peak;
    double highest = 0;
    int32_t d = 0;
    cJSON_ArrayForEach (peak, as_json_get(round, "peak_bytes"))
        highest = fmax(highest, peak->valuedouble / (double)as_device_limit(devices, d++));
    CHECK_EQUAL(d, devices->count);
    return highest;
}

/* Groups are whole, the best round's figures are the placement's, and no round is better. Returns
 * the highest peak. */
static int64_t check_simulated(const struct as_graph *graph, const struct as_devices *devices,
                               struct as_balance_options options)
{
    const struct as_groups *groups = &graph->groups;
    struct as_simulation sim;
    struct balance_result got;
    int64_t highest = 0;
    CHECK_OK(balance(graph, devices, options, &got));
    for (int32_t v = 0; v < graph->nops; v++) {
        CHECK(got.device_of[v] >= 0 && got.device_of[v] < devices->count);
        CHECK(got.device_of[v] == got.device_of[as_group_first_op(groups, groups->of[v])]);
    }
    const cJSON *rounds = as_json_get(got.notes, "rounds"), *round,
                *best = cJSON_GetArrayItem(rounds, as_json_get(got.notes, "best_round")->valueint);
    CHECK(cJSON_GetArraySize(rounds) <= (devices->count > 1 ? options.max_rounds : 1));
    cJSON_ArrayForEach (round, rounds)
        CHECK(max_fullness(best, devices) <= max_fullness(round, devices));
    CHECK_OK(as_simulation_create(&sim, graph, devices, AS_SIMULATOR_CLOCK, &err));
    as_simulate(&sim, got.device_of);
    CHECK_EQUAL(as_json_get(best, "step_us")->valuedouble, sim.step_us);
    for (int32_t d = 0; d < devices->count; d++) {
        const cJSON *peak = cJSON_GetArrayItem(as_json_get(best, "peak_bytes"), d);
        CHECK_EQUAL(peak->valuedouble, sim.peak_bytes[d]);
        highest = AS_MAX(highest, sim.peak_bytes[d]);
    }
    CHECK_TEXT(as_json_get(got.notes, "peaks_from")->valuestring, "simulated");
    CHECK_TEXT(got.measured, "");
    as_simulation_free(&sim);
    cJSON_Delete(got.notes);
    return highest;
}

TEST(balancers_return_their_best_round_on_any_graph)
{
    for (int trial = 0; trial < 400; trial++) {
        struct as_graph graph;
        struct as_devices devices = as_devices_default((int32_t)random_in(1, 9));
        struct as_balance_options options = as_balance_defaults((enum as_balancer)(trial % 4));
        const int32_t nops = (int32_t)random_in(1, trial % 40 < 4 ? 500 : 30);
        int64_t limits[9];
        check_context("trial %d", trial);
        random_graph(&graph, (struct random_graph_spec){.nops = nops,
                                                        .max_us = 99,
                                                        .max_bytes = random_in(0, 99),
                                                        .has_groups = true});
        for (int32_t v = 1; trial % 3 == 0 && v < nops; v++)
            graph.ops[v].is_backward = random_in(0, 2) == 0;
        for (int32_t d = 0; d < devices.count; d++)
            limits[d] = random_in(1, 2000);
        devices.limits = random_in(0, 1) ? limits : NULL;
        options.metric = (enum as_initial_metric)random_in(0, 1);
        options.max_rounds = random_in(1, 9);
        options.tolerance = (double)random_in(0, 4) / 20;
        options.start.method = (enum as_baechi_method)random_in(0, AS_M_ETF_RESERVE);
        options.start.grouper = (enum as_grouper)random_in(0, 1);
        check_simulated(&graph, &devices, options);
        as_graph_free(&graph);
    }
}

/* 100,000 ops of one persistent byte each, linked as `shape` says. */
enum large_graph_shape { CHAIN, STAR, NO_EDGES, SHAPES };

static void large_graph(struct as_graph *graph, enum large_graph_shape shape)
{
    struct as_graph_builder builder = {0};
    for (int32_t v = 0; v < 100000; v++) {
        as_graph_add_op(&builder, (struct as_op){.name = TEXT("%d", v), .persistent = 1}, PEAKS(0),
                        1);
        if (v > 0 && shape != NO_EDGES)
            as_graph_add_edge(&builder, shape == CHAIN ? v - 1 : 0, v, 0);
    }
    CHECK_OK(as_graph_builder_finish(&builder, graph, &err));
}

TEST(balancers_spread_a_hundred_thousand_ops)
{
    for (enum large_graph_shape shape = CHAIN; shape < SHAPES; shape++) {
        struct as_devices devices = as_devices_default(4);
        struct as_graph graph;
        devices.limits = PEAKS(2000, 2000, 2000, 2000); /* which bound coplace's groups */
        large_graph(&graph, shape);
        for (enum as_balancer balancer = AS_W_TF; balancer <= AS_PESTO_CLU; balancer++) {
            struct as_balance_options options = as_balance_defaults(balancer);
            check_context("shape %d, balancer %d", shape, balancer);
            options.start = (struct as_baechi_options){.method = AS_M_TOPO_NONUNIFORM};
            options.tolerance = 0.05;
            CHECK(check_simulated(&graph, &devices, options) < 30000);
        }
        as_graph_free(&graph);
    }
}

/* Rounds that a command measures. */

/* A command that gives these answers in turn, one to a line, with ' for ". */
static const char *answering(const char *answers)
{
    const char *path = check_file(answers, strlen(answers));
    return TEXT("sed -n \"1{y/'/\\\"/;p}\" '%s'; sed -i 1d '%s'", path, path);
}

/* Runs a balancer on 12 ops and two devices. Returns "STOPPED ROUNDS BEST PLACEMENT PEAKS". */
static const char *summarize(enum as_balancer balancer, const int64_t *limits, const char *command)
{
    struct as_balance_options options = as_balance_defaults(balancer);
    struct as_devices devices = as_devices_default(2);
    struct as_graph graph;
    struct balance_result got;
    chain_graph(&graph, 12, 1, 8);
    devices.limits = limits;
    options.max_rounds = 3;
    options.measure_with = command;
    options.start = (struct as_baechi_options){.method = AS_M_ETF};
    const bool ok = balance(&graph, &devices, options, &got);
    as_graph_free(&graph);
    if (!ok)
        return TEXT("%s: %s", as_code_name(err.code), err.message);
    const char *peaks = strrchr(got.measured, '[');
    const char *summary = TEXT("%s %d %d %s %s", as_json_get(got.notes, "stopped")->valuestring,
                               cJSON_GetArraySize(as_json_get(got.notes, "rounds")),
                               as_json_get(got.notes, "best_round")->valueint,
                               digits(got.device_of, 12), peaks ? peaks : "simulated");
    cJSON_Delete(got.notes);
    return summary;
}

#define CHECK_ROUNDS(balancer, limits, answers, expected)                                          \
    check_summary(summarize(balancer, limits, answering(answers)), expected)

static void check_summary(const char *summary, const char *expected)
{
    CHECK_THAT(strstr(summary, expected), "\"%s\" lacks \"%s\"", summary, expected);
}

#define PEAK(a, b) "{'peak_bytes':[" #a "," #b "]}\n"
#define TIMED(a, b, us) "{'peak_bytes':[" #a "," #b "],'step_us':" #us "}\n"
#define OUT "{'out_of_memory':true}\n"

TEST(balancers_stop_for_each_reason_and_keep_the_best_round)
{
    CHECK_ROUNDS(AS_W_TF, NULL, PEAK(30, 10) PEAK(21, 19), "balanced 2 1 000111111111 [21,19]");
    CHECK_ROUNDS(AS_W_TF, NULL, PEAK(30, 10) PEAK(10, 31), "stable 2 0 000001111111 [30,10]");
    CHECK_ROUNDS(AS_W_TF, NULL, PEAK(30, 10) PEAK(5, 20) PEAK(1, 50), "limit 3 1 000111111111");
    CHECK_ROUNDS(AS_W_TF, NULL, PEAK(30, 10) OUT, "out_of_memory 2 0 000001111111");
    CHECK_ROUNDS(AS_W_TF, NULL, TIMED(30, 10, 9) TIMED(10, 30, 7.5), "stable 2 1");
    CHECK_ROUNDS(AS_W_TF, NULL, OUT, "no_fit: --measure-with: it ran out of memory");
    CHECK_ROUNDS(AS_W_TF, PEAKS(90, 10), PEAK(20, 11) PEAK(80, 1) OUT, "out_of_memory 3 1");
    CHECK_ROUNDS(AS_W_TF, PEAKS(20, 20), PEAK(20, 23),
                 "no_fit: in the best round, device 1 was measured at 23 B, which is 3 B over");
}

TEST(balancer_w_inc_goes_on_from_a_start_that_is_out_of_memory)
{
    CHECK_ROUNDS(AS_W_INC, NULL, PEAK(10, 10), "balanced 1 0 000000000000");
    CHECK_ROUNDS(AS_W_INC, NULL, OUT PEAK(10, 10), "balanced 2 1 000001111111");
    CHECK_ROUNDS(AS_W_INC, NULL, PEAK(120, 0) PEAK(120, 0) PEAK(120, 0), "stable 3 0");
    CHECK_ROUNDS(AS_W_INC, NULL, OUT OUT, "no_fit: --measure-with: it ran out of memory in every");
    CHECK_ROUNDS(AS_W_INC, PEAKS(4, 4), PEAK(9, 0) PEAK(4, 4), "balanced 2 1");
}

TEST(balancers_hold_measured_peaks_to_the_actual_limits)
{
    struct as_balance_options options = as_balance_defaults(AS_W_TF);
    struct as_devices aimed = as_devices_default(2), actual = aimed;
    struct as_graph graph;
    struct balance_result got;
    chain_graph(&graph, 4, 1, 8);
    aimed.limits = PEAKS(10, 10);
    actual.limits = PEAKS(20, 20);
    options.actual = &actual;
    options.measure_with = answering(PEAK(20, 20) PEAK(21, 20));
    CHECK_OK(balance(&graph, &aimed, options, &got));
    cJSON_Delete(got.notes);
    CHECK_FAILS(balance(&graph, &aimed, options, &got), "1 B over its limit of 20 B");
    as_graph_free(&graph);
}

TEST(balancers_distinguish_measured_simulated_and_invalid_answers)
{
    static const char *const cases[][2] = {
        {"{'measured':{'peak_bytes':[5,5]},'simulated':{'peak_bytes':[1,1]}}", " [5,5]"},
        {"{'simulated':{'peak_bytes':[5,5]}}", "balanced 1 0 000001111111 simulated"},
        {"{'measured':{'out_of_memory':true}}", "no_fit"},
        {PEAK(9, 1) "{'simulated':{'peak_bytes':[5,5]}}", "round 1: --measure-with: its answer: "
                                                          "these peaks are simulated"},
        {"\n", "round 0: --measure-with: it printed nothing"},
        {"peak", "bad_json: round 0: --measure-with: its answer: "},
        {"[5,5]", "it must be an object"},
        {"{'step_us':5}", "peak_bytes"},
        {"{'peak_bytes':[5,5,5]}", "3 items"},
        {PEAK(5, -1), "a peak is -1"},
        {TIMED(5, 5, -1), "step_us is -1"},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++)
        CHECK_ROUNDS(AS_W_TF, NULL, cases[i][0], cases[i][1]);
}

TEST(command_may_read_all_or_none_of_a_long_input)
{
    struct as_strbuf input = {0}, output = {0};
    while (input.length < 1000000)
        as_strbuf_printf(&input, "%zu\n", input.length);
    CHECK_OK(as_shell_run("cat", &input, input.length, &output, &err));
    CHECK(strcmp(output.data, input.data) == 0);
    as_strbuf_truncate(&output, 0);
    CHECK_OK(as_shell_run("echo unread", &input, 99, &output, &err));
    CHECK_TEXT(output.data, "unread\n");
    CHECK_FAILS(as_shell_run("yes", &input, 99, &output, &err), "printed more than 99 B");
    CHECK_FAILS(as_shell_run("exit 3", &input, 99, &output, &err), "exited with status 3");
    CHECK_FAILS(as_shell_run("kill $$", &input, 99, &output, &err), "by signal 15");
    as_strbuf_free(&input);
    as_strbuf_free(&output);
}
