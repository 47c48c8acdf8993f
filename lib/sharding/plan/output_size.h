/* The size of a shard's forward output, which is also the size of its incoming gradient.
 *
 * Memory, communication, cost estimates and the all-to-all buffers all take the size from here. It
 * counts values and not bytes, since our kernels write fp32 while TorchRec's estimator assumes the
 * table's own dtype. */
#ifndef AS_SHARDING_PLAN_OUTPUT_SIZE_H
#define AS_SHARDING_PLAN_OUTPUT_SIZE_H

#include "sharding/plan/plan.h"

struct as_output_size {
    double vectors;          /* one per bag, even for a row-wise shard; unpooled, one per id */
    double nonempty_vectors; /* an upper bound on the mean number of non-empty bags */
    double values;           /* vectors x columns */
    /* The floats that a vector takes in our buffers. Each vector is 16-byte aligned, so that one
     * odd width does not prevent vector loads for the other shards. */
    int64_t padded_cols;
};

/* The output for `samples` samples, over all of the table's features. */
static inline struct as_output_size
as_shard_output_size(const struct as_task *task, const struct as_shard *shard, double samples)
{
    const struct as_table *table = &task->tables[shard->table];
    const int64_t cols = as_range_size(shard->cols);
    double vectors = samples * as_table_bags(table), nonempty_vectors = 0;
    for (const struct as_feature *f = table->features; f < table->features + table->nfeatures; f++)
        nonempty_vectors += samples * as_feature_bags(f) * AS_MIN(f->pooling_factor, 1);
    if (table->pooling == AS_UNPOOLED)
        vectors = nonempty_vectors =
            samples * as_table_pooling_factor(table) * as_shard_id_share(task, shard);
    return (struct as_output_size){
        .vectors = vectors,
        .nonempty_vectors = nonempty_vectors,
        .values = vectors * (double)cols,
        .padded_cols = AS_ROUND_UP(cols, 4),
    };
}

#endif
