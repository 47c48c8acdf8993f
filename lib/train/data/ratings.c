/* Collects ratings, numbers their users and items, and splits off the held-out ones. */
#include "train/data/ratings.h"

#include "core/alloc.h"
#include "core/random.h"
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define KIND "autoshard-ratings-mapping"
#define VERSION 1

struct as_user_stats {
    size_t total, usable; /* ratings; `usable` leaves out those that a saved mapping lacks */
    size_t latest;        /* the position in `all` of the latest usable rating */
    double time;
};

static bool map_id(struct as_rating_id_map *map, uint64_t hash, uint32_t *number,
                   struct as_error *err)
{
    if (!as_hash_index_put(&map->index, hash, number, err))
        return false;
    if (*number < map->count)
        return true;
    uint64_t *hashes = as_grow(map->hashes, &map->capacity, map->count + 1, sizeof hash, err);
    if (!hashes)
        return false;
    map->hashes = hashes;
    hashes[map->count++] = hash;
    return true;
}

static bool find_key(const struct as_rating_id_map *map, struct as_value_key key, uint32_t *number)
{
    return as_hash_index_get(&map->index, key.exact, number) ||
           as_hash_index_get(&map->index, key.plain, number) ||
           as_hash_index_get(&map->index, as_aliases_find(&map->aliases, key.plain), number);
}

bool as_rating_id_map_find(const struct as_rating_id_map *map, const char *id, uint32_t *row)
{
    return find_key(map, as_value_key(id, strlen(id)), row) &&
           (map->preloaded == 0 || *row < map->preloaded);
}

/* Gives the hash by which as_ratings_add must know an id. */
static bool hash_id(struct as_rating_id_map *map, const char *id, uint64_t *hash,
                    struct as_error *err)
{
    const struct as_value_key key = as_value_key(id, strlen(id));
    uint32_t number;
    *hash = key.stored;
    if (map->preloaded > 0) {
        *hash = find_key(map, key, &number) ? map->hashes[number] : *hash;
        return true;
    }
    return key.stored == key.plain || as_hash_index_get(&map->index, key.stored, &number) ||
           as_aliases_add(&map->aliases, key, err);
}

static void free_map(struct as_rating_id_map *map)
{
    as_hash_index_free(&map->index);
    as_hash_index_free(&map->seen);
    free(map->hashes);
    free(map->aliases.items);
    *map = (struct as_rating_id_map){0};
}

static bool has_row(const struct as_rating_id_map *map, uint32_t number)
{
    return map->preloaded == 0 || number < map->preloaded;
}

static struct as_user_stats *stats_of(struct as_ratings *r, uint32_t user, struct as_error *err)
{
    const size_t old_capacity = r->user_stats_capacity;
    struct as_user_stats *user_stats =
        as_grow(r->user_stats, &r->user_stats_capacity, (size_t)user + 1, sizeof *user_stats, err);
    if (!user_stats)
        return NULL;
    memset(user_stats + old_capacity, 0,
           (r->user_stats_capacity - old_capacity) * sizeof *user_stats);
    r->user_stats = user_stats;
    return &user_stats[user];
}

bool as_ratings_add(struct as_ratings *ratings, uint64_t user_hash, uint64_t item_hash, double time,
                    struct as_error *err)
{
    struct as_rating rating;
    if (!map_id(&ratings->users, user_hash, &rating.user, err) ||
        !map_id(&ratings->items, item_hash, &rating.item, err))
        return false;
    struct as_user_stats *stats = stats_of(ratings, rating.user, err);
    if (!stats)
        return false;
    stats->total++;
    if (!has_row(&ratings->users, rating.user) || !has_row(&ratings->items, rating.item))
        return true;

    struct as_rating *all =
        as_grow(ratings->all, &ratings->capacity, ratings->count + 1, sizeof *all, err);
    if (!all)
        return false;
    ratings->all = all;
    if (stats->usable++ == 0 || time >= stats->time) {
        stats->latest = ratings->count;
        stats->time = time;
    }
    all[ratings->count++] = rating;
    return true;
}

/* An id's text is kept when it is new. A saved mapping may have come without texts, so its ids
 * count as new in their first rating here. */
static bool keep_id(struct as_rating_id_map *map, const char *id, uint64_t hash, size_t old_count,
                    struct as_strbuf *texts, struct as_error *err)
{
    const size_t seen = map->seen.count;
    uint32_t number;
    if (map->preloaded > 0 && !as_hash_index_put(&map->seen, hash, &number, err))
        return false;
    if (map->count > old_count || map->seen.count > seen)
        as_strbuf_add(texts, id, strlen(id) + 1);
    return as_strbuf_ok(texts, err);
}

static bool add_row(void *context, const struct as_rating_row *row, struct as_error *err)
{
    struct as_ratings *r = context;
    uint64_t user, item;
    const size_t users = r->users.count, items = r->items.count;
    return (hash_id(&r->users, row->user, &user, err) &&
            hash_id(&r->items, row->item, &item, err) &&
            as_ratings_add(r, user, item, row->time, err) &&
            keep_id(&r->users, row->user, user, users, &r->user_ids, err) &&
            keep_id(&r->items, row->item, item, items, &r->item_ids, err)) ||
           as_fail_at_row(row->reader, err);
}

bool as_ratings_read(struct as_ratings *ratings, const char *path, const char *columns,
                     const struct as_observer *observer, struct as_error *err)
{
    const struct as_rating_visitor visitor = {.visit = add_row,
                                              .context = ratings,
                                              .activity = "reading",
                                              .mapping = ratings,
                                              .columns = columns};
    return as_ratings_visit(path, &visitor, observer, err);
}

bool as_ratings_generate(struct as_ratings *ratings, struct as_error *err)
{
    enum { USERS = 1000, GENRES = 20, PER_GENRE = 50, MIN_RATINGS = 30, MAX_RATINGS = 60 };
    struct as_random random = as_random_stream(0, "planted ratings");
    for (uint64_t user = 0; user < USERS; user++) {
        bool rated[GENRES * PER_GENRE] = {0};
        uint64_t favourites[2] = {as_random_below(&random, GENRES)};
        favourites[1] = (favourites[0] + 1 + as_random_below(&random, GENRES - 1)) % GENRES;
        for (uint64_t left = MIN_RATINGS + as_random_below(&random, MAX_RATINGS - MIN_RATINGS + 1);
             left > 0;) {
            uint64_t choice = as_random_below(&random, 20); /* one in ten is of any genre */
            uint64_t genre =
                choice < 18 ? favourites[choice % 2] : as_random_below(&random, GENRES);
            double obscurity = as_random_real(&random);
            uint64_t item = genre * PER_GENRE + (uint64_t)(obscurity * obscurity * PER_GENRE);
            if (rated[item])
                continue;
            rated[item] = true;
            left--;
            if (!as_ratings_add(ratings, as_mix(user), as_mix(item), as_random_real(&random), err))
                return false;
        }
    }
    return true;
}

/* Fills an empty map with the ids of a saved mapping. */
static bool preload_map(struct as_rating_id_map *map, const uint64_t *hashes, size_t preloaded,
                        struct as_error *err)
{
    uint32_t number;
    for (size_t i = 0; i < preloaded; i++)
        if (!map_id(map, hashes[i], &number, err))
            return false;
    map->preloaded = preloaded;
    return true;
}

static bool filter_and_split(struct as_ratings *r, struct as_rating_id_map *users,
                             struct as_rating_id_map *items, struct as_error *err)
{
    const size_t count = r->count;
    if (!preload_map(users, r->users.hashes, r->users.preloaded, err) ||
        !preload_map(items, r->items.hashes, r->items.preloaded, err) ||
        !AS_NEW(r->held_out, r->users.count, err))
        return false;
    r->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct as_rating rating = r->all[i];
        const struct as_user_stats *stats = &r->user_stats[rating.user];
        if (stats->usable < AS_MIN_USER_RATINGS)
            continue;
        if (!map_id(users, r->users.hashes[rating.user], &rating.user, err) ||
            !map_id(items, r->items.hashes[rating.item], &rating.item, err))
            return false;
        *(i == stats->latest ? &r->held_out[r->nheld_out++] : &r->all[r->count++]) = rating;
    }
    return true;
}

/* Replaces a map by one with fewer ids, which keeps its aliases. */
static void replace_map(struct as_rating_id_map *map, struct as_rating_id_map kept)
{
    kept.aliases = map->aliases;
    map->aliases.items = NULL;
    free_map(map);
    *map = kept;
    as_aliases_sort(&map->aliases);
}

static int compare_users(const void *a, const void *b)
{
    return AS_COMPARE(((const struct as_rating *)a)->user, ((const struct as_rating *)b)->user);
}

bool as_ratings_split(struct as_ratings *ratings, const char *name,
                      const struct as_observer *observer, struct as_error *err)
{
    struct as_rating_id_map users = {0}, items = {0};
    size_t eligible = 0, largest = 0;
    for (size_t u = 0; u < ratings->user_stats_capacity; u++) {
        size_t total = ratings->user_stats[u].total;
        eligible += total >= AS_MIN_USER_RATINGS ? total : 0;
        largest = AS_MAX(largest, total);
    }
    if (eligible == 0)
        return as_fail(
            err, AS_BAD_INPUT,
            "%s: only users with %d ratings or more are kept, and none has more than %zu", name,
            AS_MIN_USER_RATINGS, largest);

    bool ok = filter_and_split(ratings, &users, &items, err);
    replace_map(&ratings->users, users);
    replace_map(&ratings->items, items);
    free(ratings->user_stats);
    ratings->user_stats = NULL;
    if (!ok)
        return false;

    qsort(ratings->held_out, ratings->nheld_out, sizeof *ratings->held_out, compare_users);
    if (ratings->nheld_out == 0)
        return as_fail(err, AS_BAD_PLAN,
                       "it was trained on other users or items: none that it knows has %d ratings "
                       "in %s of items that it knows",
                       AS_MIN_USER_RATINGS, name);
    size_t skipped = eligible - ratings->count - ratings->nheld_out;
    if (skipped > 0)
        as_warn(observer,
                "%s: skipping %zu of %zu ratings, because the checkpoint has no rows for their "
                "users or items",
                name, skipped, eligible);
    return true;
}

bool as_ratings_save_mapping(const struct as_ratings *ratings, const char *path,
                             struct as_error *err)
{
    const struct as_tensor users = {.name = "users",
                                    .dtype = AS_U64,
                                    .rank = 1,
                                    .shape = {(int64_t)ratings->users.count},
                                    .data = ratings->users.hashes};
    const struct as_tensor items = {.name = "items",
                                    .dtype = AS_U64,
                                    .rank = 1,
                                    .shape = {(int64_t)ratings->items.count},
                                    .data = ratings->items.hashes};
    struct as_safetensors_writer writer;
    struct as_file file;
    if (!as_file_create(&file, path, err))
        return false;
    as_safetensors_begin(&writer, &file, KIND, VERSION, 4);
    bool ok = as_safetensors_add(&writer, &users, err) &&
              as_safetensors_add(&writer, &items, err) &&
              as_aliases_save(&ratings->users.aliases, &writer, "user_aliases", err) &&
              as_aliases_save(&ratings->items.aliases, &writer, "item_aliases", err) &&
              as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}

/* Copies the aliases, if the file has them. */
static bool load_aliases(struct as_rating_id_map *map, const struct as_safetensors *tensors,
                         const char *name, struct as_error *err)
{
    struct as_aliases stored;
    const struct as_tensor *tensor;
    size_t at = 0;
    while ((tensor = as_safetensors_at(tensors, at++)) && strcmp(tensor->name, name) != 0)
        continue;
    if (!tensor)
        return true;
    if (!as_aliases_load(&stored, tensors, name, err) ||
        !AS_NEW(map->aliases.items, stored.count, err))
        return false;
    map->aliases.count = map->aliases.capacity = stored.count;
    memcpy(map->aliases.items, stored.items, stored.count * sizeof *stored.items);
    return true;
}

static bool load_map(struct as_rating_id_map *map, const struct as_safetensors *tensors,
                     const char *name, struct as_error *err)
{
    const struct as_tensor *hashes = as_safetensors_get(tensors, name, AS_U64, 1, err);
    if (!hashes || !preload_map(map, hashes->data, (size_t)hashes->shape[0], err))
        return false;
    return (map->count > 0 && map->count == map->preloaded) ||
           as_fail(err, AS_BAD_INPUT, "its list of %s is empty or repeats one", name);
}

bool as_ratings_load_mapping(struct as_ratings *ratings, const char *path, struct as_error *err)
{
    *ratings = (struct as_ratings){0};
    struct as_safetensors *tensors = as_safetensors_open(path, KIND, VERSION, err);
    if (!tensors)
        return false;
    bool ok = load_map(&ratings->users, tensors, "users", err) &&
              load_map(&ratings->items, tensors, "items", err) &&
              load_aliases(&ratings->users, tensors, "user_aliases", err) &&
              load_aliases(&ratings->items, tensors, "item_aliases", err);
    as_safetensors_close(tensors);
    return ok || as_fail_at(err, "%s", path);
}

void as_ratings_free(struct as_ratings *ratings)
{
    free_map(&ratings->users);
    free_map(&ratings->items);
    free(ratings->all);
    free(ratings->held_out);
    free(ratings->user_stats);
    as_strbuf_free(&ratings->user_ids);
    as_strbuf_free(&ratings->item_ids);
    *ratings = (struct as_ratings){0};
}
