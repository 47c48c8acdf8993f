#include "sharding/plan/storage_reservation.h"

#include "sharding/plan/memory_limit.h"

#include <math.h>

enum { DEFAULT_DEVICES = 8 };
#define DEFAULT_MEMORY (7 * AS_GIB)

static int64_t earlier_memory(const struct as_plan *earlier, int device)
{
    return earlier->capacity[AS_HBM][device] + (earlier->reserve ? earlier->reserve[device] : 0);
}

/* The size of an earlier plan's hosts, or 0 if it does not tell. Every plan that can have been
 * asked for one large host states its reserve; in others, one host stands for whatever there was.
 */
static int64_t earlier_devices_per_host(const struct as_plan *earlier)
{
    const int64_t local = as_plan_devices_per_host(earlier);
    if (local < earlier->ndevices)
        return local;
    return local > AS_DEFAULT_DEVICES_PER_HOST && earlier->reserve ? local : 0;
}

static bool default_cluster(struct as_cluster *c, const struct as_plan *earlier,
                            struct as_pool *pool, struct as_error *err)
{
    *c = (struct as_cluster){
        .ndevices = earlier ? earlier->ndevices : DEFAULT_DEVICES,
        .topology = earlier ? earlier->topology : as_topology_default(DEFAULT_DEVICES),
    };
    if (earlier)
        c->topology.devices_per_host = earlier_devices_per_host(earlier);
    if (!AS_POOL_NEW(pool, c->memory, c->ndevices, err))
        return false;
    for (int d = 0; d < c->ndevices; d++)
        c->memory[d] =
            earlier && earlier->capacity[AS_HBM] ? earlier_memory(earlier, d) : DEFAULT_MEMORY;
    return true;
}

/* An earlier reserve that was not the default may have been a size or a share, so both are kept. */
static int64_t unstated_reserve(const struct as_plan *earlier, int device, int64_t memory)
{
    if (!earlier || !earlier->capacity[AS_HBM] || !earlier->reserve)
        return as_default_reserve(memory);
    const int like = AS_MIN(device, earlier->ndevices - 1);
    const int64_t before = earlier_memory(earlier, like), reserve = earlier->reserve[like];
    if (reserve == as_default_reserve(before))
        return as_default_reserve(memory);
    if (memory <= before)
        return AS_MIN(reserve, memory);
    return llround((double)reserve * (double)memory / (double)AS_MAX(before, 1));
}

static bool divide_memory(struct as_storage_reservation *b, enum as_memory_rule rule,
                          const struct as_plan *earlier, struct as_error *err)
{
    const struct as_cluster *c = &b->cluster;
    const bool is_unstated = rule == AS_MEMORY_TRAINING && !c->reserve;
    int64_t *reserve = c->reserve;
    if (!AS_POOL_NEW(&b->pool, b->capacity[rule], c->ndevices, err) ||
        (is_unstated && !AS_POOL_NEW(&b->pool, reserve, c->ndevices, err)))
        return false;
    for (int d = 0; d < c->ndevices; d++) {
        if (is_unstated)
            reserve[d] = unstated_reserve(earlier, d, c->memory[d]);
        b->capacity[rule][d] = c->memory[d] - (reserve ? reserve[d] : 0);
    }
    b->reserve[rule] = reserve;
    return true;
}

bool as_storage_reservation_create(struct as_storage_reservation *b, const struct as_cluster_options *options,
                      struct as_cluster_defaults defaults, const struct as_plan *earlier,
                      struct as_error *err)
{
    *b = (struct as_storage_reservation){0};
    bool ok = default_cluster(&defaults.cluster, earlier, &b->pool, err) &&
              as_cluster_create(&b->cluster, options, &defaults, &b->pool, err);
    for (enum as_memory_rule rule = 0; ok && rule < AS_MEMORY_RULES; rule++)
        ok = divide_memory(b, rule, earlier, err);
    return ok;
}

void as_storage_reservation_free(struct as_storage_reservation *budget)
{
    as_pool_clear(&budget->pool);
}

void as_storage_reservation_apply(const struct as_storage_reservation *budget, enum as_memory_rule rule, struct as_plan *plan)
{
    plan->ndevices = budget->cluster.ndevices;
    plan->topology = budget->cluster.topology;
    plan->memory_rule = rule;
    plan->capacity[AS_HBM] = budget->capacity[rule];
    plan->reserve = budget->reserve[rule];
}
