/* Serves NCF samples from ratings. A sample is a user and an item. Its label is 1 for a rating, and
 * 0 for a sampled negative. */
#include "train/data/source_impl.h"

#include "core/json_writer.h"
#include "core/random.h"
#include "train/data/ranking.h"

#include <stdlib.h>
#include <string.h>

enum { PER_RATING = 5 }; /* samples in an epoch: the positive and four negatives */

/* Even tables are indexed by the user, and odd ones by the item. */
enum { MF_USER, MF_ITEM, MLP_USER, MLP_ITEM, TABLES };
static const char *const table_names[TABLES] = {"mf_user_embed", "mf_item_embed", "mlp_user_embed",
                                                "mlp_item_embed"};

struct ratings_source {
    struct as_source base;
    struct as_ratings ratings;
    struct as_rating_history history; /* of the loaded run; `ratings` join it when it is saved */
    int roles[TABLES];                /* which of the four each of the task's tables is */

    /* The held-out samples: for each held-out rating, its item and then its distinct negatives. */
    uint32_t *candidates;
    int64_t *starts; /* each rating's offset in `candidates`, then the total */
};

/* Samples are made a block at a time, so that the cache misses of one block overlap. */
enum { BLOCK = 64 };

struct sample_block {
    uint32_t count;
    uint32_t ids[2][BLOCK]; /* users, items */
    float labels[BLOCK];
};

static void put(struct sample_block *block, uint32_t user, uint32_t item, bool label)
{
    block->ids[0][block->count] = user;
    block->ids[1][block->count] = item;
    block->labels[block->count++] = label;
}

static void append(const struct ratings_source *p, const struct sample_block *block,
                   struct as_batch *batch)
{
    const uint32_t count = block->count;
    for (int t = 0; t < TABLES; t++) {
        struct as_ids *ids = &batch->features[t];
        const uint32_t first = ids->count;
        uint32_t *ends = ids->offsets + ids->samples + 1;
        memcpy(ids->ids + first, block->ids[p->roles[t] % 2], count * sizeof *ids->ids);
        for (uint32_t i = 0; i < count; i++)
            ends[i] = first + i + 1;
        for (uint32_t i = 0; batch->id_weights[t] && i < count; i++)
            batch->id_weights[t][first + i] = 1;
        ids->samples += count;
        ids->count += count;
    }
    memcpy(batch->labels + batch->samples, block->labels, count * sizeof *batch->labels);
    batch->samples += count;
}

static bool train(struct as_source *source, struct as_epoch epoch, struct as_range range,
                  struct as_batch *batch, struct as_error *err)
{
    const struct ratings_source *p = (const struct ratings_source *)source;
    const struct as_shuffle order = as_shuffle_make(
        (uint64_t)source->samples, as_hash(epoch.order_seed, (uint64_t)epoch.number));
    const uint64_t draw_key =
        as_hash_string(as_hash(epoch.draw_seed, (uint64_t)epoch.number), "negatives");
    struct sample_block block;
    (void)err;
    for (int64_t first = range.first; first < range.end; first += BLOCK) {
        const int64_t count = AS_MIN(BLOCK, range.end - first);
        uint64_t numbers[BLOCK];
        for (int64_t i = 0; i < count; i++) {
            numbers[i] = as_shuffle_at(&order, (uint64_t)(first + i));
            __builtin_prefetch(&p->ratings.all[numbers[i] / PER_RATING]);
        }
        block.count = 0;
        for (int64_t i = 0; i < count; i++) {
            struct as_rating rating = p->ratings.all[numbers[i] / PER_RATING];
            struct as_random random = {.state = draw_key + numbers[i] * AS_GOLDEN_GAMMA};
            const uint32_t items[] = {(uint32_t)as_random_below(&random, p->ratings.items.count),
                                      rating.item};
            bool is_positive = numbers[i] % PER_RATING == 0;
            put(&block, rating.user, items[is_positive], is_positive);
        }
        append(p, &block, batch);
    }
    return true;
}

static bool held_out(struct as_source *source, struct as_range range, struct as_batch *batch,
                     struct as_error *err)
{
    const struct ratings_source *p = (const struct ratings_source *)source;
    struct sample_block block;
    size_t h = (size_t)range.first / (1 + AS_RANKING_DRAWS); /* a lower bound on its rating */
    (void)err;
    for (int64_t s = range.first; s < range.end;) {
        for (block.count = 0; block.count < BLOCK && s < range.end; s++) {
            while (p->starts[h + 1] <= s)
                h++;
            put(&block, p->ratings.held_out[h].user, p->candidates[s], s == p->starts[h]);
        }
        append(p, &block, batch);
    }
    return true;
}

static bool evaluate(struct as_source *source, const float *logits,
                     struct as_evaluation *evaluation, struct as_error *err)
{
    const struct ratings_source *p = (const struct ratings_source *)source;
    struct as_ranking ranking = {0};
    (void)err;
    for (const int64_t *start = p->starts; start < p->starts + p->ratings.nheld_out; start++)
        as_ranking_add(&ranking, logits[*start], logits + *start + 1,
                       (size_t)(start[1] - *start - 1));
    *evaluation = as_ranking_evaluation(&ranking);
    return true;
}

static int64_t max_ids(const struct as_source *source, size_t feature, int64_t samples)
{
    (void)source, (void)feature;
    return samples;
}

static bool save(struct as_source *source, const char *folder, struct as_error *err)
{
    struct ratings_source *p = (struct ratings_source *)source;
    char path[PATH_MAX];
    return source->is_synthetic || (as_path_join(path, folder, AS_RATINGS_MAPPING_FILE, err) &&
                                    as_ratings_save_mapping(&p->ratings, path, err) &&
                                    as_rating_history_add(&p->history, &p->ratings, err) &&
                                    as_rating_history_save(&p->history, folder, err));
}

static void close_source(struct as_source *source)
{
    struct ratings_source *p = (struct ratings_source *)source;
    as_ratings_free(&p->ratings);
    as_rating_history_free(&p->history);
    free(p->candidates);
    free(p->starts);
    free(p);
}

/* The held-out samples */

static bool list_candidates(struct ratings_source *p, struct as_error *err)
{
    const struct as_ratings *r = &p->ratings;
    struct as_rating_history history = {0};
    struct as_item_marks *marks;
    bool ok = as_rating_history_add(&history, r, err) &&
              AS_ARENA_NEW(&history.arena, marks, r->items.count, err) &&
              AS_NEW(p->candidates, r->nheld_out * (1 + AS_RANKING_DRAWS), err) &&
              AS_NEW(p->starts, r->nheld_out + 1, err);
    for (size_t h = 0; ok && h < r->nheld_out; h++) {
        uint32_t negatives[AS_RANKING_DRAWS];
        const size_t count = as_draw_negatives(&history, r->held_out[h].user, marks, negatives);
        p->candidates[p->base.held_out++] = r->held_out[h].item;
        for (size_t i = 0; i < count; i++)
            if (negatives[i] != r->held_out[h].item)
                p->candidates[p->base.held_out++] = negatives[i];
        p->starts[h + 1] = p->base.held_out;
    }
    as_rating_history_free(&history);
    return ok;
}

/* The baseline that a model must beat: ranking the candidates by their number of training
 * ratings. */
static bool evaluate_popularity(struct ratings_source *p, struct as_evaluation *evaluation,
                                struct as_error *err)
{
    struct as_mem_arena arena = {0};
    uint32_t *counts;
    float *scores;
    bool ok = AS_ARENA_NEW(&arena, counts, p->ratings.items.count, err) &&
              AS_ARENA_NEW(&arena, scores, p->base.held_out, err);
    for (size_t i = 0; ok && i < p->ratings.count; i++)
        counts[p->ratings.all[i].item]++;
    for (int64_t s = 0; ok && s < p->base.held_out; s++)
        scores[s] = (float)counts[p->candidates[s]];
    ok = ok && evaluate(&p->base, scores, evaluation, err);
    as_mem_arena_clear(&arena);
    return ok;
}

static bool summarize(struct ratings_source *p, struct as_error *err)
{
    const struct as_ratings *r = &p->ratings;
    struct as_source *source = &p->base;
    struct as_evaluation popularity;
    if (!evaluate_popularity(p, &popularity, err))
        return false;
    source->samples = PER_RATING * (int64_t)r->count;
    source->pending_bytes = source->is_synthetic ? 0 : as_rating_history_bytes(&p->history, r);
    source->fingerprint = as_hash(r->users.count, r->items.count);
    for (const struct as_rating *at = r->all; at < r->all + r->count; at++)
        source->fingerprint = as_hash(source->fingerprint, (uint64_t)at->user << 32 | at->item);
    as_json_put_int(&source->summary, "users", (int64_t)r->users.count);
    as_json_put_int(&source->summary, "items", (int64_t)r->items.count);
    as_json_put_int(&source->summary, "ratings", (int64_t)(r->count + r->nheld_out));
    as_json_put_real(&source->summary, "popularity_hr10", popularity.metrics[0]);
    return as_strbuf_ok(&source->summary, err);
}

/* The tables */

static int role_named(const char *name)
{
    for (int role = 0; name && role < TABLES; role++)
        if (strcmp(name, table_names[role]) == 0)
            return role;
    return -1;
}

/* Tables with NCF's names take those roles, and the others take the remaining roles in order. */
static bool assign_roles(int roles[TABLES], const struct as_task *fixed_task, struct as_error *err)
{
    bool taken[TABLES] = {0};
    if (fixed_task && (fixed_task->ntables != TABLES || as_task_features(fixed_task) != TABLES))
        return as_fail(err, AS_BAD_PLAN,
                       "it has %zu table%s with %zu feature%s, but ratings need four with one "
                       "each: %s, %s, %s and %s",
                       fixed_task->ntables, AS_PLURAL(fixed_task->ntables),
                       as_task_features(fixed_task), AS_PLURAL(as_task_features(fixed_task)),
                       table_names[0], table_names[1], table_names[2], table_names[3]);
    for (int t = 0; t < TABLES; t++)
        if ((roles[t] = role_named(fixed_task ? fixed_task->tables[t].name : NULL)) >= 0)
            taken[roles[t]] = true;
    for (int t = 0, next = 0; t < TABLES; t++) {
        while (next < TABLES && taken[next])
            next++;
        if (roles[t] < 0)
            roles[t] = next++;
    }
    return true;
}

static int64_t width_of(const struct ratings_source *p, const struct as_source_options *options,
                        int role)
{
    const bool is_mf = role < MLP_USER;
    const int64_t given = is_mf ? options->factors : options->mlp_dim;
    for (int t = 0; !given && options->fixed_task && t < TABLES; t++)
        if (p->roles[t] == (is_mf ? MF_USER : MLP_USER))
            return options->fixed_task->tables[t].dim;
    return given ? given : is_mf ? 64 : 128;
}

static bool check_table(const struct as_task *fixed_task, size_t t, const struct as_table *needed,
                        int role, struct as_error *err)
{
    const struct as_table *table = &fixed_task->tables[t];
    if (table->dim != needed->dim)
        return as_fail(err, AS_BAD_PLAN,
                       "%s has dim %" PRId64 ", but %s must have %" PRId64 " (%s)",
                       as_table_label(fixed_task, t).text, table->dim, needed->name, needed->dim,
                       role < MLP_USER ? "--factors" : "half the first of --layers");
    return table->rows >= needed->rows || (as_table_may_grow(table) && needed->has_inferred_rows) ||
           as_fail(err, AS_BAD_PLAN,
                   "%s has %" PRId64 " rows, but %s needs one for each of %" PRId64
                   " %s; plan the task that --describe prints",
                   as_table_label(fixed_task, t).text, table->rows, needed->name, needed->rows,
                   role % 2 ? "items" : "users");
}

static bool set_tables(struct ratings_source *p, const struct as_source_options *options,
                       struct as_error *err)
{
    struct as_feature features[TABLES];
    struct as_table *tables;
    bool ok = AS_NEW(tables, TABLES, err);
    for (size_t t = 0; ok && t < TABLES; t++) {
        const int role = p->roles[t];
        const struct as_table needed = {
            .name = table_names[role],
            .rows = (int64_t)(role % 2 ? p->ratings.items.count : p->ratings.users.count),
            .has_inferred_rows = options->data != NULL,
            .dim = width_of(p, options, role),
        };
        ok = !options->fixed_task || check_table(options->fixed_task, t, &needed, role, err);
        features[t] = (struct as_feature){.name = needed.name, .pooling_factor = 1};
        tables[t] = options->fixed_task ? options->fixed_task->tables[t] : needed;
        tables[t].name = needed.name;
        tables[t].rows = AS_MAX(tables[t].rows, needed.rows);
        tables[t].features = &features[t];
        tables[t].nfeatures = 1;
    }
    ok = ok && as_source_set_tables(&p->base, tables, TABLES, err);
    free(tables);
    return ok;
}

static bool load(struct ratings_source *p, const struct as_source_options *options,
                 const struct as_observer *observer, struct as_error *err)
{
    struct as_ratings *ratings = &p->ratings;
    char path[PATH_MAX];
    if (as_saved_mapping_applies(options, AS_RATINGS_MAPPING_FILE, path, observer) &&
        !(as_ratings_load_mapping(ratings, path, err) &&
          as_rating_history_load(&p->history, ratings, options->run_folder, err)))
        return false;
    if (options->is_scoring)
        return true;
    return (options->data ? as_ratings_read(ratings, options->data, options->columns, observer, err)
                          : as_ratings_generate(ratings, err)) &&
           as_ratings_split(ratings, options->data ? options->data : "the generator", observer,
                            err);
}

const struct as_ratings *as_source_ratings(struct as_source *source,
                                           struct as_rating_history **history)
{
    *history = &((struct ratings_source *)source)->history;
    return &((struct ratings_source *)source)->ratings;
}

bool as_is_item_table(const struct as_source *source, size_t table)
{
    return ((const struct ratings_source *)source)->roles[table] % 2;
}

struct as_source *as_ratings_open(const struct as_source_options *options,
                                  const struct as_observer *observer, struct as_error *err)
{
    static const struct as_source_ops ops = {.close = close_source,
                                             .train = train,
                                             .held_out = held_out,
                                             .evaluate = evaluate,
                                             .max_ids = max_ids,
                                             .save = save};
    struct ratings_source *p;
    if (!AS_NEW(p, 1, err))
        return NULL;
    p->base = (struct as_source){
        .ops = &ops, .metric_names = as_ranking_names, .is_synthetic = !options->data};
    const bool loaded = assign_roles(p->roles, options->fixed_task, err) &&
                        load(p, options, observer, err) && set_tables(p, options, err);
    if (loaded && (options->is_scoring || (list_candidates(p, err) && summarize(p, err))))
        return &p->base;
    as_source_close(&p->base);
    return NULL;
}
