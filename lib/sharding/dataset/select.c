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

struct entry_state {
    struct as_strbuf statistics; /* as JSON. Formatting them is the slow part, so they are cached */
    uint32_t uses;               /* how often the current task has named the entry */
    uint32_t copies;             /* of its table in the current record, if it is the first entry */
};

struct task_selector {
    const struct as_select_options *options;
    struct as_stage stage;
    FILE *out;
    struct as_task_location location;
    char catalog_path[PATH_MAX];

    struct as_catalog catalog;
    struct entry_state *entries;
    int64_t task; /* the current task's number */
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
    return true;
}

static bool apply_options(struct task_selector *s, struct as_error *err)
{
    const struct as_select_options *options = s->options;
    struct as_catalog *catalog = &s->catalog;
    const int64_t batch_size = options->batch_size ? options->batch_size : catalog->batch_size;
    bool is_inference =
             catalog->is_inference || options->is_inference || options->settings.dtype >= AS_INT8,
         has_own_batch = false;
    for (struct as_table_config *t = catalog->tables; t < catalog->tables + catalog->count; t++) {
        t->dim_drawn &= !options->dim;
        has_own_batch |= t->batch_size > 0;
        if (is_inference)
            t->settings.optimizer = AS_UNSET;
        is_inference |= t->settings.dtype >= AS_INT8;
    }
    if (is_inference && options->settings.optimizer != AS_UNSET)
        return as_fail(err, AS_USAGE,
                       "--optimizer does not go with inference or with quantized tables, which are "
                       "not trained");
    if (has_own_batch && batch_size != catalog->batch_size)
        as_warn(s->stage.observer, "tables that have their own batch_size keep it");
    catalog->batch_size = batch_size;
    catalog->is_inference |= options->is_inference;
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
    if (!matches || !apply_options(s, err))
        return false;

    char absolute[PATH_MAX];
    if (!realpath(s->location.folder, absolute))
        return as_fail_errno(err, "%s", s->location.folder);
    memcpy(s->location.folder, absolute, strlen(absolute) + 1);
    return AS_NEW(s->entries, s->catalog.count, err);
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
    if (s->catalog.is_inference)
        as_json_put_bool(out, "inference", true);
    struct as_table_settings settings = s->options->settings;
    if (s->options->is_inference)
        settings.precisions[AS_QCOMM_BACKWARD] = AS_UNSET;
    as_table_settings_emit(settings, out);
}

static void emit_statistics(struct task_selector *s, const struct as_table_config *entry,
                            struct as_strbuf *out)
{
    const struct as_feature *feature = &entry->feature;
    struct as_strbuf *text = &s->entries[feature->id].statistics;
    if (text->length == 0) {
        if (entry->has_pooling_factor)
            as_json_put_real(text, "pooling_factor", feature->pooling_factor);
        else
            as_warn(s->stage.observer,
                    "%s has tables with no pooling factor; later stages will assume 1",
                    s->catalog_path);
        if (as_bins_total(feature->bins) > 0 || feature->pooling_factor == 0)
            as_json_put_reals(text, "bins", feature->bins, AS_BINS);
        as_table_config_emit_batch_sizes(entry, text);
    }
    if (text->length > 0)
        as_json_put_raw(out, NULL, text->data, text->length);
    out->failed |= text->failed;
}

/* A further copy of a table gets a suffix, to keep names unique. */
static void emit_name(const char *name, uint32_t copy, struct as_strbuf *out)
{
    struct as_strbuf text = {0};
    if (!name)
        return;
    as_strbuf_puts(&text, name);
    if (copy > 1)
        as_strbuf_printf(&text, "#%u", copy);
    as_json_put_string(out, "name", as_strbuf_cstr(&text));
    as_strbuf_free(&text);
}

static void emit_features(struct task_selector *s, size_t position, uint32_t copy,
                          struct as_strbuf *out)
{
    as_json_begin(out, "features", '[');
    do {
        const struct as_table_config *entry = &s->catalog.tables[position];
        as_json_begin(out, NULL, '{');
        as_json_put_int(out, "id", entry->feature.id);
        emit_name(entry->feature.name, copy, out);
        emit_statistics(s, entry, out);
        as_json_end(out, '}');
        position = entry->next;
    } while (position > 0);
    as_json_end(out, ']');
}

/* Any entry of a shared table stands for the whole table, which its other entries do not repeat. */
static bool emit_table(struct task_selector *s, uint32_t position, int64_t dim,
                       struct as_strbuf *out, struct as_error *err)
{
    const size_t first = s->catalog.tables[position].first;
    const struct as_table_config *table = &s->catalog.tables[first];
    const bool has_features = table->embedding_name || table->next;
    const uint32_t copy = ++s->entries[position].uses;
    if (copy <= s->entries[first].copies)
        return true;
    s->entries[first].copies = copy;
    dim = s->options->dim ? s->options->dim : dim ? dim : table->dim;
    if (dim == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "table %u has no dim in %s; give dims on the line, or --dim", position,
                       s->catalog_path);

    as_json_begin(out, NULL, '{');
    if (!has_features)
        as_json_put_int(out, "id", position);
    emit_name(as_table_config_name(table), copy, out);
    as_json_put_int(out, "rows", table->rows);
    as_json_put_int(out, "dim", dim);
    if (has_features)
        emit_features(s, first, copy, out);
    else
        emit_statistics(s, table, out);
    as_table_config_emit_attributes(table, out);
    as_json_end(out, '}');
    return true;
}

static bool emit_tables(struct task_selector *s, const struct as_task_line *line,
                        struct as_strbuf *out, struct as_error *err)
{
    bool ok = true;
    as_json_begin(out, "tables", '[');
    for (size_t i = 0; ok && i < line->count; i++)
        ok = emit_table(s, line->tables[i], line->dims ? line->dims[i] : 0, out, err);
    as_json_end(out, ']');
    for (const uint32_t *t = line->tables; t < line->tables + line->count; t++)
        s->entries[*t].uses = s->entries[s->catalog.tables[*t].first].copies = 0;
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
    if (options->settings.pooling == AS_UNPOOLED && options->settings.weighted == true)
        return as_fail(err, AS_USAGE, "--weighted does not go with --pooling none");
    if (options->is_inference)
        as_warn_unused(observer, AS_NAMES("backward-precision"), "with --inference");
    if (!options->random)
        as_warn_unused(observer, AS_NAMES("T-range", "seed"), "without --random");

    bool ok = as_parse_t_range(options->random && options->t_range ? options->t_range
                                                                   : AS_DEFAULT_T_RANGE,
                               &lengths, err) &&
              open_folder(&s, err) &&
              (options->random ? select_at_random(&s, lengths, err) : select_from_file(&s, err));
    *failures = s.stage.failures;
    for (size_t t = 0; s.entries && t < s.catalog.count; t++)
        as_strbuf_free(&s.entries[t].statistics);
    free(s.entries);
    as_catalog_free(&s.catalog);
    as_stage_close(&s.stage);
    return ok;
}
