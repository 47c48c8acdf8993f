/* A partition: each table's sharding option, and the devices that its column blocks are on. */
#ifndef AS_SHARDING_PLANNER_PARTITION_H
#define AS_SHARDING_PLANNER_PARTITION_H

#include "sharding/planner/critical_path.h"

#define AS_UNPLACED (-1)

struct as_table_placement {
    const struct as_sharding_option *option;
    int *devices; /* for each block, the first device of its span */
};

/* Ratings compare by excess first and then by score. Lower is better. */
struct as_plan_rating {
    double excess; /* bytes over the memory limits and over --max-move */
    double score;  /* the step time, with penalties for splits and for moved bytes */
};
#define AS_WORST_RATING ((struct as_plan_rating){.excess = INFINITY, .score = INFINITY})

static inline bool as_rating_beats(struct as_plan_rating a, struct as_plan_rating b, double margin)
{
    return a.excess != b.excess ? a.excess < b.excess : a.score < b.score * (1 - margin);
}

/* A saved partition. */
struct as_partition_snapshot {
    struct as_table_placement *tables;
    struct as_plan_rating rating;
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
    } * blocks; /* the partitioner's scratch, with space for any proposal */

    double split_penalty; /* for each split, as a fraction of the step time */
    int64_t steps;        /* the work so far, counted in moves tried */
};

bool as_partition_create(struct as_partition *partition, const struct as_search_space *space,
                         struct as_mem_arena *arena, struct as_error *err);
/* A new snapshot has the worst rating, so that any partition beats it. */
bool as_partition_snapshot_create(struct as_partition_snapshot *snapshot,
                                  const struct as_search_space *space, struct as_mem_arena *arena,
                                  struct as_error *err);

void as_partition_save(const struct as_partition *partition,
                       struct as_partition_snapshot *snapshot);
void as_partition_restore(struct as_partition *partition,
                          const struct as_partition_snapshot *snapshot);
/* Recomputes the critical path from scratch, for example after the devices' offsets change. */
void as_partition_recompute(struct as_partition *partition);

/* Calls as_critical_path_update, and counts its work as steps. */
static inline void as_partition_update(struct as_partition *partition)
{
    enum { SCANNED_PER_STEP = 64 };
    as_critical_path_update(&partition->path);
    partition->steps += partition->path.scanned / SCANNED_PER_STEP;
    partition->path.scanned %= SCANNED_PER_STEP;
}

struct as_plan_rating as_partition_rating(const struct as_partition *partition);
/* A step time, increased by a penalty for the bytes that replanning would move. */
double as_add_migration_penalty(const struct as_search_space *space, double step_ms,
                                double moved_bytes);

/* Whether a block may start at this device, given the table's pin and its other blocks. */
bool as_can_place(const struct as_partition *partition, size_t table, int block, int first);

/* Adds a block to the critical path on its current devices, or removes it if `sign` is -1. */
void as_partition_add(struct as_partition *partition, size_t table, int block, int sign);
/* The bytes that would move if the block started at device `first`; 0 unless replanning. */
double as_block_moved_bytes(const struct as_partition *partition, size_t table, int block,
                            int first);
/* When replanning, the first device of the span that already holds most of a block. Otherwise
 * AS_UNPLACED. */
int as_previous_device(const struct as_partition *partition, size_t table, int block);

/* Replaces the plan's shards. */
bool as_partition_to_plan(const struct as_partition *partition, struct as_plan *plan,
                          struct as_error *err);

#endif
