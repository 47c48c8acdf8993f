/* Imports a click log in one pass. The trace's values are kept as hashes or ids, and are mapped to
 * rows at the end, when the vocabularies are complete and the largest ids are known. */
#include "sharding/dataset/import.h"

#include "core/json_writer.h"
#include "sharding/dataset/column_schema.h"
#include "sharding/dataset/log_values.h"
#include "sharding/dataset/reservoir.h"

#include <stdlib.h>
#include <string.h>

/* There is one for each table. */
struct imported_column {
    const char *name;
    size_t position;
    struct as_table_config *table;
    struct as_value_separator separator;
    struct as_vocabulary vocabulary;
    struct as_column_stats stats;
};

/* A sample of the trace. For each column in turn it has the number of values, and then those. A
 * value is its exact hash, or if that is not enough, ESCAPE and then its exact and plain hashes. */
#define ESCAPE UINT64_MAX

struct kept_sample {
    uint64_t *words;
    size_t next;
};

struct log_importer {
    struct as_stated_tables *stated;
    const struct as_log_layout *layout;
    const struct as_csv_reader *reader;
    struct imported_column *columns;
    size_t ncolumns;
    int64_t samples;
    size_t label; /* the label column's position, or SIZE_MAX */

    struct as_reservoir reservoir;
    bool has_row_ids;         /* otherwise the trace is just the first batch */
    struct kept_sample *kept; /* by slot */
    uint64_t *words;          /* of the current sample, if it is to be kept */
    size_t nkept, kept_capacity, nwords, word_capacity;

    /* Rows that may not be samples, counted for warnings */
    int64_t empty_samples, skipped_empty_rows, skipped_headers, skipped_comments;
    int64_t odd_labels, first_odd_line;
};

/* A stated size implies row numbers, unless the first row shows Criteo's original values. */
static void choose_rules(struct log_importer *log)
{
    const bool has_hashes = as_log_has_criteo_hashes(log->layout, log->reader->cells);
    for (struct imported_column *c = log->columns; c < log->columns + log->ncolumns; c++) {
        const bool is_stated = !c->table->rows_inferred,
                   has_row_ids =
                       as_stated_tables_has_row_ids(log->stated, c->name, is_stated && !has_hashes);
        c->vocabulary = is_stated || has_row_ids
                            ? as_vocabulary_modulo(c->table->rows, has_row_ids)
                            : as_vocabulary_init(log->stated->folder->options->max_rows);
        log->has_row_ids |= has_row_ids;
    }
}

static bool keep_word(struct log_importer *log, uint64_t word, struct as_error *err)
{
    if (!AS_GROW(log->words, log->word_capacity, log->nwords + 1, err))
        return false;
    log->words[log->nwords++] = word;
    return true;
}

static bool keep_value(struct log_importer *log, struct as_value_key key, struct as_error *err)
{
    if (key.exact == key.plain && key.exact != ESCAPE)
        return keep_word(log, key.exact, err);
    return keep_word(log, ESCAPE, err) && keep_word(log, key.exact, err) &&
           keep_word(log, key.plain, err);
}

static struct as_value_key next_kept_value(struct kept_sample *sample)
{
    struct as_value_key key = as_value_key_of_hash(sample->words[sample->next++]);
    if (key.exact == ESCAPE) {
        key.exact = sample->words[sample->next++];
        key.plain = sample->words[sample->next++];
    }
    return key;
}

static bool add_value(struct log_importer *log, struct imported_column *column,
                      struct as_value_key key, struct as_error *err)
{
    if (!column->vocabulary.has_row_ids)
        return as_vocabulary_add(&column->vocabulary, key, err) ||
               as_fail_at(err, "column %s", column->name) || as_fail_at_row(log->reader, err);
    return key.exact < (uint64_t)column->table->rows ||
           as_stated_tables_admit_id(log->stated, column->table, (int64_t)key.exact,
                                     (struct as_id_place){.file = log->reader->input->name,
                                                          .separator = ":",
                                                          .number = log->reader->line},
                                     err);
}

static bool add_cell(struct log_importer *log, struct imported_column *column, const char *cell,
                     bool is_kept, struct as_error *err)
{
    as_value_separator_detect(&column->separator, cell, log->reader->line);
    struct as_cell_values values = as_cell_values_begin(cell, column->separator.mark);
    const size_t start = log->nwords;
    values.has_row_ids = column->vocabulary.has_row_ids;
    if (is_kept && !keep_word(log, 0, err))
        return false;
    for (struct as_value_key key; as_cell_values_next(&values, &key);)
        if (!add_value(log, column, key, err) || (is_kept && !keep_value(log, key, err)))
            return false;
    if (is_kept)
        log->words[start] = values.count;
    as_column_stats_add(&column->stats, &values);
    return !values.bad_id || as_cell_values_check(&values, column->name, err) ||
           as_fail_at_row(log->reader, err);
}

static bool keep_sample(struct log_importer *log, size_t slot, struct as_error *err)
{
    struct kept_sample copy = {0};
    if (!AS_GROW(log->kept, log->kept_capacity, slot + 1, err) ||
        !AS_NEW(copy.words, log->nwords, err))
        return false;
    memcpy(copy.words, log->words, log->nwords * sizeof *copy.words);
    if (slot < log->nkept)
        free(log->kept[slot].words);
    else
        log->nkept++;
    log->kept[slot] = copy;
    log->nwords = 0;
    return true;
}

/* With `cells` NULL, adds a sample in which every value is missing. */
static bool add_sample(struct log_importer *log, char **cells, struct as_error *err)
{
    if (log->samples == 0)
        choose_rules(log);
    const int64_t slot =
        log->has_row_ids ? as_reservoir_slot(&log->reservoir, log->samples) : log->samples;
    const bool is_kept = slot < log->reservoir.size;
    for (struct imported_column *c = log->columns; c < log->columns + log->ncolumns; c++)
        if (!add_cell(log, c, cells ? cells[c->position] : "", is_kept, err))
            return false;
    log->samples++;
    return !is_kept || keep_sample(log, (size_t)slot, err);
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
    if (as_csv_is_comment(reader, log->layout->headings.count)) {
        log->skipped_comments++;
        return true;
    }
    if (!as_csv_check_width(reader, log->layout->headings.count, err))
        return false;
    if (log->layout->has_header && as_csv_repeats_header(reader, log->layout->headings)) {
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
    return add_empty_rows(log, reader, err) && add_sample(log, reader->cells, err);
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
    if (log->skipped_comments > 0)
        as_warn(observer, "%s: skipping %" PRId64 " comment%s", name, log->skipped_comments,
                AS_PLURAL(log->skipped_comments));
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
    if (log->layout->headings.count == 1 && (reader->delimiter == log->columns->separator.mark ||
                                             reader->delimiter == AS_DELIMITER_WHITESPACE ||
                                             (reader->delimiter == ';' && reader->count == 1)))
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
    for (const struct imported_column *c = log->columns; c < log->columns + log->ncolumns; c++)
        if (!as_value_separator_check(&c->separator, reader->input->name, c->name, err))
            return false;
    warn_of_odd_rows(log, reader, observer);
    return log->samples > 0 ||
           as_fail(err, AS_BAD_INPUT, "%s has a header but no samples", reader->input->name);
}

/* Maps the kept values to rows, and adds them to the trace. Call it for each column in turn. */
static bool add_to_trace(struct as_folder_writer *folder, const struct log_importer *log,
                         const struct imported_column *column, struct as_error *err)
{
    struct as_ids ids;
    int64_t count = 0;
    for (const struct kept_sample *s = log->kept; s < log->kept + log->nkept; s++)
        count += (int64_t)s->words[s->next];
    bool ok = as_ids_allocate(&ids, (int64_t)log->nkept, count, err);
    for (uint32_t s = 0, at = 0; ok && s < ids.samples; ids.offsets[++s] = at) {
        struct kept_sample *sample = &log->kept[s];
        for (uint64_t left = sample->words[sample->next++]; left > 0; left--)
            ids.ids[at++] = as_vocabulary_row(&column->vocabulary, next_kept_value(sample));
    }
    ok = ok && as_ids_compute_stats(&ids, &column->table->feature, err) &&
         as_folder_add_ids(folder, &ids, err);
    as_ids_free(&ids);
    return ok;
}

static bool add_table(struct as_folder_writer *folder, const struct log_importer *log, size_t table,
                      struct as_safetensors_writer *vocabularies, struct as_error *err)
{
    struct imported_column *column = &log->columns[table];
    struct as_vocabulary *vocabulary = &column->vocabulary;
    struct as_table_config *config = column->table;
    if (vocabulary->has_row_ids)
        vocabulary->max_rows = config->rows;
    as_vocabulary_freeze(vocabulary);
    if (!add_to_trace(folder, log, column, err) ||
        !as_column_schema_add_tensors(vocabularies, vocabulary, table, err))
        return false;
    config->feature.pooling_factor = (double)column->stats.values / (double)log->samples;
    config->rows = as_vocabulary_rows(vocabulary);
    log->stated->infers_from_ids |= config->rows_inferred && vocabulary->has_row_ids;
    log->stated->infers_from_values |= config->rows_inferred && !vocabulary->has_row_ids;

    struct as_strbuf json = {0};
    const struct as_schema_column mapped = {
        .position = column->position, .separator = column->separator, .vocabulary = *vocabulary};
    as_column_schema_emit_mapping(&json, NULL, &mapped, table);
    const bool ok =
        as_strbuf_ok(&json, err) &&
        (config->mapping = as_mem_arena_copy(&folder->catalog.arena, json.data, json.length, err));
    as_strbuf_free(&json);
    return ok;
}

static bool store_log_settings(struct as_catalog *catalog, const struct log_importer *log,
                               char delimiter, struct as_error *err)
{
    const int64_t max_rows = log->stated->folder->options->max_rows;
    const struct as_log_dialect dialect = {
        .has_header = log->layout->has_header,
        .delimiter = delimiter,
        .default_separator =
            as_value_separator_choose(log->layout->value_separator, NULL, NULL).mark,
        .headings = log->layout->has_header ? log->layout->headings : (struct as_list){0},
    };
    struct as_strbuf text = {0};
    as_json_begin(&text, NULL, '{');
    as_json_put_int(&text, "samples", log->samples);
    as_log_dialect_emit(dialect, &text);
    if (max_rows)
        as_json_put_int(&text, "max_rows", max_rows);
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
                         2 * (int64_t)log->ncolumns);
    bool ok = true;
    for (size_t t = 0; ok && t < log->ncolumns; t++) {
        ok = add_table(folder, log, t, &vocabularies, err);
        as_column_stats_warn(&log->columns[t].stats, log->columns[t].name,
                             &log->columns[t].separator, folder->observer);
    }
    ok = ok && as_safetensors_finish(&vocabularies, err);
    as_safetensors_writer_free(&vocabularies);
    return ok;
}

static bool add_columns(struct log_importer *log, struct as_error *err)
{
    const struct as_log_layout *layout = log->layout;
    struct as_catalog *catalog = &log->stated->folder->catalog;
    struct as_list names = {.count = layout->ncolumns};
    if (!AS_ARENA_NEW(&catalog->arena, names.items, names.count, err))
        return false;
    for (size_t c = 0; c < names.count; c++)
        names.items[c] = layout->headings.items[layout->columns[c]];
    if (!as_value_separator_check_option(layout->value_separator, &names, err) ||
        !as_stated_tables_check_row_ids(log->stated, layout->headings, err) ||
        !as_stated_tables_add(log->stated, names, true, err) ||
        !AS_ARENA_NEW(&catalog->arena, log->columns, catalog->count, err))
        return false;
    for (size_t t = 0; t < catalog->count; t++)
        log->columns[log->ncolumns++] = (struct imported_column){
            .name = catalog->tables[t].feature.name,
            .position = layout->columns[log->stated->columns[t]],
            .table = &catalog->tables[t],
            .separator = as_value_separator_choose(layout->value_separator,
                                                   catalog->tables[t].feature.name, NULL),
        };
    return true;
}

bool as_log_import(struct as_stated_tables *stated, struct as_csv_reader *reader,
                   const struct as_log_layout *layout, struct as_error *err)
{
    struct as_folder_writer *folder = stated->folder;
    struct log_importer log = {
        .stated = stated,
        .layout = layout,
        .reader = reader,
        .reservoir = as_reservoir_make(folder->options->batch_size, folder->options->seed),
    };
    bool ok = add_columns(&log, err) && read_samples(&log, reader, folder->observer, err);
    as_folder_set_trace_length(folder, (int64_t)log.nkept);
    ok = ok && write_tables(folder, &log, err) &&
         store_log_settings(&folder->catalog, &log, as_delimiter_to_char(reader->delimiter), err);

    for (size_t c = 0; c < log.ncolumns; c++)
        as_vocabulary_free(&log.columns[c].vocabulary);
    for (size_t s = 0; s < log.nkept; s++)
        free(log.kept[s].words);
    free(log.kept);
    free(log.words);
    return ok;
}
