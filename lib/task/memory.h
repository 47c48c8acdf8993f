/* The memory that a plan is charged for. A task that states no optimizer counts weights alone, as
 * AutoShard does. Bytes are whole numbers held in doubles: exact up to any cap, and never
 * overflowing. */
#ifndef AS_TASK_MEMORY_H
#define AS_TASK_MEMORY_H

#include "task/plan.h"

enum { AS_WEIGHTS, AS_STATE, AS_BUFFERS, AS_MEMORY_KINDS };

struct as_memory {
    double bytes[AS_MEMORY_KINDS];
};

static inline double as_memory_total(struct as_memory memory)
{
    return memory.bytes[AS_WEIGHTS] + memory.bytes[AS_STATE] + memory.bytes[AS_BUFFERS];
}

struct as_memory as_shard_memory(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard);

/* One entry for each device, for the caller to free. */
struct as_memory *as_plan_memory(const struct as_plan *plan, const struct as_task *task,
                                 struct as_error *err);

/* The weights and the optimizer's state of one row, `cols` wide. */
double as_row_bytes(const struct as_table *table, int64_t cols);

#endif
