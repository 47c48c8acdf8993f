/* Sizes the arena's regions within the memory budget, and fills new memory with valid values. */
#include "sharding/measure/device_arena.h"

#include "core/number.h"

static const struct as_fill initial_values[AS_REGIONS] = {
    [AS_REGION_FP16] = {.dtype = AS_FP16, .low = 0.01F, .high = 0.1F},
    [AS_REGION_BF16] = {.dtype = AS_BF16, .low = 0.01F, .high = 0.1F},
    [AS_REGION_FP32] = {.dtype = AS_FP32, .low = 0.01F, .high = 0.1F},
    [AS_REGION_SECOND_MOMENTS] = {.dtype = AS_FP32, .low = 0.01F, .high = 0.1F},
    [AS_REGION_INPUTS] = {.dtype = AS_FP32, .low = -1.732F, .high = 1.732F}, /* variance 1 */
    [AS_REGION_BUFFERS] = {.dtype = AS_FP32, .low = 1, .high = 2},
};

/* The most that all regions may take. It leaves a margin for page tables, the cache flush buffer
 * and the process itself. */
static bool memory_budget(const struct as_device_arena *arena, double *budget, struct as_error *err)
{
    int64_t bytes;
    if (!arena->backend->ops->free_bytes(arena->backend, &bytes, err))
        return false;
    for (int r = 0; r < AS_REGIONS; r++)
        bytes += (int64_t)arena->regions[r].bytes;
    bytes -= AS_MIN(bytes / 32 + 256 * AS_MIB, bytes / 2);
    *budget = (double)(arena->limit > 0 ? AS_MIN(bytes, arena->limit) : bytes);
    return true;
}

static bool check_budget(const struct as_device_arena *arena, struct as_region_sizes sizes,
                         double budget, struct as_error *err)
{
    double total = 0;
    for (int r = 0; r < AS_REGIONS; r++)
        total += (double)sizes.bytes[r];
    if (total <= budget)
        return true;
    return as_fail(err, AS_TOO_LARGE,
                   "its load needs %s, but %s %s; plan with a lower --max-memory, or if one table "
                   "is too large, reduce its rows or the batch size",
                   as_bytes(total).text,
                   budget == (double)arena->limit ? "--memory-limit is" : "the free memory is",
                   as_bytes(budget).text);
}

bool as_device_arena_check(const struct as_device_arena *arena, struct as_region_sizes sizes,
                           struct as_error *err)
{
    double budget;
    return memory_budget(arena, &budget, err) && check_budget(arena, sizes, budget, err);
}

static bool resize_region(struct as_device_arena *arena, int r, size_t bytes, struct as_error *err)
{
    struct as_backend *backend = arena->backend;
    struct as_fill init = initial_values[r];
    size_t kept;
    if (!backend->ops->resize(backend, &arena->regions[r], bytes, &kept, err))
        return false;
    /* Vary the seed: a hypervisor may merge identical pages. */
    init.seed = (uint32_t)(kept / AS_ALIGNMENT);
    if (kept == bytes ||
        backend->ops->fill(backend, (char *)arena->regions[r].data + kept,
                           (bytes - kept) / as_dtype_bytes(init.dtype), &init, err))
        return true;
    as_buffer_free(backend, &arena->regions[r]);
    return false;
}

bool as_device_arena_reserve(struct as_device_arena *arena, struct as_region_sizes sizes,
                             struct as_error *err)
{
    double budget, grown = 0;
    bool is_large_enough = true;
    for (int r = 0; r < AS_REGIONS; r++) {
        is_large_enough &= arena->regions[r].bytes >= sizes.bytes[r];
        grown += (double)AS_MAX(arena->regions[r].bytes, sizes.bytes[r]);
    }
    if (is_large_enough)
        return true;
    if (!memory_budget(arena, &budget, err) || !check_budget(arena, sizes, budget, err))
        return false;
    for (int r = 0; grown > budget && r < AS_REGIONS; r++)
        if (arena->regions[r].bytes > sizes.bytes[r] &&
            !resize_region(arena, r, sizes.bytes[r], err))
            return false;
    for (int r = 0; r < AS_REGIONS; r++)
        if (arena->regions[r].bytes < sizes.bytes[r] &&
            !resize_region(arena, r, sizes.bytes[r], err))
            return false;
    return true;
}

void as_device_arena_free(struct as_device_arena *arena)
{
    for (int r = 0; r < AS_REGIONS; r++)
        as_buffer_free(arena->backend, &arena->regions[r]);
}
