/* Computes the devices' memory limits and reserves, from the options or a previous plan. */
#include "sharding/plan/storage_reservation.h"

#include "sharding/plan/memory_limit.h"

#include <math.h>

enum { DEFAULT_DEVICES = 8 };
#define DEFAULT_MEMORY (7 * AS_GIB)

int64_t as_plan_device_memory(const struct as_plan *plan, int device)
{
    return plan->capacity[AS_HBM][device] + (plan->reserve ? plan->reserve[device] : 0);
}

/* A previous plan's devices per host, or 0 if the plan does not show it. A single host counts as a
 * choice only if it is larger than the default and the plan has a reserve: every plan that could
 * have been asked for one large host has one. */
static int64_t previous_devices_per_host(const struct as_plan *previous)
{
    const int64_t local = as_plan_devices_per_host(previous);
    if (local < previous->ndevices)
        return local;
    return local > AS_DEFAULT_DEVICES_PER_HOST && previous->reserve ? local : 0;
}

static bool default_cluster(struct as_cluster *c, const struct as_plan *previous,
                            struct as_mem_arena *arena, struct as_error *err)
{
    *c = (struct as_cluster){
        .ndevices = previous ? previous->ndevices : DEFAULT_DEVICES,
        .topology = previous ? previous->topology : as_topology_default(DEFAULT_DEVICES),
    };
    if (previous) {
        c->topology.devices_per_host = previous_devices_per_host(previous);
        c->host_memory = previous->capacity[AS_DDR];
    }
    if (!AS_ARENA_NEW(arena, c->memory, c->ndevices, err))
        return false;
    for (int d = 0; d < c->ndevices; d++)
        c->memory[d] = previous && previous->capacity[AS_HBM] ? as_plan_device_memory(previous, d)
                                                              : DEFAULT_MEMORY;
    return true;
}

/* A previous non-default reserve may have been a size or a percentage, so neither may shrink. */
static int64_t inherited_reserve(const struct as_plan *previous, int device, int64_t memory)
{
    if (!previous || !previous->capacity[AS_HBM] || !previous->reserve)
        return as_default_reserve(memory);
    const int nearest = AS_MIN(device, previous->ndevices - 1);
    const int64_t before = as_plan_device_memory(previous, nearest),
                  reserve = previous->reserve[nearest];
    if (reserve == as_default_reserve(before))
        return as_default_reserve(memory);
    if (memory <= before)
        return AS_MIN(reserve, memory);
    return llround((double)reserve * (double)memory / (double)AS_MAX(before, 1));
}

static bool reserve_memory(struct as_storage_reservation *storage, enum as_memory_rule rule,
                           const struct as_plan *previous, struct as_error *err)
{
    const struct as_cluster *c = &storage->cluster;
    const bool needs_default = rule == AS_MEMORY_TRAINING && !c->reserve;
    int64_t *reserve = c->reserve;
    if (!AS_ARENA_NEW(&storage->arena, storage->capacity[rule], c->ndevices, err) ||
        (needs_default && !AS_ARENA_NEW(&storage->arena, reserve, c->ndevices, err)))
        return false;
    for (int d = 0; d < c->ndevices; d++) {
        if (needs_default)
            reserve[d] = inherited_reserve(previous, d, c->memory[d]);
        storage->capacity[rule][d] = c->memory[d] - (reserve ? reserve[d] : 0);
    }
    storage->reserve[rule] = reserve;
    return true;
}

bool as_storage_reservation_create(struct as_storage_reservation *storage,
                                   const struct as_cluster_options *options,
                                   struct as_cluster_defaults defaults,
                                   const struct as_plan *previous, struct as_error *err)
{
    *storage = (struct as_storage_reservation){0};
    const bool keeps_groups =
        previous && previous->sharding_groups > 1 && !options->sharding_group_size;
    if (keeps_groups && options->ndevices)
        return as_fail(err, AS_USAGE,
                       "the previous plan is for a sharding group, so --ndevices needs "
                       "--sharding-group-size");
    bool ok = default_cluster(&defaults.cluster, previous, &storage->arena, err);
    if (previous && previous->sharding_groups > 1 && !keeps_groups)
        defaults.cluster.topology.devices_per_host = 0; /* a group's hosts are not the job's */
    ok = ok && as_cluster_create(&storage->cluster, options, &defaults, &storage->arena, err);
    if (keeps_groups)
        storage->cluster.sharding_groups = previous->sharding_groups;
    for (enum as_memory_rule rule = 0; ok && rule < AS_MEMORY_RULES; rule++)
        ok = reserve_memory(storage, rule, previous, err);
    return ok;
}

void as_storage_reservation_free(struct as_storage_reservation *storage)
{
    as_mem_arena_clear(&storage->arena);
}

void as_storage_reservation_apply(const struct as_storage_reservation *storage,
                                  enum as_memory_rule rule, struct as_plan *plan)
{
    plan->ndevices = storage->cluster.ndevices;
    plan->sharding_groups = storage->cluster.sharding_groups;
    plan->topology = storage->cluster.topology;
    plan->memory_rule = rule;
    plan->capacity[AS_HBM] = storage->capacity[rule];
    plan->capacity[AS_DDR] = storage->cluster.host_memory;
    plan->reserve = storage->reserve[rule];
}
