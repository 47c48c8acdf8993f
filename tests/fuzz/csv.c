/* Fuzzes delimited text as a task file, a table list, a click log and ratings. Whatever imports
 * must also select, and a log that opens must give ids that are in range. */
#include "importing.h"
#include "sharding/dataset/task_file.h"
#include "train/data/ratings.h"
#include "train/data/source.h"

#include <math.h>

static bool check_task_line(void *context, const struct as_task_line *line, struct as_error *err)
{
    const struct as_catalog *catalog = context;
    (void)err;
    INSIST(line->error ? *line->error->message != '\0' : line->count > 0);
    for (size_t i = 0; !line->error && i < line->count; i++)
        INSIST(line->tables[i] < catalog->count &&
               (!line->dims || (line->dims[i] >= 1 && line->dims[i] <= AS_MAX_DIM)));
    return true;
}

static void try_task_file(const char *path)
{
    static const char *const names[] = {"user", "item id", "7", NULL};
    struct as_catalog catalog = {0};
    struct as_input input;
    const struct as_task_file file = {
        .input = &input,
        .catalog = &catalog,
        .catalog_path = "list",
        .on_line = check_task_line,
        .context = &catalog,
    };
    for (size_t i = 0; i < AS_COUNT(names); i++)
        INSIST(as_catalog_add(&catalog, names[i], &why));
    accepted(as_input_open(&input, path, &why) && as_task_file_read(&file, &listener, &why));
    as_input_close(&input);
    as_catalog_free(&catalog);
}

static void try_samples(struct as_source *source)
{
    const int64_t samples = source->samples;
    struct as_mem_arena arena = {0};
    struct as_batch batch = {0};
    INSIST(AS_ARENA_NEW(&arena, batch.features, source->nfeatures, &why) &&
           AS_ARENA_NEW(&arena, batch.id_weights, source->nfeatures, &why) &&
           AS_ARENA_NEW(&arena, batch.dense_inputs, samples * source->ndense, &why) &&
           AS_ARENA_NEW(&arena, batch.labels, samples, &why));
    for (size_t f = 0; f < source->nfeatures; f++)
        INSIST(AS_ARENA_NEW(&arena, batch.features[f].offsets, samples + 1, &why) &&
               AS_ARENA_NEW(&arena, batch.features[f].ids, source->ops->max_ids(source, f, samples),
                            &why));
    INSIST(source->ops->train(source, (struct as_epoch){0}, (struct as_range){.end = samples},
                              &batch, &why));
    for (size_t f = 0; f < source->nfeatures; f++)
        INSIST(as_ids_rows_needed(&batch.features[f]) <= source->task.tables[f].rows);
    for (int64_t i = 0; i < samples * source->ndense; i++)
        INSIST(isfinite(batch.dense_inputs[i]));
    as_mem_arena_clear(&arena);
}

static void try_clicks(const char *path, const char *columns)
{
    const struct as_source_options options = {.data = path, .columns = columns};
    struct as_source *source = as_clicks_open(&options, &listener, &why);
    if (accepted(source))
        try_samples(source);
    as_source_close(source);
}

static void try_ratings(const char *path)
{
    struct as_ratings ratings = {0};
    if (accepted(as_ratings_read(&ratings, path, NULL, &listener, &why) &&
                 as_ratings_split(&ratings, path, &listener, &why)))
        for (const struct as_rating *r = ratings.all; r < ratings.all + ratings.count; r++)
            INSIST(r->user < ratings.users.count && r->item < ratings.items.count);
    as_ratings_free(&ratings);
}

void try_input(const char *bytes, size_t length)
{
    const char *path = file_of(bytes, length);
    const char *columns = memmem(bytes, length, "tags", 4) ? "site,tags" : NULL;
    try_task_file(path);
    try_import((struct as_import_options){.path = path, .log = {.columns = columns}});
    if (columns)
        try_import((struct as_import_options){
            .path = path, .log = {.columns = columns}, .tables = {.row_ids = "all"}});
    try_clicks(path, columns);
    try_ratings(path);
}
