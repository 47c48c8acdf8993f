/* Imports a click log in one pass. The first batch's values are kept as hashes, and are mapped to
 * rows at the end, when the vocabularies are complete. */
#include "sharding/dataset/import.h"

#include "core/json_writer.h"
#include "sharding/dataset/column_schema.h"
#include "sharding/dataset/log_values.h"

#include <stdlib.h>
#include <string.h>

struct imported_column {
    const char *name;
    size_t position;
    struct as_vocabulary vocabulary;
    struct as_column_stats stats;
    uint64_t *hashes; /* of the first batch's values */
    uint32_t *ends;   /* where each sample of that batch ends in `hashes` */
    size_t nhashes, hash_capacity, end_capacity;
};

struct log_importer {
    const struct as_log_layout *layout;
    struct imported_column *columns;
    size_t ncolumns;
    int64_t samples, batch_size;
    size_t label; /* the label column's position, or SIZE_MAX */

    /* Rows that may not be samples, counted for warnings */
    int64_t empty_samples, skipped_empty_rows, skipped_headers;
    int64_t odd_labels, first_odd_line;
};

static bool add_value(const struct log_importer *log, struct imported_column *column, uint64_t hash,
                      struct as_error *err)
{
    if (log->samples < log->batch_size) {
        if (!AS_GROW(column->hashes, column->hash_capacity, column->nhashes + 1, err))
            return false;
        column->hashes[column->nhashes++] = hash;
    }
    return as_vocabulary_add(&column->vocabulary, hash, err);
}

static bool add_cell(const struct log_importer *log, struct imported_column *column,
                     const char *cell, struct as_error *err)
{
    struct as_cell_values values = as_cell_values_begin(cell, log->layout->separator);
    for (uint64_t hash; as_cell_values_next(&values, &hash);)
        if (!add_value(log, column, hash, err))
            return false;
    as_column_stats_add(&column->stats, &values);
    if (log->samples >= log->batch_size)
        return true;
    if (!AS_GROW(column->ends, column->end_capacity, (size_t)log->samples + 1, err))
        return false;
    column->ends[log->samples] = (uint32_t)column->nhashes;
    return true;
}

/* With `cells` NULL, adds a sample in which every value is missing. */
static bool add_sample(struct log_importer *log, char **cells, struct as_error *err)
{
    for (struct imported_column *c = log->columns; c < log->columns + log->ncolumns; c++)
        if (!add_cell(log, c, cells ? cells[c->position] : "", err))
            return as_fail_at(err, "column %s", c->name);
    log->samples++;
    return true;
}

/* Concatenated files repeat their header. */
static bool is_repeated_header(const struct as_log_layout *layout, char *const *cells)
{
    bool is_same = layout->has_header && layout->headings.count > 1;
    for (size_t i = 0; is_same && i < layout->headings.count; i++)
        is_same = as_utf8_casecmp(cells[i], layout->headings.items[i]) == 0;
    return is_same;
}

static bool is_reordered_header(const struct as_log_layout *layout, char *const *cells)
{
    const size_t count = layout->headings.count;
    bool is_found = layout->has_header && count > 1;
    for (size_t h = 0; is_found && h < count; h++) {
        is_found = false;
        for (size_t i = 0; !is_found && i < count; i++)
            is_found = strcmp(cells[i], layout->headings.items[h]) == 0;
    }
    return is_found;
}

/* A title such as "Clicks by user, item" can be mistaken for the header. The real header then shows
 * up as the first sample. */
static void warn_if_header(const struct log_importer *log, const struct as_csv_reader *reader,
                           const struct as_observer *observer)
{
    for (const struct imported_column *c = log->columns; c < log->columns + log->ncolumns; c++)
        if (!as_column_name_equal(reader->cells[c->position], c->name))
            return;
    as_warn(observer,
            "%s:%" PRId64 ": this row is taken for a sample; if it is the header, remove the "
            "title above it",
            reader->input->name, reader->line);
}

/* Empty rows count as samples only in a log without labels, and never at the end of the file, where
 * spreadsheets leave them. */
static bool add_empty_rows(struct log_importer *log, const struct as_csv_reader *reader,
                           struct as_error *err)
{
    const size_t width = log->layout->headings.count;
    if (log->label != SIZE_MAX) {
        log->skipped_empty_rows += reader->empty_rows;
        return true;
    }
    for (int64_t left = reader->empty_rows + (width == 1 ? reader->blank_lines : 0); left > 0;
         left--) {
        if (!add_sample(log, NULL, err))
            return false;
        log->empty_samples++;
    }
    return true;
}

static bool add_row(struct log_importer *log, const struct as_csv_reader *reader,
                    struct as_error *err)
{
    if (!as_csv_check_width(reader, log->layout->headings.count, err))
        return false;
    if (is_repeated_header(log->layout, reader->cells)) {
        log->skipped_headers++;
        return true;
    }
    if (is_reordered_header(log->layout, reader->cells)) {
        as_error_set(err, AS_BAD_INPUT,
                     "the header comes again, in another order; give joined files the same order");
        return as_fail_at_row(reader, err);
    }
    if (log->label != SIZE_MAX && !as_cell_bool(reader->cells[log->label], "", &(bool){0}, err) &&
        log->odd_labels++ == 0)
        log->first_odd_line = reader->line;
    return (add_empty_rows(log, reader, err) && add_sample(log, reader->cells, err)) ||
           as_fail_at_row(reader, err);
}

static void warn_of_odd_rows(const struct log_importer *log, const struct as_csv_reader *reader,
                             const struct as_observer *observer)
{
    const char *name = reader->input->name;
    const int64_t empty = log->skipped_empty_rows + reader->empty_rows;
    if (empty > 0)
        as_warn(observer, "%s: skipping %" PRId64 " empty row%s%s", name, empty, AS_PLURAL(empty),
                log->skipped_empty_rows > 0 ? "" : " at its end");
    if (log->empty_samples > 0)
        as_warn(observer, "%s: taking %" PRId64 " empty row%s for samples with no values", name,
                log->empty_samples, AS_PLURAL(log->empty_samples));
    if (log->skipped_headers > 0)
        as_warn(observer, "%s: skipping %" PRId64 " repeat%s of its header", name,
                log->skipped_headers, AS_PLURAL(log->skipped_headers));
    if (log->odd_labels > 0 && 4 * log->odd_labels < log->samples)
        as_warn(observer,
                "%s:%" PRId64 ": the label is not 0 or 1, as most are; if this is a row of "
                "totals or notes, remove it",
                name, log->first_odd_line);
}

static bool read_samples(struct log_importer *log, struct as_csv_reader *reader,
                         const struct as_observer *observer, struct as_error *err)
{
    const char *label = as_log_default_label(log->layout);
    if (!label || !as_log_find_column(log->layout, label, &log->label, err))
        log->label = SIZE_MAX;
    /* In a log with one column, the detected delimiter is really what separates a cell's values or
     * words. */
    if (log->layout->headings.count == 1 && (reader->delimiter == log->layout->separator ||
                                             reader->delimiter == AS_DELIMITER_WHITESPACE))
        reader->delimiter = ',';
    enum as_next next = log->layout->has_header ? as_csv_next_row(reader, err) : AS_NEXT_ITEM;
    for (; next == AS_NEXT_ITEM; next = as_csv_next_row(reader, err)) {
        if (!add_row(log, reader, err))
            return false;
        if (log->samples == 1 && log->layout->has_header)
            warn_if_header(log, reader, observer);
        if (log->samples % 4096 == 0)
            as_progress(observer, "reading", as_input_fraction(reader->input));
    }
    as_progress(observer, "reading", 1);
    if (next == AS_NEXT_FAILED)
        return false;
    warn_of_odd_rows(log, reader, observer);
    return log->samples > 0 ||
           as_fail(err, AS_BAD_INPUT, "%s has a header but no samples", reader->input->name);
}

/* Maps the hashes of the first batch to rows, and adds the batch to the trace. */
static bool add_first_batch(struct as_folder_writer *folder, const struct log_importer *log,
                            size_t table, struct as_error *err)
{
    const struct imported_column *column = &log->columns[table];
    struct as_ids ids;
    bool ok = as_ids_allocate(&ids, log->batch_size, (int64_t)column->nhashes, err);
    for (uint32_t s = 0; ok && s < ids.samples; s++)
        ids.offsets[s + 1] = column->ends[s];
    for (uint32_t i = 0; ok && i < ids.count; i++)
        ids.ids[i] = as_vocabulary_row(&column->vocabulary, column->hashes[i]);
    ok = ok && as_ids_compute_stats(&ids, &folder->catalog.tables[table].feature, err) &&
         as_folder_add_ids(folder, &ids, err);
    as_ids_free(&ids);
    return ok;
}

static bool add_table(struct as_folder_writer *folder, const struct log_importer *log, size_t table,
                      struct as_safetensors_writer *vocabularies, struct as_error *err)
{
    struct imported_column *column = &log->columns[table];
    struct as_vocabulary *vocabulary = &column->vocabulary;
    struct as_table_config *config = &folder->catalog.tables[table];
    as_vocabulary_freeze(vocabulary);
    if (!add_first_batch(folder, log, table, err) ||
        !as_column_schema_add_tensor(vocabularies, vocabulary, table, err))
        return false;
    config->feature.pooling_factor = (double)column->stats.values / (double)log->samples;
    config->has_pooling_factor = config->rows_inferred = true;
    config->rows = as_vocabulary_rows(vocabulary);

    struct as_strbuf json = {0};
    as_column_schema_emit_mapping(&json, NULL, column->position, vocabulary, table);
    const bool ok =
        as_strbuf_ok(&json, err) &&
        (config->mapping = as_mem_arena_copy(&folder->catalog.arena, json.data, json.length, err));
    as_strbuf_free(&json);
    return ok;
}

static bool store_log_settings(struct as_catalog *catalog, const struct log_importer *log,
                               char delimiter, struct as_error *err)
{
    const struct as_log_dialect dialect = {
        .has_header = log->layout->has_header,
        .delimiter = delimiter,
        .separator = log->layout->separator,
    };
    struct as_strbuf text = {0};
    as_json_begin(&text, NULL, '{');
    as_json_put_int(&text, "samples", log->samples);
    as_log_dialect_emit(dialect, &text);
    as_json_put_string(&text, "vocabulary", AS_VOCABULARY_FILE);
    as_json_end(&text, '}');
    bool ok = as_strbuf_ok(&text, err) &&
              (catalog->log = as_mem_arena_copy(&catalog->arena, text.data, text.length, err));
    as_strbuf_free(&text);
    return ok;
}

static bool write_tables(struct as_folder_writer *folder, const struct log_importer *log,
                         struct as_error *err)
{
    struct as_file *file = as_folder_create_file(folder, AS_FOLDER_VOCABULARY, err);
    struct as_safetensors_writer vocabularies;
    if (!file)
        return false;
    as_safetensors_begin(&vocabularies, file, AS_VOCABULARY_KIND, AS_VOCABULARY_VERSION,
                         (int64_t)log->ncolumns);
    bool ok = true;
    for (size_t t = 0; ok && t < log->ncolumns; t++)
        ok = as_catalog_add(&folder->catalog, log->columns[t].name, err) != NULL;
    for (size_t t = 0; ok && t < log->ncolumns; t++) {
        ok = add_table(folder, log, t, &vocabularies, err);
        as_column_stats_warn(&log->columns[t].stats, log->columns[t].name, log->layout->separator,
                             folder->observer);
    }
    ok = ok && as_safetensors_finish(&vocabularies, err);
    as_safetensors_writer_free(&vocabularies);
    return ok;
}

bool as_log_import(struct as_folder_writer *folder, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err)
{
    const int64_t requested_batch = folder->options->batch_size,
                  max_rows = folder->options->max_rows;
    struct log_importer log = {
        .layout = layout,
        .ncolumns = layout->ncolumns,
        .batch_size = requested_batch ? requested_batch : AS_DEFAULT_BATCH,
    };
    if (!AS_NEW(log.columns, log.ncolumns, err))
        return false;
    for (size_t t = 0; t < log.ncolumns; t++)
        log.columns[t] = (struct imported_column){
            .name = layout->headings.items[layout->columns[t]],
            .position = layout->columns[t],
            .vocabulary = as_vocabulary_init(max_rows),
        };

    bool ok = read_samples(&log, reader, folder->observer, err);
    log.batch_size = AS_MIN(log.batch_size, log.samples);
    folder->catalog.bins_batch_size = log.batch_size;
    folder->catalog.batch_size = requested_batch ? requested_batch : log.batch_size;
    ok = ok && write_tables(folder, &log, err) &&
         store_log_settings(&folder->catalog, &log, as_delimiter_to_char(reader->delimiter), err);

    for (struct imported_column *c = log.columns; c < log.columns + log.ncolumns; c++) {
        as_vocabulary_free(&c->vocabulary);
        free(c->hashes);
        free(c->ends);
    }
    free(log.columns);
    return ok;
}
