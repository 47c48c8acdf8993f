#include "task/memory.h"

#include <math.h>

/* For each id, as the CUDA backend needs them, which is more than the CPU's. */
enum {
    ID_BYTES = 4,
    SORT_BYTES = 20,   /* two keys, two values and a run's start */
    SOURCE_BYTES = 16, /* where its gradient is and how to scale it, unless its sample says so */
};

static double row_state_bytes(const struct as_table *table, int64_t cols)
{
    const int64_t moments =
        as_first_moments(table->optimizer, cols) + as_second_moments(table->optimizer, cols);
    return (double)moments * sizeof(float);
}

struct as_memory as_shard_memory(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard)
{
    const struct as_table *table = &task->tables[shard->table];
    const double rows = (double)as_range_size(shard->rows), f32 = sizeof(float);
    const int64_t cols = as_range_size(shard->cols);
    struct as_memory memory = {{rows * (double)cols * (double)as_dtype_bytes(table->dtype)}};
    if (!task->trains || cols == 0)
        return memory;

    memory.bytes[AS_STATE] = rows * row_state_bytes(table, cols);

    bool needs_sources = table->weighted || table->pooling == AS_MEAN || table->nfeatures > 1;
    double per_id =
        ID_BYTES + SORT_BYTES + (table->weighted ? f32 : 0) + (needs_sources ? SOURCE_BYTES : 0);
    double samples = (double)as_range_size(as_shard_samples(task, plan, shard));
    double share = table->rows > 0 ? rows / (double)table->rows : 0;
    double ids = ceil(samples * as_table_pooling_factor(table) * share);
    double per_feature = (samples + 1) * ID_BYTES + 2 * samples * (double)cols * f32;
    memory.bytes[AS_BUFFERS] = ids * per_id + (double)table->nfeatures * per_feature;
    if (plan->sharding[shard->table] == AS_DATA_PARALLEL)
        memory.bytes[AS_BUFFERS] += rows * (double)cols * f32; /* its dense gradient */
    return memory;
}

struct as_memory *as_plan_memory(const struct as_plan *plan, const struct as_task *task,
                                 struct as_error *err)
{
    struct as_memory *devices;
    if (!AS_NEW(devices, plan->ndevices, err))
        return NULL;
    for (const struct as_shard *shard = plan->shards; shard < plan->shards + plan->nshards;
         shard++) {
        struct as_memory memory = as_shard_memory(task, plan, shard);
        for (int kind = 0; kind < AS_MEMORY_KINDS; kind++)
            devices[shard->device].bytes[kind] += memory.bytes[kind];
    }
    return devices;
}

double as_row_bytes(const struct as_table *table, int64_t cols)
{
    return (double)cols * (double)as_dtype_bytes(table->dtype) + row_state_bytes(table, cols);
}
