/* The share of a table's ids that falls in each of its row blocks.
 *
 * It is counted in the task's trace. With no trace, a feature's bins say how skewed its ids are but
 * not where the hot rows lie. They are then taken to come first, as in a vocabulary that is sorted
 * by frequency, and no block is given less than its rows' share, in case they do not. */
#ifndef AS_SHARDING_COST_ID_SHARES_H
#define AS_SHARDING_COST_ID_SHARES_H

#include "sharding/cost/workload.h"
#include "sharding/dataset/index_cache.h"

/* A zeroed one is ready to start. It keeps the latest trace open from task to task. */
struct as_id_shares {
    const struct as_task *task;
    const struct as_observer *observer;
    struct as_reuse_profiler *profiler; /* NULL: with no trace, ids are spread evenly */

    struct as_index_cache feed;
    bool has_looked, has_trace;
    const struct as_feature *sampled; /* whose ids were read last */
    struct as_ids sample;
};

/* It borrows all three. The trace is opened when it is first needed. */
void as_id_shares_start(struct as_id_shares *shares, const struct as_task *task,
                        struct as_reuse_profiler *profiler, const struct as_observer *observer);
void as_id_shares_close(struct as_id_shares *shares);

struct as_block_shares {
    double *of_block; /* NULL if nothing speaks of skew */
    bool is_assumed;  /* from bins, so the hot rows may lie in another block */
};

/* For the blocks of as_row_block, in the pool. */
bool as_row_block_shares(struct as_id_shares *shares, size_t table, int blocks,
                         struct as_pool *pool, struct as_block_shares *out, struct as_error *err);

/* Sets or clears every shard's id_share, in a plan that has been validated. Only tables that are
 * cut into as_row_block's blocks get one. */
bool as_plan_set_id_shares(struct as_id_shares *shares, struct as_plan *plan, struct as_error *err);

#endif
