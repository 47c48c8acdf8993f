/* Reads a task file or samples tasks, and writes each as a record with its tables' statistics. */
#include "sharding/dataset/select.h"

#include "core/json_writer.h"
#include "core/stage.h"
#include "core/unused_options.h"
#include "sharding/dataset/folder.h"
#include "sharding/dataset/location.h"
#include "sharding/dataset/task_file.h"

#include <stdlib.h>
#include <string.h>

struct task_selector {
    const struct as_select_options *options;
    struct as_stage stage;
    FILE *out;
    struct as_task_location location;
    char catalog_path[PATH_MAX];

    struct as_catalog catalog;
    /* Each table's statistics as JSON. Formatting them is the slow part, so they are cached. */
    struct as_strbuf *statistics;
    uint32_t *uses; /* how often each table has occurred in the current task */
    int64_t task;   /* the current task's number */
};

/* Opening the folder */

/* Checks the catalog against the trace, and resolves the batch sizes. AutoShard's catalogs state
 * none, so the trace's is used. */
static bool reconcile_with_trace(struct task_selector *s, const struct as_trace *trace,
                                 struct as_error *err)
{
    struct as_catalog *catalog = &s->catalog;
    if (catalog->fingerprint && trace->ntables == 0)
        as_warn(s->stage.observer, "%s has lost its %s, so ids will be synthetic",
                s->location.folder, AS_TRACE_FILE);
    else if (catalog->fingerprint && !as_trace_has_fingerprint(trace, catalog->fingerprint))
        return as_fail(err, AS_BAD_INPUT, "%s was not written with %s; import the data again",
                       trace->path, s->catalog_path);
    if (trace->ntables == 0)
        catalog->fingerprint = NULL;
    if (catalog->fingerprint && catalog->is_reordered)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: tables were moved or removed, but their ids are found by position; "
                       "restore the list, and choose tables in a task file",
                       s->catalog_path);
    if (trace->ntables > 0 && (size_t)trace->ntables != catalog->count)
        as_warn(s->stage.observer, "%s lists %zu tables, but %s has %" PRId64, s->catalog_path,
                catalog->count, trace->path, trace->ntables);
    if (!catalog->batch_size)
        catalog->batch_size = trace->ntables > 0 ? trace->samples : AS_DEFAULT_BATCH;
    if (!catalog->bins_batch_size)
        catalog->bins_batch_size = catalog->batch_size;
    if (s->options->batch_size)
        catalog->batch_size = s->options->batch_size;
    return true;
}

static bool locate_catalog(struct task_selector *s, struct as_error *err)
{
    if (!as_locate_tasks(&s->location, s->options->name, s->options->data_dir,
                         s->options->table_configs, s->stage.observer, err) ||
        !as_folder_check_complete(s->location.folder, err))
        return false;
    if (s->options->table_configs)
        snprintf(s->catalog_path, sizeof s->catalog_path, "%s", s->options->table_configs);
    else if (!as_path_join(s->catalog_path, s->location.folder, AS_CATALOG_FILE, err))
        return false;
    else if (!as_path_exists(s->catalog_path))
        return as_fail(
            err, AS_IO,
            "%s has no " AS_CATALOG_FILE
            " beside it; name the tables' folder with --data-dir, or make one with as-import",
            s->location.task_path);
    if (s->location.is_sample && s->options->table_configs)
        return as_fail(err, AS_IO,
                       "%s is not here, and the sample's does not go with --table-configs",
                       s->options->name);
    return true;
}

static bool open_folder(struct task_selector *s, struct as_error *err)
{
    if (!locate_catalog(s, err) ||
        !as_catalog_load(&s->catalog, s->catalog_path, s->stage.observer, err))
        return false;

    struct as_trace trace;
    const bool matches = as_trace_open_folder(&trace, s->location.folder, err) &&
                         reconcile_with_trace(s, &trace, err);
    as_trace_close(&trace);
    if (!matches)
        return false;

    char absolute[PATH_MAX];
    if (!realpath(s->location.folder, absolute))
        return as_fail_errno(err, "%s", s->location.folder);
    memcpy(s->location.folder, absolute, strlen(absolute) + 1);
    return AS_NEW(s->statistics, s->catalog.count, err) && AS_NEW(s->uses, s->catalog.count, err);
}

/* Writing records */

static void emit_task_fields(const struct task_selector *s, struct as_strbuf *out)
{
    as_json_put_int(out, "format", AS_RECORD_FORMAT);
    as_json_put_string(out, "kind", "tables");
    as_json_put_int(out, "task", s->task);
    as_json_put_int(out, "batch_size", s->catalog.batch_size);
    as_json_put_int(out, "bins_batch_size", s->catalog.bins_batch_size);
    if (s->location.is_sample)
        as_json_put_string(out, "source", "sample");
    else
        as_json_put_string(out, "data_dir", s->location.folder);
    if (s->catalog.fingerprint)
        as_json_put_string(out, "trace_fingerprint", s->catalog.fingerprint);
    as_table_settings_emit(s->options->settings, out);
}

static const struct as_strbuf *statistics_of(struct task_selector *s, uint32_t table)
{
    struct as_table_config config = s->catalog.tables[table];
    struct as_strbuf *text = &s->statistics[table];
    if (text->length > 0)
        return text;
    if (config.has_pooling_factor)
        as_json_put_real(text, "pooling_factor", config.feature.pooling_factor);
    else
        as_warn(s->stage.observer,
                "%s has tables with no pooling factor; later stages will assume 1",
                s->catalog_path);
    if (as_bins_total(config.feature.bins) > 0 || config.feature.pooling_factor == 0)
        as_json_put_reals(text, "bins", config.feature.bins, AS_BINS);
    config.dim_drawn &= !s->options->dim;
    as_table_config_emit_attributes(&config, text);
    return text;
}

static bool emit_table(struct task_selector *s, uint32_t table, int64_t dim, struct as_strbuf *out,
                       struct as_error *err)
{
    const struct as_table_config *config = &s->catalog.tables[table];
    const struct as_strbuf *statistics = statistics_of(s, table);
    dim = s->options->dim ? s->options->dim : dim ? dim : config->dim;
    if (dim == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "table %u has no dim in %s; give dims on the line, or --dim", table,
                       s->catalog_path);

    as_json_begin(out, NULL, '{');
    as_json_put_int(out, "id", table);
    if (config->feature.name) { /* a repeated table gets a suffix, to keep names unique */
        struct as_strbuf name = {0};
        as_strbuf_puts(&name, config->feature.name);
        if (s->uses[table]++ > 0)
            as_strbuf_printf(&name, "#%u", s->uses[table]);
        as_json_put_string(out, "name", as_strbuf_cstr(&name));
        as_strbuf_free(&name);
    }
    as_json_put_int(out, "rows", config->rows);
    as_json_put_int(out, "dim", dim);
    if (statistics->length > 0)
        as_json_put_raw(out, NULL, statistics->data, statistics->length);
    as_json_end(out, '}');
    return as_strbuf_ok(statistics, err);
}

static bool emit_tables(struct task_selector *s, const struct as_task_line *line,
                        struct as_strbuf *out, struct as_error *err)
{
    bool ok = true;
    as_json_begin(out, "tables", '[');
    for (size_t i = 0; ok && i < line->count; i++)
        ok = emit_table(s, line->tables[i], line->dims ? line->dims[i] : 0, out, err);
    as_json_end(out, ']');
    for (size_t i = 0; i < line->count; i++)
        s->uses[line->tables[i]] = 0;
    return ok;
}

static bool write_task(void *context, const struct as_task_line *line, struct as_error *err)
{
    struct task_selector *s = context;
    struct as_record record = {.line = line->number};
    struct as_error why;
    emit_task_fields(s, &record.text);
    size_t task_fields_end = record.text.length;
    if (line->error)
        why = *line->error;
    if (line->error || !emit_tables(s, line, &record.text, &why)) {
        as_strbuf_truncate(&record.text, task_fields_end);
        as_stage_fail(&s->stage, &record, &why, NULL);
    }
    bool ok = as_record_write(&record, s->out, err);
    as_record_free(&record);
    s->task++;
    return ok;
}

static bool select_from_file(struct task_selector *s, struct as_error *err)
{
    const char *path = strcmp(s->options->name, "-") == 0 ? "-" : s->location.task_path;
    const struct as_task_file file = {
        .input = &s->stage.input,
        .catalog = &s->catalog,
        .catalog_path = s->catalog_path,
        .on_line = write_task,
        .context = s,
    };
    return as_stage_open(&s->stage, path, err) &&
           as_task_file_read(&file, s->stage.observer, err) &&
           (s->task > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no tasks", s->stage.input.name));
}

static bool select_at_random(struct task_selector *s, struct as_range lengths, struct as_error *err)
{
    struct as_random random = as_random_stream(s->options->seed, "select");
    struct as_task_line line = {0};
    bool ok = AS_ARENA_NEW(&s->catalog.arena, line.tables, s->catalog.count, err);
    s->stage.input.name = "<random>";
    for (size_t t = 0; ok && t < s->catalog.count; t++)
        line.tables[t] = (uint32_t)t;
    while (ok && s->task < s->options->random) {
        line.count = as_sample_task(&random, lengths, line.tables, s->catalog.count);
        line.number = s->task + 1;
        ok = write_task(s, &line, err);
    }
    return ok;
}

bool as_select_stream(const struct as_select_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    struct task_selector s = {
        .options = options,
        .stage = {.name = "select", .observer = observer},
        .out = out,
    };
    struct as_range lengths;
    if (!options->name == !options->random)
        return as_fail(err, AS_USAGE, "give either a task file, such as test.txt, or --random N");
    if (!options->random)
        as_warn_unused(observer, AS_NAMES("T-range", "seed"), "without --random");

    bool ok = as_parse_t_range(options->random && options->t_range ? options->t_range
                                                                   : AS_DEFAULT_T_RANGE,
                               &lengths, err) &&
              open_folder(&s, err) &&
              (options->random ? select_at_random(&s, lengths, err) : select_from_file(&s, err));
    *failures = s.stage.failures;
    for (size_t t = 0; s.statistics && t < s.catalog.count; t++)
        as_strbuf_free(&s.statistics[t]);
    free(s.statistics);
    free(s.uses);
    as_catalog_free(&s.catalog);
    as_stage_close(&s.stage);
    return ok;
}
