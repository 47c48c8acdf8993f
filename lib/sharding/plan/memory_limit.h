/* Checks a plan against its devices' memory limits, and explains why it does not fit. */
#ifndef AS_SHARDING_PLAN_MEMORY_LIMIT_H
#define AS_SHARDING_PLAN_MEMORY_LIMIT_H

#include "sharding/plan/memory.h"

/* Counts memory by the plan's memory rule, and fails with AS_NO_FIT if a device is over its limit.
 * A plan with no limits passes. To check a plan for a real run, see recount.h. */
bool as_plan_check_memory(const struct as_plan *plan, const struct as_task *task,
                          struct as_error *err);

/* 15% of a device's memory, as in TorchRec, for activations, NCCL and allocator fragmentation. */
int64_t as_default_reserve(int64_t memory);
/* Before training with a plan that has no reserve, subtracts the default one from its limits. */
bool as_plan_apply_default_reserve(struct as_plan *plan, struct as_error *err);

/* The device with the largest memory limit. */
int as_largest_device(const struct as_plan *plan);

/* Parts of messages, returned by value. */
struct as_phrase {
    char text[160];
};

/* A device's memory limit: "68 GiB (80 GiB less a reserve of 12 GiB)". */
struct as_phrase as_memory_limit_phrase(const struct as_plan *plan, int device);
/* " after a reserve of 96 GiB", over all devices; empty if they keep none. */
struct as_phrase as_reserve_phrase(const struct as_plan *plan);
/* "raise --max-memory to at least 1234B", so that the device's limit reaches `need`. */
struct as_phrase as_raise_memory_phrase(const struct as_plan *plan, int device, double need);

/* Fails with AS_NO_FIT if some device cannot even hold the buffers that every device needs. */
bool as_check_common_memory(const struct as_plan *plan, double common_bytes, struct as_error *err);
/* Fails with AS_NO_FIT if `need` exceeds the sum of all devices' limits. */
bool as_check_total_memory(const struct as_plan *plan, double need, struct as_error *err);

#endif
