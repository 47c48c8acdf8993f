/* The storage estimator: how much device memory a plan needs.
 *
 * Under AS_MEMORY_WEIGHTS only the weights count, as in the papers. Under AS_MEMORY_TRAINING a
 * whole training step counts, which is an upper bound on both TorchRec's estimate and what our
 * trainer allocates for the tables. A device's total has two parts:
 *
 *     as_shard_memory        summed over its own shards
 *     as_plan_common_bytes   the same on every device: inputs, receive buffers, dense layers
 *
 * Byte counts are whole numbers held in doubles, which are exact up to any memory limit and cannot
 * overflow. */
#ifndef AS_SHARDING_PLAN_MEMORY_H
#define AS_SHARDING_PLAN_MEMORY_H

#include "sharding/plan/plan.h"

enum { AS_WEIGHTS, AS_STATE, AS_BUFFERS, AS_MEMORY_KINDS };

struct as_memory {
    double bytes[AS_MEMORY_KINDS]; /* on the device, where a cache counts as weights */
    double host_bytes;             /* the weights and state of the UVM kernels */
};

/* The bytes on the device. */
static inline double as_memory_total(struct as_memory memory)
{
    return memory.bytes[AS_WEIGHTS] + memory.bytes[AS_STATE] + memory.bytes[AS_BUFFERS];
}

/* What a shard takes on its own device. */
struct as_memory as_shard_memory(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard);

/* What every device needs for its all-to-alls with a shard, wherever the shard is placed. */
double as_shard_common_bytes(const struct as_task *task, const struct as_plan *plan,
                             const struct as_shard *shard);
/* What every device needs however the tables are sharded: input batches and dense layers. */
double as_task_common_bytes(const struct as_task *task, const struct as_plan *plan);
/* The sum of the two above, over all of a plan's shards. */
double as_plan_common_bytes(const struct as_task *task, const struct as_plan *plan);

/* One entry for each device, with the common bytes among its buffers. The caller frees it. */
struct as_memory *as_plan_memory(const struct as_plan *plan, const struct as_task *task,
                                 struct as_error *err);

/* The weights and the optimizer's state of one row, `cols` wide. */
double as_row_bytes(const struct as_table *table, int64_t cols);
/* The part of that which is state for each weight. A UVM kernel leaves it in host memory. */
double as_weight_state_bytes(const struct as_table *table, int64_t cols);

#endif
