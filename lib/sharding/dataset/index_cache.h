/* Provides the ids of a task's features, from its folder's trace or else synthetic. Each table's
 * ids are made on first use, and cached until the task ends. */
#ifndef AS_SHARDING_DATASET_INDEX_CACHE_H
#define AS_SHARDING_DATASET_INDEX_CACHE_H

#include "sharding/dataset/trace.h"

enum as_indices { AS_INDICES_AUTO, AS_INDICES_TRACE, AS_INDICES_SYNTHETIC };
extern const char *const as_indices_names[];

/* Zero-initialize it and set the first four fields. The last trace stays open between tasks. */
struct as_index_cache {
    enum as_indices wanted;
    const char *data_dir; /* overrides each task's own; or NULL */
    uint64_t seed;
    const struct as_observer *observer;

    bool is_traced; /* the current task's ids come from a trace */
    const struct as_task *task;
    struct as_ids **tables; /* each table's features, or NULL until first use */
    char folder[PATH_MAX];
    struct as_trace trace;
    struct as_mem_arena arena;
};

/* The task must stay valid until as_index_cache_end_task. */
bool as_index_cache_begin_task(struct as_index_cache *cache, const struct as_task *task,
                               struct as_error *err);
void as_index_cache_end_task(struct as_index_cache *cache);
void as_index_cache_close(struct as_index_cache *cache);

/* Returns one batch for each of the table's features, of that feature's own size and with every id
 * in range. The cache owns them. */
const struct as_ids *as_index_cache_get(struct as_index_cache *cache, size_t table,
                                        struct as_error *err);
/* Frees a table's ids. They are made again if they are needed. */
void as_index_cache_evict(struct as_index_cache *cache, size_t table);

#endif
