/* Proposals: a sharding option for every table, from which to start partitioning.
 *
 * Each sharding type in a plan costs collectives of its own, so a type pays only if enough tables
 * take it, and no change to one table would find that out. So there is a proposal for every set of
 * types, under several limits on a shard's size. Each table takes its cheapest option within them.
 */
#ifndef AS_SHARDING_PLANNER_PROPOSER_H
#define AS_SHARDING_PLANNER_PROPOSER_H

#include "core/random.h"
#include "sharding/planner/critical_path.h"

struct as_proposal {
    unsigned types;    /* that a table must keep to, if it can */
    double most_load;  /* of a shard, as a multiple of a device's mean load */
    double most_bytes; /* of a shard */
    double bound_ms;   /* its step if its shards could be spread evenly */
    uint64_t hash;     /* of its options */
};

struct as_proposer {
    const struct as_critical_path *path;
    const struct as_sharding_option **options; /* for each table, of the latest proposal */
    double type_weights[AS_SHARDING_TYPES];    /* on each type's cost, while choosing */
    double excess_weight;                      /* and on a shard's time over its limit */
    struct as_proposal *proposals;
    size_t count;
    /* Their lowest bound. It leaves out the largest shards, if other options could cut them. */
    double floor_ms;
};

bool as_proposer_create(struct as_proposer *proposer, const struct as_critical_path *path,
                        struct as_pool *pool, struct as_error *err);

/* Lists the distinct proposals under one limit on a shard's memory, the lowest bound first. */
void as_propose(struct as_proposer *proposer, double most_bytes);
/* Sets the proposer's options. */
void as_proposal_choose(struct as_proposer *proposer, const struct as_proposal *proposal);

/* Sets them at random, about one of the best proposals. A stage's maximum lies above its mean by
 * more than the bound can know, so each type's cost is scaled by a random factor. */
void as_proposal_perturb(struct as_proposer *proposer, struct as_random *random);

/* For any options: each stage's load if it could be spread evenly, but at least its largest
 * shard's, and the step at those loads. Compute is first raised by the factor `crowding`. */
double as_balanced_step_ms(const struct as_critical_path *path,
                     const struct as_sharding_option *const *options, double crowding,
                     double loads[AS_STAGES]);

#endif
