/* The all-to-all that sends ids to the shards that hold their rows.
 *
 * A rank packs one message for each owner. For each of the owner's routes it holds the local
 * batch's offsets, ids and any id weights. The ranks then all-gather their id counts. That tells
 * each rank how much it will receive, and lets each sender shift its offsets to their position
 * in the global batch, so that the owner only has to copy. */
#include "sharding/alltoall/alltoall.h"

#include <string.h>

static const struct as_table *table_of(const struct as_alltoall *x,
                                       const struct as_alltoall_route *route)
{
    return &x->task->tables[route->shard->table];
}

static bool has_row(struct as_range rows, uint32_t id)
{
    return (uint64_t)(id - rows.first) < (uint64_t)as_range_size(rows);
}

/* Keeps the ids that fall in `rows`, rebased to its first row, and returns their count. */
static uint32_t filter_rows(const struct as_ids *from, struct as_range rows, uint32_t *offsets,
                            uint32_t *ids)
{
    uint32_t count = offsets[0] = 0;
    for (uint32_t sample = 0, at = 0; sample < from->samples; offsets[++sample] = count) {
        for (const uint32_t stop = from->offsets[sample + 1]; at < stop; at++) {
            ids[count] = from->ids[at] - (uint32_t)rows.first;
            count += has_row(rows, from->ids[at]);
        }
    }
    return count;
}

/* Packs one route's offsets, ids and id weights. Returns the number of 4-byte words written. */
static size_t pack_route(struct as_alltoall *x, struct as_alltoall_route *route,
                         const struct as_ids *from, const float *id_weights)
{
    const struct as_range rows = route->shard->rows;
    uint32_t *offsets = x->host_send_buffer + route->packed_at, *ids = offsets + from->samples + 1;
    uint32_t count = from->count;
    if (as_range_size(rows) < table_of(x, route)->rows) {
        count = filter_rows(from, rows, offsets, ids);
    } else {
        memcpy(offsets, from->offsets, ((size_t)from->samples + 1) * sizeof *offsets);
        memcpy(ids, from->ids, count * sizeof *ids);
    }
    *as_route_count(x, x->plan->ndevices, route) = count;

    uint32_t *end = ids + count;
    for (uint32_t at = 0; table_of(x, route)->weighted && at < from->count; at++) {
        memcpy(end, &id_weights[at], sizeof *end);
        end += has_row(rows, from->ids[at]);
    }
    return (size_t)(end - offsets);
}

/* For a row-wise mean, stores 1 / length of each bag after the messages; these are not sent.
 * Returns the number of words written. */
static size_t pack_mean_scales(struct as_alltoall *x, struct as_alltoall_route *route,
                               const struct as_ids *from, size_t at)
{
    route->mean_scales = NULL;
    if (as_shard_pooling(x->task, route->shard) == table_of(x, route)->pooling)
        return 0;
    route->mean_scales = (const float *)(x->send_buffer + at);
    for (uint32_t sample = 0; sample < from->samples; sample++) {
        const uint32_t length = from->offsets[sample + 1] - from->offsets[sample];
        const float scale = 1 / (float)AS_MAX(length, 1);
        memcpy(&x->host_send_buffer[at + sample], &scale, sizeof scale);
    }
    return from->samples;
}

/* For a row-wise shard of a sequence table, stores in the same way the positions of the ids that it
 * was sent. TorchRec calls this the unbucketize permutation. */
static size_t pack_positions(struct as_alltoall *x, struct as_alltoall_route *route,
                             const struct as_ids *from, size_t at)
{
    const struct as_table *table = table_of(x, route);
    const struct as_range rows = route->shard->rows;
    size_t count = 0;
    if (table->pooling != AS_UNPOOLED || as_range_size(rows) == table->rows)
        return 0;
    route->positions = x->send_buffer + at;
    for (uint32_t position = 0; position < from->count; position++) {
        x->host_send_buffer[at + count] = position;
        count += has_row(rows, from->ids[position]);
    }
    return count;
}

static bool fail_overflow(const struct as_alltoall *x, const struct as_alltoall_route *route,
                          int64_t ids, int64_t capacity, struct as_error *err)
{
    return as_fail(err, AS_TOO_LARGE,
                   "%s: a batch has %" PRId64 " ids, but its buffer holds only %" PRId64,
                   as_table_label(x->task, route->shard->table).text, ids, capacity);
}

static bool pack_all(struct as_alltoall *x, const struct as_ids *features, float *const *id_weights,
                     size_t *words, struct as_error *err)
{
    size_t at = 0;
    for (int r = 0; r < x->plan->ndevices; r++) {
        const struct as_alltoall_peer *owner = &x->peers[r];
        const size_t start = at;
        for (struct as_alltoall_route *route = owner->routes;
             route < owner->routes + owner->nroutes; route++) {
            const size_t f = route->feature;
            if (features[f].count > x->features[f].max_local_ids)
                return fail_overflow(x, route, features[f].count, x->features[f].max_local_ids,
                                     err);
            route->packed_at = at;
            at += pack_route(x, route, &features[f], id_weights[f]);
        }
        x->sent[r] = (struct as_peer_buffer){.data = x->send_buffer + start, .words = at - start};
    }
    for (struct as_alltoall_route *route = x->routes; route < x->routes + x->nroutes; route++) {
        at += pack_mean_scales(x, route, &features[route->feature], at);
        at += pack_positions(x, route, &features[route->feature], at);
    }
    *words = at;
    return true;
}

static void shift_offsets(struct as_alltoall *x, const struct as_ids *features)
{
    for (const struct as_alltoall_route *route = x->routes; route < x->routes + x->nroutes;
         route++) {
        uint32_t *offsets = x->host_send_buffer + route->packed_at, before = 0;
        const size_t local_samples = features[route->feature].samples;
        for (int r = 0; r < x->rank; r++)
            before += *as_route_count(x, r, route);
        for (size_t i = 0; before > 0 && i <= local_samples; i++)
            offsets[i] += before;
    }
}

static struct as_matrix_copy word_copy(const void *to, const uint32_t *from, size_t words)
{
    return (struct as_matrix_copy){.to = as_matrix_at(to, AS_FP32, 1, (int64_t)words),
                                   .from = as_matrix_at(from, AS_FP32, 1, (int64_t)words)};
}

/* Places each rank's message in the receive buffer, and lists the copies that will unpack it.
 * This rank's own message is unpacked straight from the send buffer. */
static bool plan_receive(struct as_alltoall *x, struct as_bag_lookup *lookups, size_t *nmoves,
                         struct as_error *err)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank];
    struct as_matrix_copy *move = x->moves;
    uint32_t *receive_buffer = x->receive_buffer;
    for (size_t i = 0; i < self->nroutes; i++)
        lookups[i].count = 0;

    for (int r = 0; r < x->plan->ndevices; r++) {
        const uint32_t *start = r == x->rank ? x->sent[r].data : receive_buffer, *from = start;
        for (size_t i = 0; i < self->nroutes; i++) {
            const struct as_alltoall_route *route = &self->routes[i];
            const struct as_range samples = as_local_samples(route->samples, r, x->plan->ndevices);
            const size_t offsets = (size_t)as_range_size(samples);
            struct as_bag_lookup *to = &lookups[i];
            const uint32_t count = *as_route_count(x, r, route);
            const int64_t ids = (int64_t)to->count + count,
                          capacity = x->features[route->feature].max_global_ids;
            if (ids > capacity)
                return fail_overflow(x, route, ids, capacity, err);
            /* A rank's last offset is the next one's first. */
            *move++ = word_copy(to->offsets + samples.first, from,
                                offsets + (r + 1 == x->plan->ndevices));
            from += offsets + 1;
            *move++ = word_copy(to->ids + to->count, from, count);
            from += count;
            if (table_of(x, route)->weighted) {
                *move++ = word_copy(to->id_weights + to->count, from, count);
                from += count;
            }
            to->count += count;
        }
        x->received[r] = (struct as_peer_buffer){
            .data = receive_buffer, .words = r == x->rank ? 0 : (size_t)(from - start)};
        receive_buffer += x->received[r].words;
    }
    x->sent[x->rank].words = 0;
    *nmoves = (size_t)(move - x->moves);
    return true;
}

bool as_alltoall_ids(struct as_alltoall *x, const struct as_ids *features, float *const *id_weights,
                     struct as_bag_lookup *lookups, struct as_error *err)
{
    struct as_backend *backend = x->dense->backend;
    size_t words, nmoves;
    if (x->nroutes == 0)
        return true;
    if (!pack_all(x, features, id_weights, &words, err) ||
        !as_comm_all_gather_bytes(x->comm, as_route_count(x, x->plan->ndevices, x->routes),
                                  x->counts, x->nroutes * sizeof *x->counts, err))
        return false;
    shift_offsets(x, features);
    if (x->host_send_buffer != x->send_buffer &&
        !backend->ops->upload(backend, x->send_buffer, x->host_send_buffer,
                              words * sizeof *x->send_buffer, err))
        return false;
    if (!plan_receive(x, lookups, &nmoves, err) ||
        !as_comm_all_to_all(x->comm, x->sent, x->received, err))
        return false;
    x->dense->ops->copy(x->dense, x->moves, nmoves);
    return true;
}
