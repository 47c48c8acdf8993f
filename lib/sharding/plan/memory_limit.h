/* Holding a plan to its devices' caps, and saying why it does not fit. */
#ifndef AS_SHARDING_PLAN_MEMORY_LIMIT_H
#define AS_SHARDING_PLAN_MEMORY_LIMIT_H

#include "sharding/plan/memory.h"

/* Counts memory by the plan's rule, and fails with AS_NO_FIT if a device is over its cap. A plan
 * with no caps passes. To recount for a real run, first set the tables' optimizer and precision,
 * and the plan's rule to AS_MEMORY_TRAINING. */
bool as_plan_check_memory(const struct as_plan *plan, const struct as_task *task,
                          struct as_error *err);

/* TorchRec's 15% of a device's memory, for activations, NCCL and the allocator's slack. */
int64_t as_default_reserve(int64_t memory);
/* Before training by a plan: takes the default reserve off its caps, unless it states one. */
bool as_plan_apply_default_reserve(struct as_plan *plan, struct as_error *err);

/* The device with the largest cap. */
int as_largest_device(const struct as_plan *plan);

/* Parts of messages, returned by value. */
struct as_phrase {
    char text[160];
};

/* A device's cap: "68 GiB (80 GiB less a reserve of 12 GiB)". */
struct as_phrase as_memory_limit_phrase(const struct as_plan *plan, int device);
/* " after a reserve of 96 GiB", over all devices; empty if they keep none. */
struct as_phrase as_reserve_phrase(const struct as_plan *plan);
/* "raise --max-memory to at least 1234B", so that the device's cap becomes `need`. */
struct as_phrase as_raise_memory_phrase(const struct as_plan *plan, int device, double need);

/* Fails with AS_NO_FIT if some device has no room even for what all of them need. */
bool as_check_common_memory(const struct as_plan *plan, double common_bytes, struct as_error *err);
/* Fails with AS_NO_FIT if `need`, over all devices, is more than their caps add up to. */
bool as_check_total_memory(const struct as_plan *plan, double need, struct as_error *err);

#endif
