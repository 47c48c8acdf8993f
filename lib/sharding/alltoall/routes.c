/* Turns a plan into routes, and lays out their buffers. */
#include "sharding/alltoall/alltoall.h"

#include "sharding/plan/output_size.h"

#include <stdlib.h>

/* The largest number of shards that any one id of the table is sent to. */
static size_t max_fanout(const struct as_shard *shards, size_t count)
{
    size_t largest = 0;
    for (const struct as_shard *a = shards; a < shards + count; a++) {
        size_t copies = 0;
        for (const struct as_shard *b = shards; b < shards + count; b++)
            copies += b->rows.first <= a->rows.first && a->rows.first < b->rows.end;
        largest = AS_MAX(largest, copies);
    }
    return largest;
}

/* The shards that hold row 0 cover the columns exactly once, so they make up round 0. */
static void add_table(struct as_alltoall *x, size_t position, size_t first_feature)
{
    const struct as_table *table = &x->task->tables[position];
    const size_t local_samples = (size_t)as_range_size(x->peers[x->rank].samples);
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
            owner->routes[owner->nroutes++] = (struct as_alltoall_route){
                .shard = shard, .feature = f, .column = owner->width, .round = round};
            owner->width += as_shard_output_size(x->task, shard, 1).padded_cols;
            x->send_words += local_samples + 1 +
                             (as_shard_pooling(x->task, shard) != table->pooling) * local_samples;
            if (shard->device == x->rank)
                x->receive_words += (size_t)(x->samples + x->plan->ndevices) +
                                    (size_t)x->features[f].max_global_ids * words_per_id;
        }
    }
    const size_t copies =
        x->plan->sharding[position] == AS_DATA_PARALLEL ? 0 : max_fanout(shards, count);
    for (size_t f = first_feature; f < end_feature; f++)
        x->send_words += copies * (size_t)x->features[f].max_local_ids * words_per_id;
}

static int by_round(const void *left, const void *right)
{
    const struct as_alltoall_route *a = *(const struct as_alltoall_route *const *)left;
    const struct as_alltoall_route *b = *(const struct as_alltoall_route *const *)right;
    return a->round != b->round ? AS_COMPARE(a->round, b->round) : AS_COMPARE(a, b);
}

bool as_alltoall_create(struct as_alltoall *x, struct as_error *err)
{
    enum { ARRAYS = 3 }; /* of a lookup: offsets, ids and id weights */
    const struct as_plan *plan = x->plan;
    const size_t ranks = (size_t)plan->ndevices;
    if (!AS_ARENA_NEW(&x->arena, x->peers, ranks, err))
        return false;
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const size_t routes =
            as_shard_needs_alltoall(plan, s) ? x->task->tables[s->table].nfeatures : 0;
        x->peers[s->device].nroutes += routes;
        x->nroutes += routes;
    }
    const size_t max_moves = AS_MAX(x->nroutes, ARRAYS * ranks * x->peers[x->rank].nroutes);
    if (!AS_ARENA_NEW(&x->arena, x->routes, x->nroutes, err) ||
        !AS_ARENA_NEW(&x->arena, x->by_round, x->nroutes, err) ||
        !AS_ARENA_NEW(&x->arena, x->counts, (ranks + 1) * x->nroutes, err) ||
        !AS_ARENA_NEW(&x->arena, x->sent, ranks, err) ||
        !AS_ARENA_NEW(&x->arena, x->received, ranks, err) ||
        !AS_ARENA_NEW(&x->arena, x->moves, max_moves, err))
        return false;

    struct as_alltoall_route *next = x->routes;
    for (int r = 0; r < plan->ndevices; r++) {
        const size_t nroutes = x->peers[r].nroutes;
        x->peers[r] = (struct as_alltoall_peer){
            .routes = next, .samples = as_local_samples(x->samples, r, plan->ndevices)};
        next += nroutes;
    }
    for (size_t t = 0, feature = 0; t < x->task->ntables; feature += x->task->tables[t++].nfeatures)
        add_table(x, t, feature);
    x->send_words++; /* ids are filtered without a branch, which writes one past the last */

    for (size_t i = 0; i < x->nroutes; i++)
        x->by_round[i] = &x->routes[i];
    qsort(x->by_round, x->nroutes, sizeof(struct as_alltoall_route *), by_round);
    return true;
}

void as_alltoall_free(struct as_alltoall *x)
{
    as_mem_arena_clear(&x->arena);
}

void as_alltoall_alloc_buffers(struct as_alltoall *x, struct as_bump_allocator *device,
                               struct as_bump_allocator *host)
{
    const int64_t local_samples = as_range_size(x->peers[x->rank].samples);
    x->send_buffer = as_bump_alloc(device, x->send_words, sizeof *x->send_buffer);
    x->host_send_buffer =
        host ? as_bump_alloc(host, x->send_words, sizeof *x->host_send_buffer) : x->send_buffer;
    x->receive_buffer = as_bump_alloc(device, x->plan->ndevices > 1 ? x->receive_words : 0,
                                      sizeof *x->receive_buffer);
    for (int r = 0; r < x->plan->ndevices; r++)
        x->peers[r].values =
            as_carve_floats(device, r == x->rank ? 0 : local_samples, x->peers[r].width);
}
