/* Fuzzes PipeDream's graph.txt, dnn-partitioning's graphs and splits, and graph records with their
 * placements. An accepted graph must simulate, and its record must round-trip unchanged. */
#include "core/record.h"
#include "graph/import/import.h"
#include "graph/sim/placement.h"
#include "graph/sim/simulate.h"
#include "reports.h"

static void simulate(const struct as_graph *graph, const struct as_devices *devices,
                     enum as_simulator simulator, const int32_t *device_of)
{
    struct as_simulation sim;
    struct as_strbuf members = {0};
    if (accepted(as_simulation_create(&sim, graph, devices, simulator, &why) &&
                 as_simulation_record_memory(&sim, &why))) {
        as_simulate(&sim, device_of);
        INSIST(sim.lower_bound_us <= sim.step_us && sim.step_us <= AS_MAX_EXACT);
        for (int32_t d = 0; d < devices->count; d++)
            INSIST(sim.peak_bytes[d] >= 0 && sim.peak_bytes[d] <= AS_MAX_EXACT);
        accepted(as_simulation_fits(&sim, device_of, &why));
        as_simulation_emit(&sim, device_of, &members);
    }
    as_simulation_free(&sim);
    as_strbuf_free(&members);
}

static void write_graph(const struct as_graph *graph, struct as_strbuf *out)
{
    struct as_strbuf members = {0};
    as_graph_emit(graph, &members);
    as_strbuf_printf(out, "{%s}", as_strbuf_cstr(&members));
    as_strbuf_free(&members);
}

static void try_graph(struct as_graph *graph, enum as_simulator simulator)
{
    const struct as_devices devices = as_devices_default(3);
    struct as_strbuf once = {0}, twice = {0};
    struct as_record record = {0};
    struct as_graph again;
    int32_t *device_of;
    INSIST(AS_ARENA_NEW(&graph->arena, device_of, graph->nops, &why));
    for (int32_t v = 0; v < graph->nops; v++)
        device_of[v] = graph->groups.of[v] % devices.count;
    simulate(graph, &devices, simulator, device_of);

    write_graph(graph, &once);
    INSIST(as_record_parse(&record, once.data, once.length, &why) &&
           as_graph_read(&again, record.json, &why));
    write_graph(&again, &twice);
    INSIST(same_text(&once, &twice));
    as_graph_free(&again);
    as_record_free(&record);
    as_strbuf_free(&once);
    as_strbuf_free(&twice);
}

static void try_placement(const char *bytes, size_t length)
{
    struct as_record record = {0};
    struct as_placement p = {0};
    if (accepted(as_record_parse(&record, bytes, length, &why) &&
                 as_placement_read(&p, record.json, &why)))
        simulate(&p.graph, &p.devices, p.simulator, p.device_of);
    as_placement_free(&p);
    as_record_free(&record);
}

/* Whatever as-graph writes without an error, the next stage reads. */
static void try_record(const char *line, size_t length, enum as_simulator simulator)
{
    struct as_record record = {0};
    struct as_graph graph;
    INSIST(as_record_parse(&record, line, length, &why));
    if (!as_json_get(record.json, "error")) {
        INSIST(as_graph_read(&graph, record.json, &why));
        try_graph(&graph, simulator);
        try_placement(line, length);
        as_graph_free(&graph);
    }
    as_record_free(&record);
}

/* Says whether the file had a graph. */
static bool try_import(const char *path, const char *split, size_t choice)
{
    const struct as_graph_import_options options = {.input = path,
                                                    .split = split,
                                                    .forward_only = choice % 4 == 0,
                                                    .optimizer = -1,
                                                    .config = as_builtin_config_unset()};
    struct as_strbuf text = {0};
    FILE *out = stream_into(&text);
    int64_t failures;
    const bool ok = accepted(as_graph_import_stream(&options, out, &listener, &failures, &why));
    fclose(out);
    for (const char *line = as_strbuf_cstr(&text), *end; (end = strchr(line, '\n')); line = end + 1)
        try_record(line, (size_t)(end - line),
                   choice % 2 ? AS_SIMULATOR_BAECHI : AS_SIMULATOR_CLOCK);
    as_strbuf_free(&text);
    return ok && failures == 0;
}

void try_input(const char *bytes, size_t length)
{
    const char *path = file_of(bytes, length);
    if (!try_import(path, NULL, length))
        return;
    if (memmem(bytes, length, "fpgas", 5)) /* one object can be both a graph and its split */
        try_import(path, path, length);
    if (*bytes == '{')
        try_report(path, length);
}
