#include "sharding/measure/device_arena.h"

#include "core/number.h"

static const struct as_fill contents[AS_REGIONS] = {
    [AS_REGION_FP16] = {AS_FP16, 0.01F, 0.1F},
    [AS_REGION_FP32] = {AS_FP32, 0.01F, 0.1F},
    [AS_REGION_SECOND_MOMENTS] = {AS_FP32, 0.01F, 0.1F},
    [AS_REGION_INPUTS] = {AS_FP32, -1.732F, 1.732F}, /* mean 0, variance 1 */
    [AS_REGION_BUFFERS] = {AS_FP32, 1, 2},
};

/* The most that all zones may take. A margin is left for page tables, the flush and ourselves. */
static bool find_budget(const struct as_device_arena *arena, double *budget, struct as_error *err)
{
    int64_t bytes;
    if (!arena->backend->ops->free_bytes(arena->backend, &bytes, err))
        return false;
    for (int z = 0; z < AS_REGIONS; z++)
        bytes += (int64_t)arena->zones[z].bytes;
    bytes -= AS_MIN(bytes / 32 + 256 * AS_MIB, bytes / 2);
    *budget = (double)(arena->limit > 0 ? AS_MIN(bytes, arena->limit) : bytes);
    return true;
}

static bool fits(const struct as_device_arena *arena, struct as_region_sizes need, double budget,
                 struct as_error *err)
{
    double total = 0;
    for (int z = 0; z < AS_REGIONS; z++)
        total += (double)need.bytes[z];
    if (total <= budget)
        return true;
    return as_fail(err, AS_TOO_LARGE,
                   "its load needs %s, but %s %s; plan with a lower --max-memory, or if one table "
                   "is too much, cut its rows or the batch",
                   as_bytes(total).text,
                   budget == (double)arena->limit ? "--memory-limit is" : "the memory free here is",
                   as_bytes(budget).text);
}

bool as_device_arena_check(const struct as_device_arena *arena, struct as_region_sizes need, struct as_error *err)
{
    double budget;
    return find_budget(arena, &budget, err) && fits(arena, need, budget, err);
}

static bool resize_zone(struct as_device_arena *arena, int z, size_t bytes, struct as_error *err)
{
    struct as_backend *backend = arena->backend;
    struct as_fill how = contents[z];
    size_t kept;
    if (!backend->ops->resize(backend, &arena->zones[z], bytes, &kept, err))
        return false;
    how.seed =
        (uint32_t)(kept / AS_ALIGNMENT); /* no two pages alike, or a hypervisor may merge them */
    if (kept == bytes || backend->ops->fill(backend, (char *)arena->zones[z].data + kept,
                                            (bytes - kept) / as_dtype_bytes(how.dtype), &how, err))
        return true;
    as_buffer_free(backend, &arena->zones[z]);
    return false;
}

bool as_device_arena_reserve(struct as_device_arena *arena, struct as_region_sizes need, struct as_error *err)
{
    double budget, grown = 0;
    bool suffices = true;
    for (int z = 0; z < AS_REGIONS; z++) {
        suffices &= arena->zones[z].bytes >= need.bytes[z];
        grown += (double)AS_MAX(arena->zones[z].bytes, need.bytes[z]);
    }
    if (suffices)
        return true;
    if (!find_budget(arena, &budget, err) || !fits(arena, need, budget, err))
        return false;
    for (int z = 0; grown > budget && z < AS_REGIONS; z++)
        if (arena->zones[z].bytes > need.bytes[z] && !resize_zone(arena, z, need.bytes[z], err))
            return false;
    for (int z = 0; z < AS_REGIONS; z++)
        if (arena->zones[z].bytes < need.bytes[z] && !resize_zone(arena, z, need.bytes[z], err))
            return false;
    return true;
}

void as_device_arena_free(struct as_device_arena *arena)
{
    for (int z = 0; z < AS_REGIONS; z++)
        as_buffer_free(arena->backend, &arena->zones[z]);
}
