/* TorchRec's formulas for the compute and communication times of a shard. */
#include "sharding/cost/torchrec_estimator.h"

#include "sharding/plan/output_size.h"

#include <math.h>

enum { ID_BYTES = 8, MIN_GATHERED_COLS = 32 };

/* The backward pass, as multiples of the forward pass's time. */
#define BACKWARD 2.0
#define WEIGHTED_BACKWARD 1.1
/* Extra work, as multiples of the time to read the bytes once. */
#define GRADIENT_COPY 2.455 /* copying a row-wise shard's all-gathered gradient */
#define DENSE_OPTIMIZER 9.22

/* A replica runs the dense kernel, at half the fused kernel's bandwidth. */
#define DENSE_EFFICIENCY 0.5

/* A quantized table is a tensor of bytes to TorchRec. */
static double element_bytes(const struct as_table *table)
{
    return table->quantized_bits ? 1 : (double)as_dtype_bytes(table->dtype);
}

/* The bytes of an output vector, or of its gradient. */
static double vector_bytes(const struct as_table *table, enum as_sharding type,
                           const struct as_shard *shard, enum as_comm_phase phase)
{
    return (double)as_range_size(shard->cols) *
           as_qcomm_bytes(table, type, phase, element_bytes(table));
}

/* TorchRec leaves out the empty bags, though their zeros are written and sent too. It also assumes
 * that ids are spread evenly over the rows. */
static double output_vectors(const struct as_task *task, const struct as_shard *shard,
                             double samples)
{
    const struct as_shard even = {.table = shard->table, .rows = shard->rows, .cols = shard->cols};
    return as_shard_output_size(task, &even, samples).nonempty_vectors;
}

static double kernel_bandwidth(const struct as_table *table, const struct as_plan *plan,
                               const struct as_shard *shard, double memory, double host)
{
    const double cached = shard->config.cache_load_factor;
    switch (as_shard_kernel(plan, shard)) {
    case AS_KERNEL_FUSED:
        break;
    case AS_KERNEL_DENSE:
        return DENSE_EFFICIENCY * memory;
    case AS_KERNEL_UVM:
        return AS_UVM_EFFICIENCY * host;
    case AS_KERNEL_UVM_CACHING:
        if (table->has_prefetch_pipeline)
            break;
        return AS_UVM_EFFICIENCY * (cached * memory + (1 - cached) * host);
    }
    return memory;
}

static double narrow_penalty(double cols)
{
    return cols < 64 ? 1.75 : cols < 128 ? 1.15 : 1;
}

double as_torchrec_compute_ms(const struct as_task *task, const struct as_plan *plan,
                              const struct as_shard *shard, double memory_bytes_per_second,
                              double host_bytes_per_second)
{
    const struct as_table *table = &task->tables[shard->table];
    const enum as_sharding type = plan->sharding[shard->table];
    const bool is_replica = type == AS_DATA_PARALLEL, has_row_blocks = AS_TYPE(type) & AS_ROW_TYPES;
    const bool is_penalised = !is_replica && !has_row_blocks;
    const double samples = (double)task->batch_size / (is_replica ? plan->ndevices : 1);
    const int row_blocks = type == AS_ROW_WISE ? plan->ndevices
                           : has_row_blocks    ? as_plan_devices_per_host(plan)
                                               : 1;
    const double ids = samples * as_table_pooling_factor(table) / row_blocks;
    const double cols = (double)as_range_size(shard->cols);
    const double gathered_cols = is_penalised ? fmax(cols, MIN_GATHERED_COLS) : cols;

    const double bytes =
        ceil(ids * ID_BYTES) * (table->weighted ? 2 : 1) +
        ids * gathered_cols * element_bytes(table) +
        output_vectors(task, shard, samples) * vector_bytes(table, type, shard, AS_PHASE_FORWARD);
    const double bandwidth =
        kernel_bandwidth(table, plan, shard, memory_bytes_per_second, host_bytes_per_second);
    const double forward_ms = 1e3 * bytes / bandwidth * (is_penalised ? narrow_penalty(cols) : 1);
    const double backward =
        table->is_inference ? 0 : BACKWARD + (table->weighted ? WEIGHTED_BACKWARD : 0);
    const double fetched_bytes = shard->config.miss_rate * ids * cols * element_bytes(table);
    return forward_ms * (1 + backward) + 1e3 * fetched_bytes / host_bytes_per_second;
}

static struct as_payload payload(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard)
{
    const struct as_table *table = &task->tables[shard->table];
    const enum as_sharding type = plan->sharding[shard->table];
    const double rows = type == AS_DATA_PARALLEL
                            ? (double)table->rows
                            : output_vectors(task, shard, (double)task->batch_size);
    return (struct as_payload){.values = rows * vector_bytes(table, type, shard, AS_PHASE_FORWARD),
                               .gradients =
                                   rows * vector_bytes(table, type, shard, AS_PHASE_BACKWARD)};
}

static double phase_ms(const struct as_comm_model *model, const struct as_plan *plan,
                       struct as_exchange exchange, enum as_comm_phase phase, double bytes)
{
    const enum as_sharding type = exchange.type;
    const struct as_link *links = plan->topology.links[AS_ALL_TO_ALL];
    const double local_size = as_plan_devices_per_host(plan), hosts = plan->ndevices / local_size;
    const double intra_ms = 1e3 * bytes / links[AS_INTRA].bytes_per_second;
    const double inter_ms = 1e3 * bytes / links[AS_INTER].bytes_per_second;
    const double memory_ms =
        1e3 * bytes / as_memory_rate(&plan->topology, model->memory_bytes_per_second);
    if (phase == AS_PHASE_IDS || (type == AS_DATA_PARALLEL && phase == AS_PHASE_FORWARD))
        return 0;
    if (type == AS_DATA_PARALLEL) { /* at the inter-host bandwidth, even on a single host */
        const double passes = hosts > 2 ? 3 : 2 - 1 / hosts;
        return passes * inter_ms / local_size + DENSE_OPTIMIZER * memory_ms / DENSE_EFFICIENCY;
    }
    const bool copies = phase == AS_PHASE_BACKWARD && AS_TYPE(type) & AS_ROW_TYPES;
    const double copy_ms = copies ? GRADIENT_COPY * memory_ms : 0;
    if (type == AS_TABLE_ROW_WISE || type == AS_GRID_SHARD)
        return intra_ms + (hosts > 1 ? inter_ms / local_size : 0) + copy_ms;
    return (hosts > 1 ? inter_ms : intra_ms) + copy_ms;
}

struct as_comm_model as_torchrec_comm_model(double memory_bytes_per_second)
{
    return (struct as_comm_model){
        .payload = payload,
        .phase_ms = phase_ms,
        .memory_bytes_per_second = memory_bytes_per_second,
    };
}
