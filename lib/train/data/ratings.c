#include "train/data/ratings.h"

#include "core/alloc.h"
#include "core/random.h"
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define KIND "autoshard-ratings-mapping"
#define VERSION 1

struct as_user_stats {
    size_t given, usable; /* ratings; the second leaves out those that were not recalled */
    size_t latest;        /* of the usable, as a position in `all` */
    double time;
};

static bool enrol(struct as_rating_id_map *roster, uint64_t hash, uint32_t *number, struct as_error *err)
{
    if (!as_index_put(&roster->index, hash, number, err))
        return false;
    if (*number < roster->count)
        return true;
    uint64_t *hashes =
        as_grow(roster->hashes, &roster->capacity, roster->count + 1, sizeof hash, err);
    if (!hashes)
        return false;
    roster->hashes = hashes;
    hashes[roster->count++] = hash;
    return true;
}

static void free_roster(struct as_rating_id_map *roster)
{
    as_index_free(&roster->index);
    free(roster->hashes);
    *roster = (struct as_rating_id_map){0};
}

static bool has_row(const struct as_rating_id_map *roster, uint32_t number)
{
    return roster->recalled == 0 || number < roster->recalled;
}

static struct as_user_stats *rater_of(struct as_ratings *r, uint32_t user, struct as_error *err)
{
    const size_t had = r->raters_capacity;
    struct as_user_stats *raters =
        as_grow(r->raters, &r->raters_capacity, (size_t)user + 1, sizeof *raters, err);
    if (!raters)
        return NULL;
    memset(raters + had, 0, (r->raters_capacity - had) * sizeof *raters);
    r->raters = raters;
    return &raters[user];
}

bool as_ratings_add(struct as_ratings *ratings, uint64_t user_hash, uint64_t item_hash, double time,
                    struct as_error *err)
{
    struct as_rating rating;
    if (!enrol(&ratings->users, user_hash, &rating.user, err) ||
        !enrol(&ratings->items, item_hash, &rating.item, err))
        return false;
    struct as_user_stats *rater = rater_of(ratings, rating.user, err);
    if (!rater)
        return false;
    rater->given++;
    if (!has_row(&ratings->users, rating.user) || !has_row(&ratings->items, rating.item))
        return true;

    struct as_rating *all =
        as_grow(ratings->all, &ratings->capacity, ratings->count + 1, sizeof *all, err);
    if (!all)
        return false;
    ratings->all = all;
    if (rater->usable++ == 0 || time >= rater->time) {
        rater->latest = ratings->count;
        rater->time = time;
    }
    all[ratings->count++] = rating;
    return true;
}

bool as_ratings_generate(struct as_ratings *ratings, struct as_error *err)
{
    enum { USERS = 1000, GENRES = 20, PER_GENRE = 50, LEAST = 30, MOST = 60 };
    struct as_random random = as_random_stream(0, "planted ratings");
    for (uint64_t user = 0; user < USERS; user++) {
        bool rated[GENRES * PER_GENRE] = {0};
        uint64_t tastes[2] = {as_random_below(&random, GENRES)};
        tastes[1] = (tastes[0] + 1 + as_random_below(&random, GENRES - 1)) % GENRES;
        for (uint64_t left = LEAST + as_random_below(&random, MOST - LEAST + 1); left > 0;) {
            uint64_t choice = as_random_below(&random, 20); /* one in ten is of any genre */
            uint64_t genre = choice < 18 ? tastes[choice % 2] : as_random_below(&random, GENRES);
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

/* Starts an empty roster with those that an earlier run numbered. */
static bool start_roster(struct as_rating_id_map *roster, const uint64_t *hashes, size_t recalled,
                         struct as_error *err)
{
    uint32_t number;
    for (size_t i = 0; i < recalled; i++)
        if (!enrol(roster, hashes[i], &number, err))
            return false;
    roster->recalled = recalled;
    return true;
}

static bool keep_ratings(struct as_ratings *r, struct as_rating_id_map *users, struct as_rating_id_map *items,
                         struct as_error *err)
{
    const size_t count = r->count;
    if (!start_roster(users, r->users.hashes, r->users.recalled, err) ||
        !start_roster(items, r->items.hashes, r->items.recalled, err) ||
        !AS_NEW(r->held_out, r->users.count, err))
        return false;
    r->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct as_rating rating = r->all[i];
        const struct as_user_stats *rater = &r->raters[rating.user];
        if (rater->usable < AS_MIN_USER_RATINGS)
            continue;
        if (!enrol(users, r->users.hashes[rating.user], &rating.user, err) ||
            !enrol(items, r->items.hashes[rating.item], &rating.item, err))
            return false;
        *(i == rater->latest ? &r->held_out[r->nheld_out++] : &r->all[r->count++]) = rating;
    }
    return true;
}

static int compare_users(const void *a, const void *b)
{
    return AS_ORDER(((const struct as_rating *)a)->user, ((const struct as_rating *)b)->user);
}

bool as_ratings_split(struct as_ratings *ratings, const char *name,
                       const struct as_observer *observer, struct as_error *err)
{
    struct as_rating_id_map users = {0}, items = {0};
    size_t eligible = 0, most = 0;
    for (size_t u = 0; u < ratings->raters_capacity; u++) {
        size_t given = ratings->raters[u].given;
        eligible += given >= AS_MIN_USER_RATINGS ? given : 0;
        most = AS_MAX(most, given);
    }
    if (eligible == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: only users with %d ratings or more are kept, and none has over %zu",
                       name, AS_MIN_USER_RATINGS, most);

    bool ok = keep_ratings(ratings, &users, &items, err);
    free_roster(&ratings->users);
    free_roster(&ratings->items);
    free(ratings->raters);
    ratings->users = users;
    ratings->items = items;
    ratings->raters = NULL;
    if (!ok)
        return false;

    qsort(ratings->held_out, ratings->nheld_out, sizeof *ratings->held_out, compare_users);
    if (ratings->nheld_out == 0)
        return as_fail(err, AS_BAD_PLAN,
                       "it was trained on other users or items: none that it knows has %d ratings "
                       "in %s of items that it knows",
                       AS_MIN_USER_RATINGS, name);
    size_t lost = eligible - ratings->count - ratings->nheld_out;
    if (lost > 0)
        as_notice(observer,
                  "%s: passing over %zu of %zu ratings, for users or items that the checkpoint "
                  "has no rows for",
                  name, lost, eligible);
    return true;
}

bool as_ratings_save_mapping(const struct as_ratings *ratings, const char *path, struct as_error *err)
{
    const struct as_tensor users = {
        "users", AS_U64, 1, {(int64_t)ratings->users.count}, ratings->users.hashes};
    const struct as_tensor items = {
        "items", AS_U64, 1, {(int64_t)ratings->items.count}, ratings->items.hashes};
    struct as_safetensors_writer writer;
    struct as_file file;
    if (!as_file_create(&file, path, err))
        return false;
    as_safetensors_begin(&writer, &file, KIND, VERSION, 2);
    bool ok = as_safetensors_add(&writer, &users, err) &&
              as_safetensors_add(&writer, &items, err) && as_safetensors_finish(&writer, err) &&
              as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}

static bool recall_roster(struct as_rating_id_map *roster, const struct as_safetensors *tensors,
                          const char *name, struct as_error *err)
{
    const struct as_tensor *hashes = as_safetensors_get(tensors, name, AS_U64, 1, err);
    return hashes && start_roster(roster, hashes->data, (size_t)hashes->shape[0], err) &&
           ((roster->count > 0 && roster->count == roster->recalled) ||
            as_fail(err, AS_BAD_INPUT, "its list of %s is empty or repeats one", name));
}

bool as_ratings_load_mapping(struct as_ratings *ratings, const char *path, struct as_error *err)
{
    *ratings = (struct as_ratings){0};
    struct as_safetensors *tensors = as_safetensors_open(path, KIND, VERSION, err);
    if (!tensors)
        return false;
    bool ok = recall_roster(&ratings->users, tensors, "users", err) &&
              recall_roster(&ratings->items, tensors, "items", err);
    as_safetensors_close(tensors);
    return ok || as_fail_at(err, "%s", path);
}

void as_ratings_free(struct as_ratings *ratings)
{
    free_roster(&ratings->users);
    free_roster(&ratings->items);
    free(ratings->all);
    free(ratings->held_out);
    free(ratings->raters);
    *ratings = (struct as_ratings){0};
}
