/* Scores each row of a click log, and evaluates those that have a label. */
#include "train/data/scoring_impl.h"

#include "core/json_writer.h"
#include "core/unused_options.h"
#include "train/data/auc.h"
#include "train/data/log_mapping.h"

#include <stdlib.h>
#include <string.h>

enum { AUC_SAMPLES = 1 << 16 }; /* in memory */

struct click_scoring {
    struct as_scoring base;
    struct as_log_columns saved, *columns; /* the run's, or else those of `trained_on` */
    struct as_log_mapping saved_mapping, *mapping;
    struct as_paged_csv log;
    struct as_strbuf row;
    struct as_number_styles *number_styles;
    struct as_auc auc;
};

/* Checks and copies the model's cells, as as_log_row_append takes them. A missing label reads as 0.
 */
static bool copy_cells(struct click_scoring *c, bool has_label, struct as_error *err)
{
    const struct as_csv_reader *reader = &c->log.reader;
    const size_t ndense = c->columns->ndense;
    as_strbuf_truncate(&c->row, 0);
    for (size_t i = 0; i < c->log.npositions; i++) {
        const char *cell = i > 0 || has_label ? reader->cells[c->log.positions[i]] : "0";
        const size_t length = strlen(cell);
        as_strbuf_add(&c->row, cell, length + 1);
        if (i > ndense && !(as_log_mapping_check(c->mapping, i - ndense - 1, cell, &c->log, err) &&
                            as_scoring_reserve(&c->base, i - ndense - 1, length, err)))
            return false;
    }
    return as_strbuf_ok(&c->row, err);
}

/* Looks at the bags of the batch's last sample. */
static bool check_bags(const struct click_scoring *c, uint32_t *unknown, struct as_error *err)
{
    const struct as_source *source = c->base.source;
    for (size_t f = 0; f < source->nfeatures; f++) {
        const struct as_schema_column *column = &c->columns->chosen.columns[f];
        const struct as_ids *ids = &c->base.batch.features[f];
        const uint32_t first = ids->offsets[ids->samples - 1], length = ids->count - first;
        if (length > 1 && length > source->ops->max_ids(source, f, 1))
            return as_fail(err, AS_TOO_LARGE,
                           "column %.80s has %" PRIu32 " values, more than a batch has room for; "
                           "give --batch-size %" PRIu32,
                           column->name, length, length);
        for (uint32_t i = first; !column->vocabulary.is_hashed && i < ids->count; i++)
            *unknown += ids->ids[i] >= column->vocabulary.count;
    }
    return true;
}

static bool read_row(struct click_scoring *c, struct as_error *err)
{
    const struct as_csv_reader *reader = &c->log.reader;
    const size_t *positions = c->log.positions;
    if (as_paged_csv_skips_row(&c->log)) {
        c->log.other_rows++;
        return true;
    }
    if (!as_csv_check_width(reader, c->log.width, err))
        return false;
    c->log.rows++;
    struct as_queued_sample sample = {.line = reader->line,
                                      .is_evaluated = positions[0] != AS_NO_COLUMN &&
                                                      *reader->cells[positions[0]]};
    if (!copy_cells(c, sample.is_evaluated, err) ||
        !as_log_row_append(c->columns, c->row.data, &c->base.batch, err) ||
        !check_bags(c, &sample.unknown, err))
        return as_fail_at_row(reader, err);
    for (size_t i = 0; i < c->columns->ndense; i++)
        as_number_styles_add(&c->number_styles[i], reader->cells[positions[1 + i]], reader->line);
    if (c->base.rows % 256 == 0)
        as_progress(c->base.observer, "scoring", as_input_fraction(&c->log.input));
    return as_scoring_queue(&c->base, sample, err);
}

static bool read_rows(struct as_scoring *s, struct as_error *err)
{
    struct click_scoring *c = (struct click_scoring *)s;
    if (!as_auc_init(&c->auc, AUC_SAMPLES, s->scorer->scratch_folder, err) ||
        !AS_ARENA_NEW(&s->arena, c->number_styles, c->columns->ndense, err))
        return false;
    enum as_next next = c->log.has_first_row ? AS_NEXT_ITEM : as_csv_next_row(&c->log.reader, err);
    for (; next == AS_NEXT_ITEM; next = as_csv_next_row(&c->log.reader, err))
        if (!read_row(c, err))
            return false;
    for (size_t i = 0; next == AS_NEXT_END && i < c->columns->ndense; i++)
        if (!as_number_styles_check(&c->number_styles[i], c->log.input.name,
                                    c->columns->names[1 + i], s->observer, err))
            return false;
    return next == AS_NEXT_END &&
           as_log_mapping_end_log(c->mapping, &c->log, c->columns->is_positional, s->observer, err);
}

static bool take(struct as_scoring *s, size_t i, float logit, struct as_error *err)
{
    if (s->scorer->predictions) {
        as_strbuf_printf(&s->lines, "%" PRId64 ",", s->queue[i].line);
        as_scoring_end_line(s, s->queue[i].unknown, logit);
    }
    return !s->queue[i].is_evaluated ||
           as_auc_add(&((struct click_scoring *)s)->auc, logit, s->batch.labels[i] > 0, err);
}

static bool finish(struct as_scoring *s, struct as_evaluation *evaluation, struct as_error *err)
{
    struct click_scoring *c = (struct click_scoring *)s;
    struct as_strbuf *summary = &s->source->summary;
    const char *name = c->log.input.name;
    const int64_t labelled = c->auc.samples;
    if (labelled == 0 && !s->scorer->predictions)
        return as_fail(err, AS_BAD_INPUT,
                       "%s has no labels to evaluate; name their column with --label-column, or "
                       "write the scores with --predictions",
                       name);
    if (labelled > 0 && labelled < s->rows)
        as_warn(s->observer, "%s: the metrics leave out %" PRId64 " row%s with no label", name,
                s->rows - labelled, AS_PLURAL(s->rows - labelled));
    if (s->unknown_rows > 0)
        as_warn(s->observer,
                "%s: %" PRId64 " of %" PRId64 " rows have values that the model does not know",
                name, s->unknown_rows, s->rows);
    as_log_mapping_summarize(c->mapping, summary);
    as_json_put_int(summary, "evaluated", labelled);
    return as_auc_finish(&c->auc, evaluation, err);
}

static void close_scoring(struct as_scoring *s)
{
    struct click_scoring *c = (struct click_scoring *)s;
    as_paged_csv_close(&c->log);
    as_log_mapping_free(&c->saved_mapping);
    as_log_columns_free(&c->saved);
    as_strbuf_free(&c->row);
    as_auc_free(&c->auc);
    free(c);
}

static bool use_saved_mapping(struct click_scoring *c, struct as_source_options data,
                              const struct as_observer *observer, struct as_error *err)
{
    as_warn_unused(observer, AS_NAMES("dim", "max-rows"), "when a checkpoint fixes the tables");
    if (data.valid_data) {
        as_warn_unused(observer, AS_NAMES("data"), "when --valid-data is the file to score");
        data.data = data.valid_data;
    }
    c->columns = &c->saved;
    c->mapping = &c->saved_mapping;
    c->base.task = data.fixed_task;
    if (!as_log_columns_choose(c->columns, &c->log, &data, observer, err) ||
        !as_log_mapping_begin(c->mapping, c->columns, &data, observer, err))
        return false;
    c->mapping->is_final = true;
    for (size_t f = 0; f < c->columns->chosen.ncolumns; f++) /* mapped, and not yet resident */
        c->base.pending_bytes +=
            (int64_t)(c->columns->chosen.columns[f].vocabulary.count * sizeof(uint64_t));
    return true;
}

/* Weights that came without a mapping get the one that training on --data would make. */
static bool make_mapping(struct click_scoring *c, struct as_source_options data,
                         const struct as_observer *observer, struct as_error *err)
{
    const char *path = data.valid_data ? data.valid_data : data.data;
    data.valid_data = NULL;
    if (!(c->base.trained_on = as_clicks_open(&data, observer, err)))
        return false;
    c->base.task = &c->base.trained_on->task;
    c->mapping = as_click_log_mapping(c->base.trained_on);
    c->columns = c->mapping->columns;
    c->columns->is_scoring = true;
    return as_log_columns_find(c->columns, &c->log, path, observer, err);
}

struct as_scoring *as_click_scoring_open(const struct as_source_options *data,
                                         const struct as_observer *observer, struct as_error *err)
{
    static const struct as_scoring_ops ops = {.header = "line",
                                              .read = read_rows,
                                              .take = take,
                                              .finish = finish,
                                              .close = close_scoring};
    struct click_scoring *c;
    if (!AS_NEW(c, 1, err))
        return NULL;
    c->base = (struct as_scoring){.ops = &ops, .pending_bytes = AS_AUC_BYTES * AUC_SAMPLES};
    if (!(data->is_scoring ? use_saved_mapping : make_mapping)(c, *data, observer, err)) {
        as_scoring_close(&c->base);
        return NULL;
    }
    c->base.ndense = (int)c->columns->ndense;
    return &c->base;
}
