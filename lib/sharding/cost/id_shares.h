/* Estimates the fraction of a table's lookups that falls in each of its row blocks.
 *
 * The fractions are counted in the task's trace. Without a trace, a feature's bins say how skewed
 * its ids are, but not where the hot rows are. They are then assumed to come first, as in a
 * vocabulary sorted by frequency. In case they do not, no block gets less than its fraction of the
 * rows. */
#ifndef AS_SHARDING_COST_ID_SHARES_H
#define AS_SHARDING_COST_ID_SHARES_H

#include "sharding/cost/workload.h"
#include "sharding/dataset/index_cache.h"

/* Zero it before the first as_id_shares_start. It keeps the latest trace open between tasks. */
struct as_id_shares {
    const struct as_task *task;
    const struct as_observer *observer;
    struct as_reuse_profiler
        *profiler; /* if NULL, ids are assumed uniform where there is no trace */

    struct as_index_cache cache;
    bool has_tried_trace, has_trace;
    const struct as_feature *sampled; /* the feature whose ids are in `sample` */
    struct as_ids sample;
};

/* Borrows the task, the profiler and the observer. The trace is opened on first use. */
void as_id_shares_start(struct as_id_shares *shares, const struct as_task *task,
                        struct as_reuse_profiler *profiler, const struct as_observer *observer);
void as_id_shares_close(struct as_id_shares *shares);

/* The length of the task's trace, or 0 if it has none that can be used. */
int64_t as_id_shares_trace_samples(struct as_id_shares *shares);
/* as_trace_sample_ids for a feature that has an id, in a task that has a trace. If the trace does
 * not match the task, this warns, returns false, and the task has no trace from then on. */
bool as_id_shares_read(struct as_id_shares *shares, const struct as_feature *feature, int64_t rows,
                       int64_t samples, int64_t max_ids, struct as_ids *ids);

struct as_block_shares {
    double *of_block; /* NULL if there is no evidence of skew */
    bool is_assumed;  /* estimated from bins, so the hot rows may be in another block */
};

/* Estimates the shares of the blocks that as_row_block defines. The array is allocated in the
 * pool. */
bool as_row_block_shares(struct as_id_shares *shares, size_t table, int blocks,
                         struct as_mem_arena *arena, struct as_block_shares *out,
                         struct as_error *err);

/* Sets or clears the id_share of every shard of a validated plan. Only the shards that match
 * as_row_block's blocks get one. */
bool as_plan_set_id_shares(struct as_id_shares *shares, struct as_plan *plan, struct as_error *err);

#endif
