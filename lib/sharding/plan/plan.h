/* A plan: which rectangle of which table lies on which device. */
#ifndef AS_SHARDING_PLAN_PLAN_H
#define AS_SHARDING_PLAN_PLAN_H

#include "cluster/topology.h"
#include "core/range.h"
#include "core/record.h"
#include "sharding/plan/task.h"

struct as_shard {
    size_t table; /* a position in the task */
    int device;
    struct as_range rows, cols;
    /* Of the table's ids, that fall in its rows. 0 if they are as popular as the table's others. */
    double id_share;
};

#define AS_MIN_ID_SHARE 1e-6 /* stands for none, since 0 is not stated */

/* What counts against a cap; see task/memory.h. */
enum as_memory_rule { AS_MEMORY_WEIGHTS, AS_MEMORY_TRAINING, AS_MEMORY_RULES };
extern const char *const as_memory_rule_names[];

/* In TorchRec's words: a device's own memory, even if it is a CPU, and its share of the host's.
 * Both compute kernels use HBM alone, so DDR has no cap and records state none. */
enum as_memory_tier { AS_HBM, AS_DDR, AS_MEMORY_TIERS };

/* TorchRec's name for what trains a shard. A fused kernel updates the rows in its backward pass. A
 * dense one returns a gradient for every row, and leaves the update to the dense optimizer. */
enum as_compute_kernel { AS_KERNEL_FUSED, AS_KERNEL_DENSE };
extern const char *const as_compute_kernel_names[];

struct as_plan {
    const char *alg, *label; /* either may be NULL in a plan written by hand */
    double seconds;          /* spent planning; negative if unknown */
    int ndevices;
    struct as_topology topology;
    const char *hardware; /* the preset that was asked for; or NULL */
    enum as_memory_rule memory_rule;
    int64_t *capacity[AS_MEMORY_TIERS]; /* bytes for each device, or NULL for no cap */
    int64_t *reserve;                   /* HBM that each keeps free beyond its cap; or NULL */
    enum as_sharding *sharding;         /* for each table */
    struct as_shard *shards;            /* in the order of their tables */
    size_t nshards;
    const struct as_text *notes; /* further members to write with it; or NULL */
    struct as_pool pool;
};

/* Starts a plan with every table whole on device 0: shard t is table t, and an algorithm sets its
 * device. `capacity` is of HBM, and 0 is no cap. The memory rule is for training if the task states
 * an optimizer. Free a plan after a failure too. */
bool as_plan_table_wise(struct as_plan *plan, const struct as_task *task, int ndevices,
                        int64_t capacity, struct as_error *err);
/* The same, on another plan's devices and under its memory rule. It borrows from that plan. */
bool as_plan_table_wise_like(struct as_plan *plan, const struct as_task *task,
                             const struct as_plan *other, struct as_error *err);
void as_plan_free(struct as_plan *plan);

/* Checks that the shards cover each table exactly once, or replicate it on every device, and that
 * no device's weights pass its cap; task/capacity.h has the full check. Sorts the shards, and
 * corrects a sharding type that they contradict. */
bool as_plan_validate(struct as_plan *plan, const struct as_task *task, struct as_error *err);

/* To run, a plan needs a rank for each device. */
bool as_plan_check_ranks(const struct as_plan *plan, int ranks, struct as_error *err);

static inline int as_plan_devices_per_host(const struct as_plan *plan)
{
    return (int)AS_MIN(plan->topology.devices_per_host, plan->ndevices);
}

/* TorchRec fuses no optimizer into a replica, whose gradient must be all-reduced first. */
static inline enum as_compute_kernel as_shard_kernel(const struct as_plan *plan,
                                                     const struct as_shard *shard)
{
    return plan->sharding[shard->table] == AS_DATA_PARALLEL ? AS_KERNEL_DENSE : AS_KERNEL_FUSED;
}

/* The share of its table's ids that a shard looks up. */
double as_shard_id_share(const struct as_task *task, const struct as_shard *shard);

/* The samples that a shard serves: a replica's share of the batch, or else all of it. */
struct as_range as_shard_samples(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard);

/* TorchRec's blocks of rows: all as large as the first, until the rows run out. */
struct as_range as_row_block(int64_t rows, int blocks, int block);
/* One table's shards, in a plan whose shards are in the order of their tables. */
const struct as_shard *as_plan_shards_of(const struct as_plan *plan, size_t table, size_t *count);

/* Reads and validates a record's "plan". The plan borrows nothing from the record. */
bool as_plan_read(struct as_plan *plan, const struct as_task *task, const cJSON *record,
                  struct as_error *err);
/* Writes the plan as a JSON object, with all that is derived from it. */
bool as_plan_emit(const struct as_plan *plan, const struct as_task *task, struct as_text *out,
                  struct as_error *err);
/* As members of an object. */
void as_shard_emit(const struct as_shard *shard, struct as_text *out);
/* Corrects the derived fields that an edit has left stale in the record that the plan came from. */
bool as_plan_refresh(const struct as_plan *plan, const struct as_task *task,
                     struct as_record *record, struct as_error *err);

#endif
