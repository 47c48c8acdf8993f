/* A drill: one plan's whole sharded step, as one rank runs it. It is the rank's load with the
 * exchanges around it, and nothing where the rest of a model would be. */
#ifndef AS_SHARDING_MEASURE_DRILL_H
#define AS_SHARDING_MEASURE_DRILL_H

#include "sharding/alltoall/exchange.h"
#include "sharding/measure/rig.h"

/* The samples that a rank is home to, for every feature of a task. */
struct as_home {
    struct as_ids *features;
    float **id_weights;
    struct as_traffic *traffic;
    size_t nfeatures;
    int64_t samples, width;
    uint64_t fingerprint; /* of the whole batch, which all ranks must have alike */
    struct as_pool pool;
};

/* Free it after a failure too. The feed keeps no ids. */
bool as_home_create(struct as_home *home, struct as_index_cache *feed, const struct as_place *place,
                    struct as_error *err);
void as_home_free(struct as_home *home);

struct as_drill {
    struct as_rig *rig;
    const struct as_home *home;
    struct as_load load;
    struct as_exchange exchange;
    struct as_need need; /* the load's, and the exchange's behind it */
    struct as_matrix outputs, gradients;
    struct as_carver packing;
    struct as_pool pool;
};

/* Does not communicate. Free it after a failure too. */
bool as_drill_create(struct as_drill *drill, struct as_rig *rig, const struct as_plan *plan,
                     struct as_index_cache *feed, const struct as_home *home, struct as_error *err);
void as_drill_free(struct as_drill *drill);

/* Makes the arena large enough for this need as well as *most, which then takes it in. All ranks
 * call it, and a failure is every rank's. */
bool as_drill_reserve(const struct as_drill *drill, struct as_need *most, struct as_error *err);

/* What a step took on this rank, in milliseconds. The three exchanges include their packing and
 * their waiting. */
enum as_part {
    AS_PART_STEP,
    AS_PART_COMPUTE,
    AS_PART_WAITING,
    AS_PART_IDS,
    AS_PART_VALUES,
    AS_PART_REPLICAS,
    AS_PARTS
};

/* Moves in, flushes the cache, and times one step, which starts and ends with a barrier. With
 * `checks`, it also makes sure that the ids which arrive are the load's own. */
bool as_drill_time(struct as_drill *drill, bool checks, double ms[AS_PARTS], struct as_error *err);

#endif
