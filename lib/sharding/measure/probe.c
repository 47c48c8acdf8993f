#include "sharding/measure/probe.h"

enum { DIM = 32 };

static bool make_plan(struct as_probe_shape shape, int ranks, struct as_task *task,
                      struct as_plan *plan, struct as_error *err)
{
    const size_t dealt = (size_t)AS_ROUND_UP(shape.tables, ranks);
    struct as_feature *features;
    *task = (struct as_task){.batch_size = shape.batch, .ntables = dealt + 1};
    *plan = (struct as_plan){.ndevices = ranks, .topology = as_topology_default(ranks)};
    if (!AS_POOL_NEW(&task->pool, task->tables, task->ntables, err) ||
        !AS_POOL_NEW(&task->pool, features, task->ntables, err) ||
        !AS_POOL_NEW(&plan->pool, plan->sharding, task->ntables, err) ||
        !AS_POOL_NEW(&plan->pool, plan->shards, dealt + (size_t)ranks, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++) {
        features[t] = (struct as_feature){NULL, -1, t < dealt ? shape.pooling_factor : 0,
                                          .bins_batch_size = shape.batch};
        task->tables[t] = (struct as_table){
            .rows = t < dealt ? shape.rows : shape.replica_rows,
            .dim = DIM,
            .features = &features[t],
            .nfeatures = 1,
        };
    }
    plan->sharding[dealt] = AS_DATA_PARALLEL;
    for (; plan->nshards < dealt + (size_t)ranks; plan->nshards++) {
        const size_t t = AS_MIN(plan->nshards, dealt);
        plan->shards[plan->nshards] = (struct as_shard){
            t, (int)(plan->nshards % (size_t)ranks), {0, task->tables[t].rows}, {0, DIM}};
    }
    return true;
}

bool as_probe_open(struct as_probe *p, struct as_harness *rig, struct as_probe_shape shape,
                   struct as_error *err)
{
    const struct as_place *place = as_comm_place(rig->comm);
    *p = (struct as_probe){.feed = {AS_INDICES_SYNTHETIC}};
    const bool ok = make_plan(shape, place->ranks, &p->task, &p->plan, err) &&
                    as_index_cache_begin_task(&p->feed, &p->task, err) &&
                    as_local_batch_create(&p->home, &p->feed, place, err) &&
                    as_distributed_step_create(&p->drill, rig, &p->plan, &p->feed, &p->home, err);
    return as_comm_agree(rig->comm, ok, err) &&
           as_distributed_step_reserve(&p->drill, &(struct as_region_sizes){0}, err);
}

void as_probe_close(struct as_probe *p)
{
    as_distributed_step_free(&p->drill);
    as_local_batch_free(&p->home);
    as_index_cache_close(&p->feed);
    as_plan_free(&p->plan);
    as_task_free(&p->task);
}
