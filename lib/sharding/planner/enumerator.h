/* The enumerator, which lists each table's sharding options with their perf and storage.
 *
 * A table is sharded exactly as TorchRec would shard it. It is first split into equal *blocks* of
 * columns. Each block is then split by rows over a *span* of consecutive devices, which is one
 * device, one host or the whole world. So an option has blocks x span shards, and the search places
 * whole blocks. An option stores totals and not a list of shards, which keeps planning fast. */
#ifndef AS_SHARDING_PLANNER_ENUMERATOR_H
#define AS_SHARDING_PLANNER_ENUMERATOR_H

#include "sharding/planner/search.h"

/* The perf and storage that a shard adds to its device. */
struct as_shard_cost {
    double ms, bytes; /* compute time and memory */
    double ids,
        values; /* bytes in the input and output collectives; the latter in either direction */
    double host_bytes;
};

struct as_sharding_option {
    enum as_sharding type;
    int exchange; /* numbers its collectives; see as_exchange_index */
    int blocks, span;
    struct as_kernel_config config;
    double common_bytes; /* buffers that it adds to every device */

    /* Shard i of a block costs base + id_shares[i] x per_share, or base if there are no shares. */
    const double *id_shares;
    struct as_shard_cost base, per_share;
    struct as_shard_cost largest, total; /* over all its shards */
};

struct as_option_list {
    struct as_sharding_option *items; /* the simplest first */
    size_t count;                     /* at least one */
    bool has_trial_replica;           /* items[count] is data_parallel, only for replicated_ms */
    int max_blocks;
};

struct as_search_space {
    const struct as_sharding_problem *problem;
    const struct as_plan *plan; /* gives the devices */
    struct as_option_list *tables;
    double common_bytes; /* on every device, whichever options are chosen */
    double min_bytes;    /* the least that all shards can take together */
    int max_shards;      /* of any option */
    bool has_choices;    /* some table has more than one option */

    /* For each collection: its whole tables are enumerated as column_wise with one block instead of
     * table_wise. They then share the split tables' all-to-all, whereas two sharding types would
     * run one each. */
    bool *whole_is_column_wise;
    struct as_enumerator *enumerator;
    struct as_mem_arena arena;
};

/* Each collection has its own collectives for each sharding type, except that all replicas share an
 * all-reduce. To bound its memory, the search treats the collections beyond a limit as one. */
enum { AS_MAX_SEARCHED_COLLECTIONS = 64 };
static inline int as_exchange_index(size_t collection, enum as_sharding type)
{
    const int searched = (int)AS_MIN(collection, AS_MAX_SEARCHED_COLLECTIONS - 1);
    return (type == AS_DATA_PARALLEL ? 0 : searched * AS_SHARDING_TYPES) + (int)type;
}

/* The plan must outlive the space, and its sharding types are used as scratch. Free the space after
 * a failure too. */
bool as_search_space_create(struct as_search_space *space,
                            const struct as_sharding_problem *problem, struct as_plan *plan,
                            struct as_error *err);
void as_search_space_free(struct as_search_space *space);

/* Lists every table's options. Fails with AS_NO_FIT if a table has none whose shards fit on a
 * device, or if the tables need more than all devices hold. */
bool as_search_space_enumerate(struct as_search_space *space, struct as_error *err);

/* Finds only a table's simplest option that fits under a kernel, assuming evenly spread ids. The
 * option has no blocks if there is none. */
bool as_simplest_option(struct as_search_space *space, size_t table, struct as_kernel_config config,
                        struct as_sharding_option *option, struct as_error *err);

/* Shard `i` of a block whose span starts at device `first`. */
struct as_shard as_option_shard(const struct as_task *task, size_t table,
                                const struct as_sharding_option *option, int block, int first,
                                int i);

static inline struct as_shard_cost as_option_cost(const struct as_sharding_option *option, int i)
{
    struct as_shard_cost cost = option->base;
    if (option->id_shares) {
        const double share = option->id_shares[i];
        cost.ms += share * option->per_share.ms;
        /* Whole bytes keep the sums exact. */
        cost.bytes += (double)(int64_t)(share * option->per_share.bytes);
        cost.ids += share * option->per_share.ids;
        cost.values += share * option->per_share.values;
    }
    return cost;
}

static inline int as_option_shards(const struct as_sharding_option *option)
{
    return option->blocks * option->span;
}

#endif
