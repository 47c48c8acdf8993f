/* Groups ratings by user, and stores them with the original ids. */
#include "train/data/rating_history.h"

#include <string.h>

#define KIND "autoshard-ratings-history"
#define VERSION 1

void as_rating_history_free(struct as_rating_history *h)
{
    as_safetensors_close(h->file);
    as_mem_arena_clear(&h->arena);
    *h = (struct as_rating_history){0};
}

bool as_was_trained_on(const struct as_rating_history *h, struct as_rating rating)
{
    for (uint64_t i = h->starts[rating.user]; i < h->starts[rating.user + 1]; i++)
        if (h->trained[i] == rating.item)
            return true;
    return false;
}

static bool init_empty(struct as_rating_history *h, const struct as_ratings *r,
                       struct as_error *err)
{
    uint32_t *held_out;
    *h = (struct as_rating_history){.users = r->users.count, .items = r->items.count};
    if (!AS_ARENA_NEW(&h->arena, held_out, h->users, err))
        return false;
    h->held_out = memset(held_out, 0xff, h->users * sizeof *held_out);
    return AS_ARENA_NEW(&h->arena, h->starts, h->users + 1, err) &&
           AS_ARENA_NEW(&h->arena, h->user_ids, h->users, err) &&
           AS_ARENA_NEW(&h->arena, h->item_ids, h->items, err);
}

/* Adding ratings */

/* The spelling that a row was made for comes first: 007 may have been dropped, and 7 kept. */
static void add_ids(const char **ids, const struct as_rating_id_map *map,
                    const struct as_strbuf *texts)
{
    for (int exact = 1; exact >= 0; exact--) {
        for (size_t at = 0; at < texts->length; at += strlen(texts->data + at) + 1) {
            const char *id = texts->data + at;
            uint32_t row;
            if (as_rating_id_map_find(map, id, &row) && !ids[row] &&
                (!exact || map->hashes[row] == as_value_key(id, strlen(id)).stored))
                ids[row] = id;
        }
    }
}

/* Each user's new items come first, and room is left for the earlier ones. */
static void group_by_user(const struct as_rating_history *h, const struct as_ratings *r,
                          uint64_t *ends, uint32_t *grouped)
{
    for (size_t i = 0; i < r->count; i++)
        ends[r->all[i].user + 1]++;
    for (size_t u = 0; u < h->users; u++)
        ends[u + 1] += ends[u] + h->starts[u + 1] - h->starts[u];
    for (size_t i = 0; i < r->count; i++)
        grouped[ends[r->all[i].user]++] = r->all[i].item;
    for (size_t u = 0; u < h->users; u++)
        for (uint64_t i = h->starts[u]; i < h->starts[u + 1]; i++)
            grouped[ends[u]++] = h->trained[i];
}

/* An item that is no longer the held-out one joins the trained ones, so that it stays on record. */
bool as_rating_history_add(struct as_rating_history *h, const struct as_ratings *r,
                           struct as_error *err)
{
    uint64_t *ends, *starts;
    uint32_t *trained, *held_out, *listed_for; /* for each item, its last user plus 1 */
    if ((!h->starts && !init_empty(h, r, err)) ||
        !AS_ARENA_NEW(&h->arena, ends, h->users + 1, err) ||
        !AS_ARENA_NEW(&h->arena, starts, h->users + 1, err) ||
        !AS_ARENA_NEW(&h->arena, trained, h->users + r->count + h->starts[h->users], err) ||
        !AS_ARENA_NEW(&h->arena, held_out, h->users, err) ||
        !AS_ARENA_NEW(&h->arena, listed_for, h->items, err))
        return false;
    memcpy(held_out, h->held_out, h->users * sizeof *held_out);
    for (size_t i = 0; i < r->nheld_out; i++)
        held_out[r->held_out[i].user] = r->held_out[i].item;

    uint32_t *grouped = trained + h->users; /* compacted in place, with one more item per user */
    group_by_user(h, r, ends, grouped);
    for (uint64_t u = 0, from = 0, to = 0; u < h->users; starts[++u] = to) {
        const uint32_t replaced = h->held_out[u] == held_out[u] ? AS_NO_ROW : h->held_out[u];
        for (uint64_t left = ends[u] - from + (replaced != AS_NO_ROW); left > 0; left--) {
            const uint32_t item = from < ends[u] ? grouped[from++] : replaced;
            if (listed_for[item] != u + 1)
                trained[to++] = item;
            listed_for[item] = (uint32_t)u + 1;
        }
    }
    h->starts = starts;
    h->trained = trained;
    h->held_out = held_out;
    add_ids(h->user_ids, &r->users, &r->user_ids);
    add_ids(h->item_ids, &r->items, &r->item_ids);
    return true;
}

int64_t as_rating_history_bytes(const struct as_rating_history *h, const struct as_ratings *r)
{
    enum { PER_USER = 48, PER_ITEM = 12 };
    const size_t ratings = r->count + (h->starts ? h->starts[h->users] : 0);
    return (int64_t)(ratings * sizeof *h->trained + r->users.count * PER_USER +
                     r->items.count * PER_ITEM);
}

/* Files. Ids are texts that each end with a NUL, padded with more NULs to whole words. */

static bool write_ids(struct as_safetensors_writer *writer, const char *name,
                      const char *const *ids, size_t count, struct as_error *err)
{
    struct as_strbuf text = {0};
    for (size_t row = 0; row < count; row++) {
        as_strbuf_puts(&text, ids[row] ? ids[row] : "");
        as_strbuf_putc(&text, '\0');
    }
    as_strbuf_add(&text, "\0\0", -text.length % sizeof(uint32_t));
    const bool ok = as_strbuf_ok(&text, err) &&
                    as_safetensors_add_vector(writer, name, AS_U32, text.length / sizeof(uint32_t),
                                              text.data, err);
    as_strbuf_free(&text);
    return ok;
}

bool as_rating_history_save(const struct as_rating_history *h, const char *folder,
                            struct as_error *err)
{
    char path[PATH_MAX];
    struct as_safetensors_writer w;
    struct as_file file;
    if (!as_path_join(path, folder, AS_RATING_HISTORY_FILE, err) ||
        !as_file_create(&file, path, err))
        return false;
    as_safetensors_begin(&w, &file, KIND, VERSION, 5);
    const bool ok =
        as_safetensors_add_vector(&w, "starts", AS_U64, h->users + 1, h->starts, err) &&
        as_safetensors_add_vector(&w, "trained", AS_U32, h->starts[h->users], h->trained, err) &&
        as_safetensors_add_vector(&w, "held_out", AS_U32, h->users, h->held_out, err) &&
        write_ids(&w, "user_ids", h->user_ids, h->users, err) &&
        write_ids(&w, "item_ids", h->item_ids, h->items, err) && as_safetensors_finish(&w, err) &&
        as_file_commit(&file, err);
    as_safetensors_writer_free(&w);
    as_file_discard(&file);
    return ok;
}

static bool read_ids(const struct as_rating_history *h, const char *name, const char **ids,
                     size_t count, struct as_error *err)
{
    const struct as_tensor *words = as_safetensors_get(h->file, name, AS_U32, 1, err);
    if (!words)
        return false;
    const char *next = words->data, *end = next + (size_t)words->shape[0] * sizeof(uint32_t);
    for (size_t row = 0; row < count; row++) {
        const char *nul = memchr(next, '\0', (size_t)(end - next));
        if (!nul)
            return as_fail(err, AS_BAD_INPUT, "%s has fewer ids than the run's mapping", name);
        ids[row] = nul > next ? next : NULL;
        next = nul + 1;
    }
    return true;
}

static bool read_ratings(struct as_rating_history *h, struct as_error *err)
{
    const struct as_tensor *starts, *trained, *held_out;
    if (!(starts = as_safetensors_get(h->file, "starts", AS_U64, 1, err)) ||
        !(trained = as_safetensors_get(h->file, "trained", AS_U32, 1, err)) ||
        !(held_out = as_safetensors_get(h->file, "held_out", AS_U32, 1, err)))
        return false;
    h->starts = starts->data;
    h->trained = trained->data;
    h->held_out = held_out->data;
    bool fits = (size_t)starts->shape[0] == h->users + 1 &&
                (size_t)held_out->shape[0] == h->users && h->starts[0] == 0 &&
                h->starts[h->users] == (uint64_t)trained->shape[0];
    for (size_t u = 0; fits && u < h->users; u++)
        fits = h->starts[u] <= h->starts[u + 1] &&
               (h->held_out[u] < h->items || h->held_out[u] == AS_NO_ROW);
    for (int64_t i = 0; fits && i < trained->shape[0]; i++)
        fits = h->trained[i] < h->items;
    return fits || as_fail(err, AS_BAD_INPUT, "it does not fit the run's mapping");
}

bool as_rating_history_load(struct as_rating_history *h, const struct as_ratings *ratings,
                            const char *folder, struct as_error *err)
{
    char path[PATH_MAX];
    if (!init_empty(h, ratings, err) || !as_path_join(path, folder, AS_RATING_HISTORY_FILE, err))
        return false;
    if (!as_path_exists(path))
        return true;
    if (!(h->file = as_safetensors_open(path, KIND, VERSION, err)))
        return false;
    return (read_ratings(h, err) && read_ids(h, "user_ids", h->user_ids, h->users, err) &&
            read_ids(h, "item_ids", h->item_ids, h->items, err)) ||
           as_fail_at(err, "%s", path);
}
