/* Scores each pair of a user and an item in a file, and ranks the ratings among them that the model
 * was not trained on. A user's negatives are the same for all ratings, so they are scored once. */
#include "train/data/scoring_impl.h"

#include "core/json_writer.h"
#include "train/data/paged_csv.h"
#include "train/data/ranking.h"

#include <stdlib.h>
#include <string.h>

struct user_negatives {
    int drawn, scored; /* `drawn` is -1 until the user's first rating */
    bool has_ranked_held_out;
    uint32_t items[AS_RANKING_DRAWS];
    float logits[AS_RANKING_DRAWS];
};

struct rating_scoring {
    struct as_scoring base;
    const char *path, *columns, *saved_columns;
    const struct as_ratings *ratings;
    struct as_rating_history *history;
    struct user_negatives *negatives; /* for each user, from the first ranked rating on */
    struct as_item_marks *marks;
    struct as_ranking ranking;
    int64_t unranked; /* ratings of known users and items */
};

/* Shared with recommending.c */

bool as_scoring_open_ratings(struct as_scoring *s, const struct as_source_options *data,
                             const struct as_ratings **ratings, struct as_rating_history **history,
                             const struct as_observer *observer, struct as_error *err)
{
    if (!data->is_scoring && as_path_is_pipe(data->data))
        return as_fail(err, AS_BAD_INPUT,
                       "weights without a mapping need two passes over --data, so it cannot be a "
                       "pipe");
    if (!(s->trained_on = as_ratings_open(data, observer, err)))
        return false;
    s->task = &s->trained_on->task;
    *ratings = as_source_ratings(s->trained_on, history);
    return data->is_scoring || as_rating_history_add(*history, *ratings, err);
}

struct as_rating as_rating_of_row(const struct as_ratings *ratings, const struct as_rating_row *row)
{
    uint32_t user, item;
    return (struct as_rating){
        .user = as_rating_id_map_find(&ratings->users, row->user, &user) ? user : AS_NO_ROW,
        .item = as_rating_id_map_find(&ratings->items, row->item, &item) ? item : AS_NO_ROW};
}

bool as_scoring_queue_rating(struct as_scoring *s, struct as_queued_sample sample,
                             struct as_error *err)
{
    for (size_t t = 0; t < s->source->nfeatures; t++) {
        struct as_ids *ids = &s->batch.features[t];
        const uint32_t row =
            as_is_item_table(s->trained_on, t) ? sample.rating.item : sample.rating.user;
        ids->ids[ids->count] = row;
        ids->count += row != AS_NO_ROW;
        as_ids_end_bag(ids);
    }
    s->batch.samples++;
    return as_scoring_queue(s, sample, err);
}

void as_put_id_cell(struct as_strbuf *out, const char *id)
{
    const bool is_quoted = strpbrk(id, ",\"\r\n") != NULL;
    as_strbuf_add(out, "\"", is_quoted);
    for (; *id; id++)
        as_strbuf_add(out, *id == '"' ? "\"\"" : id, *id == '"' ? 2 : 1);
    as_strbuf_puts(out, is_quoted ? "\"," : ",");
}

/* Ranking */

static bool allocate_negatives(struct rating_scoring *p, struct as_error *err)
{
    if (!AS_ARENA_NEW(&p->base.arena, p->negatives, p->history->users, err))
        return false;
    for (size_t u = 0; u < p->history->users; u++)
        p->negatives[u].drawn = -1;
    return AS_ARENA_NEW(&p->base.arena, p->marks, p->history->items, err);
}

static bool queue_negatives(struct rating_scoring *p, uint32_t user, struct as_error *err)
{
    struct user_negatives *n = &p->negatives[user];
    bool ok = true;
    n->drawn = (int)as_draw_negatives(p->history, user, p->marks, n->items);
    for (int i = 0; ok && i < n->drawn; i++)
        ok = as_scoring_queue_rating(
            &p->base, (struct as_queued_sample){.rating = {.user = user, .item = n->items[i]}},
            err);
    return ok;
}

/* A held-out rating may repeat a trained one. It is ranked once all the same, as in training. */
static bool choose_for_ranking(struct rating_scoring *p, struct as_queued_sample *sample,
                               struct as_error *err)
{
    const struct as_rating rating = sample->rating;
    if (!p->negatives && !allocate_negatives(p, err))
        return false;
    struct user_negatives *n = &p->negatives[rating.user];
    const bool is_held_out =
        p->history->held_out[rating.user] == rating.item && !n->has_ranked_held_out;
    n->has_ranked_held_out |= is_held_out;
    sample->is_evaluated = is_held_out || !as_was_trained_on(p->history, rating);
    return !sample->is_evaluated || n->drawn >= 0 || queue_negatives(p, rating.user, err);
}

static void rank(struct rating_scoring *p, struct as_rating rating, float logit)
{
    const struct user_negatives *n = &p->negatives[rating.user];
    float others[AS_RANKING_DRAWS];
    size_t count = 0;
    for (int i = 0; i < n->drawn; i++)
        if (n->items[i] != rating.item)
            others[count++] = n->logits[i];
    as_ranking_add(&p->ranking, logit, others, count);
}

/* The file */

static bool has_history(const struct rating_scoring *p)
{
    return p->history->starts[p->history->users] > 0;
}

static bool read_row(void *context, const struct as_rating_row *row, struct as_error *err)
{
    struct rating_scoring *p = context;
    struct as_scoring *s = &p->base;
    struct as_queued_sample sample = {.line = row->reader->line,
                                      .rating = as_rating_of_row(p->ratings, row)};
    sample.unknown =
        (uint32_t)(sample.rating.user == AS_NO_ROW) + (sample.rating.item == AS_NO_ROW);
    if (!sample.unknown &&
        (row->is_pair ? !s->scorer->predictions : row->is_rated && !row->is_negative)) {
        if (has_history(p) && !choose_for_ranking(p, &sample, err))
            return false;
        p->unranked += !sample.is_evaluated;
    }
    sample.position = s->texts.length;
    as_put_id_cell(&s->texts, row->user);
    as_put_id_cell(&s->texts, row->item);
    as_strbuf_putc(&s->texts, '\0');
    return as_scoring_queue_rating(s, sample, err);
}

static bool read_rows(struct as_scoring *s, struct as_error *err)
{
    const struct rating_scoring *p = (const struct rating_scoring *)s;
    const struct as_rating_visitor visitor = {.visit = read_row,
                                              .context = s,
                                              .activity = "scoring",
                                              .needs = AS_NEEDS_PAIRS,
                                              .mapping = p->ratings,
                                              .columns = p->columns,
                                              .saved_columns = p->saved_columns};
    return as_ratings_visit(p->path, &visitor, s->observer, err);
}

static bool take(struct as_scoring *s, size_t i, float logit, struct as_error *err)
{
    struct rating_scoring *p = (struct rating_scoring *)s;
    const struct as_queued_sample *sample = &s->queue[i];
    (void)err;
    if (sample->line == 0) {
        struct user_negatives *n = &p->negatives[sample->rating.user];
        n->logits[n->scored++] = logit;
    } else if (s->scorer->predictions) {
        as_strbuf_printf(&s->lines, "%" PRId64 ",%s", sample->line,
                         s->texts.data + sample->position);
        as_scoring_end_line(s, sample->unknown, logit);
    }
    if (sample->is_evaluated)
        rank(p, sample->rating, logit);
    return true;
}

static bool finish(struct as_scoring *s, struct as_evaluation *evaluation, struct as_error *err)
{
    const struct rating_scoring *p = (const struct rating_scoring *)s;
    const char *name = strcmp(p->path, "-") == 0 ? "<stdin>" : p->path;
    if (s->unknown_rows > 0)
        as_warn(s->observer,
                "%s: %" PRId64 " of %" PRId64 " rows have a user or an item that the model does "
                "not know, and are in no metric",
                name, s->unknown_rows, s->rows);
    if (p->unranked > 0 && has_history(p))
        as_warn(s->observer,
                "%s: the metrics leave out %" PRId64 " rating%s that the model was trained on",
                name, p->unranked, AS_PLURAL(p->unranked));
    else if (p->unranked > 0)
        as_warn(s->observer, "there are no metrics, because the run's folder has no %s",
                AS_RATING_HISTORY_FILE);
    as_json_put_int(&s->source->summary, "users", (int64_t)p->history->users);
    as_json_put_int(&s->source->summary, "items", (int64_t)p->history->items);
    as_json_put_int(&s->source->summary, "evaluated", p->ranking.ratings);
    *evaluation = as_ranking_evaluation(&p->ranking);
    return p->ranking.ratings > 0 || s->scorer->predictions ||
           as_fail(err, AS_BAD_INPUT,
                   "%s has no new rating of a user and an item that the model knows, so there is "
                   "nothing to evaluate; --predictions would write the scores",
                   name);
}

static void close_scoring(struct as_scoring *s)
{
    free(s);
}

struct as_scoring *as_rating_scoring_open(const struct as_source_options *data,
                                          const struct as_observer *observer, struct as_error *err)
{
    static const struct as_scoring_ops ops = {.header = "line,user,item",
                                              .read = read_rows,
                                              .take = take,
                                              .finish = finish,
                                              .close = close_scoring};
    struct rating_scoring *p;
    if (!AS_NEW(p, 1, err))
        return NULL;
    *p = (struct rating_scoring){.base.ops = &ops,
                                 .path = data->data,
                                 .columns = data->columns,
                                 .saved_columns = data->saved_columns};
    if (!as_scoring_open_ratings(&p->base, data, &p->ratings, &p->history, observer, err)) {
        as_scoring_close(&p->base);
        return NULL;
    }
    p->base.pending_bytes =
        (int64_t)(p->history->users * sizeof *p->negatives + p->history->items * sizeof *p->marks);
    return &p->base;
}
