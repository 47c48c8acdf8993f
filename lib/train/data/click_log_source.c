/* Serves DLRM samples from a click log. One scan at opening validates every row, builds the
 * vocabularies and bounds the bag lengths. Rows then stay as text until they are requested, because
 * each rank needs only some of them. */
#include "train/data/source_impl.h"

#include "core/random.h"
#include "sharding/dataset/length_histogram.h"
#include "sharding/dataset/log_values.h"
#include "train/data/log_mapping.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HELD_OUT = 65536 }; /* from the end of the training log */

struct log_feature {
    struct as_column_stats stats;       /* in the training log */
    struct as_length_histogram lengths; /* in the training and validation logs */
};

struct click_log_source {
    struct as_source base;
    struct as_log_columns columns;
    struct as_log_mapping mapping;
    struct as_paged_csv log, valid; /* `valid` has no rows without --valid-data */
    struct log_feature *features;
    struct as_number_styles *number_styles; /* per dense column, in the current file */
    struct as_strbuf labels; /* a byte for each of the last rows, including the held-out ones */
    struct as_mem_arena arena;
};

/* Cells */

static const char *next_cell(const char *cell)
{
    return cell + strlen(cell) + 1;
}

static bool read_number(const char *cell, const char *column, double *value, struct as_error *err)
{
    static const char *const zeros[] = {"nan", "na", "null", "none", "\\N", "false", NULL};
    const bool is_word = *cell > '9' || *cell == '#';
    *value = is_word && as_column_name_equal(cell, "true");
    if (is_word && (*value == 1 || as_column_name_in(cell, zeros)))
        return true;
    return !*cell || as_cell_real(cell, column, -DBL_MAX, DBL_MAX, value, err);
}

/* Parses a row's label and dense inputs, and returns its first categorical cell. `dense_inputs` may
 * be NULL. */
static const char *read_label_and_dense(const struct as_log_columns *c, const char *cell,
                                        bool *label, float *dense_inputs, struct as_error *err)
{
    if (!as_cell_bool(cell, c->names[0], label, err)) {
        as_error_set(err, AS_BAD_INPUT, "the label in column %.80s is \"%.60s\"; it must be 0 or 1",
                     c->names[0], cell);
        return NULL;
    }
    for (size_t i = 0; i < c->ndense; i++) {
        double value;
        if (!read_number(cell = next_cell(cell), c->names[1 + i], &value, err)) {
            as_error_prefix(err, "a dense input");
            return NULL;
        }
        if (dense_inputs)
            dense_inputs[i] = (float)copysign(log1p(fabs(value)), value) + 0.0F; /* never -0 */
    }
    return next_cell(cell);
}

/* Serving samples */

bool as_log_row_append(const struct as_log_columns *c, const char *row, struct as_batch *batch,
                       struct as_error *err)
{
    const struct as_column_schema *schema = &c->chosen;
    const size_t ndense = c->ndense;
    bool label;
    const char *cell = read_label_and_dense(
        c, row, &label, ndense ? batch->dense_inputs + batch->samples * ndense : NULL, err);
    if (!cell)
        return false;
    for (size_t f = 0; f < schema->ncolumns; f++, cell = next_cell(cell)) {
        struct as_ids *ids = &batch->features[f];
        const uint32_t first = ids->count;
        ids->count += as_schema_column_rows(&schema->columns[f], cell, ids->ids + first);
        for (uint32_t i = first; batch->id_weights[f] && i < ids->count; i++)
            batch->id_weights[f][i] = 1;
        as_ids_end_bag(ids);
    }
    batch->labels[batch->samples++] = label;
    return true;
}

/* Shuffles within each page, so that an epoch reads the file once from start to end. */
static bool train(struct as_source *source, struct as_epoch epoch, struct as_range range,
                  struct as_batch *batch, struct as_error *err)
{
    struct click_log_source *c = (struct click_log_source *)source;
    const uint64_t key = as_hash(epoch.order_seed, (uint64_t)epoch.number);
    for (int64_t s = range.first; s < range.end;) {
        const struct as_csv_page *page = as_paged_csv_find(&c->log, s);
        const int64_t first = page->rows.first, end = AS_MIN(page->rows.end, source->samples);
        const struct as_shuffle order =
            as_shuffle_make((uint64_t)(end - first), as_hash(key, (uint64_t)(page - c->log.pages)));
        for (; s < AS_MIN(end, range.end); s++) {
            int64_t number = first + (int64_t)as_shuffle_at(&order, (uint64_t)(s - first));
            const char *row = as_paged_csv_row(&c->log, page, number, err);
            if (!row || !as_log_row_append(&c->columns, row, batch, err))
                return false;
        }
    }
    return true;
}

static bool held_out(struct as_source *source, struct as_range range, struct as_batch *batch,
                     struct as_error *err)
{
    struct click_log_source *c = (struct click_log_source *)source;
    struct as_paged_csv *log = c->valid.rows > 0 ? &c->valid : &c->log;
    const int64_t first = log->rows - source->held_out;
    for (int64_t number = first + range.first; number < first + range.end; number++) {
        const char *row = as_paged_csv_row(log, as_paged_csv_find(log, number), number, err);
        if (!row || !as_log_row_append(&c->columns, row, batch, err))
            return false;
    }
    return true;
}

static bool evaluate(struct as_source *source, const float *logits,
                     struct as_evaluation *evaluation, struct as_error *err)
{
    const struct as_strbuf *labels = &((struct click_log_source *)source)->labels;
    return as_evaluate_auc(logits, labels->data + labels->length - source->held_out,
                           source->held_out, evaluation, err);
}

/* A long bag can recur once in each epoch that the samples span. */
static int64_t max_ids(const struct as_source *source, size_t feature, int64_t samples)
{
    const struct click_log_source *c = (const struct click_log_source *)source;
    const int64_t epochs = 1 + AS_CEIL_DIV(AS_MAX(samples, 1) - 1, source->samples);
    return as_length_histogram_max_ids(&c->features[feature].lengths, samples, epochs);
}

static bool save(struct as_source *source, const char *folder, struct as_error *err)
{
    char path[PATH_MAX];
    return as_path_join(path, folder, AS_CLICKS_MAPPING_FILE, err) &&
           as_column_schema_save(&((struct click_log_source *)source)->columns.chosen, path, err);
}

static void close_source(struct as_source *source)
{
    struct click_log_source *c = (struct click_log_source *)source;
    as_log_mapping_free(&c->mapping);
    as_paged_csv_close(&c->log);
    as_paged_csv_close(&c->valid);
    as_log_columns_free(&c->columns);
    as_strbuf_free(&c->labels);
    as_mem_arena_clear(&c->arena);
    free(c);
}

/* The scan */

static void scan_number_styles(struct click_log_source *c, const char *row, int64_t line)
{
    for (size_t i = 0; i < c->columns.ndense; i++)
        as_number_styles_add(&c->number_styles[i], row = next_cell(row), line);
}

static bool check_number_styles(struct click_log_source *c, const char *path,
                                const struct as_observer *observer, struct as_error *err)
{
    for (size_t i = 0; i < c->columns.ndense; i++) {
        if (!as_number_styles_check(&c->number_styles[i], path, c->columns.names[1 + i], observer,
                                    err))
            return false;
        c->number_styles[i] = (struct as_number_styles){0};
    }
    return true;
}

static bool scan_row(struct click_log_source *c, const struct as_paged_csv *log, const char *row,
                     struct as_error *err)
{
    const bool is_training = log == &c->log;
    bool label;
    const char *cell = read_label_and_dense(&c->columns, row, &label, NULL, err);
    if (!cell)
        return false;
    for (size_t f = 0; f < c->columns.chosen.ncolumns; f++, cell = next_cell(cell)) {
        struct as_cell_values values;
        if (!as_log_mapping_add(&c->mapping, f, cell, log, &values, err))
            return false;
        as_length_histogram_add(&c->features[f].lengths, values.count);
        if (is_training)
            as_column_stats_add(&c->features[f].stats, &values);
    }
    if (is_training && c->labels.length == 2 * MAX_HELD_OUT) {
        memcpy(c->labels.data, c->labels.data + MAX_HELD_OUT, MAX_HELD_OUT);
        as_strbuf_truncate(&c->labels, MAX_HELD_OUT);
    }
    as_strbuf_putc(&c->labels, (char)label);
    return as_strbuf_ok(&c->labels, err);
}

static bool scan(struct click_log_source *c, struct as_paged_csv *log, bool is_positional,
                 const struct as_observer *observer, struct as_error *err)
{
    const char *row;
    enum as_next next;
    while ((next = as_paged_csv_scan(log, &row, err)) == AS_NEXT_ITEM) {
        if (!scan_row(c, log, row, err))
            return as_fail_at_row(&log->reader, err);
        scan_number_styles(c, row, log->reader.line);
        if (log->rows % 4096 == 0)
            as_progress(observer, "reading", as_input_fraction(&log->input));
    }
    as_progress(observer, "reading", 1);
    if (next == AS_NEXT_END && log->empty_rows > 0)
        as_warn(observer, "%s: skipping %" PRId64 " empty row%s", log->path, log->empty_rows,
                AS_PLURAL(log->empty_rows));
    if (next != AS_NEXT_END || !check_number_styles(c, log->path, observer, err))
        return false;
    if (log->rows == 0)
        return as_fail(err, AS_BAD_INPUT, "%s has a header but no samples", log->path);
    if (!as_log_mapping_end_log(&c->mapping, log, is_positional, observer, err))
        return false;
    for (size_t f = 0; log == &c->log && f < c->columns.chosen.ncolumns; f++) {
        const struct as_schema_column *column = &c->columns.chosen.columns[f];
        as_column_stats_warn(&c->features[f].stats, column->name, &column->separator, observer);
    }
    return true;
}

/* The tables */

static bool set_tables(struct click_log_source *c, const struct as_source_options *options,
                       struct as_error *err)
{
    const struct as_column_schema *chosen = &c->columns.chosen;
    struct as_feature *features;
    struct as_table *tables;
    if (!AS_ARENA_NEW(&c->arena, features, chosen->ncolumns, err) ||
        !AS_ARENA_NEW(&c->arena, tables, c->mapping.ntables, err))
        return false;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        features[f].name = chosen->columns[f].name;
        features[f].pooling_factor =
            fmin((double)c->features[f].stats.values / (double)c->log.rows, AS_MAX_POOLING);
    }
    for (size_t t = 0, f = 0; t < c->mapping.ntables; f += tables[t++].nfeatures) {
        if (options->fixed_task)
            tables[t] = options->fixed_task->tables[t];
        else
            tables[t] = (struct as_table){
                .name = chosen->columns[t].name,
                .has_inferred_rows = !chosen->columns[t].vocabulary.is_hashed,
                .dim = options->dim ? options->dim : AS_DEFAULT_DIM,
                .nfeatures = 1,
            };
        tables[t].rows = as_log_mapping_rows(&c->mapping, t);
        tables[t].features = &features[f];
    }
    return as_source_set_tables(&c->base, tables, c->mapping.ntables, err);
}

static bool split_held_out(struct click_log_source *c, struct as_error *err)
{
    const int64_t tail = c->valid.rows > 0 ? 0 : AS_MIN(AS_MAX(c->log.rows / 10, 1), MAX_HELD_OUT);
    c->base.samples = c->log.rows - tail;
    c->base.held_out = c->valid.rows + tail;
    return c->base.samples > 0 ||
           as_fail(err, AS_BAD_INPUT,
                   "%s has one sample, which is held out and leaves none to train on", c->log.path);
}

static bool summarize(struct click_log_source *c, struct as_error *err)
{
    const struct as_column_schema *chosen = &c->columns.chosen;
    struct as_source *source = &c->base;
    const char first_mark = chosen->columns->separator.mark;
    source->ndense = (int)c->columns.ndense;
    source->fingerprint = as_hash(as_hash(as_paged_csv_hash(&c->log), (uint64_t)source->samples),
                                  (unsigned char)first_mark);
    source->pending_bytes = as_paged_csv_pending_bytes(&c->log) +
                            as_paged_csv_pending_bytes(&c->valid) +
                            AS_AUC_BYTES * source->held_out + c->mapping.mapped_bytes;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        const char mark = chosen->columns[f].separator.mark;
        if (mark != first_mark)
            source->fingerprint = as_hash(source->fingerprint, f << 8 | (unsigned char)mark);
    }
    as_log_mapping_summarize(&c->mapping, &source->summary);
    return as_strbuf_ok(&source->summary, err);
}

struct as_log_mapping *as_click_log_mapping(struct as_source *source)
{
    return &((struct click_log_source *)source)->mapping;
}

static bool load(struct click_log_source *c, struct as_source_options options,
                 const struct as_observer *observer, struct as_error *err)
{
    /* The files are reopened in every epoch, so the source keeps its own copies of the paths. */
    const char *valid = NULL;
    if (!(options.data = as_mem_arena_format(&c->arena, err, "%s", options.data)) ||
        (options.valid_data &&
         !(valid = as_mem_arena_format(&c->arena, err, "%s", options.valid_data))))
        return false;
    if (!as_log_columns_choose(&c->columns, &c->log, &options, observer, err))
        return false;
    const bool is_positional = c->columns.is_positional;
    if (valid && !as_log_columns_find(&c->columns, &c->valid, valid, observer, err))
        return false;
    if (!AS_ARENA_NEW(&c->arena, c->features, c->columns.chosen.ncolumns, err) ||
        !AS_ARENA_NEW(&c->arena, c->number_styles, c->columns.ndense, err) ||
        !as_log_mapping_begin(&c->mapping, &c->columns, &options, observer, err))
        return false;
    if (!scan(c, &c->log, is_positional, observer, err) ||
        (valid && !scan(c, &c->valid, c->columns.is_positional, observer, err)))
        return false;
    return split_held_out(c, err) && set_tables(c, &options, err) && summarize(c, err);
}

struct as_source *as_click_log_source_open(const struct as_source_options *options,
                                           const struct as_observer *observer, struct as_error *err)
{
    static const struct as_source_ops ops = {.close = close_source,
                                             .train = train,
                                             .held_out = held_out,
                                             .evaluate = evaluate,
                                             .max_ids = max_ids,
                                             .save = save};
    struct click_log_source *c;
    if (!AS_NEW(c, 1, err))
        return NULL;
    c->base = (struct as_source){.ops = &ops, .metric_names = as_auc_names};
    if (load(c, *options, observer, err))
        return &c->base;
    as_source_close(&c->base);
    return NULL;
}
