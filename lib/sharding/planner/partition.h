/* A partition: each table's sharding option, and the devices that its blocks lie on. */
#ifndef AS_SHARDING_PLANNER_PARTITION_H
#define AS_SHARDING_PLANNER_PARTITION_H

#include "sharding/planner/critical_path.h"

#define AS_UNPLACED (-1)

struct as_table_placement {
    const struct as_sharding_option *option;
    int *devices; /* the first of each block's span */
};

/* The less excess the better, and then the lower the score. */
struct as_plan_rating {
    double excess; /* bytes over the caps and over the budget of moves */
    double score;  /* the step, with a price on every cut and on every byte moved */
};

static inline bool as_rating_beats(struct as_plan_rating a, struct as_plan_rating b, double margin)
{
    return a.excess != b.excess ? a.excess < b.excess : a.score < b.score * (1 - margin);
}

/* A copy to come back to. */
struct as_partition_snapshot {
    struct as_table_placement *tables;
    struct as_plan_rating outcome;
};

struct as_partition {
    const struct as_search_space *space;
    const struct as_sharding_problem *problem;
    struct as_table_placement *tables;
    struct as_critical_path path;
    struct as_column_block {
        uint32_t table;
        int block;
        double weight;
    } * blocks; /* room for ordering all that there can be */

    double cut_price; /* as a share of the step */
    int64_t steps;    /* the work so far, counted in moves tried */
};

bool as_partition_create(struct as_partition *partition, const struct as_search_space *space,
                         struct as_pool *pool, struct as_error *err);
/* It starts with an infinite excess, so that any outcome beats it. */
bool as_partition_snapshot_create(struct as_partition_snapshot *snapshot, const struct as_search_space *space,
                        struct as_pool *pool, struct as_error *err);

void as_partition_save(const struct as_partition *partition, struct as_partition_snapshot *snapshot);
void as_partition_restore(struct as_partition *partition, const struct as_partition_snapshot *snapshot);
/* Adds up the critical path again, as after a change of the devices' offsets. */
void as_partition_recompute(struct as_partition *partition);

/* as_critical_path_update, with its work counted among the steps. */
static inline void as_partition_update(struct as_partition *partition)
{
    enum { SCANNED_PER_STEP = 64 };
    as_critical_path_update(&partition->path);
    partition->steps += partition->path.scanned / SCANNED_PER_STEP;
    partition->path.scanned %= SCANNED_PER_STEP;
}

struct as_plan_rating as_partition_rating(const struct as_partition *partition);
/* A step, made worse by the bytes that reaching it would move. */
double as_add_migration_penalty(const struct as_search_space *space, double step_ms, double moved_bytes);

/* Starts afresh with an option for each table: the heaviest block first, each where it adds least.
 * When replanning, a block first goes where most of it already lies. */
void as_partition_greedily(struct as_partition *partition,
                           const struct as_sharding_option *const *options);

/* Where a block adds least to the stages, whose loads are expected to reach `targets`, or else
 * their present maxima. It tries `count` places, in a ring from the one that holds device `first`.
 */
int as_best_device(struct as_partition *partition, size_t table, int block, const double *targets,
                  int first, int count);
/* Whether a block may start at this device, given the table's pin and its other blocks. */
bool as_can_place(const struct as_partition *partition, size_t table, int block, int first);

/* Adds a block to the critical path at its present place, or with -1 takes it off. */
void as_partition_add(struct as_partition *partition, size_t table, int block, int sign);
/* The bytes that a block would have to fetch there; 0 unless replanning. */
double as_block_moved_bytes(const struct as_partition *partition, size_t table, int block,
                            int first);
/* When replanning, the place that holds most of a block; else AS_UNPLACED. */
int as_previous_device(const struct as_partition *partition, size_t table, int block);

/* Replaces the plan's shards. */
bool as_partition_to_plan(const struct as_partition *partition, struct as_plan *plan,
                        struct as_error *err);

#endif
