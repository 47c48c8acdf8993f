/* Divides each device's memory into a limit for the plan and a reserve, like TorchRec's storage
 * reservation. The split depends on the memory rule: unless the user gives a reserve, only
 * AS_MEMORY_TRAINING keeps one. */
#ifndef AS_SHARDING_PLAN_STORAGE_RESERVATION_H
#define AS_SHARDING_PLAN_STORAGE_RESERVATION_H

#include "cluster/cluster.h"
#include "sharding/plan/plan.h"

struct as_storage_reservation {
    struct as_cluster cluster;
    int64_t *capacity[AS_MEMORY_RULES], *reserve[AS_MEMORY_RULES]; /* a reserve may be NULL */
    struct as_mem_arena arena;
};

/* The cluster in `defaults` is replaced by the devices of the `previous` plan or, if that is NULL,
 * by 8 devices of 7 GiB. Free the result after a failure too. */
bool as_storage_reservation_create(struct as_storage_reservation *storage,
                                   const struct as_cluster_options *options,
                                   struct as_cluster_defaults defaults,
                                   const struct as_plan *previous, struct as_error *err);
void as_storage_reservation_free(struct as_storage_reservation *storage);

/* A device's memory limit plus its reserve. The plan must have limits. */
int64_t as_plan_device_memory(const struct as_plan *plan, int device);

/* Sets a plan's devices and memory limits for a memory rule. The plan borrows them. */
void as_storage_reservation_apply(const struct as_storage_reservation *storage,
                                  enum as_memory_rule rule, struct as_plan *plan);

#endif
