#include "sharding/dataset/import.h"

#include <string.h>

#define FEWEST_ROWS 100 /* that AutoShard gives a traced table */

static bool check_options(const struct as_import_options *options, struct as_error *err)
{
    const char *delimiter = options->delimiter;
    if (!options->path)
        return as_fail(err, AS_USAGE, "name the file to import: as-import FILE --out-dir DIR");
    if (delimiter && strlen(delimiter) != 1 && strcmp(delimiter, "tab") != 0)
        return as_fail(err, AS_USAGE, "--delimiter must be one character, or tab");
    return as_log_check_options(&options->log, err);
}

enum kind { TRACE, JSON_LIST, TEXT_LIST, LOG };

static bool check_fit(const struct as_import_options *options, enum kind kind, const char *name,
                      struct as_error *err)
{
    static const char *const kinds[] = {"a trace", "a JSON table list", "a table list",
                                        "a click log"};
    const char *misfit = kind != LOG && options->log.columns           ? "--columns"
                         : kind != LOG && options->log.value_separator ? "--value-separator"
                         : kind <= JSON_LIST && options->delimiter     ? "--delimiter"
                         : (kind == TRACE || kind == LOG) && options->folder.bins_batch_size
                             ? "--bins-batch-size"
                             : NULL;
    return !misfit || as_fail(err, AS_USAGE, "%s is %s, to which %s does not apply", name,
                              kinds[kind], misfit);
}

static bool copy_trace(struct as_folder_writer *folder, const struct as_trace *trace, struct as_error *err)
{
    const int64_t wanted = folder->options->batch_size, cap = folder->options->max_rows;
    struct as_catalog *catalog = &folder->catalog;
    catalog->batch_size = wanted ? wanted : trace->samples;
    catalog->bins_batch_size = AS_MIN(catalog->batch_size, trace->samples);
    bool ok = true;
    for (int64_t t = 0; ok && t < trace->ntables; t++)
        ok = as_catalog_add(catalog, NULL, err) != NULL;

    for (int64_t t = 0; ok && t < trace->ntables; t++) {
        struct as_table_config *listing = &catalog->listings[t];
        struct as_ids ids;
        if ((ok = as_trace_read(trace, t, trace->samples, cap, &ids, err))) {
            /* Rows come from the whole trace, even where only its first samples are kept. */
            int64_t extent = as_ids_rows_needed(&ids);
            listing->rows = AS_MAX(extent, cap ? AS_MIN(cap, FEWEST_ROWS) : FEWEST_ROWS);
            listing->has_pooling_factor = listing->rows_inferred = true;
            ids.samples = (uint32_t)catalog->bins_batch_size;
            ids.count = ids.offsets[ids.samples];
            ok = as_ids_compute_stats(&ids, &listing->feature, err) &&
                 as_folder_add_ids(folder, &ids, err);
        }
        as_ids_free(&ids);
    }
    return ok;
}

static bool import_trace(struct as_folder_writer *folder, struct as_input *input, struct as_error *err)
{
    const struct as_torch_options how = {folder->options->out_dir, true, folder->observer};
    struct as_trace trace;
    bool ok = as_trace_open(&trace, input, &how, err) && copy_trace(folder, &trace, err);
    as_trace_close(&trace);
    return ok;
}

/* Blanks part the words of a lone column as well as cells, and --columns tells which. */
static bool may_be_one_column(const struct as_log_options *log, const struct as_input *input)
{
    if (!log->columns || strchr(log->columns, ','))
        return false;
    return log->no_header
               ? strcmp(log->columns, "1") == 0
               : strchr(log->columns, ' ') && !memchr(input->next, '"', as_input_available(input));
}

static bool choose_delimiter(struct as_csv_reader *reader, const struct as_import_options *options,
                             const struct as_observer *observer, struct as_error *err)
{
    if (options->delimiter) {
        reader->delimiter = options->delimiter[1] ? '\t' : (unsigned char)options->delimiter[0];
        return true;
    }
    if (!as_delimiter_detect(reader->input, 0, &reader->delimiter, err))
        return false;
    /* Without --columns a lone column is of no use, so a ragged row can be named as the fault. */
    if (!options->log.columns &&
        !memchr(reader->input->next, reader->delimiter, as_input_available(reader->input)))
        reader->delimiter = AS_DELIMITER_WHITESPACE;
    if (reader->delimiter == AS_DELIMITER_WHITESPACE && may_be_one_column(&options->log, reader->input)) {
        reader->delimiter = ',';
        as_notice(observer,
                  "%s: each line is taken for one cell; if spaces part columns, give "
                  "--delimiter ' '",
                  reader->input->name);
    }
    return true;
}

static bool import_text(struct as_folder_writer *folder, struct as_input *input,
                        const struct as_import_options *options, enum kind *kind,
                        struct as_error *err)
{
    struct as_csv_reader reader = {input};
    struct as_log_layout layout = {0};
    bool is_list = false;
    bool ok =
        choose_delimiter(&reader, options, folder->observer, err) &&
        as_log_find_layout(&layout, &reader, &options->log, &is_list, folder->observer, err) &&
        check_fit(options, *kind = is_list ? TEXT_LIST : LOG, input->name, err) &&
        (*kind == LOG ? as_log_import(folder, &reader, &layout, err)
                      : as_catalog_read_csv(&folder->catalog, &reader, folder->observer, err));
    as_pool_clear(&layout.pool);
    as_csv_reader_free(&reader);
    return ok;
}

static bool import_any(struct as_folder_writer *folder, struct as_input *input,
                       const struct as_import_options *options, enum kind *kind,
                       struct as_error *err)
{
    bool is_json;
    if (!as_input_fill(input, 32, err))
        return false;
    if (as_trace_recognise(input))
        return check_fit(options, *kind = TRACE, input->name, err) &&
               import_trace(folder, input, err);
    if (as_input_available(input) > 0 && *input->next == '\x80')
        return as_fail(err, AS_BAD_INPUT, "%s is a plain pickle; write the trace with torch.save",
                       input->name);
    if (!as_catalog_is_json(input, &is_json, err))
        return false;
    if (!is_json || options->log.no_header)
        return import_text(folder, input, options, kind, err);
    return check_fit(options, *kind = JSON_LIST, input->name, err) &&
           as_catalog_read_json(&folder->catalog, input, folder->observer, err);
}

static bool finish(struct as_folder_writer *folder, enum kind kind, struct as_error *err)
{
    const struct as_catalog *catalog = &folder->catalog;
    if (kind == JSON_LIST || kind == TEXT_LIST) {
        as_folder_apply_list_options(folder);
        return as_folder_commit(folder, "list", err);
    }
    if (!as_folder_commit(folder, kind == TRACE ? "trace" : "log", err))
        return false;
    as_notice(folder->observer,
              "rows are inferred from the %s seen; if the tables are larger, raise them in %s",
              kind == TRACE ? "largest ids" : "distinct values", AS_CATALOG_FILE);
    if (catalog->batch_size > catalog->bins_batch_size)
        as_notice(folder->observer,
                  "the file has only %" PRId64 " samples, so ids at batch %" PRId64
                  " will be synthetic",
                  catalog->bins_batch_size, catalog->batch_size);
    return true;
}

bool as_import(const struct as_import_options *options, const struct as_observer *observer,
               struct as_error *err)
{
    struct as_input input = {0};
    struct as_folder_writer folder;
    enum kind kind = TRACE;
    if (!check_options(options, err))
        return false;
    bool ok = as_folder_begin(&folder, &options->folder, options->path, observer, err) &&
              as_input_open(&input, options->path, err) &&
              import_any(&folder, &input, options, &kind, err) && finish(&folder, kind, err);
    as_input_close(&input);
    as_folder_end(&folder);
    return ok;
}
