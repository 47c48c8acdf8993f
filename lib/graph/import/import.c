/* Detects the source of each graph, converts it, and writes its record. */
#include "graph/import/import.h"

#include "core/json_writer.h"
#include "core/stage.h"
#include "core/unused_options.h"
#include "graph/import/profiles.h"
#include "graph/sim/placement.h"

#include <stdlib.h>
#include <string.h>

static enum as_graph_optimizer optimizer_of(const struct as_graph_import_options *options)
{
    return options->optimizer < 0 ? AS_GRAPH_ADAM : (enum as_graph_optimizer)options->optimizer;
}

static bool drop_backward(struct as_graph *graph, struct as_error *err)
{
    struct as_graph whole = *graph;
    if (!as_graph_has_backward(graph))
        return true;
    const bool ok = as_graph_forward(&whole, graph, err);
    as_graph_free(&whole);
    return ok;
}

/* Checks whether the first character after white space opens JSON, without consuming input. */
static bool peek_for_json(struct as_input *input, bool *is_json, struct as_error *err)
{
    size_t at = 0;
    bool ok = as_input_expect_text(input, err);
    while (ok && (ok = as_input_fill(input, at + 1, err)) && at < as_input_available(input) &&
           at < AS_MIB && as_json_is_space(input->next[at]))
        at++;
    *is_json =
        ok && at < as_input_available(input) && (input->next[at] == '{' || input->next[at] == '[');
    return ok;
}

/* Names the graph after its file, without extensions. PipeDream calls every profile graph.txt, so
 * those are named after their folder. */
static void emit_name(const char *path, struct as_strbuf *out)
{
    char *whole = strcmp(path, "-") == 0 ? NULL : realpath(path, NULL);
    const char *given = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    char name[256];
    snprintf(name, sizeof name, "%s", whole && strncmp(path, "/dev/", 5) != 0 ? given : "stdin");
    for (const char *const *end = (const char *const[]){".gz", ".json", ".txt", NULL}; *end; end++)
        if (strrchr(name + 1, '.') && strcasecmp(strrchr(name, '.'), *end) == 0)
            *strrchr(name, '.') = '\0';
    if (whole && strcasecmp(name, "graph") == 0 && strrchr(whole, '/') != whole) {
        *strrchr(whole, '/') = '\0';
        snprintf(name, sizeof name, "%s", strrchr(whole, '/') + 1);
    }
    as_json_put_string(out, "name", name);
    free(whole);
}

static void emit_kind(struct as_strbuf *out)
{
    as_json_put_int(out, "format", AS_RECORD_FORMAT);
    as_json_put_string(out, "kind", "graph");
}

static void emit_heading(const char *path, const char *source, struct as_strbuf *out)
{
    emit_kind(out);
    emit_name(path, out);
    as_json_put_string(out, "source", source);
    as_json_put_string(out, "costs", "profiled");
}

static bool emit_split(const struct as_graph_import_options *options, const struct as_graph *whole,
                       const struct as_hash_index *ids, struct as_strbuf *members,
                       struct as_error *err)
{
    int32_t *device_of, ndevices;
    struct as_graph kept = {0}; /* only its number of ops is read */
    const bool ok = AS_NEW(device_of, whole->nops, err) &&
                    as_split_read(options->split, whole, ids, device_of, &ndevices, err);
    if (ok) {
        const struct as_devices devices = as_devices_default(ndevices);
        for (int32_t v = 0; v < whole->nops; v++)
            if (!options->forward_only || !whole->ops[v].is_backward)
                device_of[kept.nops++] = device_of[v];
        as_json_put_string(members, "alg", "expert");
        as_json_put_string(members, "label", "expert");
        as_placement_emit(&kept, &devices, device_of, members);
    }
    free(device_of);
    return ok;
}

/* Converts a dnn-partitioning graph. The record's text is replaced, even on failure. */
static bool convert_dnn_partitioning(const struct as_graph_import_options *options,
                                     const struct as_stage *stage, struct as_record *record,
                                     struct as_error *err)
{
    struct as_graph graph;
    struct as_hash_index ids = {0};
    struct as_strbuf placement = {0};
    as_strbuf_truncate(&record->text, 0);
    emit_heading(options->input, "dnn-partitioning", &record->text);
    const bool ok = as_dnn_partitioning_read(&graph, &ids, record->json, stage->observer, err) &&
                    (!options->split || emit_split(options, &graph, &ids, &placement, err)) &&
                    (!options->forward_only || drop_backward(&graph, err));
    if (ok)
        as_graph_emit(&graph, &record->text);
    if (ok && options->split)
        as_record_set_members(record, "placement", &placement);
    if (ok && as_passes_are_disconnected(&graph))
        as_warn(
            stage->observer,
            "%s: no edge joins the forward and the backward pass, so they will overlap; this "
            "graph is useful for balancing compute and memory, but its step time is meaningless",
            stage->input.name);
    as_strbuf_free(&placement);
    as_hash_index_free(&ids);
    as_graph_free(&graph);
    return ok;
}

static bool check_graph_record(const struct as_graph_import_options *options,
                               struct as_record *record, struct as_error *err)
{
    static const char *const stale[] = {"optimizer", "ops",       "edges",
                                        "placement", "simulated", "measured"};
    struct as_placement placed = {0};
    if (!as_record_is_graph(record->json))
        return as_fail(err, AS_BAD_INPUT, "%s",
                       as_json_get(record->json, "fpgas")
                           ? "this is a split, not a graph; give it to --placement"
                       : as_json_get(record->json, "ops")
                           ? "this is not a graph: its \"kind\" is not \"graph\""
                           : "this is not a graph: it has neither \"ops\" nor \"nodes\"");
    bool ok = as_json_get(record->json, "placement")
                  ? as_placement_read(&placed, record->json, err)
                  : as_graph_read(&placed.graph, record->json, err);
    if (ok && options->forward_only && as_graph_has_backward(&placed.graph) &&
        (ok = drop_backward(&placed.graph, err))) {
        for (size_t i = 0; i < AS_COUNT(stale); i++)
            as_record_drop(record, stale[i]);
        as_graph_emit(&placed.graph, &record->text);
    }
    as_placement_free(&placed);
    return ok;
}

static void warn_split_unused(const struct as_observer *observer)
{
    as_warn_unused(observer, AS_NAMES("placement"), "unless the input is a dnn-partitioning graph");
}

static void import_record(const struct as_graph_import_options *options, struct as_stage *stage,
                          struct as_record *record)
{
    const bool needs_conversion = as_is_dnn_partitioning(record->json);
    struct as_error why;
    as_warn_unused(stage->observer, AS_NAMES("optimizer"),
                   "on JSON input, which states its own sizes");
    if (as_record_is_graph(record->json) && !needs_conversion)
        warn_split_unused(stage->observer);
    if (!(needs_conversion ? convert_dnn_partitioning(options, stage, record, &why)
                           : check_graph_record(options, record, &why)))
        as_stage_fail(stage, record, &why, NULL);
}

static bool stream_json(const struct as_graph_import_options *options, struct as_stage *stage,
                        FILE *out, struct as_error *err)
{
    struct as_record record;
    enum as_next next = AS_NEXT_FAILED;
    bool ok = true;
    while (ok && (next = as_stage_read(stage, &record, err)) == AS_NEXT_ITEM) {
        if (as_stage_claim(stage, &record))
            import_record(options, stage, &record);
        ok = as_record_write(&record, out, err);
        as_record_free(&record);
    }
    return ok && next == AS_NEXT_END;
}

/* Completes a record whose heading is already written, and writes it. Frees the graph. */
static bool write_graph_record(const struct as_graph_import_options *options,
                               struct as_record *record, struct as_graph *graph, FILE *out,
                               struct as_error *err)
{
    if (!options->forward_only)
        as_json_put_string(&record->text, "optimizer",
                           as_graph_optimizer_names[optimizer_of(options)]);
    as_graph_emit(graph, &record->text);
    const bool ok =
        (record->text.length < AS_MAX_RECORD_BYTES - AS_MIB ||
         as_fail(err, AS_TOO_LARGE, "the record of these %d ops would take %s, and the limit is %s",
                 graph->nops, as_bytes((double)record->text.length).text,
                 as_bytes(AS_MAX_RECORD_BYTES).text)) &&
        as_record_write(record, out, err);
    as_graph_free(graph);
    as_record_free(record);
    return ok;
}

static bool write_pipedream(const struct as_graph_import_options *options, struct as_stage *stage,
                            FILE *out, struct as_error *err)
{
    struct as_record record = {0};
    struct as_graph graph;
    warn_split_unused(stage->observer);
    if (!as_pipedream_read(&graph, &stage->input, options->forward_only, optimizer_of(options),
                           stage->observer, err))
        return false;
    emit_heading(options->input, "pipedream", &record.text);
    return write_graph_record(options, &record, &graph, out, err);
}

static bool write_builtin(const struct as_graph_import_options *options, FILE *out,
                          const struct as_observer *observer, struct as_error *err)
{
    struct as_builtin_config config = options->config;
    struct as_record record = {0};
    struct as_builtin_model built;
    if (!as_builtin_config_resolve(&config, err))
        return false;
    warn_split_unused(observer);
    if (config.model == AS_TRANSFORMER)
        as_warn_unused(observer, AS_NAMES(AS_RECURRENT_OPTIONS), "with --model-name transformer");
    else
        as_warn_unused(observer, AS_NAMES("transformer-type"), "without --model-name transformer");
    if (!as_builtin_build(&config, options->forward_only, optimizer_of(options), &built, err))
        return false;
    emit_kind(&record.text);
    as_builtin_emit(&config, &built, &record.text);
    return write_graph_record(options, &record, &built.graph, out, err);
}

static bool stream_file(const struct as_graph_import_options *options, struct as_stage *stage,
                        FILE *out, struct as_error *err)
{
    bool is_json;
    as_warn_unused(stage->observer, AS_NAMES(AS_BUILTIN_OPTIONS),
                   "on an input file, which has its own sizes and times");
    return as_stage_open(stage, options->input, err) &&
           peek_for_json(&stage->input, &is_json, err) &&
           (is_json ? stream_json : write_pipedream)(options, stage, out, err);
}

bool as_graph_import_stream(const struct as_graph_import_options *options, FILE *out,
                            const struct as_observer *observer, int64_t *failures,
                            struct as_error *err)
{
    struct as_stage stage = {
        .name = "graph", .redoes = (const char *const[]){"graph", NULL}, .observer = observer};
    const bool ok = options->input ? stream_file(options, &stage, out, err)
                                   : write_builtin(options, out, observer, err);
    if (ok && options->forward_only)
        as_warn_unused(observer, AS_NAMES("optimizer"), "with --forward-only");
    *failures = stage.failures;
    as_stage_close(&stage);
    return ok;
}
