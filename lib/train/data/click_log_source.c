/* Serves DLRM samples from a click log. One scan at opening validates every row, builds the
 * vocabularies and bounds the bag lengths. Rows then stay as text until they are requested, because
 * each rank needs only some of them. */
#include "train/data/source_impl.h"

#include "core/json_writer.h"
#include "core/random.h"
#include "sharding/dataset/length_histogram.h"
#include "sharding/dataset/log_values.h"
#include "train/data/log_columns.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HELD_OUT = 65536, /* from the end of the training log */
    PROBED_ROWS = 1024,   /* rows looked up in a stored vocabulary, to see whether it fits */
};

struct log_feature {
    size_t table;
    struct as_column_stats stats;       /* in the training log */
    struct as_length_histogram lengths; /* in the training and validation logs */
};

struct click_log_source {
    struct as_source base;
    struct as_log_columns columns;
    struct as_paged_csv log, valid; /* `valid` has no rows without --valid-data */
    struct log_feature *features;
    struct as_number_styles *number_styles; /* per dense column, in the current file */
    struct as_vocabulary *vocabularies;     /* per table; NULL if they are stored */
    size_t ntables;
    struct as_strbuf labels; /* a byte for each of the last rows, including the held-out ones */
    int64_t probed, unknown; /* values probed, and those not found */
    struct as_mem_arena arena;
};

/* Cells */

static const char *next_cell(const char *cell)
{
    return cell + strlen(cell) + 1;
}

static bool read_number(const char *cell, const char *column, double *value, struct as_error *err)
{
    static const char *const missing[] = {"nan", "na", "null", "none", NULL};
    *value = 0;
    if (*cell > '9' && as_column_name_in(cell, missing))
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
        struct as_cell_values values = as_cell_values_begin(cell, schema->dialect.separator);
        struct as_ids *ids = &batch->features[f];
        values.has_row_ids = schema->columns[f].vocabulary.has_row_ids;
        for (uint64_t hash; as_cell_values_next(&values, &hash); ids->count++) {
            ids->ids[ids->count] = as_vocabulary_row(&schema->columns[f].vocabulary, hash);
            if (batch->id_weights[f])
                batch->id_weights[f][ids->count] = 1;
        }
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
    for (size_t t = 0; c->vocabularies && t < c->ntables; t++)
        as_vocabulary_free(&c->vocabularies[t]);
    as_paged_csv_close(&c->log);
    as_paged_csv_close(&c->valid);
    as_log_columns_free(&c->columns);
    as_strbuf_free(&c->labels);
    as_mem_arena_clear(&c->arena);
    free(c);
}

/* The scan */

static bool scan_value(struct click_log_source *c, size_t f, uint64_t hash, struct as_error *err)
{
    const struct as_schema_column *column = &c->columns.chosen.columns[f];
    if (c->vocabularies)
        return as_vocabulary_add(&c->vocabularies[c->features[f].table], hash, err) ||
               as_fail_at(err, "column %s", column->name);
    if (c->log.rows <= PROBED_ROWS && !column->vocabulary.is_hashed) {
        c->probed++;
        c->unknown += as_vocabulary_row(&column->vocabulary, hash) == column->vocabulary.count;
    }
    return true;
}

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

static bool scan_row(struct click_log_source *c, const char *row, bool is_training,
                     struct as_error *err)
{
    bool label;
    const char *cell = read_label_and_dense(&c->columns, row, &label, NULL, err);
    if (!cell)
        return false;
    for (size_t f = 0; f < c->columns.chosen.ncolumns; f++, cell = next_cell(cell)) {
        const struct as_schema_column *column = &c->columns.chosen.columns[f];
        struct as_cell_values values =
            as_cell_values_begin(cell, c->columns.chosen.dialect.separator);
        values.has_row_ids = column->vocabulary.has_row_ids;
        for (uint64_t hash; as_cell_values_next(&values, &hash);)
            if (is_training && !scan_value(c, f, hash, err))
                return false;
        if (!as_cell_values_check(&values, column->name, err))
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

static bool scan(struct click_log_source *c, struct as_paged_csv *log,
                 const struct as_observer *observer, struct as_error *err)
{
    const char *row;
    enum as_next next;
    while ((next = as_paged_csv_scan(log, &row, err)) == AS_NEXT_ITEM) {
        if (!scan_row(c, row, log == &c->log, err))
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
    return log->rows > 0 || as_fail(err, AS_BAD_INPUT, "%s has a header but no samples", log->path);
}

/* The tables */

static bool check_rows(const struct click_log_source *c, const struct as_task *fixed_task, size_t f,
                       const struct as_observer *observer, struct as_error *err)
{
    const struct as_schema_column *column = &c->columns.chosen.columns[f];
    const size_t table = c->features[f].table;
    const int64_t rows = fixed_task->tables[table].rows,
                  needed = as_vocabulary_rows(&column->vocabulary);
    if (c->vocabularies)
        return rows > 0 ||
               as_fail(err, AS_BAD_PLAN, "%s has no rows for the values of column %.80s",
                       as_table_label(fixed_task, table).text, column->name);
    if (rows < needed)
        return as_fail(err, AS_BAD_PLAN,
                       "%s has %" PRId64 " rows, but %s maps column %.80s to %" PRId64,
                       as_table_label(fixed_task, table).text, rows, c->columns.stored.path,
                       column->name, needed);
    if (f > 0 && c->features[f - 1].table == table &&
        !as_vocabulary_equal(&column[-1].vocabulary, &column->vocabulary))
        as_warn(observer,
                "columns %.80s and %.80s share a table, but %s maps each separately, so one value "
                "may have two rows; a plan without data_dir maps them together",
                column[-1].name, column->name, c->columns.stored.path);
    return true;
}

/* Assigns each feature to its table. Unless the vocabularies are stored, starts one per table. */
static bool assign_tables(struct click_log_source *c, const struct as_source_options *options,
                          const struct as_observer *observer, struct as_error *err)
{
    const struct as_task *fixed_task = options->fixed_task;
    const size_t nfeatures = c->columns.chosen.ncolumns;
    c->ntables = fixed_task ? fixed_task->ntables : nfeatures;
    if (!AS_ARENA_NEW(&c->arena, c->features, nfeatures, err) ||
        !AS_ARENA_NEW(&c->arena, c->number_styles, c->columns.ndense, err) ||
        (c->columns.stored.ncolumns == 0 &&
         !AS_ARENA_NEW(&c->arena, c->vocabularies, c->ntables, err)))
        return false;
    for (size_t t = 0, f = 0; t < c->ntables; t++) {
        for (size_t left = fixed_task ? fixed_task->tables[t].nfeatures : 1; left > 0; left--)
            c->features[f++].table = t;
        if (c->vocabularies)
            c->vocabularies[t] =
                as_vocabulary_init(fixed_task ? fixed_task->tables[t].rows : options->max_rows);
    }
    for (size_t f = 0; fixed_task && f < nfeatures; f++)
        if (!check_rows(c, fixed_task, f, observer, err))
            return false;
    return true;
}

static void finish_vocabularies(struct click_log_source *c, const struct as_observer *observer)
{
    const struct as_column_schema *chosen = &c->columns.chosen;
    for (size_t t = 0; c->vocabularies && t < c->ntables; t++)
        as_vocabulary_freeze(&c->vocabularies[t]);
    for (size_t f = 0; c->vocabularies && f < chosen->ncolumns; f++) {
        chosen->columns[f].vocabulary = c->vocabularies[c->features[f].table];
        as_column_stats_warn(&c->features[f].stats, chosen->columns[f].name,
                             chosen->dialect.separator, observer);
    }
    if (2 * c->unknown > c->probed)
        as_warn(observer,
                "%s does not know %.0f%% of the first values in %s; in each table, all such "
                "values share one row",
                c->columns.stored.path, 100.0 * (double)c->unknown / (double)c->probed,
                c->log.path);
}

static bool set_tables(struct click_log_source *c, const struct as_source_options *options,
                       struct as_error *err)
{
    const struct as_column_schema *chosen = &c->columns.chosen;
    struct as_feature *features;
    struct as_table *tables;
    if (!AS_ARENA_NEW(&c->arena, features, chosen->ncolumns, err) ||
        !AS_ARENA_NEW(&c->arena, tables, c->ntables, err))
        return false;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        features[f].name = chosen->columns[f].name;
        features[f].pooling_factor =
            fmin((double)c->features[f].stats.values / (double)c->log.rows, AS_MAX_POOLING);
    }
    for (size_t t = 0, f = 0; t < c->ntables; f += tables[t++].nfeatures) {
        if (options->fixed_task)
            tables[t] = options->fixed_task->tables[t];
        else
            tables[t] = (struct as_table){
                .name = chosen->columns[t].name,
                .rows = as_vocabulary_rows(&chosen->columns[t].vocabulary),
                .dim = options->dim ? options->dim : AS_DEFAULT_DIM,
                .nfeatures = 1,
            };
        tables[t].features = &features[f];
    }
    return as_source_set_tables(&c->base, tables, c->ntables, err);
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

void as_log_columns_summarize(const struct as_log_columns *columns, struct as_strbuf *summary)
{
    const struct as_column_schema *chosen = &columns->chosen;
    int64_t hashed = 0;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        const struct as_vocabulary *vocabulary = &chosen->columns[f].vocabulary;
        hashed += vocabulary->is_hashed && !vocabulary->has_row_ids;
    }
    as_json_put_int(summary, "columns", (int64_t)chosen->ncolumns);
    as_json_put_int(summary, "dense_columns", (int64_t)columns->ndense);
    as_json_put_int(summary, "hashed_columns", hashed);
    as_json_put_string(summary, "label_column", chosen->label_column);
    as_json_put_string(summary, "mapping",
                       columns->stored.ncolumns ? columns->stored.path : "scan");
}

static bool summarize(struct click_log_source *c, struct as_error *err)
{
    const struct as_column_schema *chosen = &c->columns.chosen;
    struct as_source *source = &c->base;
    source->ndense = (int)c->columns.ndense;
    source->fingerprint = as_hash(as_hash(as_paged_csv_hash(&c->log), (uint64_t)source->samples),
                                  (unsigned char)chosen->dialect.separator);
    source->pending_bytes = as_paged_csv_pending_bytes(&c->log) +
                            as_paged_csv_pending_bytes(&c->valid) + AS_AUC_BYTES * source->held_out;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        const struct as_vocabulary *vocabulary = &chosen->columns[f].vocabulary;
        if (!c->vocabularies) /* memory-mapped, and mostly not yet resident */
            source->pending_bytes += (int64_t)(vocabulary->count * sizeof *vocabulary->hashes);
    }
    as_log_columns_summarize(&c->columns, &source->summary);
    return as_strbuf_ok(&source->summary, err);
}

struct as_log_columns *as_click_log_columns(struct as_source *source)
{
    return &((struct click_log_source *)source)->columns;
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
    if (!as_log_columns_choose(&c->columns, &c->log, &options, observer, err) ||
        (valid && !as_log_columns_find(&c->columns, &c->valid, valid, observer, err)))
        return false;
    if (!assign_tables(c, &options, observer, err) || !scan(c, &c->log, observer, err))
        return false;
    if (valid && !scan(c, &c->valid, observer, err))
        return false;
    finish_vocabularies(c, observer);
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
