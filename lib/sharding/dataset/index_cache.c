#include "sharding/dataset/index_cache.h"

#include "sharding/dataset/synthetic_ids.h"

#include <string.h>

const char *const as_indices_names[] = {"auto", "trace", "synthetic", NULL};

static bool open_trace(struct as_index_cache *feed, const char *folder, struct as_error *err)
{
    if (folder && *folder && strcmp(folder, feed->folder) == 0)
        return true;
    as_trace_close(&feed->trace);
    feed->folder[0] = '\0';
    if (!folder)
        return true;
    if (!as_path_is_folder(folder))
        return as_fail(
            err, AS_IO,
            "the data folder %s is not here; name its new place with --data-dir, or give "
            "--indices synthetic",
            folder);
    if (!as_trace_open_folder(&feed->trace, folder, err))
        return false;
    snprintf(feed->folder, sizeof feed->folder, "%s", folder);
    return true;
}

/* Why the open trace cannot serve the whole task; empty if it can. */
static void find_obstacle(const struct as_index_cache *feed, char *why, size_t size)
{
    const struct as_task *task = feed->task;
    *why = '\0';
    if (feed->trace.ntables == 0)
        snprintf(why, size, "the task has no trace");
    else if (task->batch_size > feed->trace.samples)
        snprintf(why, size, "the batch of %" PRId64 " is larger than the trace's %" PRId64,
                 task->batch_size, feed->trace.samples);
    for (size_t t = 0; !*why && t < task->ntables; t++)
        for (size_t f = 0; f < task->tables[t].nfeatures; f++)
            if (task->tables[t].features[f].id < 0)
                snprintf(why, size, "%s has no id to find it in the trace",
                         as_table_label(task, t).text);
}

bool as_index_cache_begin_task(struct as_index_cache *feed, const struct as_task *task, struct as_error *err)
{
    char why[256];
    feed->task = task;
    feed->is_traced = false;
    if (!AS_POOL_NEW(&feed->pool, feed->tables, task->ntables, err))
        return false;
    if (feed->wanted == AS_INDICES_SYNTHETIC)
        return true;
    if (!open_trace(feed, feed->data_dir ? feed->data_dir : task->data_dir, err))
        return false;

    if (task->data_dir && task->trace_fingerprint && !feed->data_dir &&
        (!feed->trace.fingerprint || strcmp(feed->trace.fingerprint, task->trace_fingerprint) != 0))
        return as_fail(err, AS_BAD_INPUT,
                       "%s no longer holds the trace that this task was selected from; select it "
                       "again, or give --data-dir or --indices synthetic",
                       task->data_dir);

    find_obstacle(feed, why, sizeof why);
    feed->is_traced = !*why;
    if (*why && feed->wanted == AS_INDICES_TRACE)
        return as_fail(err, AS_BAD_INPUT, "--indices trace: %s", why);
    if (*why && (feed->trace.ntables > 0 || feed->data_dir))
        as_notice(feed->observer, "%s, so the ids are synthetic", why);
    return true;
}

static void free_table(const struct as_table *table, struct as_ids *features)
{
    for (size_t f = 0; features && f < table->nfeatures; f++)
        as_ids_free(&features[f]);
}

void as_index_cache_evict(struct as_index_cache *feed, size_t table)
{
    free_table(&feed->task->tables[table], feed->tables[table]);
    feed->tables[table] = NULL;
}

void as_index_cache_end_task(struct as_index_cache *feed)
{
    for (size_t t = 0; feed->tables && t < feed->task->ntables; t++)
        free_table(&feed->task->tables[t], feed->tables[t]);
    as_pool_clear(&feed->pool);
    feed->tables = NULL;
}

void as_index_cache_close(struct as_index_cache *feed)
{
    as_index_cache_end_task(feed);
    as_trace_close(&feed->trace);
}

static bool read_traced(const struct as_index_cache *feed, int64_t id, int64_t rows, struct as_ids *ids,
                        struct as_error *err)
{
    const struct as_trace *trace = &feed->trace;
    if (id >= trace->ntables)
        return as_fail(err, AS_BAD_INPUT, "its id is %" PRId64 ", but %s has tables 0 to %" PRId64,
                       id, trace->path, trace->ntables - 1);
    if (!as_trace_read(trace, id, feed->task->batch_size, 0, ids, err))
        return false;
    /* The kernels check too, but a row shard would drop the stray id before they saw it. */
    for (uint32_t at = 0; at < ids->count; at++)
        if (ids->ids[at] >= rows)
            return as_fail(err, AS_BAD_ID,
                           "id %u at position %u of %s is outside its %" PRId64 " rows",
                           ids->ids[at], at, trace->path, rows);
    return true;
}

const struct as_ids *as_index_cache_get(struct as_index_cache *feed, size_t table, struct as_error *err)
{
    const struct as_task *task = feed->task;
    const struct as_table *t = &task->tables[table];
    struct as_ids *features = feed->tables[table];
    if (features || !AS_POOL_NEW(&feed->pool, features, t->nfeatures, err))
        return features;
    for (size_t f = 0; f < t->nfeatures; f++) {
        if (feed->is_traced ? read_traced(feed, t->features[f].id, t->rows, &features[f], err)
                            : as_generate_ids(&t->features[f], table + f * AS_MAX_TABLES, t->rows,
                                              task->batch_size, feed->seed, &features[f], err))
            continue;
        free_table(t, features);
        as_error_prefix(err, "%s", as_table_label(task, table).text);
        return NULL;
    }
    return feed->tables[table] = features;
}
