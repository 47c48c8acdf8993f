/* How much a shard's forward pass puts out. The gradient that comes back is the same size.
 *
 * Memory, communication, costs and the all-to-all's buffers all take the size from here. Values are
 * counted and not bytes, since our kernels write fp32 and TorchRec's estimator assumes the table's
 * own precision. */
#ifndef AS_SHARDING_PLAN_OUTPUT_SIZE_H
#define AS_SHARDING_PLAN_OUTPUT_SIZE_H

#include "sharding/plan/plan.h"

struct as_output_size {
    double vectors;          /* one for each bag; a row block, too, pools every bag */
    double nonempty_vectors; /* the most, on average, that can come from a bag with an id */
    double values;           /* vectors x columns */
    /* The floats that a vector takes in our buffers. Each starts on 16 bytes, so that an odd width
     * costs the others no vector loads. */
    int64_t padded_cols;
};

/* For that many samples, over all of the table's features. */
static inline struct as_output_size
as_shard_output_size(const struct as_task *task, const struct as_shard *shard, double samples)
{
    const struct as_table *table = &task->tables[shard->table];
    const int64_t cols = as_range_size(shard->cols);
    const double vectors = samples * (double)table->nfeatures;
    double nonempty_per_sample = 0;
    for (size_t f = 0; f < table->nfeatures; f++)
        nonempty_per_sample += AS_MIN(table->features[f].pooling_factor, 1);
    return (struct as_output_size){
        .vectors = vectors,
        .nonempty_vectors = samples * nonempty_per_sample,
        .values = vectors * (double)cols,
        .padded_cols = AS_ROUND_UP(cols, 4),
    };
}

#endif
