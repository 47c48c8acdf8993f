#include "sharding/measure/distributed_step.h"

#include "core/machine.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

static bool add_feature(struct as_local_batch *home, const struct as_table *table,
                        const struct as_ids *whole, struct as_range samples, struct as_error *err)
{
    const size_t f = home->nfeatures++;
    struct as_ids *share = &home->features[f];
    if (!as_ids_slice(whole, samples, (struct as_range){0, table->rows}, share, err) ||
        (table->weighted && !AS_POOL_NEW(&home->pool, home->id_weights[f], share->count, err)))
        return false;
    for (uint32_t i = 0; table->weighted && i < share->count; i++)
        home->id_weights[f][i] = 0.5F;
    home->traffic[f] = (struct as_alltoall_feature){home->width, share->count, whole->count};
    home->width += table->dim;
    home->fingerprint = as_hash(
        as_hash(home->fingerprint, as_hash_bytes(whole->ids, whole->count * sizeof *whole->ids)),
        whole->offsets[whole->samples / 2]);
    return true;
}

bool as_local_batch_create(struct as_local_batch *home, struct as_index_cache *feed, const struct as_place *place,
                    struct as_error *err)
{
    const struct as_task *task = feed->task;
    const struct as_range samples = as_local_samples(task->batch_size, place->rank, place->ranks);
    const size_t count = as_task_features(task);
    *home = (struct as_local_batch){.samples = as_range_size(samples)};
    if (!AS_POOL_NEW(&home->pool, home->features, count, err) ||
        !AS_POOL_NEW(&home->pool, home->id_weights, count, err) ||
        !AS_POOL_NEW(&home->pool, home->traffic, count, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_ids *features = as_index_cache_get(feed, t, err);
        if (!features)
            return false;
        for (size_t f = 0; f < task->tables[t].nfeatures; f++)
            if (!add_feature(home, &task->tables[t], &features[f], samples, err))
                return false;
        as_index_cache_evict(feed, t);
    }
    return true;
}

void as_local_batch_free(struct as_local_batch *home)
{
    for (size_t f = 0; f < home->nfeatures; f++)
        as_ids_free(&home->features[f]);
    as_pool_clear(&home->pool);
}

/* Behind the load's buffers. With no `memory`, this only finds the need. */
static void lay_out(struct as_distributed_step *d, void *memory)
{
    struct as_carver buffers = {memory, d->load.need.bytes[AS_REGION_BUFFERS]};
    d->packing.used = 0;
    d->outputs = as_carve_matrix(&buffers, AS_FP32, d->home->samples, d->home->width);
    d->gradients = as_carve_matrix(&buffers, AS_FP32, d->home->samples, d->home->width);
    as_alltoall_alloc_buffers(&d->exchange, &buffers,
                      as_backend_is_host(d->rig->station.backend) ? NULL : &d->packing);
    d->need = d->load.need;
    d->need.bytes[AS_REGION_BUFFERS] = buffers.used;
}

bool as_distributed_step_create(struct as_distributed_step *d, struct as_harness *rig, const struct as_plan *plan,
                     struct as_index_cache *feed, const struct as_local_batch *home, struct as_error *err)
{
    const int rank = as_comm_place(rig->comm)->rank;
    const struct as_shard **shards;
    size_t count = 0;
    *d = (struct as_distributed_step){rig, home,
                           .exchange = {feed->task, plan, rank, feed->task->batch_size,
                                        home->traffic, rig->comm, &rig->station}};
    if (!AS_POOL_NEW(&d->pool, shards, plan->nshards, err))
        return false;
    for (size_t i = 0; i < plan->nshards; i++)
        if (plan->shards[i].device == rank)
            shards[count++] = &plan->shards[i];
    if (!as_device_workload_create(&d->load, plan, shards, count, feed, rig->arenas, err) ||
        !as_alltoall_create(&d->exchange, err))
        return false;
    lay_out(d, NULL);
    return AS_POOL_NEW(&d->pool, d->packing.base, d->packing.used, err);
}

void as_distributed_step_free(struct as_distributed_step *drill)
{
    as_device_workload_free(&drill->load);
    as_alltoall_free(&drill->exchange);
    as_pool_clear(&drill->pool);
}

static bool check_growth(const struct as_harness *rig, struct as_region_sizes need, struct as_error *err)
{
    size_t growth = 0;
    for (int z = 0; z < AS_REGIONS; z++)
        growth += need.bytes[z] - AS_MIN(need.bytes[z], rig->arenas->zones[z].bytes);
    return as_station_check_room(&rig->station, rig->comm, (int64_t)growth, 0, err);
}

bool as_distributed_step_reserve(const struct as_distributed_step *drill, struct as_region_sizes *most, struct as_error *err)
{
    const struct as_harness *rig = drill->rig;
    struct as_region_sizes both;
    for (int z = 0; z < AS_REGIONS; z++)
        both.bytes[z] = AS_MAX(most->bytes[z], drill->need.bytes[z]);
    if (!check_growth(rig, both, err)) {
        as_device_arena_free(rig->arenas); /* earlier tasks may have left the wrong zones large */
        if (!check_growth(rig, both, err))
            return false;
    }
    if (!as_comm_agree(rig->comm, as_device_arena_reserve(rig->arenas, both, err), err))
        return false;
    *most = both;
    return true;
}

/* What another plan left in these buffers may read as subnormal numbers, which are slow. */
static bool move_in(struct as_distributed_step *d, struct as_error *err)
{
    static const struct as_fill unit_variance = {AS_FP32, -1.732F, 1.732F};
    struct as_device_arena *arena = d->rig->arenas;
    if (!as_device_arena_reserve(arena, d->need, err) ||
        !arena->backend->ops->fill(arena->backend, arena->zones[AS_REGION_BUFFERS].data,
                                   d->need.bytes[AS_REGION_BUFFERS] / sizeof(float), &unit_variance,
                                   err))
        return false;
    lay_out(d, arena->zones[AS_REGION_BUFFERS].data);
    return as_device_workload_upload(&d->load, arena, err);
}

static bool exchange_ids(struct as_distributed_step *d, struct as_error *err)
{
    return as_alltoall_ids(&d->exchange, d->home->features, d->home->id_weights,
                           d->load.calls[AS_KERNEL_CALL_FUSED].lookups, err);
}

static bool has_arrived(struct as_backend *backend, const uint32_t *arrived,
                        const uint32_t *expected, size_t count, struct as_error *err)
{
    uint32_t *copy;
    const bool ok = AS_NEW(copy, count, err) &&
                    backend->ops->download(backend, copy, arrived, count * sizeof *copy, err) &&
                    (memcmp(copy, expected, count * sizeof *copy) == 0 ||
                     as_fail(err, AS_DEVICE, "the ids that arrived are not those that were sent"));
    free(copy);
    return ok;
}

static bool check_ids(struct as_distributed_step *d, struct as_error *err)
{
    const struct as_kernel_call *call = &d->load.calls[AS_KERNEL_CALL_FUSED];
    const struct as_dense *dense = &d->rig->station;
    for (const struct as_bag_lookup *l = call->lookups; l < call->lookups + call->nlookups; l++) {
        as_dense_zero(dense, as_matrix_at(l->offsets, AS_FP32, 1, (int64_t)l->samples + 1));
        as_dense_zero(dense, as_matrix_at(l->ids, AS_FP32, 1, l->count));
    }
    if (!exchange_ids(d, err))
        return false;
    for (size_t i = 0; i < call->nlookups; i++) {
        const struct as_ids *own = call->inputs[i].ids;
        const struct as_bag_lookup *l = &call->lookups[i];
        if (!has_arrived(dense->backend, l->offsets, own->offsets, (size_t)own->samples + 1, err) ||
            !has_arrived(dense->backend, l->ids, own->ids, own->count, err))
            return as_fail_at(err, "%s", call->tables[l->table].name);
    }
    return true;
}

/* The replicas' gradients lie one after another, so one all-reduce serves them all. */
static bool reduce_replicas(const struct as_distributed_step *d, struct as_error *err)
{
    const struct as_kernel_call *call = &d->load.calls[AS_KERNEL_CALL_REPLICAS];
    if (call->ntables == 0)
        return true;
    const struct as_bag_table *last = &call->tables[call->ntables - 1];
    float *first = call->tables->gradient.values,
          *end = last->gradient.values + last->rows * last->dim;
    return as_comm_all_reduce(d->rig->comm, (struct as_span){first, (size_t)(end - first), AS_FP32},
                              err);
}

struct stopwatch {
    const struct as_dense *dense;
    double last, *ms;
};

/* Charges the time since the last lap to a part, once the device has caught up. */
static bool lap(struct stopwatch *watch, enum as_step_part part, struct as_error *err)
{
    const bool ok = watch->dense->ops->wait(watch->dense, err);
    const double now = as_now();
    watch->ms[part] += 1e3 * (now - watch->last);
    watch->last = now;
    return ok;
}

static bool run_step(struct as_distributed_step *d, double ms[AS_STEP_PARTS], struct as_error *err)
{
    const struct as_kernel_call *fused = &d->load.calls[AS_KERNEL_CALL_FUSED];
    const float *pooled = fused->nlookups ? fused->lookups->output : NULL;
    float *gradient = fused->nlookups ? (float *)fused->lookups->output_gradient : NULL;
    struct as_comm *comm = d->rig->comm;
    const double waited = as_comm_times(comm).waiting, started = as_now();
    struct stopwatch watch = {&d->rig->station, started, memset(ms, 0, AS_STEP_PARTS * sizeof *ms)};

    const bool ok = exchange_ids(d, err) && lap(&watch, AS_STEP_PART_IDS, err) &&
                    as_device_workload_forward(&d->load, err) && lap(&watch, AS_STEP_PART_COMPUTE, err) &&
                    as_alltoall_pooled(&d->exchange, pooled, d->outputs, err) &&
                    as_alltoall_gradients(&d->exchange, d->gradients, gradient, err) &&
                    lap(&watch, AS_STEP_PART_POOLED, err) && as_device_workload_backward(&d->load, err) &&
                    lap(&watch, AS_STEP_PART_COMPUTE, err) && reduce_replicas(d, err) &&
                    lap(&watch, AS_STEP_PART_ALL_REDUCE, err) && as_device_workload_update_replicas(&d->load, err) &&
                    lap(&watch, AS_STEP_PART_COMPUTE, err) && as_comm_barrier(comm, err);
    ms[AS_STEP_PART_TOTAL] = 1e3 * (as_now() - started);
    ms[AS_STEP_PART_WAIT] = 1e3 * (as_comm_times(comm).waiting - waited);
    if (as_device_workload_is_empty(&d->load))
        ms[AS_STEP_PART_COMPUTE] = 0;
    return ok;
}

bool as_distributed_step_time(struct as_distributed_step *d, bool checks, double ms[AS_STEP_PARTS], struct as_error *err)
{
    struct as_backend *backend = d->rig->arenas->backend;
    const struct as_dense *dense = &d->rig->station;
    as_comm_time_waits(d->rig->comm, true);
    const bool ok = move_in(d, err) && (!checks || check_ids(d, err)) &&
                    as_device_workload_bind(&d->load, backend, err) &&
                    backend->ops->flush_cache(backend, err) && dense->ops->wait(dense, err) &&
                    as_comm_barrier(d->rig->comm, err) && run_step(d, ms, err);
    return as_device_workload_unbind(&d->load, ok, err);
}
