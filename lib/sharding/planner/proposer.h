/* The proposer, which chooses one sharding option per table for the partitioner to place.
 *
 * Each sharding type in a plan runs its own collectives. A type therefore pays off only if enough
 * tables use it, which no change to a single table would discover. So there is a proposal for every
 * subset of the types, under several limits on a shard's load. Each table takes its cheapest option
 * within those limits. */
#ifndef AS_SHARDING_PLANNER_PROPOSER_H
#define AS_SHARDING_PLANNER_PROPOSER_H

#include "core/random.h"
#include "sharding/planner/critical_path.h"

struct as_proposal {
    unsigned types;   /* the types that a table uses if it can */
    double max_load;  /* of a shard, as a multiple of a device's mean load */
    double max_bytes; /* of a shard */
    double bound_ms;  /* its step time if its shards were perfectly balanced */
    uint64_t hash;    /* of its options */
};

struct as_proposer {
    const struct as_critical_path *path;
    const struct as_sharding_option **options; /* the current proposal: one for each table */
    double type_weights[AS_SHARDING_TYPES];    /* factors on each type's cost while choosing */
    double excess_weight;                      /* the factor on a shard's time over its limit */
    struct as_proposal *proposals;
    size_t count;
    /* The lowest bound of any proposal. It ignores the largest shards if tables have other options,
     * since those could split them. */
    double min_bound_ms;
};

bool as_proposer_create(struct as_proposer *proposer, const struct as_critical_path *path,
                        struct as_mem_arena *arena, struct as_error *err);

/* Lists the distinct proposals under one limit on a shard's memory, the lowest bound first. */
void as_propose(struct as_proposer *proposer, double max_bytes);
/* Sets proposer->options to those of a proposal. */
void as_proposal_choose(struct as_proposer *proposer, const struct as_proposal *proposal);

/* Sets proposer->options to a random perturbation of one of the best proposals. The bound cannot
 * know how far a stage's maximum will be above its mean, so each type's cost is scaled at
 * random. */
void as_proposal_perturb(struct as_proposer *proposer, struct as_random *random);

/* Returns the step time of `options` under perfect balance, and sets each stage's balanced_load:
 * the mean over the devices, but at least the largest shard's. Compute time is first multiplied by
 * `compute_scale`. */
double as_balanced_step_ms(const struct as_critical_path *path,
                           const struct as_sharding_option *const *options, double compute_scale);

#endif
