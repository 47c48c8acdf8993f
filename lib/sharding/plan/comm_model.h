/* Modelled communication, as TorchRec runs it. Each sharding type in a plan has collectives of its
 * own, one after another:
 *
 *     ids        two all-to-alls: the bags' lengths, and then their ids
 *     forward    an all-to-all of the pooled outputs, or a reduce-scatter of row blocks' sums
 *     backward   the same for the gradients, reversed; or the replicas' all-reduce
 *
 * All ranks wait for a collective, so it takes the time of the rank with the largest buffer. Every
 * rank holds an equal share of the batch, and nothing overlaps with compute. */
#ifndef AS_SHARDING_PLAN_COMM_MODEL_H
#define AS_SHARDING_PLAN_COMM_MODEL_H

#include "sharding/plan/plan.h"

enum as_comm_phase { AS_PHASE_IDS, AS_PHASE_FORWARD, AS_PHASE_BACKWARD, AS_COMM_PHASES };
extern const char *const as_comm_phase_names[];

/* The bytes that a shard adds to its rank's buffers, over the whole batch. */
struct as_payload {
    double ids;    /* with their lengths and weights */
    double values; /* in each direction; for a replica, its gradient */
};

/* A way to price communication. Ours is as_default_comm_model; an estimator may have its own. */
struct as_comm_model {
    struct as_payload (*payload)(const struct as_task *, const struct as_plan *,
                                 const struct as_shard *);
    /* A type's phase, when the largest buffer has `bytes`. It never falls as they grow. */
    double (*phase_ms)(const struct as_comm_model *, const struct as_plan *, enum as_sharding,
                       enum as_comm_phase, double bytes);
    double memory_bytes_per_second; /* for a model that charges for copies */
};

extern const struct as_comm_model as_default_comm_model;

/* One collective over all of a plan's devices, on a buffer of `bytes` at each rank. The links
 * inside and between hosts work at once, so the slower of the two counts. */
double as_collective_ms(const struct as_plan *plan, enum as_collective collective, double bytes);

/* What a type's phase runs, in words: "all-to-all". */
const char *as_collective_name(const struct as_plan *plan, enum as_sharding type,
                               enum as_comm_phase phase);

struct as_comm_estimate {
    struct as_phase_time {
        double ms;    /* 0 if the plan has no such phase */
        double bytes; /* of the largest buffer */
        int device;   /* that has it */
    } phases[AS_COMM_PHASES][AS_SHARDING_TYPES];
    double total_ms;
};

/* All zero if the plan's topology has no links. */
bool as_estimate_comm(const struct as_comm_model *model, const struct as_task *task,
                      const struct as_plan *plan, struct as_comm_estimate *times,
                      struct as_error *err);

#endif
