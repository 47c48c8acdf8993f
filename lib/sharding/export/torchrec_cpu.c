/* Checks for what TorchRec and FBGEMM can run on GPUs, but not on CPUs. */
#include "sharding/export/torchrec.h"

#include "core/hash_index.h"
#include "core/random.h"
#include "sharding/plan/torchrec_support.h"

#include <stdlib.h>

/* A device's shards of one collection and sharding type. */
struct lookup {
    const struct as_shard *first;
    bool has_rows, is_variable, needs_several_calls;
};

static void add_shard(struct lookup *lookup, const struct as_task *task,
                      const struct as_shard *shard)
{
    lookup->first = lookup->first ? lookup->first : shard;
    const struct as_table *a = &task->tables[lookup->first->table],
                          *b = &task->tables[shard->table];
    lookup->has_rows |= as_range_size(shard->rows) > 0;
    lookup->is_variable |= b->pooling != AS_UNPOOLED && as_has_variable_batch(b);
    lookup->needs_several_calls |=
        a->dtype != b->dtype || a->pooling != b->pooling || a->optimizer != b->optimizer;
}

static bool check_lookup(const struct lookup *lookup, const struct as_plan *plan,
                         const struct as_task *task, struct as_error *err)
{
    const struct as_shard *shard = lookup->first;
    const struct as_table *table = &task->tables[shard->table];
    const enum as_sharding type = plan->sharding[shard->table];
    if (!lookup->has_rows)
        return as_fail(err, AS_BAD_PLAN,
                       "%s leaves device %d a %s lookup with no rows, which FBGEMM cannot run on a "
                       "CPU; plan again, and allow table_wise",
                       as_table_label(task, shard->table).text, shard->device,
                       as_sharding_names[type]);
    if (type == AS_DATA_PARALLEL && (lookup->is_variable || !as_replicates_on_cpu(table)))
        return as_fail(err, AS_BAD_PLAN,
                       "%s is data_parallel, which FBGEMM cannot run on a CPU for unpooled tables "
                       "or variable batches; plan again, and allow table_wise",
                       as_table_label(task, shard->table).text);
    return !(lookup->is_variable && lookup->needs_several_calls) ||
           as_fail(err, AS_BAD_PLAN,
                   "%s is %s on device %d beside a table of another dtype, pooling or optimizer, "
                   "which FBGEMM cannot run on a CPU with variable batches; give them different "
                   "sharding types",
                   as_table_label(task, shard->table).text, as_sharding_names[type], shard->device);
}

bool as_torchrec_check_cpu(const struct as_plan *plan, const struct as_task *task,
                           struct as_error *err)
{
    struct as_hash_index index = {0};
    struct lookup *lookups;
    bool ok = AS_NEW(lookups, plan->nshards, err);
    for (const struct as_shard *s = plan->shards; ok && s < plan->shards + plan->nshards; s++) {
        const uint64_t key[] = {(uint64_t)s->device, task->tables[s->table].collection,
                                plan->sharding[s->table]};
        uint32_t number;
        if ((ok = as_hash_index_put(&index, as_hash_bytes(key, sizeof key), &number, err)))
            add_shard(&lookups[number], task, s);
    }
    for (size_t i = 0; ok && i < index.count; i++)
        ok = check_lookup(&lookups[i], plan, task, err);
    as_hash_index_free(&index);
    free(lookups);
    return ok;
}
