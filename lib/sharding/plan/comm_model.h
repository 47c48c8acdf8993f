/* Estimates the time of a plan's collectives, as TorchRec runs them. Each sharding type in the plan
 * runs its own collectives, one after another:
 *
 *     ids        input_dist: two all-to-alls, of the lengths and then of the indices
 *     forward    output_dist: an all-to-all of the pooled embeddings, or a reduce-scatter of
 *                the row-wise shards' partial sums
 *     backward   the reverse collective for the gradients, or the replicas' all-reduce
 *
 * All ranks wait for a collective, so the rank with the largest buffer sets its time. Every rank
 * has an equal local batch, and nothing overlaps with compute. */
#ifndef AS_SHARDING_PLAN_COMM_MODEL_H
#define AS_SHARDING_PLAN_COMM_MODEL_H

#include "sharding/plan/plan.h"

enum as_comm_phase { AS_PHASE_IDS, AS_PHASE_FORWARD, AS_PHASE_BACKWARD, AS_COMM_PHASES };
extern const char *const as_comm_phase_names[];

/* The bytes that a shard adds to its rank's buffers, over the whole batch. */
struct as_payload {
    double ids;    /* indices, lengths and per-sample weights */
    double values; /* pooled embeddings, in each direction; for a replica, its gradient */
};

/* A communication cost model. Ours is as_default_comm_model; an estimator may have its own. */
struct as_comm_model {
    struct as_payload (*payload)(const struct as_task *, const struct as_plan *,
                                 const struct as_shard *);
    /* The time of a phase whose largest buffer has `bytes`. It must not decrease with bytes. */
    double (*phase_ms)(const struct as_comm_model *, const struct as_plan *, enum as_sharding,
                       enum as_comm_phase, double bytes);
    double memory_bytes_per_second; /* for a model that charges for copies */
};

extern const struct as_comm_model as_default_comm_model;

/* The time of one collective over all of a plan's devices, with `bytes` on each rank. Intra-host
 * and inter-host links transfer concurrently, so the slower of the two counts. */
double as_collective_ms(const struct as_plan *plan, enum as_collective collective, double bytes);

/* The name of the collective that a sharding type runs in a phase, such as "all-to-all". */
const char *as_collective_name(const struct as_plan *plan, enum as_sharding type,
                               enum as_comm_phase phase);

struct as_comm_estimate {
    struct as_phase_time {
        double ms;    /* 0 if the plan has no such phase */
        double bytes; /* of the largest buffer */
        int device;   /* the device with that buffer */
    } phases[AS_COMM_PHASES][AS_SHARDING_TYPES];
    double total_ms;
};

/* All zero if the plan's topology has no links. */
bool as_estimate_comm(const struct as_comm_model *model, const struct as_task *task,
                      const struct as_plan *plan, struct as_comm_estimate *times,
                      struct as_error *err);

#endif
