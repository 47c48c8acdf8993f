#include "sharding/dataset/select.h"

#include "core/emit.h"
#include "core/stage.h"
#include "sharding/dataset/folder.h"
#include "sharding/dataset/location.h"
#include "sharding/dataset/task_file.h"

#include <stdlib.h>
#include <string.h>

struct selecting {
    const struct as_select_options *options;
    struct as_stage stage;
    FILE *out;
    struct as_task_location at;
    char catalog_path[PATH_MAX];

    struct as_catalog catalog;
    struct as_text
        *statistics; /* each listing's, printed when first needed: that is the slow part */
    uint32_t *uses;  /* of each listing in the current task */
    int64_t task;
};

/* Opening the folder */

/* AutoShard's folders leave their batch size to the trace. */
static bool consult_trace(struct selecting *s, const struct as_trace *trace, struct as_error *err)
{
    struct as_catalog *catalog = &s->catalog;
    if (catalog->fingerprint && trace->ntables == 0)
        as_notice(s->stage.observer, "%s has lost its %s, so ids will be synthetic", s->at.folder,
                  AS_TRACE_FILE);
    else if (catalog->fingerprint &&
             (!trace->fingerprint || strcmp(catalog->fingerprint, trace->fingerprint) != 0))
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
        as_notice(s->stage.observer, "%s lists %zu tables, but %s has %" PRId64, s->catalog_path,
                  catalog->count, trace->path, trace->ntables);
    if (!catalog->batch_size)
        catalog->batch_size = trace->ntables > 0 ? trace->samples : AS_DEFAULT_BATCH;
    if (!catalog->bins_batch_size)
        catalog->bins_batch_size = catalog->batch_size;
    if (s->options->batch_size)
        catalog->batch_size = s->options->batch_size;
    return true;
}

static bool open_folder(struct selecting *s, struct as_error *err)
{
    char absolute[PATH_MAX];
    struct as_trace trace = {0};
    if (!as_locate_tasks(&s->at, s->options->name, s->options->data_dir, s->options->table_configs,
                   s->stage.observer, err) ||
        !as_folder_check_complete(s->at.folder, err))
        return false;
    if (s->options->table_configs)
        snprintf(s->catalog_path, sizeof s->catalog_path, "%s", s->options->table_configs);
    else if (!as_path_join(s->catalog_path, s->at.folder, AS_CATALOG_FILE, err))
        return false;
    else if (!as_path_exists(s->catalog_path))
        return as_fail(
            err, AS_IO,
            "%s has no " AS_CATALOG_FILE
            " beside it; name the tables' folder with --data-dir, or make one with as-import",
            s->at.task_path);
    if (s->at.is_sample && s->options->table_configs)
        return as_fail(err, AS_IO,
                       "%s is not here, and the sample's does not go with --table-configs",
                       s->options->name);

    bool ok = as_catalog_load(&s->catalog, s->catalog_path, s->stage.observer, err) &&
              as_trace_open_folder(&trace, s->at.folder, err) && consult_trace(s, &trace, err) &&
              AS_NEW(s->statistics, s->catalog.count, err) &&
              AS_NEW(s->uses, s->catalog.count, err) &&
              (realpath(s->at.folder, absolute) || as_fail_errno(err, "%s", s->at.folder));
    as_trace_close(&trace);
    if (ok)
        memcpy(s->at.folder, absolute, strlen(absolute) + 1);
    return ok;
}

/* Writing records */

static void emit_heading(const struct selecting *s, struct as_text *out)
{
    as_emit_int(out, "format", AS_RECORD_FORMAT);
    as_emit_string(out, "kind", "tables");
    as_emit_int(out, "task", s->task);
    as_emit_int(out, "batch_size", s->catalog.batch_size);
    as_emit_int(out, "bins_batch_size", s->catalog.bins_batch_size);
    if (s->at.is_sample)
        as_emit_string(out, "source", "sample");
    else
        as_emit_string(out, "data_dir", s->at.folder);
    if (s->catalog.fingerprint)
        as_emit_string(out, "trace_fingerprint", s->catalog.fingerprint);
    as_traits_emit(s->options->traits, out);
}

static const struct as_text *statistics_of(struct selecting *s, uint32_t table)
{
    struct as_table_config listing = s->catalog.listings[table];
    struct as_text *text = &s->statistics[table];
    if (text->length > 0)
        return text;
    if (listing.has_pooling_factor)
        as_emit_real(text, "pooling_factor", listing.feature.pooling_factor);
    else
        as_notice(s->stage.observer,
                  "%s has tables with no pooling factor; later stages will assume 1",
                  s->catalog_path);
    if (as_bins_total(listing.feature.bins) > 0 || listing.feature.pooling_factor == 0)
        as_emit_reals(text, "bins", listing.feature.bins, AS_BINS);
    listing.dim_drawn &= !s->options->dim;
    as_table_config_emit_attributes(&listing, text);
    return text;
}

static bool emit_table(struct selecting *s, uint32_t table, int64_t dim, struct as_text *out,
                       struct as_error *err)
{
    const struct as_table_config *listing = &s->catalog.listings[table];
    const struct as_text *statistics = statistics_of(s, table);
    dim = s->options->dim ? s->options->dim : dim ? dim : listing->dim;
    if (dim == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "table %u has no dim in %s; give dims on the line, or --dim", table,
                       s->catalog_path);

    as_emit_open(out, NULL, '{');
    as_emit_int(out, "id", table);
    if (listing->feature.name) { /* names are unique in a task, though a table may repeat */
        struct as_text name = {0};
        as_text_puts(&name, listing->feature.name);
        if (s->uses[table]++ > 0)
            as_text_printf(&name, "#%u", s->uses[table]);
        as_emit_string(out, "name", as_text_string(&name));
        as_text_free(&name);
    }
    as_emit_int(out, "rows", listing->rows);
    as_emit_int(out, "dim", dim);
    if (statistics->length > 0)
        as_emit_raw(out, NULL, statistics->data, statistics->length);
    as_emit_close(out, '}');
    return as_text_ok(statistics, err);
}

static bool emit_tables(struct selecting *s, const struct as_task_line *line, struct as_text *out,
                        struct as_error *err)
{
    bool ok = true;
    as_emit_open(out, "tables", '[');
    for (size_t i = 0; ok && i < line->count; i++)
        ok = emit_table(s, line->tables[i], line->dims ? line->dims[i] : 0, out, err);
    as_emit_close(out, ']');
    for (size_t i = 0; i < line->count; i++)
        s->uses[line->tables[i]] = 0;
    return ok;
}

static bool write_task(void *selecting, const struct as_task_line *line, struct as_error *err)
{
    struct selecting *s = selecting;
    struct as_record record = {.line = line->number};
    struct as_error why;
    emit_heading(s, &record.text);
    size_t heading = record.text.length;
    if (line->fault)
        why = *line->fault;
    if (line->fault || !emit_tables(s, line, &record.text, &why)) {
        as_text_cut(&record.text, heading);
        as_stage_fail(&s->stage, &record, &why, NULL);
    }
    bool ok = as_record_write(&record, s->out, err);
    as_record_free(&record);
    s->task++;
    return ok;
}

static bool select_from_file(struct selecting *s, struct as_error *err)
{
    const char *path = strcmp(s->options->name, "-") == 0 ? "-" : s->at.task_path;
    const struct as_task_file file = {&s->stage.input, &s->catalog, s->catalog_path, write_task, s};
    return as_stage_open(&s->stage, path, err) &&
           as_task_file_read(&file, s->stage.observer, err) &&
           (s->task > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no tasks", s->stage.input.name));
}

static bool select_at_random(struct selecting *s, struct as_range lengths, struct as_error *err)
{
    struct as_random random = as_random_stream(s->options->seed, "select");
    struct as_task_line line = {0};
    bool ok = AS_POOL_NEW(&s->catalog.pool, line.tables, s->catalog.count, err);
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
    struct selecting s = {options, {"select", .observer = observer}, out};
    struct as_range lengths;
    if (!options->name == !options->random)
        return as_fail(err, AS_USAGE, "give either a task file, such as test.txt, or --random N");
    if (options->t_range && !options->random)
        return as_fail(err, AS_USAGE, "--T-range applies only to --random");
    if (options->seed && !options->random)
        as_notice(observer, "a task file draws nothing, so --seed changes nothing");

    bool ok =
        as_parse_t_range(options->t_range ? options->t_range : AS_DEFAULT_T_RANGE, &lengths, err) &&
        open_folder(&s, err) &&
        (options->random ? select_at_random(&s, lengths, err) : select_from_file(&s, err));
    *failures = s.stage.failures;
    for (size_t t = 0; s.statistics && t < s.catalog.count; t++)
        as_text_free(&s.statistics[t]);
    free(s.statistics);
    free(s.uses);
    as_catalog_free(&s.catalog);
    as_stage_close(&s.stage);
    return ok;
}
