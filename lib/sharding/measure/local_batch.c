/* Slices a rank's samples out of the global batch. */
#include "sharding/measure/local_batch.h"

#include "core/random.h"

static bool add_feature(struct as_local_batch *batch, const struct as_table *table, size_t feature,
                        const struct as_ids *global, const struct as_rank_info *rank_info,
                        struct as_error *err)
{
    const struct as_range samples =
        as_local_samples(global->samples, rank_info->rank, rank_info->ranks);
    const size_t f = batch->nfeatures++;
    struct as_ids *local = &batch->features[f];
    if (!as_ids_slice(global, samples, (struct as_range){.first = 0, .end = table->rows}, local,
                      err))
        return false;
    if (table->weighted && !AS_ARENA_NEW(&batch->arena, batch->id_weights[f], local->count, err))
        return false;
    for (uint32_t i = 0; table->weighted && i < local->count; i++)
        batch->id_weights[f][i] = 0.5F;
    batch->layout[f] = (struct as_alltoall_feature){
        .column = batch->width, .max_local_ids = local->count, .max_global_ids = global->count};
    batch->width += as_output_is_per_sample(table, feature) ? table->dim : 0;
    batch->fingerprint =
        as_hash(as_hash(batch->fingerprint,
                        as_hash_bytes(global->ids, global->count * sizeof *global->ids)),
                global->offsets[global->samples / 2]);
    return true;
}

bool as_local_batch_create(struct as_local_batch *batch, struct as_index_cache *index_cache,
                           const struct as_rank_info *rank_info, struct as_error *err)
{
    const struct as_task *task = index_cache->task;
    const struct as_range samples =
        as_local_samples(task->batch_size, rank_info->rank, rank_info->ranks);
    const size_t count = as_task_features(task);
    *batch = (struct as_local_batch){.samples = as_range_size(samples)};
    if (!AS_ARENA_NEW(&batch->arena, batch->features, count, err) ||
        !AS_ARENA_NEW(&batch->arena, batch->id_weights, count, err) ||
        !AS_ARENA_NEW(&batch->arena, batch->layout, count, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_ids *features = as_index_cache_get(index_cache, t, err);
        if (!features)
            return false;
        for (size_t f = 0; f < task->tables[t].nfeatures; f++)
            if (!add_feature(batch, &task->tables[t], f, &features[f], rank_info, err))
                return false;
        as_index_cache_evict(index_cache, t);
    }
    return true;
}

void as_local_batch_free(struct as_local_batch *batch)
{
    for (size_t f = 0; f < batch->nfeatures; f++)
        as_ids_free(&batch->features[f]);
    as_mem_arena_clear(&batch->arena);
}
