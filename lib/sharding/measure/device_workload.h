/* A load: one device's shards, as calls of the embedding kernels. */
#ifndef AS_SHARDING_MEASURE_DEVICE_WORKLOAD_H
#define AS_SHARDING_MEASURE_DEVICE_WORKLOAD_H

#include "sharding/dataset/index_cache.h"
#include "sharding/measure/device_arena.h"

/* Most shards are updated inside their backward pass. Replicas cannot be: their gradient is dense,
 * as an all-reduce needs it, and then every row is updated. */
enum { AS_KERNEL_CALL_FUSED, AS_KERNEL_CALL_REPLICAS, AS_KERNEL_CALLS };

struct as_kernel_call {
    struct as_bag_table *tables;
    struct as_bag_lookup *lookups;
    struct as_lookup_input {
        const struct as_shard *shard;
        size_t feature;
        const struct as_ids *ids; /* the feed's own, or `piece` */
        struct as_ids piece;
    } * inputs; /* one for each lookup */
    size_t ntables, nlookups;
    int64_t samples, width; /* of the output */
    void *scratch;
    struct as_bound *bound;
};

struct as_device_workload {
    const struct as_task *task;
    const struct as_plan *plan;
    struct as_kernel_call calls[AS_KERNEL_CALLS];
    struct as_region_sizes need;
    struct as_pool pool;
};

/* `shards` are one device's. Fails with AS_TOO_LARGE if the arena could not hold them, if possible
 * before any ids are made. The load borrows everything. Free it after a failure too. */
bool as_device_workload_create(struct as_device_workload *load, const struct as_plan *plan,
                    const struct as_shard *const *shards, size_t count, struct as_index_cache *feed,
                    const struct as_device_arena *arena, struct as_error *err);
void as_device_workload_free(struct as_device_workload *load);

/* Whether none of its shards has a column. */
bool as_device_workload_is_empty(const struct as_device_workload *load);

/* Points the calls into the arena, at pieces that do not overlap, and copies the ids there. */
bool as_device_workload_upload(struct as_device_workload *load, struct as_device_arena *arena, struct as_error *err);

/* A step in its parts, for a load that has moved in. Backward updates all but the replicas. Always
 * unbind; if all was `ok` so far, that also waits for the kernels and reports their faults. */
bool as_device_workload_bind(struct as_device_workload *load, struct as_backend *backend, struct as_error *err);
bool as_device_workload_forward(const struct as_device_workload *load, struct as_error *err);
bool as_device_workload_backward(const struct as_device_workload *load, struct as_error *err);
bool as_device_workload_update_replicas(const struct as_device_workload *load, struct as_error *err);
bool as_device_workload_unbind(struct as_device_workload *load, bool ok, struct as_error *err);

/* Moves in, flushes the cache, and times one step: forward, backward and update. */
bool as_device_workload_time(struct as_device_workload *load, struct as_device_arena *arena, double *ms, struct as_error *err);

#endif
