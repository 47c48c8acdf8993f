/* A cluster as a plan sees it: each device's memory is divided into a cap and a reserve, and the
 * memory rule decides how. Unless the user states a reserve, only training keeps one. */
#ifndef AS_SHARDING_PLAN_STORAGE_RESERVATION_H
#define AS_SHARDING_PLAN_STORAGE_RESERVATION_H

#include "cluster/cluster.h"
#include "sharding/plan/plan.h"

struct as_storage_reservation {
    struct as_cluster cluster;
    int64_t *capacity[AS_MEMORY_RULES], *reserve[AS_MEMORY_RULES]; /* a reserve may be NULL */
    struct as_pool pool;
};

/* The cluster in `defaults` is replaced by the devices of `earlier`, or if that is NULL, by 8
 * devices of 7 GiB. Free the budget after a failure too. */
bool as_storage_reservation_create(struct as_storage_reservation *budget, const struct as_cluster_options *options,
                      struct as_cluster_defaults defaults, const struct as_plan *earlier,
                      struct as_error *err);
void as_storage_reservation_free(struct as_storage_reservation *budget);

/* Gives a plan the devices and their caps under a rule. The plan borrows them. */
void as_storage_reservation_apply(const struct as_storage_reservation *budget, enum as_memory_rule rule,
                     struct as_plan *plan);

#endif
