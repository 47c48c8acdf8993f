/* A drill: one plan's whole sharded step, as one rank runs it. It is the rank's load with the
 * exchanges around it, and nothing where the rest of a model would be. */
#ifndef AS_SHARDING_MEASURE_DISTRIBUTED_STEP_H
#define AS_SHARDING_MEASURE_DISTRIBUTED_STEP_H

#include "sharding/alltoall/alltoall.h"
#include "sharding/measure/harness.h"

/* The samples that a rank is home to, for every feature of a task. */
struct as_local_batch {
    struct as_ids *features;
    float **id_weights;
    struct as_alltoall_feature *traffic;
    size_t nfeatures;
    int64_t samples, width;
    uint64_t fingerprint; /* of the whole batch, which all ranks must have alike */
    struct as_pool pool;
};

/* Free it after a failure too. The feed keeps no ids. */
bool as_local_batch_create(struct as_local_batch *home, struct as_index_cache *feed, const struct as_place *place,
                    struct as_error *err);
void as_local_batch_free(struct as_local_batch *home);

struct as_distributed_step {
    struct as_harness *rig;
    const struct as_local_batch *home;
    struct as_device_workload load;
    struct as_alltoall exchange;
    struct as_region_sizes need; /* the load's, and the exchange's behind it */
    struct as_matrix outputs, gradients;
    struct as_carver packing;
    struct as_pool pool;
};

/* Does not communicate. Free it after a failure too. */
bool as_distributed_step_create(struct as_distributed_step *drill, struct as_harness *rig, const struct as_plan *plan,
                     struct as_index_cache *feed, const struct as_local_batch *home, struct as_error *err);
void as_distributed_step_free(struct as_distributed_step *drill);

/* Makes the arena large enough for this need as well as *most, which then takes it in. All ranks
 * call it, and a failure is every rank's. */
bool as_distributed_step_reserve(const struct as_distributed_step *drill, struct as_region_sizes *most, struct as_error *err);

/* What a step took on this rank, in milliseconds. The three exchanges include their packing and
 * their waiting. */
enum as_step_part {
    AS_STEP_PART_TOTAL,
    AS_STEP_PART_COMPUTE,
    AS_STEP_PART_WAIT,
    AS_STEP_PART_IDS,
    AS_STEP_PART_POOLED,
    AS_STEP_PART_ALL_REDUCE,
    AS_STEP_PARTS
};

/* Moves in, flushes the cache, and times one step, which starts and ends with a barrier. With
 * `checks`, it also makes sure that the ids which arrive are the load's own. */
bool as_distributed_step_time(struct as_distributed_step *drill, bool checks, double ms[AS_STEP_PARTS], struct as_error *err);

#endif
