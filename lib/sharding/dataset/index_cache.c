/* Chooses between a task's trace and synthetic ids, and loads each table's ids on demand. */
#include "sharding/dataset/index_cache.h"

#include "sharding/dataset/synthetic_ids.h"

#include <string.h>

const char *const as_indices_names[] = {"auto", "trace", "synthetic", NULL};

static bool open_trace(struct as_index_cache *cache, const char *folder, struct as_error *err)
{
    if (folder && *folder && strcmp(folder, cache->folder) == 0)
        return true;
    as_trace_close(&cache->trace);
    cache->folder[0] = '\0';
    if (!folder)
        return true;
    if (!as_path_is_folder(folder))
        return as_fail(
            err, AS_IO,
            "the data folder %s is not here; name its new place with --data-dir, or give "
            "--indices synthetic",
            folder);
    if (!as_trace_open_folder(&cache->trace, folder, err))
        return false;
    snprintf(cache->folder, sizeof cache->folder, "%s", folder);
    return true;
}

static bool has_variable_batch(const struct as_task *task)
{
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++)
        for (size_t f = 0; f < t->nfeatures; f++)
            if (t->features[f].batch_ratio > 0)
                return true;
    return false;
}

/* If the features have batch sizes of their own, a trace pads them with empty bags to one length,
 * and each one's bins_batch_size is the number of real ones. */
static void explain_unusable_feature(const struct as_index_cache *cache, size_t table,
                                     const struct as_feature *feature, bool is_padded, char *why,
                                     size_t size)
{
    const int64_t wanted = as_feature_samples(feature, cache->task->batch_size);
    const int64_t held =
        AS_MIN(cache->trace.samples, is_padded ? feature->bins_batch_size : INT64_MAX);
    if (wanted > held && !is_padded)
        snprintf(why, size, "the batch of %" PRId64 " is larger than the trace's %" PRId64, wanted,
                 held);
    else if (wanted > held)
        snprintf(why, size,
                 "a feature of %s has a batch of %" PRId64 ", but only %" PRId64
                 " samples in the trace",
                 as_table_label(cache->task, table).text, wanted, held);
    else if (feature->id < 0)
        snprintf(why, size, "%s has no id to find it in the trace",
                 as_table_label(cache->task, table).text);
}

/* Writes why the open trace cannot serve the whole task, or an empty string if it can. */
static void explain_unusable_trace(const struct as_index_cache *cache, char *why, size_t size)
{
    const struct as_task *task = cache->task;
    const bool is_padded = has_variable_batch(task);
    snprintf(why, size, "%s", cache->trace.ntables == 0 ? "the task has no trace" : "");
    for (size_t t = 0; t < task->ntables; t++)
        for (size_t f = 0; !*why && f < task->tables[t].nfeatures; f++)
            explain_unusable_feature(cache, t, &task->tables[t].features[f], is_padded, why, size);
}

bool as_index_cache_begin_task(struct as_index_cache *cache, const struct as_task *task,
                               struct as_error *err)
{
    char why[256];
    cache->task = task;
    cache->is_traced = false;
    if (!AS_ARENA_NEW(&cache->arena, cache->tables, task->ntables, err))
        return false;
    if (cache->wanted == AS_INDICES_SYNTHETIC)
        return true;
    if (!open_trace(cache, cache->data_dir ? cache->data_dir : task->data_dir, err))
        return false;

    const bool uses_own_folder = task->data_dir && !cache->data_dir;
    if (uses_own_folder && task->trace_fingerprint &&
        !as_trace_has_fingerprint(&cache->trace, task->trace_fingerprint))
        return as_fail(err, AS_BAD_INPUT,
                       "%s no longer holds the trace that this task was selected from; select it "
                       "again, or give --data-dir or --indices synthetic",
                       task->data_dir);

    explain_unusable_trace(cache, why, sizeof why);
    cache->is_traced = !*why;
    if (*why && cache->wanted == AS_INDICES_TRACE)
        return as_fail(err, AS_BAD_INPUT, "--indices trace: %s", why);
    if (*why && (cache->trace.ntables > 0 || cache->data_dir))
        as_warn(cache->observer, "%s, so the ids are synthetic", why);
    return true;
}

static void free_table(const struct as_table *table, struct as_ids *features)
{
    for (size_t f = 0; features && f < table->nfeatures; f++)
        as_ids_free(&features[f]);
}

void as_index_cache_evict(struct as_index_cache *cache, size_t table)
{
    free_table(&cache->task->tables[table], cache->tables[table]);
    cache->tables[table] = NULL;
}

void as_index_cache_end_task(struct as_index_cache *cache)
{
    for (size_t t = 0; cache->tables && t < cache->task->ntables; t++)
        free_table(&cache->task->tables[t], cache->tables[t]);
    as_mem_arena_clear(&cache->arena);
    cache->tables = NULL;
}

void as_index_cache_close(struct as_index_cache *cache)
{
    as_index_cache_end_task(cache);
    as_trace_close(&cache->trace);
}

static bool read_from_trace(const struct as_index_cache *cache, int64_t id, int64_t rows,
                            int64_t samples, struct as_ids *ids, struct as_error *err)
{
    const struct as_trace *trace = &cache->trace;
    if (id >= trace->ntables)
        return as_fail(err, AS_BAD_INPUT, "its id is %" PRId64 ", but %s has tables 0 to %" PRId64,
                       id, trace->path, trace->ntables - 1);
    if (!as_trace_read(trace, id, samples, 0, ids, err))
        return false;
    /* The kernels check too, but a row-wise shard would drop a bad id before they saw it. */
    for (uint32_t at = 0; at < ids->count; at++)
        if (ids->ids[at] >= rows)
            return as_fail(err, AS_BAD_ID,
                           "id %u at position %u of %s is outside its %" PRId64 " rows",
                           ids->ids[at], at, trace->path, rows);
    return true;
}

const struct as_ids *as_index_cache_get(struct as_index_cache *cache, size_t table,
                                        struct as_error *err)
{
    const struct as_task *task = cache->task;
    const struct as_table *t = &task->tables[table];
    struct as_ids *features = cache->tables[table];
    if (features || !AS_ARENA_NEW(&cache->arena, features, t->nfeatures, err))
        return features;
    for (size_t f = 0; f < t->nfeatures; f++) {
        const int64_t samples = as_feature_samples(&t->features[f], task->batch_size);
        if (cache->is_traced
                ? read_from_trace(cache, t->features[f].id, t->rows, samples, &features[f], err)
                : as_generate_ids(&t->features[f], table + f * AS_MAX_TABLES, t->rows, samples,
                                  cache->seed, &features[f], err))
            continue;
        free_table(t, features);
        as_error_prefix(err, "%s", as_table_label(task, table).text);
        return NULL;
    }
    return cache->tables[table] = features;
}
