/* Opens a file for scoring on rank 0, shares the model's tables, and runs the queue of samples. */
#include "train/data/scoring_impl.h"

#include "core/json_writer.h"

#include <math.h>
#include <stdlib.h>

enum { SPARE_IDS = 1 << 14 }; /* per feature and rank, beyond what its pooling factor suggests */

struct scoring_source {
    struct as_source base;
    struct as_scoring *scoring; /* on rank 0 */
    const struct as_observer *observer;
    int64_t per_rank, *ids_per_sample;
};

static bool run_has(const struct as_source_options *data, const char *file)
{
    char path[PATH_MAX];
    struct as_error too_long;
    return data->run_folder && as_path_join(path, data->run_folder, file, &too_long) &&
           as_path_exists(path);
}

/* Without a history, NCF can only be evaluated on ratings that it splits itself. */
bool as_scoring_applies(const struct as_source_options *data, const struct as_scoring_options *o)
{
    return o->predictions || data->valid_data ||
           (o->has_data && (!o->is_ncf || run_has(data, AS_RATING_HISTORY_FILE)));
}

/* The queue */

void as_scoring_close(struct as_scoring *s)
{
    if (!s)
        return;
    for (size_t f = 0; s->batch.features && f < s->source->nfeatures; f++)
        free(s->batch.features[f].ids);
    as_strbuf_free(&s->texts);
    as_strbuf_free(&s->lines);
    as_mem_arena_clear(&s->arena);
    struct as_source *trained_on = s->trained_on;
    s->ops->close(s);
    as_source_close(trained_on);
}

static bool allocate_queue(struct as_scoring *s, struct as_error *err)
{
    const size_t samples = (size_t)s->source->held_out, nfeatures = s->source->nfeatures;
    struct as_batch *batch = &s->batch;
    bool ok = AS_ARENA_NEW(&s->arena, batch->features, nfeatures, err) &&
              AS_ARENA_NEW(&s->arena, batch->id_weights, nfeatures, err) &&
              AS_ARENA_NEW(&s->arena, batch->dense_inputs, samples * (size_t)s->ndense, err) &&
              AS_ARENA_NEW(&s->arena, batch->labels, samples, err) &&
              AS_ARENA_NEW(&s->arena, s->id_capacities, nfeatures, err) &&
              AS_ARENA_NEW(&s->arena, s->queue, samples, err) &&
              AS_ARENA_NEW(&s->arena, s->logits, samples, err);
    for (size_t f = 0; ok && f < nfeatures; f++)
        ok = AS_ARENA_NEW(&s->arena, batch->features[f].offsets, samples + 1, err) &&
             as_scoring_reserve(s, f, samples, err);
    return ok;
}

bool as_scoring_reserve(struct as_scoring *s, size_t feature, size_t more, struct as_error *err)
{
    struct as_ids *ids = &s->batch.features[feature];
    if (ids->count + more > UINT32_MAX)
        return as_fail(err, AS_TOO_LARGE, "a batch has too many ids; use a smaller --batch-size");
    return AS_GROW(ids->ids, s->id_capacities[feature], ids->count + more, err);
}

static bool write_lines(struct as_scoring *s, struct as_error *err)
{
    const bool ok =
        !s->scorer->predictions || as_strbuf_write(&s->lines, s->scorer->predictions, err);
    as_strbuf_truncate(&s->lines, 0);
    return ok;
}

static bool score_queue(struct as_scoring *s, struct as_error *err)
{
    if (!as_strbuf_ok(&s->texts, err) ||
        !s->scorer->forward(s->scorer->context, &s->batch, s->logits, err))
        return false;
    for (size_t i = 0; i < s->batch.samples; i++)
        if (!s->ops->take(s, i, s->logits[i], err))
            return false;
    as_batch_reset(&s->batch, s->source);
    as_strbuf_truncate(&s->texts, 0);
    return write_lines(s, err);
}

bool as_scoring_queue(struct as_scoring *s, struct as_queued_sample sample, struct as_error *err)
{
    s->queue[s->batch.samples - 1] = sample;
    s->rows += sample.line > 0;
    s->unknown_rows += sample.unknown > 0;
    return s->batch.samples < s->source->held_out || score_queue(s, err);
}

void as_scoring_end_line(struct as_scoring *s, uint32_t unknown, float logit)
{
    const double score = 1 / (1 + exp(-(double)logit));
    as_strbuf_printf(&s->lines, "%" PRIu32 ",%.9g\n", unknown, isnan(score) ? NAN : score);
}

bool as_scoring_run(struct as_source *source, const struct as_scorer *scorer,
                    struct as_evaluation *evaluation, struct as_error *err)
{
    struct scoring_source *shared = (struct scoring_source *)source;
    struct as_scoring *s = shared->scoring;
    s->source = source;
    s->scorer = scorer;
    s->observer = shared->observer;
    as_strbuf_printf(&s->lines, "%s,unknown,score\n", s->ops->header);
    const bool ok = allocate_queue(s, err) && s->ops->read(s, err) && score_queue(s, err);
    as_progress(s->observer, "scoring", 1);
    if (!ok || !s->ops->finish(s, evaluation, err) || !write_lines(s, err))
        return false;
    source->samples = source->held_out = s->rows;
    as_json_put_int(&source->summary, "with_unknown", s->unknown_rows);
    return as_strbuf_ok(&source->summary, err);
}

/* The source */

static int64_t max_ids(const struct as_source *source, size_t feature, int64_t samples)
{
    const struct scoring_source *s = (const struct scoring_source *)source;
    return AS_CEIL_DIV(samples, s->per_rank) *
           (s->per_rank * s->ids_per_sample[feature] + SPARE_IDS);
}

void as_scoring_set_batch(struct as_source *source, int64_t per_rank, int ranks)
{
    struct scoring_source *s = (struct scoring_source *)source;
    int64_t words = source->ndense + 16; /* of a sample in the queue, with its line */
    s->per_rank = per_rank;
    source->held_out = per_rank * ranks;
    for (size_t f = 0; f < source->nfeatures; f++)
        words += 1 + s->ids_per_sample[f];
    /* Rank 0 has the queue, and every rank a message with the same batch. */
    source->pending_bytes += (s->scoring ? 2 : 1) * source->held_out * words * 4;
}

static void close_source(struct as_source *source)
{
    struct scoring_source *s = (struct scoring_source *)source;
    as_scoring_close(s->scoring);
    free(s->ids_per_sample);
    free(s);
}

static bool open_file(struct scoring_source *s, struct as_source_options data,
                      const struct as_scoring_options *o, struct as_strbuf *tables,
                      struct as_error *err)
{
    data.is_scoring = run_has(&data, o->is_ncf ? AS_RATINGS_MAPPING_FILE : AS_CLICKS_MAPPING_FILE);
    s->scoring = !o->is_ncf     ? as_click_scoring_open(&data, s->observer, err)
                 : o->top_k > 0 ? as_recommending_open(&data, o, s->observer, err)
                                : as_rating_scoring_open(&data, s->observer, err);
    if (!s->scoring)
        return false;
    s->base.pending_bytes = s->scoring->pending_bytes;
    as_json_begin(tables, NULL, '{');
    as_json_put_int(tables, "dense_inputs", s->scoring->ndense);
    as_tables_emit(s->scoring->task->tables, s->scoring->task->ntables, tables);
    as_json_end(tables, '}');
    return true;
}

static bool read_tables(struct scoring_source *s, const struct as_strbuf *text,
                        struct as_error *err)
{
    struct as_task *task = &s->base.task;
    int64_t lines, ndense = 0;
    cJSON *json = as_json_parse(as_strbuf_cstr(text), text->length, &lines, err);
    const bool ok = json && as_json_int(json, "dense_inputs", 0, INT32_MAX, &ndense, err) &&
                    as_task_read(task, json, NULL, err) &&
                    AS_NEW(s->ids_per_sample, as_task_features(task), err);
    cJSON_Delete(json);
    s->base.ndense = (int)ndense;
    for (size_t t = 0; ok && t < task->ntables; t++)
        for (size_t f = 0; f < task->tables[t].nfeatures; f++)
            s->ids_per_sample[s->base.nfeatures++] =
                (int64_t)fmax(ceil(task->tables[t].features[f].pooling_factor), 1);
    return ok;
}

struct as_source *as_scoring_open(const struct as_source_options *data,
                                  const struct as_scoring_options *options, struct as_comm *comm,
                                  const struct as_observer *observer, struct as_error *err)
{
    static const struct as_source_ops ops = {.close = close_source, .max_ids = max_ids};
    struct scoring_source *s;
    struct as_strbuf tables = {0};
    struct as_error unsent;
    bool ok = AS_NEW(s, 1, err);
    if (ok)
        *s = (struct scoring_source){
            .base = {.ops = &ops,
                     .metric_names = options->is_ncf ? as_ranking_names : as_auc_names},
            .observer = observer};
    ok = ok && (as_comm_rank_info(comm)->rank > 0 || open_file(s, *data, options, &tables, err));
    ok = as_comm_broadcast_text(comm, &tables, true, ok ? err : &unsent) && ok &&
         read_tables(s, &tables, err);
    as_strbuf_free(&tables);
    if (ok)
        return &s->base;
    as_source_close(s ? &s->base : NULL);
    return NULL;
}
