/* The critical path of a partition, kept up to date as shards come and go.
 *
 * A step is a sum over stages, and a stage takes the time of its most loaded device. The stages are
 * the compute, and for each sharding type its ids and its values. A change is tried like this:
 *
 *     as_critical_path_add(path, type, device, cost, +1 or -1);     any number of times
 *     as_critical_path_update(path);                                path->now is true again
 *     as_critical_path_commit(path) or as_critical_path_undo(path);
 *
 * That takes constant time, unless a stage's most loaded device has lost load.
 *
 * The maximum alone would show a search no gain until the last of several equally loaded devices is
 * relieved. So each stage also keeps the 16th-power mean of its loads, which falls whenever a load
 * near the top does. */
#ifndef AS_SHARDING_PLANNER_CRITICAL_PATH_H
#define AS_SHARDING_PLANNER_CRITICAL_PATH_H

#include "sharding/planner/enumerator.h"

enum { AS_COMPUTE_STAGE, AS_STAGES = 1 + 2 * AS_SHARDING_TYPES };

static inline int as_ids_stage(enum as_sharding type)
{
    return 1 + 2 * (uint8_t)type;
}

static inline int as_values_stage(enum as_sharding type)
{
    return as_ids_stage(type) + 1;
}

struct as_stage_summary {
    double max, power_sum;
    double ms, priced_max; /* the stage's time, and the max that this is for */
    double imbalance_ms;   /* the part of it that lies above the power mean */
    int argmax, shards;
    bool is_stale; /* the max may have fallen */
};

struct as_path_stage {
    double *loads;      /* for each device: milliseconds of compute, or bytes of payload */
    double ms_per_unit; /* of a large load */
    struct as_stage_summary now, before;
};

struct as_path_totals {
    double step_ms, imbalance_ms;
    double excess_bytes; /* over the caps */
    int64_t shards;

    /* The caller adds to these. */
    double common_bytes; /* on every device */
    double moved_bytes;  /* by replanning */
    int64_t cuts;
};

struct as_path_device {
    double speed, slowness; /* the second is 1 / speed */
    double capacity, bytes;
    double offset_ms; /* that its compute has over the sum of its shards; the caller's to change */
};

struct as_critical_path {
    const struct as_search_space *space;
    int ndevices;
    struct as_path_device *devices;
    double speeds, fastest, mean_capacity;

    struct as_path_stage stages[AS_STAGES];
    struct as_path_totals now, before;

    int64_t
        scanned; /* devices that it has passed over; the caller counts that work, and resets it */
    unsigned touched; /* a bit for each stage that the present change has touched */
    struct as_undo_entry {
        double *where, value;
    } * undo_log;
    size_t logged;
};

/* A change may take one table's shards away and bring them anew, or move this many blocks. */
enum { AS_MAX_CHANGED_BLOCKS = 12 };

bool as_critical_path_create(struct as_critical_path *path, const struct as_search_space *space,
                    struct as_pool *pool, struct as_error *err);
/* Leaves no shards, and the devices' offsets. */
void as_critical_path_clear(struct as_critical_path *path);

void as_critical_path_add(struct as_critical_path *path, enum as_sharding type, int device,
                 struct as_shard_cost cost, int sign);
/* Moves a load from one device to another, where it may be the difference of two shards. */
void as_critical_path_transfer(struct as_critical_path *path, enum as_sharding type, int from, int to,
                      struct as_shard_cost cost);
void as_critical_path_update(struct as_critical_path *path);
void as_critical_path_commit(struct as_critical_path *path);
void as_critical_path_undo(struct as_critical_path *path);

/* A stage's time, if its most loaded device has `load`. */
double as_stage_ms(const struct as_critical_path *path, int stage, double load);

/* A cost with its payloads in milliseconds, at the links' full rates. */
static inline struct as_shard_cost as_cost_in_ms(const struct as_critical_path *path,
                                                 enum as_sharding type, struct as_shard_cost cost)
{
    cost.ids *= path->stages[as_ids_stage(type)].ms_per_unit;
    cost.values *= path->stages[as_values_stage(type)].ms_per_unit;
    return cost;
}

/* What an option adds to the step, if all loads are spread evenly. */
static inline double as_balanced_ms(const struct as_critical_path *path,
                                const struct as_sharding_option *option)
{
    const struct as_shard_cost total = as_cost_in_ms(path, option->type, option->total);
    return total.ms / path->speeds + (total.ids + total.values) / path->ndevices;
}

#endif
