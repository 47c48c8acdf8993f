/* The default communication model, and the sum of a plan's collectives under any model. */
#include "sharding/plan/comm_model.h"

#include "sharding/plan/output_size.h"

#include <math.h>
#include <stdlib.h>

enum { ID_BYTES = 8, LENGTH_BYTES = 4, VALUE_BYTES = 4 }; /* as TorchRec sends them */

const char *const as_comm_phase_names[] = {"ids", "forward", "backward", NULL};

static struct as_payload payload(const struct as_task *task, const struct as_plan *plan,
                                 const struct as_shard *shard)
{
    const struct as_table *table = &task->tables[shard->table];
    const double cols = (double)as_range_size(shard->cols), batch = (double)task->batch_size;
    if (cols == 0)
        return (struct as_payload){0};
    if (plan->sharding[shard->table] == AS_DATA_PARALLEL)
        return (struct as_payload){.values = (double)table->rows * cols * VALUE_BYTES};

    const double bags = batch * (double)table->nfeatures;
    const double ids = batch * as_table_pooling_factor(table) * as_shard_id_share(task, shard);
    return (struct as_payload){
        .ids = ids * (ID_BYTES + (table->weighted ? VALUE_BYTES : 0)) + bags * LENGTH_BYTES,
        .values = as_shard_output_size(task, shard, batch).values * VALUE_BYTES,
    };
}

/* An all-to-all sends each peer its share of the buffer. A reduce-scatter or an all-gather is
 * charged the same bytes, although a ring through every NIC can send fewer between hosts. An
 * all-reduce is two passes around such a ring. */
double as_collective_ms(const struct as_plan *plan, enum as_collective collective, double bytes)
{
    const struct as_link *links = plan->topology.links[collective];
    const double world = plan->ndevices, local = as_plan_devices_per_host(plan);
    double intra = bytes * (local - 1) / world, inter = bytes * (world - local) / world;
    if (collective == AS_ALL_REDUCE) {
        intra = 2 * bytes * (world - 1) / world;
        inter = 2 * inter / local;
    }
    const double intra_us = local > 1 ? as_link_us(&links[AS_INTRA], intra) : 0;
    const double inter_us = world > local ? as_link_us(&links[AS_INTER], inter) : 0;
    return AS_MAX(intra_us, inter_us) / 1e3;
}

/* For table_row_wise and grid_shard, a host first reduces its shards' outputs. Each of its ranks
 * then sends its part of the sums to the other hosts in an all-to-all. */
static double two_stage_ms(const struct as_plan *plan, enum as_collective in_host, double bytes)
{
    const struct as_topology *t = &plan->topology;
    const double world = plan->ndevices, local = as_plan_devices_per_host(plan);
    double us = 0;
    if (local > 1)
        us += as_link_us(&t->links[in_host][AS_INTRA], bytes * (local - 1) / local);
    if (world > local)
        us += as_link_us(&t->links[AS_ALL_TO_ALL][AS_INTER], bytes / local * (1 - local / world));
    return us / 1e3;
}

static double phase_ms(const struct as_comm_model *model, const struct as_plan *plan,
                       enum as_sharding type, enum as_comm_phase phase, double bytes)
{
    const enum as_collective by_rows =
        phase == AS_PHASE_FORWARD ? AS_REDUCE_SCATTER : AS_ALL_GATHER;
    (void)model;
    if (type == AS_DATA_PARALLEL)
        return phase == AS_PHASE_BACKWARD ? as_collective_ms(plan, AS_ALL_REDUCE, bytes) : 0;
    if (phase == AS_PHASE_IDS) /* the lengths' bytes are counted with the ids' */
        return as_collective_ms(plan, AS_IDS_ALL_TO_ALL, 0) +
               as_collective_ms(plan, AS_IDS_ALL_TO_ALL, bytes);
    if (type == AS_TABLE_ROW_WISE || type == AS_GRID_SHARD)
        return two_stage_ms(plan, by_rows, bytes);
    return as_collective_ms(plan, type == AS_ROW_WISE ? by_rows : AS_ALL_TO_ALL, bytes);
}

const struct as_comm_model as_default_comm_model = {.payload = payload, .phase_ms = phase_ms};

const char *as_collective_name(const struct as_plan *plan, enum as_sharding type,
                               enum as_comm_phase phase)
{
    const bool is_forward = phase == AS_PHASE_FORWARD;
    if (type == AS_DATA_PARALLEL)
        return "all-reduce";
    if (phase == AS_PHASE_IDS || !(AS_TYPE(type) & AS_ROW_TYPES))
        return "all-to-all";
    if (type == AS_ROW_WISE || as_plan_devices_per_host(plan) == plan->ndevices)
        return is_forward ? "reduce-scatter" : "all-gather";
    return is_forward ? "reduce-scatter and all-to-all" : "all-to-all and all-gather";
}

static void keep_largest(struct as_phase_time *phase, double bytes, int device)
{
    if (bytes > phase->bytes)
        *phase = (struct as_phase_time){.bytes = bytes, .device = device};
}

bool as_estimate_comm(const struct as_comm_model *model, const struct as_task *task,
                      const struct as_plan *plan, struct as_comm_estimate *times,
                      struct as_error *err)
{
    struct as_payload *buffers; /* for each device, and in it for each type */
    unsigned types = 0;
    *times = (struct as_comm_estimate){0};
    if (!plan->topology.has_links)
        return true;
    if (!AS_NEW(buffers, (size_t)plan->ndevices * AS_SHARDING_TYPES, err))
        return false;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const enum as_sharding type = plan->sharding[s->table];
        const struct as_payload own = model->payload(task, plan, s);
        struct as_payload *buffer = &buffers[(size_t)s->device * AS_SHARDING_TYPES + type];
        buffer->ids += own.ids;
        buffer->values += own.values;
        types |= AS_TYPE(type);
        for (enum as_comm_phase p = 0; p < AS_COMM_PHASES; p++)
            keep_largest(&times->phases[p][type], p == AS_PHASE_IDS ? buffer->ids : buffer->values,
                         s->device);
    }
    free(buffers);

    for (enum as_sharding type = 0; type < AS_SHARDING_TYPES; type++) {
        for (enum as_comm_phase p = 0; types & AS_TYPE(type) && p < AS_COMM_PHASES; p++) {
            struct as_phase_time *phase = &times->phases[p][type];
            phase->ms = model->phase_ms(model, plan, type, p, phase->bytes);
            times->total_ms += phase->ms;
        }
    }
    return true;
}
