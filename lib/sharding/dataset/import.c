/* Detects the kind of an input from its content, and imports it. */
#include "sharding/dataset/import.h"

#include "core/unused_options.h"
#include "formats/npz.h"

#include <string.h>

#define MIN_ROWS 100 /* the fewest rows that AutoShard gives a table of a trace */

static bool check_options(const struct as_import_options *options, struct as_error *err)
{
    const char *delimiter = options->delimiter;
    if (!options->path)
        return as_fail(err, AS_USAGE, "name the file to import: as-import FILE --out-dir DIR");
    if (delimiter && strlen(delimiter) != 1 && strcmp(delimiter, "tab") != 0)
        return as_fail(err, AS_USAGE, "--delimiter must be one character, or tab");
    return as_log_check_options(&options->log, err);
}

enum input_kind { TRACE, ARRAYS, JSON_LIST, CSV_LIST, LOG };

static void warn_of_unused(enum input_kind kind, const struct as_observer *observer)
{
    if (kind != LOG)
        as_warn_unused(observer, AS_NAMES("columns", "value-separator"),
                       "unless the file is a click log");
    if (kind != LOG && kind != CSV_LIST)
        as_warn_unused(observer, AS_NAMES("delimiter", "no-header"),
                       "unless the file is delimited text");
    if (kind != LOG && kind != ARRAYS)
        as_warn_unused(observer, AS_NAMES("row-ids"), "on a trace or a table list");
    if (kind == JSON_LIST || kind == CSV_LIST)
        as_warn_unused(observer,
                       AS_NAMES("num-embeddings", "num-embeddings-per-feature", "table-configs"),
                       "when the file is itself a table list");
    else
        as_warn_unused(observer, AS_NAMES("bins-batch-size"), "unless the file is a table list");
}

/* Ids beyond a stated size are taken modulo it, as in a log. */
static bool read_stated_table(struct as_stated_tables *stated, const struct as_trace *trace,
                              int64_t table, struct as_ids *ids, struct as_error *err)
{
    const int64_t rows = stated->folder->catalog.tables[table].rows;
    if (!stated->has_outside_ids) {
        const bool is_read = as_trace_read(trace, table, trace->samples, 0, ids, err);
        if (is_read ? as_ids_rows_needed(ids) <= rows : err->code != AS_BAD_ID)
            return is_read;
        as_ids_free(ids);
    }
    if (!as_trace_read(trace, table, trace->samples, rows, ids, err))
        return false;
    if (!stated->has_outside_ids)
        as_warn(stated->folder->observer,
                "%s: table %" PRId64 " has ids outside its %" PRId64
                " rows; as in TorchRec's loader, all such ids are taken modulo the rows",
                trace->path, table, rows);
    stated->has_outside_ids = true;
    return true;
}

static bool copy_trace(struct as_stated_tables *stated, const struct as_trace *trace,
                       struct as_error *err)
{
    struct as_folder_writer *folder = stated->folder;
    const int64_t requested_batch = folder->options->batch_size,
                  max_rows = folder->options->max_rows;
    struct as_catalog *catalog = &folder->catalog;
    struct as_list unnamed = {.count = (size_t)trace->ntables};
    as_folder_set_trace_length(folder, requested_batch ? AS_MIN(requested_batch, trace->samples)
                                                       : trace->samples);
    bool ok = AS_ARENA_NEW(&catalog->arena, unnamed.items, unnamed.count, err) &&
              as_stated_tables_add(stated, unnamed, true, err);

    for (int64_t t = 0; ok && t < trace->ntables; t++) {
        struct as_table_config *table = &catalog->tables[t];
        struct as_ids ids;
        ok = table->rows_inferred ? as_trace_read(trace, t, trace->samples, max_rows, &ids, err)
                                  : read_stated_table(stated, trace, t, &ids, err);
        if (ok) {
            /* The row count comes from the whole trace, even if only its first samples are kept. */
            const int64_t rows_needed = as_ids_rows_needed(&ids);
            if (table->rows_inferred)
                table->rows = AS_MAX(rows_needed, max_rows ? AS_MIN(max_rows, MIN_ROWS) : MIN_ROWS);
            stated->infers_from_ids |= table->rows_inferred;
            ids.samples = (uint32_t)catalog->bins_batch_size;
            ids.count = ids.offsets[ids.samples];
            ok = as_ids_compute_stats(&ids, &table->feature, err) &&
                 as_folder_add_ids(folder, &ids, err);
        }
        as_ids_free(&ids);
    }
    return ok;
}

static bool import_trace(struct as_stated_tables *stated, struct as_input *input,
                         struct as_error *err)
{
    const struct as_folder_writer *folder = stated->folder;
    const struct as_torch_options torch_options = {
        .scratch_folder = folder->options->out_dir,
        .verify = true,
        .observer = folder->observer,
    };
    struct as_trace trace;
    bool ok = as_trace_open(&trace, input, &torch_options, err) && copy_trace(stated, &trace, err);
    as_trace_close(&trace);
    return ok;
}

/* Spaces may separate cells, or the words of a single column. --columns shows which. */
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
    /* Without --columns a single column cannot be imported. So if the delimiter never occurs,
     * assume whitespace, and the error can then point at the ragged row. */
    if (!options->log.columns && !options->tables.table_configs &&
        !memchr(reader->input->next, reader->delimiter, as_input_available(reader->input)))
        reader->delimiter = AS_DELIMITER_WHITESPACE;
    if (reader->delimiter == AS_DELIMITER_WHITESPACE &&
        may_be_one_column(&options->log, reader->input)) {
        reader->delimiter = ',';
        as_warn(observer,
                "%s: each line is taken for one cell; if spaces separate columns, give "
                "--delimiter ' '",
                reader->input->name);
    }
    return true;
}

static bool import_rows(struct as_stated_tables *stated, struct as_csv_reader *reader,
                        struct as_log_layout *layout, struct as_log_options options,
                        enum input_kind *kind, struct as_error *err)
{
    struct as_folder_writer *folder = stated->folder;
    bool is_list = false;
    options.tables = &stated->list;
    if (!as_log_find_layout(layout, reader, &options, &is_list, folder->observer, err))
        return false;
    *kind = is_list ? CSV_LIST : LOG;
    return is_list ? as_catalog_read_csv(&folder->catalog, reader, folder->observer, err)
                   : as_log_import(stated, reader, layout, err);
}

static bool import_text(struct as_stated_tables *stated, struct as_input *input,
                        const struct as_import_options *options, enum input_kind *kind,
                        struct as_error *err)
{
    struct as_csv_reader reader = {.input = input};
    struct as_log_layout layout = {0};
    const bool ok = choose_delimiter(&reader, options, stated->folder->observer, err) &&
                    import_rows(stated, &reader, &layout, options->log, kind, err);
    as_mem_arena_clear(&layout.arena);
    as_csv_reader_free(&reader);
    return ok;
}

/* After the magic string comes the first field of a Thrift structure, which no text has. */
static bool is_parquet(const char *start, size_t length)
{
    return length >= 5 && memcmp(start, "PAR1\x15", 5) == 0;
}

static bool import_any(struct as_stated_tables *stated, struct as_input *input,
                       const struct as_import_options *options, enum input_kind *kind,
                       struct as_error *err)
{
    bool is_json;
    if (!as_input_fill(input, AS_NPZ_START_BYTES, err))
        return false;
    const size_t length = as_input_available(input);
    if (as_npy_recognise(input->next, length) || as_npz_recognise(input->next, length)) {
        *kind = ARRAYS;
        return as_criteo_arrays_import(stated, options->path, input, err);
    }
    if (as_trace_recognise(input)) {
        *kind = TRACE;
        return import_trace(stated, input, err);
    }
    if (is_parquet(input->next, length))
        return as_import_refuse_parquet(input->name, err);
    if (length > 0 && *input->next == '\x80')
        return as_fail(err, AS_BAD_INPUT, "%s is a plain pickle; write the trace with torch.save",
                       input->name);
    if (!as_catalog_is_json(input, &is_json, err))
        return false;
    if (!is_json || options->log.no_header)
        return import_text(stated, input, options, kind, err);
    *kind = JSON_LIST;
    return as_catalog_read_json(&stated->folder->catalog, input, stated->folder->observer, err);
}

static bool commit_folder(const struct as_stated_tables *stated, enum input_kind kind,
                          struct as_error *err)
{
    struct as_folder_writer *folder = stated->folder;
    const struct as_catalog *catalog = &folder->catalog;
    warn_of_unused(kind, folder->observer);
    if (kind == JSON_LIST || kind == CSV_LIST) {
        as_folder_apply_list_options(folder);
        return as_folder_commit(folder, "list", err);
    }
    if (!as_folder_commit(folder, kind == TRACE ? "trace" : kind == ARRAYS ? "arrays" : "log", err))
        return false;
    if (stated->infers_from_ids || stated->infers_from_values)
        as_warn(
            folder->observer,
            "rows are inferred from the %s seen; if the tables are larger, give their sizes with "
            "--num-embeddings-per-feature or --table-configs",
            !stated->infers_from_values ? "largest ids"
            : !stated->infers_from_ids  ? "distinct values"
                                        : "largest ids and distinct values");
    if (catalog->batch_size > catalog->bins_batch_size)
        as_warn(folder->observer,
                "the file has only %" PRId64 " samples, so ids at batch %" PRId64
                " will be synthetic",
                catalog->bins_batch_size, catalog->batch_size);
    return true;
}

static bool import_path(struct as_stated_tables *stated, const struct as_import_options *options,
                        struct as_error *err)
{
    struct as_input input = {0};
    enum input_kind kind = ARRAYS;
    const bool ok = strcmp(options->path, "-") != 0 && as_path_is_folder(options->path)
                        ? as_criteo_arrays_import(stated, options->path, NULL, err)
                        : as_input_open(&input, options->path, err) &&
                              import_any(stated, &input, options, &kind, err);
    as_input_close(&input);
    return ok && commit_folder(stated, kind, err);
}

bool as_import(const struct as_import_options *options, const struct as_observer *observer,
               struct as_error *err)
{
    struct as_folder_writer folder;
    struct as_stated_tables stated = {0};
    if (!check_options(options, err))
        return false;
    const bool ok = as_folder_begin(&folder, &options->folder, options->path, observer, err) &&
                    as_stated_tables_load(&stated, &options->tables, &folder, err) &&
                    import_path(&stated, options, err);
    as_folder_end(&folder);
    as_stated_tables_free(&stated);
    return ok;
}
