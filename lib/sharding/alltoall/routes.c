/* Turns a plan into routes, and lays out their buffers. */
#include "sharding/alltoall/alltoall.h"

#include <stdlib.h>

/* The most shards that any one id of the table is sent to. */
static size_t most_copies(const struct as_shard *shards, size_t count)
{
    size_t most = 0;
    for (const struct as_shard *a = shards; a < shards + count; a++) {
        size_t copies = 0;
        for (const struct as_shard *b = shards; b < shards + count; b++)
            copies += b->rows.first <= a->rows.first && a->rows.first < b->rows.end;
        most = AS_MAX(most, copies);
    }
    return most;
}

/* The shards that hold row 0 cover the columns exactly once, so they make up round 0. */
static void add_table(struct as_alltoall *x, size_t position, size_t first_feature)
{
    const struct as_table *table = &x->task->tables[position];
    const size_t home = (size_t)as_range_size(x->peers[x->rank].samples);
    const size_t words_per_id = 1 + table->weighted, end_feature = first_feature + table->nfeatures;
    size_t count;
    const struct as_shard *shards = as_plan_shards_of(x->plan, position, &count);
    int rounds = 0;

    for (const struct as_shard *shard = shards; shard < shards + count; shard++) {
        struct as_alltoall_peer *owner = &x->peers[shard->device];
        if (!as_shard_needs_alltoall(x->plan, shard))
            continue;
        const int round = shard->rows.first == 0 && shard->rows.end > 0 ? 0 : ++rounds;
        for (size_t f = first_feature; f < end_feature; f++) {
            owner->routes[owner->nroutes++] = (struct as_alltoall_route){shard, f, owner->width, round};
            owner->width += as_padded_output_dim(shard);
            x->outbox_words +=
                home + 1 + (as_shard_pooling(x->task, shard) != table->pooling) * home;
            if (shard->device == x->rank)
                x->inbox_words += (size_t)(x->samples + x->plan->ndevices) +
                                  (size_t)x->features[f].most_ids * words_per_id;
        }
    }
    const size_t copies =
        x->plan->sharding[position] == AS_DATA_PARALLEL ? 0 : most_copies(shards, count);
    for (size_t f = first_feature; f < end_feature; f++)
        x->outbox_words += copies * (size_t)x->features[f].most_sent * words_per_id;
}

static int by_round(const void *left, const void *right)
{
    const struct as_alltoall_route *a = *(const struct as_alltoall_route *const *)left;
    const struct as_alltoall_route *b = *(const struct as_alltoall_route *const *)right;
    return a->round != b->round ? AS_ORDER(a->round, b->round) : AS_ORDER(a, b);
}

bool as_alltoall_create(struct as_alltoall *x, struct as_error *err)
{
    enum { ARRAYS = 3 }; /* of a lookup: offsets, ids and id weights */
    const struct as_plan *plan = x->plan;
    const size_t ranks = (size_t)plan->ndevices;
    if (!AS_POOL_NEW(&x->pool, x->peers, ranks, err))
        return false;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const size_t routes = as_shard_needs_alltoall(plan, s) ? x->task->tables[s->table].nfeatures : 0;
        x->peers[s->device].nroutes += routes;
        x->nroutes += routes;
    }
    const size_t most_moves = AS_MAX(x->nroutes, ARRAYS * ranks * x->peers[x->rank].nroutes);
    if (!AS_POOL_NEW(&x->pool, x->routes, x->nroutes, err) ||
        !AS_POOL_NEW(&x->pool, x->by_round, x->nroutes, err) ||
        !AS_POOL_NEW(&x->pool, x->counts, (ranks + 1) * x->nroutes, err) ||
        !AS_POOL_NEW(&x->pool, x->sent, ranks, err) ||
        !AS_POOL_NEW(&x->pool, x->received, ranks, err) ||
        !AS_POOL_NEW(&x->pool, x->moves, most_moves, err))
        return false;

    struct as_alltoall_route *next = x->routes;
    for (int r = 0; r < plan->ndevices; r++) {
        const size_t room = x->peers[r].nroutes;
        x->peers[r] = (struct as_alltoall_peer){next, .samples = as_local_samples(x->samples, r, plan->ndevices)};
        next += room;
    }
    for (size_t t = 0, feature = 0; t < x->task->ntables; feature += x->task->tables[t++].nfeatures)
        add_table(x, t, feature);
    x->outbox_words++; /* ids are filtered without a branch, which writes one past the last */

    for (size_t i = 0; i < x->nroutes; i++)
        x->by_round[i] = &x->routes[i];
    qsort(x->by_round, x->nroutes, sizeof(struct as_alltoall_route *), by_round);
    return true;
}

void as_alltoall_free(struct as_alltoall *x)
{
    as_pool_clear(&x->pool);
}

void as_alltoall_alloc_buffers(struct as_alltoall *x, struct as_carver *device, struct as_carver *host)
{
    const int64_t home = as_range_size(x->peers[x->rank].samples);
    x->outbox = as_carve(device, x->outbox_words, sizeof *x->outbox);
    x->packing = host ? as_carve(host, x->outbox_words, sizeof *x->packing) : x->outbox;
    x->inbox = as_carve(device, x->plan->ndevices > 1 ? x->inbox_words : 0, sizeof *x->inbox);
    for (int r = 0; r < x->plan->ndevices; r++)
        x->peers[r].values = as_carve_floats(device, r == x->rank ? 0 : home, x->peers[r].width);
}
