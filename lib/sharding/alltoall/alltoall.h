/* The traffic of one sharded step, as one rank sees it.
 *
 * Every rank is home to an equal share of the batch, and owns some shards. Ids travel from their
 * samples' home to the shards that hold their rows; each shard pools the whole batch; the outputs
 * travel home, where column shards are set side by side and row shards are added up; and gradients
 * go back the same way. Replicas need none of this, and are left to the caller, as the kernels are:
 *
 *     as_alltoall_ids(x, features, id_weights, lookups, err)
 *     ... forward, from `lookups` into `pooled`
 *     as_alltoall_pooled(x, pooled, home, err)
 *     ... the rest of the model
 *     as_alltoall_gradients(x, home_gradient, pooled_gradient, err)
 *     ... backward
 */
#ifndef AS_SHARDING_ALLTOALL_ALLTOALL_H
#define AS_SHARDING_ALLTOALL_ALLTOALL_H

#include "comm/comm.h"
#include "sharding/dataset/ids.h"
#include "kernels/dense.h"

/* Features are numbered through all the tables in turn. */
struct as_alltoall_feature {
    int64_t column;              /* where its output starts in a row at home */
    int64_t most_sent, most_ids; /* bounds on its ids in this rank's share, and in the batch */
};

/* One feature of one shard. */
struct as_alltoall_route {
    const struct as_shard *shard;
    size_t feature;
    int64_t column; /* where its output starts in a row of its owner's `pooled` */
    int round;      /* at home, routes of round 0 set their columns, and later ones add to them */
    const float *shares; /* for a mean over some of the rows: 1 / length of each bag at home */
    size_t packed_at;    /* in the outbox */
};

struct as_alltoall_peer {
    struct as_alltoall_route *routes; /* in the order of the plan's shards, and then of their features */
    size_t nroutes;
    int64_t width;           /* of its `pooled`, which is [batch][width] in fp32 */
    struct as_range samples; /* that it is home to */
    float *values;           /* its columns of our samples, on their way in or out */
};

struct as_alltoall {
    /* Set these, and zero the rest. The last two may wait until the first exchange. */
    const struct as_task *task;
    const struct as_plan *plan;
    int rank;
    int64_t samples;
    const struct as_alltoall_feature *features;
    struct as_comm *comm;
    const struct as_dense *dense;

    struct as_alltoall_peer *peers;
    struct as_alltoall_route *routes;
    const struct as_alltoall_route **by_round;
    size_t nroutes, outbox_words, inbox_words;
    uint32_t *packing, *outbox, *inbox; /* the first is the host's copy of the second */
    uint32_t *counts;                   /* of ids: [rank][route], and then ours again */
    struct as_parcel *sent, *received;
    struct as_move *moves;
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_alltoall_create(struct as_alltoall *x, struct as_error *err);
void as_alltoall_free(struct as_alltoall *x);

/* Sizes or places its buffers. With no `host`, the device's memory is the host's. */
void as_alltoall_alloc_buffers(struct as_alltoall *x, struct as_carver *device, struct as_carver *host);

/* `features` are this rank's share, and `id_weights` has an entry for each. The lookups match this
 * rank's routes: their offsets, ids and id weights are filled, and their counts set. */
bool as_alltoall_ids(struct as_alltoall *x, const struct as_ids *features, float *const *id_weights,
                     struct as_bag_lookup *lookups, struct as_error *err);
/* Columns of `home` that belong to no route, or to a table with no rows, keep their values. */
bool as_alltoall_pooled(struct as_alltoall *x, const float *pooled, struct as_matrix home,
                         struct as_error *err);
bool as_alltoall_gradients(struct as_alltoall *x, struct as_matrix home, float *pooled,
                           struct as_error *err);

static inline struct as_range as_local_samples(int64_t samples, int rank, int ranks)
{
    return (struct as_range){samples * rank / ranks, samples * (rank + 1) / ranks};
}

/* Whether it has routes. */
static inline bool as_shard_needs_alltoall(const struct as_plan *plan, const struct as_shard *shard)
{
    return plan->sharding[shard->table] != AS_DATA_PARALLEL && as_range_size(shard->cols) > 0;
}

/* Each output starts on 16 bytes, so that an odd width costs the others no vector loads. */
static inline int64_t as_padded_output_dim(const struct as_shard *shard)
{
    return AS_ROUND_UP(as_range_size(shard->cols), 4);
}

/* A row shard sees only part of each bag, so its mean is taken at home. */
static inline enum as_pooling as_shard_pooling(const struct as_task *task,
                                               const struct as_shard *shard)
{
    const struct as_table *table = &task->tables[shard->table];
    return as_range_size(shard->rows) == table->rows ? table->pooling : AS_SUM;
}

#endif
