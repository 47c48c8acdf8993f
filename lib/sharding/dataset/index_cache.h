/* The ids of a task's features, from its folder's trace or else synthetic, made once and kept for
 * as long as the task is worked on. */
#ifndef AS_SHARDING_DATASET_INDEX_CACHE_H
#define AS_SHARDING_DATASET_INDEX_CACHE_H

#include "sharding/dataset/trace.h"

enum as_indices { AS_INDICES_AUTO, AS_INDICES_TRACE, AS_INDICES_SYNTHETIC };
extern const char *const as_indices_names[];

/* Zero it and set the first four fields. It keeps the latest trace open from task to task. */
struct as_index_cache {
    enum as_indices wanted;
    const char *data_dir; /* in place of each task's own; or NULL */
    uint64_t seed;
    const struct as_observer *observer;

    bool is_traced; /* the current task's ids come from a trace */
    const struct as_task *task;
    struct as_ids **tables; /* each table's features, or NULL until asked for */
    char folder[PATH_MAX];
    struct as_trace trace;
    struct as_pool pool;
};

/* Starts on a task, which must stay until the feed is stopped. */
bool as_index_cache_begin_task(struct as_index_cache *feed, const struct as_task *task, struct as_error *err);
void as_index_cache_end_task(struct as_index_cache *feed);
void as_index_cache_close(struct as_index_cache *feed);

/* One batch for each of the table's features, with every id inside the table. Borrowed. */
const struct as_ids *as_index_cache_get(struct as_index_cache *feed, size_t table, struct as_error *err);
/* Frees them, until they are asked for again. */
void as_index_cache_evict(struct as_index_cache *feed, size_t table);

#endif
