/* Recommends items: scores all that a user has not rated, and keeps the best in a heap. */
#include "train/data/scoring_impl.h"

#include "core/heap.h"
#include "core/json_writer.h"
#include "core/sort.h"

#include <stdlib.h>
#include <string.h>

struct listed_user {
    uint32_t row; /* or AS_NO_ROW */
    size_t id;    /* its offset in `ids` */
};

struct recommending {
    struct as_scoring base;
    const struct as_ratings *ratings;
    struct as_rating_history *history;

    struct listed_user *users; /* in the order of the output */
    size_t nusers, user_capacity;
    struct as_strbuf ids;
    struct as_hash_index numbers; /* the position in `users` of each id in the file */
    uint64_t *rated;              /* the file's ratings that the history lacks: position, item */
    size_t nrated, rated_capacity;

    /* The best items so far of users[current]. A key is the logit and then the complement of the
     * item, so the lower row wins a tie. */
    uint64_t *heap;
    size_t current, count, k;
    int64_t short_lists; /* users with fewer than k items to recommend */
};

/* Listing the users */

static bool list_user(struct recommending *r, const char *id, uint32_t row, struct as_error *err)
{
    if (!AS_GROW(r->users, r->user_capacity, r->nusers + 1, err))
        return false;
    r->users[r->nusers++] = (struct listed_user){.row = row, .id = r->ids.length};
    r->base.unknown_rows += row == AS_NO_ROW;
    as_put_id_cell(&r->ids, id);
    as_strbuf_putc(&r->ids, '\0');
    return as_strbuf_ok(&r->ids, err);
}

static bool read_row(void *context, const struct as_rating_row *row, struct as_error *err)
{
    struct recommending *r = context;
    const struct as_rating rating = as_rating_of_row(r->ratings, row);
    const bool is_known = rating.user != AS_NO_ROW;
    const uint64_t hash = is_known ? r->ratings->users.hashes[rating.user]
                                   : as_value_key(row->user, strlen(row->user)).stored;
    const char *original = is_known ? r->history->user_ids[rating.user] : NULL;
    uint32_t number;
    if (!as_hash_index_put(&r->numbers, hash, &number, err) ||
        (number == r->nusers && !list_user(r, original ? original : row->user, rating.user, err)))
        return false;
    if (rating.item == AS_NO_ROW)
        return true;
    const char **id = &r->history->item_ids[rating.item];
    if (!*id && !(*id = as_mem_arena_format(&r->history->arena, err, "%s", row->item)))
        return false;
    if (row->is_negative || (is_known && as_was_trained_on(r->history, rating)))
        return true;
    if (!AS_GROW(r->rated, r->rated_capacity, r->nrated + 1, err))
        return false;
    r->rated[r->nrated++] = (uint64_t)number << 32 | rating.item;
    return true;
}

static size_t count_missing(const char *const *ids, size_t count)
{
    size_t missing = 0;
    for (size_t row = 0; row < count; row++)
        missing += !ids[row];
    return missing;
}

static bool list_users(struct recommending *r, const struct as_source_options *data, bool has_data,
                       const struct as_observer *observer, struct as_error *err)
{
    const struct as_rating_history *h = r->history;
    const struct as_rating_visitor visitor = {.visit = read_row,
                                              .context = r,
                                              .activity = "reading",
                                              .needs = AS_NEEDS_USERS,
                                              .mapping = r->ratings,
                                              .columns = data->columns,
                                              .saved_columns = data->saved_columns};
    if (!has_data && !count_missing(h->user_ids, h->users) &&
        !count_missing(h->item_ids, h->items)) {
        for (uint32_t row = 0; row < h->users; row++)
            if (!list_user(r, h->user_ids[row], row, err))
                return false;
        return true;
    }
    if (!as_ratings_visit(data->data, &visitor, observer, err))
        return !has_data && as_fail_at(err,
                                       "%s does not record its ids, so give its training ratings "
                                       "with --data",
                                       data->run_folder);
    if (r->nrated > 0)
        as_sort_u64(r->rated, r->nrated);
    const size_t missing = count_missing(h->item_ids, h->items);
    return missing == 0 ||
           as_fail(err, AS_BAD_INPUT,
                   "%s does not record the ids of its items, and --data lacks %zu of them; give "
                   "the ratings that it was trained on",
                   data->run_folder, missing);
}

/* Scoring */

static bool queue_candidates(struct as_scoring *s, struct as_error *err)
{
    struct recommending *r = (struct recommending *)s;
    const struct as_rating_history *h = r->history;
    size_t *rated_by, next = 0; /* for each item, the position of its last user plus 1 */
    if (!AS_ARENA_NEW(&s->arena, rated_by, h->items, err) ||
        !AS_ARENA_NEW(&s->arena, r->heap, AS_MIN(r->k, h->items) + 1, err))
        return false;
    for (size_t u = 0; u < r->nusers; u++) {
        struct as_queued_sample sample = {.rating.user = r->users[u].row, .position = u};
        const uint32_t row = sample.rating.user;
        if (row != AS_NO_ROW) {
            for (uint64_t i = h->starts[row]; i < h->starts[row + 1]; i++)
                rated_by[h->trained[i]] = u + 1;
            if (h->held_out[row] != AS_NO_ROW)
                rated_by[h->held_out[row]] = u + 1;
        }
        for (; next < r->nrated && r->rated[next] >> 32 == u; next++)
            rated_by[(uint32_t)r->rated[next]] = u + 1;
        for (; sample.rating.item < h->items; sample.rating.item++)
            if (rated_by[sample.rating.item] != u + 1 && !as_scoring_queue_rating(s, sample, err))
                return false;
        as_progress(s->observer, "scoring", (double)u / (double)r->nusers);
    }
    return true;
}

/* Writes the lists of the users before `end`. Popping the heap sorts it in place, best first. */
static void write_lists(struct recommending *r, size_t end)
{
    for (; r->current < end; r->current++, r->count = 0) {
        const struct listed_user *user = &r->users[r->current];
        for (size_t left = r->count; left-- > 0;) {
            const uint64_t worst = as_heap_pop(r->heap, left);
            r->heap[left] = worst;
        }
        for (size_t i = 0; i < r->count; i++) {
            as_strbuf_puts(&r->base.lines, r->ids.data + user->id);
            as_put_id_cell(&r->base.lines, r->history->item_ids[~(uint32_t)r->heap[i]]);
            as_strbuf_printf(&r->base.lines, "%zu,", i + 1);
            as_scoring_end_line(&r->base, user->row == AS_NO_ROW,
                                as_logit_of_order((uint32_t)(r->heap[i] >> 32)));
        }
        r->short_lists += r->count < r->k;
    }
}

static bool take(struct as_scoring *s, size_t i, float logit, struct as_error *err)
{
    struct recommending *r = (struct recommending *)s;
    const uint64_t key = (uint64_t)as_logit_order(logit) << 32 | ~s->queue[i].rating.item;
    (void)err;
    write_lists(r, s->queue[i].position);
    if (r->count == r->k && key > r->heap[0])
        as_heap_pop(r->heap, --r->count);
    if (r->count < r->k)
        as_heap_push(r->heap, r->count++, key);
    return true;
}

static bool finish(struct as_scoring *s, struct as_evaluation *evaluation, struct as_error *err)
{
    struct recommending *r = (struct recommending *)s;
    (void)evaluation, (void)err;
    write_lists(r, r->nusers);
    s->rows = (int64_t)r->nusers;
    if (s->unknown_rows > 0)
        as_warn(s->observer,
                "the model does not know %" PRId64 " of %zu users, so their lists are not personal",
                s->unknown_rows, r->nusers);
    if (r->short_lists > 0)
        as_warn(s->observer, "%" PRId64 " of %zu users have fewer than %zu items left to recommend",
                r->short_lists, r->nusers, r->k);
    as_json_put_int(&s->source->summary, "users", (int64_t)r->history->users);
    as_json_put_int(&s->source->summary, "items", (int64_t)r->history->items);
    return true;
}

static void close_scoring(struct as_scoring *s)
{
    struct recommending *r = (struct recommending *)s;
    free(r->users);
    free(r->rated);
    as_strbuf_free(&r->ids);
    as_hash_index_free(&r->numbers);
    free(r);
}

struct as_scoring *as_recommending_open(const struct as_source_options *data,
                                        const struct as_scoring_options *options,
                                        const struct as_observer *observer, struct as_error *err)
{
    static const struct as_scoring_ops ops = {.header = "user,item,rank",
                                              .read = queue_candidates,
                                              .take = take,
                                              .finish = finish,
                                              .close = close_scoring};
    struct recommending *r;
    if (!AS_NEW(r, 1, err))
        return NULL;
    *r = (struct recommending){.base.ops = &ops, .k = (size_t)options->top_k};
    if (as_scoring_open_ratings(&r->base, data, &r->ratings, &r->history, observer, err) &&
        list_users(r, data, options->has_data, observer, err))
        return &r->base;
    as_scoring_close(&r->base);
    return NULL;
}
