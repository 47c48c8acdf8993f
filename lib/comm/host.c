#include "comm/host.h"

#include <string.h>

#define SLICE ((size_t)(4 * AS_MIB))      /* the longest message */
#define SMALL ((size_t)(16 * AS_KIB))     /* below this, a copy costs less than a message */
#define SHORT_SUM ((size_t)(64 * AS_KIB)) /* all terms; below this, waits cost more than bytes */
#define LINE 64
#define MOST_PIECES 128

size_t as_host_slot_bytes(int ranks)
{
    const size_t share = (size_t)(2 * AS_MIB / ranks) / LINE * LINE;
    return AS_MAX(AS_MIN(share, (size_t)(512 * AS_KIB)), SMALL);
}

/* Each rank starts from its successor, so that not all turn to the same one first. */
static bool next_peer(const struct as_group *group, int *peer)
{
    *peer = (*peer + 1) % group->ranks;
    return *peer != group->rank;
}

static void send_to(const struct as_group *group, int peer, const void *data, size_t bytes)
{
    as_job_send(group->job, group->members[peer], data, bytes);
}

static void receive_from(const struct as_group *group, int peer, void *data, size_t bytes)
{
    as_job_receive(group->job, group->members[peer], data, bytes);
}

static char *slot(const struct as_group *group, char *box, int peer)
{
    return box + (size_t)peer * group->job->slot_bytes;
}

static void add_up(const struct as_group *group, as_adder *add, char *own, size_t at, size_t bytes)
{
    const struct as_job *job = group->job;
    add(&(struct as_addends){own, job->inbox + at, job->slot_bytes, bytes, group->rank,
                             group->ranks});
}

bool as_host_barrier(const struct as_group *group, struct as_error *err)
{
    for (int peer = group->rank; next_peer(group, &peer);) {
        receive_from(group, peer, NULL, 0);
        send_to(group, peer, NULL, 0);
    }
    return as_job_deliver(group->job, err);
}

bool as_host_collect(const struct as_group *group, const void *mine, void *all, size_t bytes,
                     struct as_error *err)
{
    for (size_t at = 0; at < bytes; at += SLICE) {
        const size_t length = AS_MIN(bytes - at, SLICE);
        char *own = (char *)all + (size_t)group->rank * bytes + at;
        memmove(own, (const char *)mine + at, length);
        for (int peer = group->rank; next_peer(group, &peer);) {
            receive_from(group, peer, (char *)all + (size_t)peer * bytes + at, length);
            send_to(group, peer, own, length);
        }
        if (!as_job_deliver(group->job, err))
            return false;
    }
    return true;
}

bool as_host_share(const struct as_group *group, const struct as_strbuf *texts, struct as_error *err)
{
    const struct as_strbuf *own = &texts[group->rank];
    for (int peer = group->rank; next_peer(group, &peer);) {
        for (size_t at = 0; at < texts[peer].length; at += SLICE)
            receive_from(group, peer, texts[peer].data + at,
                         AS_MIN(texts[peer].length - at, SLICE));
        for (size_t at = 0; at < own->length; at += SLICE)
            send_to(group, peer, own->data + at, AS_MIN(own->length - at, SLICE));
    }
    return group->ranks == 1 || as_job_deliver(group->job, err);
}

bool as_host_broadcast(const struct as_group *group, int root, void *data, size_t bytes,
                       bool patiently, struct as_error *err)
{
    for (size_t at = 0; at < bytes; at += SLICE) {
        const size_t length = AS_MIN(bytes - at, SLICE);
        if (group->rank == root) {
            for (int peer = group->rank; next_peer(group, &peer);)
                send_to(group, peer, (char *)data + at, length);
        } else {
            receive_from(group, root, (char *)data + at, length);
        }
        if (!(patiently && group->rank != root ? as_job_deliver_patiently(group->job, err)
                                               : as_job_deliver(group->job, err)))
            return false;
    }
    return true;
}

bool as_host_sum(const struct as_group *group, void *data, size_t bytes, as_adder *add,
                 struct as_error *err)
{
    struct as_job *job = group->job;
    for (size_t at = 0; at < bytes && group->ranks > 1; at += job->slot_bytes) {
        const size_t length = AS_MIN(bytes - at, job->slot_bytes);
        for (int peer = group->rank; next_peer(group, &peer);) {
            receive_from(group, peer, slot(group, job->inbox, peer), length);
            send_to(group, peer, (char *)data + at, length);
        }
        if (!as_job_deliver(job, err))
            return false;
        add_up(group, add, (char *)data + at, 0, length);
    }
    return true;
}

/* Spans travel in rounds. Small pieces are packed at a slot's start and go as one bundle. Large
 * ones go from where they lie: to their final place, or if they are to be added to the slot's end.
 */

struct piece {
    char *data; /* in block 0 */
    size_t stride, bytes, at;
    enum as_dtype dtype;
    bool is_bundled;
};

struct round {
    const struct as_span *span, *end; /* what is left for later rounds */
    size_t taken;                     /* bytes of each of that span's blocks */
    bool adds;
    struct piece pieces[MOST_PIECES], *after;
    size_t bundle_bytes;
};

static char *block(const struct piece *piece, int rank)
{
    return piece->data + (size_t)rank * piece->stride;
}

static bool next_round(struct round *round, size_t slot_bytes)
{
    size_t top = slot_bytes;
    round->after = round->pieces;
    round->bundle_bytes = 0;
    while (round->span < round->end && round->after < round->pieces + MOST_PIECES) {
        const struct as_span *span = round->span;
        const size_t stride = span->count * as_dtype_bytes(span->dtype);
        const size_t left = stride - round->taken;
        const bool takes_room = round->adds || left < SMALL;
        const size_t bytes = AS_MIN(left, takes_room ? top - round->bundle_bytes : SLICE);
        if (bytes < AS_MIN(left, SMALL))
            break;
        if (bytes > 0) {
            const bool is_bundled = bytes < SMALL;
            top -= takes_room && !is_bundled ? AS_ROUND_UP(bytes, LINE) : 0;
            *round->after++ = (struct piece){.data = (char *)span->data + round->taken,
                                             .stride = stride,
                                             .bytes = bytes,
                                             .at = is_bundled ? round->bundle_bytes : top,
                                             .dtype = span->dtype,
                                             .is_bundled = is_bundled};
            round->bundle_bytes += is_bundled ? AS_ROUND_UP(bytes, LINE) : 0;
        }
        round->taken = bytes == left ? 0 : round->taken + bytes;
        round->span += bytes == left;
    }
    return round->after > round->pieces;
}

static void pack(const struct round *round, int rank, char *bundle)
{
    for (const struct piece *piece = round->pieces; piece < round->after; piece++) {
        if (piece->is_bundled)
            memcpy(bundle + piece->at, block(piece, rank), piece->bytes);
    }
}

static void unpack(const struct round *round, int rank, const char *bundle)
{
    for (const struct piece *piece = round->pieces; piece < round->after; piece++) {
        if (piece->is_bundled)
            memcpy(block(piece, rank), bundle + piece->at, piece->bytes);
    }
}

static void send_block(const struct as_group *group, int peer, const struct round *round, int rank,
                       const char *bundle)
{
    if (round->bundle_bytes > 0)
        send_to(group, peer, bundle, round->bundle_bytes);
    for (const struct piece *piece = round->pieces; piece < round->after; piece++) {
        if (!piece->is_bundled)
            send_to(group, peer, block(piece, rank), piece->bytes);
    }
}

static void receive_block(const struct as_group *group, int peer, const struct round *round)
{
    char *inbox = slot(group, group->job->inbox, peer);
    if (round->bundle_bytes > 0)
        receive_from(group, peer, inbox, round->bundle_bytes);
    for (const struct piece *piece = round->pieces; piece < round->after; piece++) {
        if (!piece->is_bundled)
            receive_from(group, peer, round->adds ? inbox + piece->at : block(piece, peer),
                         piece->bytes);
    }
}

bool as_host_reduce_scatter(const struct as_group *group, const struct as_span *spans,
                            size_t nspans, struct as_error *err)
{
    struct as_job *job = group->job;
    if (group->ranks == 1 || nspans == 0)
        return true;
    struct round round = {spans, spans + nspans, .adds = true};
    while (next_round(&round, job->slot_bytes)) {
        for (int peer = group->rank; next_peer(group, &peer);) {
            char *bundle = slot(group, job->outbox, peer);
            pack(&round, peer, bundle);
            receive_block(group, peer, &round);
            send_block(group, peer, &round, peer, bundle);
        }
        if (!as_job_deliver(job, err))
            return false;
        for (const struct piece *piece = round.pieces; piece < round.after; piece++)
            add_up(group, as_adder_for(piece->dtype), block(piece, group->rank), piece->at,
                   piece->bytes);
    }
    return true;
}

bool as_host_all_gather(const struct as_group *group, const struct as_span *spans, size_t nspans,
                        struct as_error *err)
{
    struct as_job *job = group->job;
    if (group->ranks == 1 || nspans == 0)
        return true;
    struct round round = {spans, spans + nspans};
    while (next_round(&round, job->slot_bytes)) {
        pack(&round, group->rank, job->outbox);
        for (int peer = group->rank; next_peer(group, &peer);) {
            receive_block(group, peer, &round);
            send_block(group, peer, &round, group->rank, job->outbox);
        }
        if (!as_job_deliver(job, err))
            return false;
        for (int peer = group->rank; next_peer(group, &peer);)
            unpack(&round, peer, slot(group, job->inbox, peer));
    }
    return true;
}

bool as_host_all_reduce(const struct as_group *group, struct as_span span, struct as_error *err)
{
    const size_t size = as_dtype_bytes(span.dtype), ranks = (size_t)group->ranks;
    const bool is_short = span.count * size * ranks <= SHORT_SUM;
    const struct as_span blocks = {span.data, is_short ? 0 : span.count / ranks, span.dtype};
    const size_t cut = blocks.count * ranks * size, rest = span.count * size - cut;
    if (cut > 0 && !(as_host_reduce_scatter(group, &blocks, 1, err) &&
                     as_host_all_gather(group, &blocks, 1, err)))
        return false;
    return rest == 0 ||
           as_host_sum(group, (char *)span.data + cut, rest, as_adder_for(span.dtype), err);
}

/* A parcel's last slice is short, even if that leaves it empty, so a wrong size is always seen. */
static bool find_slice(struct as_parcel parcel, size_t at, void **data, size_t *length)
{
    const size_t bytes = parcel.words * sizeof(uint32_t);
    *data = at < bytes ? (char *)parcel.data + at : NULL;
    *length = at < bytes ? AS_MIN(bytes - at, SLICE) : 0;
    return at <= bytes;
}

bool as_host_all_to_all(const struct as_group *group, const struct as_parcel *sent,
                        const struct as_parcel *received, struct as_error *err)
{
    for (size_t at = 0;; at += SLICE) {
        void *from, *to;
        size_t length;
        bool has_more = false;
        for (int peer = group->rank; next_peer(group, &peer);) {
            if (find_slice(received[peer], at, &to, &length))
                receive_from(group, peer, to, length);
            has_more |= length == SLICE;
            if (find_slice(sent[peer], at, &from, &length))
                send_to(group, peer, from, length);
            has_more |= length == SLICE;
        }
        find_slice(sent[group->rank], at, &from, &length);
        find_slice(received[group->rank], at, &to, &length);
        if (from && to && from != to)
            memcpy(to, from, length);
        if (!as_job_deliver(group->job, err))
            return false;
        if (!has_more && length < SLICE)
            return true;
    }
}
