/* Narrows a cluster to one sharding group of 2D parallelism. */
#include "cluster/cluster.h"

#include <math.h>

/* Keeps the least value of each member's counterparts, or the greatest if `sign` is -1. */
static void narrow(int64_t *values, int size, int groups, int sign)
{
    for (int d = 0; values && d < size * groups; d++)
        if (d % groups == 0 || sign * values[d] < sign * values[d / groups])
            values[d / groups] = values[d];
}

bool as_cluster_select_group(struct as_cluster *c, int64_t size, struct as_mem_arena *arena,
                             struct as_error *err)
{
    const int64_t local = c->topology.devices_per_host;
    if (c->ndevices % size != 0)
        return as_fail(err, AS_USAGE,
                       "%d devices do not fill sharding groups of %" PRId64 "; see --ndevices",
                       c->ndevices, size);
    const int groups = c->ndevices / (int)size;
    if (local % groups != 0 && groups % local != 0)
        return as_fail(err, AS_USAGE,
                       "%d sharding groups would lie unevenly on hosts of %" PRId64 " devices",
                       groups, local);
    double *speeds = NULL;
    if (c->topology.speeds && !AS_ARENA_NEW(arena, speeds, size, err))
        return false;
    for (int d = 0; speeds && d < c->ndevices; d++)
        speeds[d / groups] =
            fmin(c->topology.speeds[d], d % groups ? speeds[d / groups] : INFINITY);
    narrow(c->memory, (int)size, groups, 1);
    narrow(c->host_memory, (int)size, groups, 1);
    narrow(c->reserve, (int)size, groups, -1);
    c->ndevices = (int)size;
    c->sharding_groups = groups;
    c->topology.speeds = speeds;
    c->topology.devices_per_host = AS_MAX(local / groups, 1);
    return true;
}
