/* Builds or checks the vocabularies of a click log's tables. */
#include "train/data/log_mapping.h"

#include "core/json_writer.h"

#include <stdlib.h>
#include <string.h>

/* A vocabulary that is not being built is probed with the first rows, and then one in so many. */
enum { PROBED_ROWS = 1024, PROBE_STEP = 16, FEW_VALUES = 20 };

struct as_mapped_table {
    struct as_schema_column *columns;
    size_t ncolumns;
    int64_t rows, max_rows; /* as planned, or 0; and the most that it may get, or 0 for no limit */
    bool may_grow;
    bool collects; /* `vocabulary` takes the training log's values */
    bool is_stale; /* and it will be used, because no stored one serves */
    struct as_vocabulary vocabulary;
};

struct as_mapped_feature {
    struct as_mapped_table *table;
    /* In the current log */
    int64_t largest_id;
    int64_t probed, unknown;
    int64_t first_probed, misplaced; /* in the first rows; the second are another column's */
};

static int64_t least_limit(int64_t a, int64_t b)
{
    return a && b ? AS_MIN(a, b) : AS_MAX(a, b);
}

static bool check_rows(const struct as_log_mapping *m, const struct as_task *fixed_task, size_t t,
                       struct as_error *err)
{
    const struct as_mapped_table *table = &m->tables[t];
    const char *stored = m->columns->stored.path;
    for (const struct as_schema_column *c = table->columns; c < table->columns + table->ncolumns;
         c++) {
        const int64_t needed = as_vocabulary_rows(&c->vocabulary);
        if (!stored && table->rows == 0)
            return as_fail(err, AS_BAD_PLAN, "%s has no rows for the values of column %.80s",
                           as_table_label(fixed_task, t).text, c->name);
        if (stored && table->rows < needed)
            return as_fail(
                err, AS_BAD_PLAN, "%s has %" PRId64 " rows, but %s maps column %.80s to %" PRId64,
                as_table_label(fixed_task, t).text, table->rows, stored, c->name, needed);
    }
    return true;
}

static void begin_table(struct as_mapped_table *table, const struct as_table *planned,
                        const struct as_column_schema *stored,
                        const struct as_source_options *options, const struct as_observer *observer)
{
    const bool has_weights = options->run_folder || options->loads_weights;
    const struct as_schema_column *columns = table->columns, *differing = NULL;
    bool has_vocabularies = true;
    for (const struct as_schema_column *c = columns; c < columns + table->ncolumns; c++) {
        has_vocabularies &= !c->vocabulary.is_hashed;
        differing = as_vocabulary_equal(&c->vocabulary, &columns->vocabulary) ? differing : c;
    }
    table->rows = planned ? planned->rows : 0;
    table->may_grow = !planned || (as_table_may_grow(planned) && !has_weights);
    const int64_t limit =
        least_limit(least_limit(options->max_rows, stored->max_rows), AS_BAGS_MAX_ROWS);
    table->max_rows = table->may_grow ? AS_MAX(table->rows, limit) : table->rows;
    table->collects = !stored->path || (!has_weights && has_vocabularies);
    table->is_stale = table->collects && (!stored->path || differing);
    table->vocabulary = as_vocabulary_init(table->max_rows);
    if (differing && !table->collects)
        as_warn(observer,
                "columns %.80s and %.80s share a table, but %s maps each separately, so one value "
                "may have two rows; a plan without data_dir maps them together",
                columns->name, differing->name, stored->path);
}

bool as_log_mapping_begin(struct as_log_mapping *m, struct as_log_columns *columns,
                          const struct as_source_options *options,
                          const struct as_observer *observer, struct as_error *err)
{
    const struct as_task *fixed_task = options->fixed_task;
    const size_t nfeatures = columns->chosen.ncolumns,
                 ntables = fixed_task ? fixed_task->ntables : nfeatures;
    *m = (struct as_log_mapping){.columns = columns};
    if (!AS_NEW(m->tables, ntables, err) || !AS_NEW(m->features, nfeatures, err))
        return false;
    for (size_t f = 0; m->ntables < ntables; m->ntables++) {
        const struct as_table *planned = fixed_task ? &fixed_task->tables[m->ntables] : NULL;
        struct as_mapped_table *table = &m->tables[m->ntables];
        table->columns = &columns->chosen.columns[f];
        for (; table->ncolumns < (planned ? planned->nfeatures : 1); table->ncolumns++)
            m->features[f++].table = table;
        begin_table(table, planned, &columns->stored, options, observer);
        if (planned && !check_rows(m, fixed_task, m->ntables, err))
            return false;
    }
    return true;
}

/* Scanning */

static bool is_in_other_column(const struct as_column_schema *schema, struct as_value_key key)
{
    for (size_t c = 0; c < schema->ncolumns; c++)
        if (!schema->columns[c].vocabulary.is_hashed &&
            as_vocabulary_knows(&schema->columns[c].vocabulary, key))
            return true;
    return false;
}

static void probe(struct as_log_mapping *m, size_t f, struct as_value_key key, bool is_first)
{
    struct as_mapped_feature *feature = &m->features[f];
    const bool is_unknown = !as_vocabulary_knows(&m->columns->chosen.columns[f].vocabulary, key);
    feature->probed += is_first ? 1 : PROBE_STEP;
    feature->unknown += !is_unknown ? 0 : is_first ? 1 : PROBE_STEP;
    feature->first_probed += is_first;
    feature->misplaced += is_first && is_unknown && is_in_other_column(&m->columns->chosen, key);
}

static bool is_probed(int64_t row)
{
    return row <= PROBED_ROWS || row % PROBE_STEP == 0;
}

static bool add_value(struct as_log_mapping *m, size_t f, struct as_value_key key, int64_t row,
                      struct as_error *err)
{
    const struct as_schema_column *column = &m->columns->chosen.columns[f];
    struct as_mapped_feature *feature = &m->features[f];
    struct as_mapped_table *table = feature->table;
    if (table->collects) {
        const size_t count = table->vocabulary.count;
        if (!as_vocabulary_add(&table->vocabulary, key, err))
            return as_fail_at(err, "column %s", column->name);
        if (!table->is_stale && (table->vocabulary.count != count || table->vocabulary.is_hashed))
            table->is_stale = !as_vocabulary_knows(&column->vocabulary, key);
    } else if (column->vocabulary.has_row_ids) {
        feature->largest_id = AS_MAX(feature->largest_id, (int64_t)key.exact);
    } else if (is_probed(row)) {
        probe(m, f, key, row <= PROBED_ROWS);
    }
    return true;
}

bool as_log_mapping_add(struct as_log_mapping *m, size_t f, const char *cell,
                        const struct as_paged_csv *log, struct as_cell_values *values,
                        struct as_error *err)
{
    struct as_schema_column *column = &m->columns->chosen.columns[f];
    as_value_separator_detect(&column->separator, cell, log->reader.line);
    *values = as_cell_values_begin(cell, column->separator.mark);
    values->has_row_ids = column->vocabulary.has_row_ids;
    for (struct as_value_key key; as_cell_values_next(values, &key);)
        if (!add_value(m, f, key, log->rows, err))
            return false;
    return as_cell_values_check(values, column->name, err);
}

bool as_log_mapping_check(struct as_log_mapping *m, size_t f, const char *cell,
                          const struct as_paged_csv *log, struct as_error *err)
{
    struct as_schema_column *column = &m->columns->chosen.columns[f];
    struct as_cell_values values;
    if (column->vocabulary.has_row_ids || is_probed(log->rows))
        return as_log_mapping_add(m, f, cell, log, &values, err);
    as_value_separator_detect(&column->separator, cell, log->reader.line);
    return true;
}

/* After a log */

static void finish_table(struct as_log_mapping *m, struct as_mapped_table *table, const char *path,
                         const struct as_observer *observer)
{
    if (table->is_stale)
        as_vocabulary_freeze(&table->vocabulary);
    else
        as_vocabulary_free(&table->vocabulary);
    if (table->is_stale && table->vocabulary.is_hashed && !table->may_grow)
        as_warn(observer,
                "%s: column %.80s has more values than the %" PRId64 " rows that are stated for "
                "its table, so they are hashed, and some share a row",
                path, table->columns->name, table->rows);
    for (struct as_schema_column *c = table->columns; c < table->columns + table->ncolumns; c++) {
        struct as_vocabulary *vocabulary = &c->vocabulary;
        const int64_t largest_id = m->features[c - m->columns->chosen.columns].largest_id;
        if (table->is_stale)
            *vocabulary = table->vocabulary;
        else if (vocabulary->has_row_ids && table->may_grow && largest_id >= vocabulary->max_rows)
            vocabulary->max_rows = AS_MIN(largest_id, table->max_rows - 1) + 1;
        else
            m->mapped_bytes += (int64_t)(vocabulary->count * sizeof *vocabulary->hashes +
                                         vocabulary->aliases.count * sizeof(struct as_alias));
    }
    m->is_fresh |= table->is_stale;
    table->collects = false;
}

static double unknown_share(const struct as_mapped_feature *feature)
{
    return (double)feature->unknown / (double)AS_MAX(feature->probed, 1);
}

/* Held-out samples may well be mostly new, so only nearly all of them make that suspicious. */
static void warn_of_unknown(const struct as_log_mapping *m, const char *path, bool is_training,
                            const struct as_observer *observer)
{
    const struct as_column_schema *chosen = &m->columns->chosen;
    size_t worst = 0, count = 0;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        const double share = unknown_share(&m->features[f]);
        if (is_training ? share <= 0.5 : share <= 0.9 || m->features[f].probed < FEW_VALUES)
            continue;
        worst = count++ == 0 || share > unknown_share(&m->features[worst]) ? f : worst;
    }
    if (count > 0)
        as_warn(observer,
                "%s: %.0f%% of the values in column %.80s%s are not in %s; in each table, all such "
                "values share one row",
                path, 100 * unknown_share(&m->features[worst]), chosen->columns[worst].name,
                count > 1 ? ", and most in some others," : "",
                m->is_fresh ? "the training log" : m->columns->stored.path);
}

static void warn_of_large_ids(const struct as_log_mapping *m, const char *path,
                              const struct as_observer *observer)
{
    const struct as_column_schema *chosen = &m->columns->chosen;
    for (size_t f = 0; f < chosen->ncolumns; f++) {
        const struct as_schema_column *column = &chosen->columns[f];
        if (!column->vocabulary.has_row_ids ||
            m->features[f].largest_id < column->vocabulary.max_rows)
            continue;
        as_warn(observer,
                "%s: id %" PRId64 " of %.80s is outside its %" PRId64
                " rows; as in TorchRec's loader, all such ids are taken modulo the rows",
                path, m->features[f].largest_id, column->name, column->vocabulary.max_rows);
        return;
    }
}

bool as_log_mapping_end_log(struct as_log_mapping *m, const struct as_paged_csv *log,
                            bool is_positional, const struct as_observer *observer,
                            struct as_error *err)
{
    const struct as_column_schema *chosen = &m->columns->chosen;
    const char *path = strcmp(log->path, "-") == 0 ? "<stdin>" : log->path;
    if (log->other_rows > 0)
        as_warn(observer, "%s: skipping %" PRId64 " comment%s or repeat%s of its header", path,
                log->other_rows, AS_PLURAL(log->other_rows), AS_PLURAL(log->other_rows));
    for (const struct as_schema_column *c = chosen->columns; c < chosen->columns + chosen->ncolumns;
         c++)
        if (!as_value_separator_check(&c->separator, path, c->name, err))
            return false;
    for (size_t t = 0; !m->is_final && t < m->ntables; t++)
        finish_table(m, &m->tables[t], path, observer);
    for (size_t f = 0; is_positional && f < chosen->ncolumns; f++)
        if (m->features[f].first_probed >= FEW_VALUES &&
            2 * m->features[f].misplaced > m->features[f].first_probed)
            return as_fail(
                err, AS_BAD_INPUT,
                "%s has no header, and where the training log has column %.80s, it has "
                "the values of another column; put a header above that names its columns",
                path, chosen->columns[f].name);
    warn_of_unknown(m, path, !m->is_final, observer);
    warn_of_large_ids(m, path, observer);
    for (struct as_mapped_feature *f = m->features; f < m->features + chosen->ncolumns; f++)
        *f = (struct as_mapped_feature){.table = f->table};
    m->is_final = true;
    return true;
}

int64_t as_log_mapping_rows(const struct as_log_mapping *m, size_t table)
{
    const struct as_mapped_table *t = &m->tables[table];
    int64_t rows = t->rows;
    for (size_t c = 0; c < t->ncolumns; c++)
        rows = AS_MAX(rows, as_vocabulary_rows(&t->columns[c].vocabulary));
    return rows;
}

void as_log_mapping_summarize(const struct as_log_mapping *m, struct as_strbuf *summary)
{
    const struct as_log_columns *columns = m->columns;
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
    as_json_put_string(summary, "mapping", m->is_fresh ? "scan" : columns->stored.path);
}

void as_log_mapping_free(struct as_log_mapping *m)
{
    for (size_t t = 0; t < m->ntables; t++)
        as_vocabulary_free(&m->tables[t].vocabulary);
    free(m->tables);
    free(m->features);
}
