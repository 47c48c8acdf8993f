/* Ids on their way to the shards.
 *
 * A rank packs one parcel for each owner: for each of the owner's routes, the offsets of its own
 * samples, their ids, and any id weights. All ranks then learn all counts. That tells each how
 * large a parcel to expect, and lets it shift its offsets to where they will stand in the whole
 * batch, so that the owner has only to copy. */
#include "sharding/alltoall/alltoall.h"

#include <string.h>

static const struct as_table *table_of(const struct as_alltoall *x, const struct as_alltoall_route *route)
{
    return &x->task->tables[route->shard->table];
}

static uint32_t *count_of(const struct as_alltoall *x, int rank, const struct as_alltoall_route *route)
{
    return &x->counts[(size_t)rank * x->nroutes + (size_t)(route - x->routes)];
}

static bool has_row(struct as_range rows, uint32_t id)
{
    return (uint64_t)(id - rows.first) < (uint64_t)as_range_size(rows);
}

/* Keeps the ids that lie in the rows, counted from the first of them. Returns how many. */
static uint32_t filter(const struct as_ids *from, struct as_range rows, uint32_t *offsets,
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

/* Returns the words that it took. */
static size_t pack(struct as_alltoall *x, struct as_alltoall_route *route, const struct as_ids *from,
                   const float *id_weights)
{
    const struct as_range rows = route->shard->rows;
    uint32_t *offsets = x->packing + route->packed_at, *ids = offsets + from->samples + 1;
    uint32_t count = from->count;
    if (as_range_size(rows) < table_of(x, route)->rows) {
        count = filter(from, rows, offsets, ids);
    } else {
        memcpy(offsets, from->offsets, ((size_t)from->samples + 1) * sizeof *offsets);
        memcpy(ids, from->ids, count * sizeof *ids);
    }
    *count_of(x, x->plan->ndevices, route) = count;

    uint32_t *end = ids + count;
    for (uint32_t at = 0; table_of(x, route)->weighted && at < from->count; at++) {
        memcpy(end, &id_weights[at], sizeof *end);
        end += has_row(rows, from->ids[at]);
    }
    return (size_t)(end - offsets);
}

/* These stay at home, behind the parcels. */
static size_t pack_shares(struct as_alltoall *x, struct as_alltoall_route *route, const struct as_ids *from,
                          size_t at)
{
    route->shares = NULL;
    if (as_shard_pooling(x->task, route->shard) == table_of(x, route)->pooling)
        return 0;
    route->shares = (const float *)(x->outbox + at);
    for (uint32_t sample = 0; sample < from->samples; sample++) {
        const uint32_t length = from->offsets[sample + 1] - from->offsets[sample];
        const float share = 1 / (float)AS_MAX(length, 1);
        memcpy(&x->packing[at + sample], &share, sizeof share);
    }
    return from->samples;
}

static bool overflows(const struct as_alltoall *x, const struct as_alltoall_route *route, int64_t ids,
                      int64_t room, struct as_error *err)
{
    return as_fail(err, AS_TOO_LARGE,
                   "%s: a batch has %" PRId64 " ids, but there is room for %" PRId64,
                   as_table_label(x->task, route->shard->table).text, ids, room);
}

static bool pack_all(struct as_alltoall *x, const struct as_ids *features, float *const *id_weights,
                     size_t *words, struct as_error *err)
{
    size_t at = 0;
    for (int r = 0; r < x->plan->ndevices; r++) {
        const struct as_alltoall_peer *owner = &x->peers[r];
        const size_t start = at;
        for (struct as_alltoall_route *route = owner->routes; route < owner->routes + owner->nroutes;
             route++) {
            const size_t f = route->feature;
            if (features[f].count > x->features[f].most_sent)
                return overflows(x, route, features[f].count, x->features[f].most_sent, err);
            route->packed_at = at;
            at += pack(x, route, &features[f], id_weights[f]);
        }
        x->sent[r] = (struct as_parcel){x->outbox + start, at - start};
    }
    for (struct as_alltoall_route *route = x->routes; route < x->routes + x->nroutes; route++)
        at += pack_shares(x, route, &features[route->feature], at);
    *words = at;
    return true;
}

static void shift_offsets(struct as_alltoall *x)
{
    const size_t home = (size_t)as_range_size(x->peers[x->rank].samples);
    for (const struct as_alltoall_route *route = x->routes; route < x->routes + x->nroutes; route++) {
        uint32_t *offsets = x->packing + route->packed_at, before = 0;
        for (int r = 0; r < x->rank; r++)
            before += *count_of(x, r, route);
        for (size_t i = 0; before > 0 && i <= home; i++)
            offsets[i] += before;
    }
}

static struct as_move copying(const void *to, const uint32_t *from, size_t words)
{
    return (struct as_move){as_matrix_at(to, AS_FP32, 1, (int64_t)words),
                            as_matrix_at(from, AS_FP32, 1, (int64_t)words)};
}

/* Makes room for each rank's parcel, and lists the moves that will unpack it. Our own is unpacked
 * straight from the outbox. */
static bool expect(struct as_alltoall *x, struct as_bag_lookup *lookups, size_t *nmoves,
                   struct as_error *err)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank];
    struct as_move *move = x->moves;
    uint32_t *inbox = x->inbox;
    for (size_t i = 0; i < self->nroutes; i++)
        lookups[i].count = 0;

    for (int r = 0; r < x->plan->ndevices; r++) {
        const struct as_range samples = x->peers[r].samples;
        const size_t offsets = (size_t)as_range_size(samples);
        const uint32_t *start = r == x->rank ? x->sent[r].data : inbox, *from = start;
        for (size_t i = 0; i < self->nroutes; i++) {
            const struct as_alltoall_route *route = &self->routes[i];
            struct as_bag_lookup *to = &lookups[i];
            const uint32_t count = *count_of(x, r, route);
            const int64_t ids = (int64_t)to->count + count,
                          room = x->features[route->feature].most_ids;
            if (ids > room)
                return overflows(x, route, ids, room, err);
            /* A rank's last offset is the next one's first. */
            *move++ =
                copying(to->offsets + samples.first, from, offsets + (r + 1 == x->plan->ndevices));
            from += offsets + 1;
            *move++ = copying(to->ids + to->count, from, count);
            from += count;
            if (table_of(x, route)->weighted) {
                *move++ = copying(to->id_weights + to->count, from, count);
                from += count;
            }
            to->count += count;
        }
        x->received[r] = (struct as_parcel){inbox, r == x->rank ? 0 : (size_t)(from - start)};
        inbox += x->received[r].words;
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
        !as_comm_collect(x->comm, count_of(x, x->plan->ndevices, x->routes), x->counts,
                         x->nroutes * sizeof *x->counts, err))
        return false;
    shift_offsets(x);
    if ((x->packing != x->outbox &&
         !backend->ops->upload(backend, x->outbox, x->packing, words * sizeof *x->outbox, err)) ||
        !expect(x, lookups, &nmoves, err) ||
        !as_comm_all_to_all(x->comm, x->sent, x->received, err))
        return false;
    x->dense->ops->move(x->dense, x->moves, nmoves);
    return true;
}
