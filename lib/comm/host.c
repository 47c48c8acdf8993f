#include "comm/host.h"

#include <string.h>

#define SLICE ((size_t)(4 * AS_MIB))       /* of an array; each has its own deadline */
#define SHORT_SUM ((size_t)(64 * AS_KIB))  /* all terms; below this, waits cost more than bytes */
#define HEAD ((size_t)(64 * AS_KIB))       /* of a parcel; this much travels with its size */
#define LONG_SPAN ((size_t)(256 * AS_KIB)) /* travels alone, which MPI does without packing it */
#define LINE 64

size_t as_host_slot_bytes(int ranks)
{
    const size_t share = (size_t)(2 * AS_MIB / ranks) / LINE * LINE;
    return AS_MAX(AS_MIN(share, (size_t)(512 * AS_KIB)), (size_t)(16 * AS_KIB));
}

static bool next_peer(const struct as_process_group *group, int *peer)
{
    *peer = (*peer + 1) % group->ranks;
    return *peer != group->rank;
}

static char *slot(const struct as_job *job, int peer)
{
    return job->inbox + (size_t)peer * job->slot_bytes;
}

/* Appends to a message the slice of an array that starts `at` bytes in, if there is one. */
static void append(struct as_segments *message, const void *data, size_t bytes, size_t at)
{
    if (at < bytes) {
        message->data[message->count] = (const char *)data + at;
        message->bytes[message->count++] = (int)AS_MIN(bytes - at, SLICE);
    }
}

/* An all-to-all of job->sent and job->received, which it leaves empty. */
static bool exchange(const struct as_process_group *group, struct as_error *err)
{
    struct as_job *job = group->job;
    const struct as_transfer all_to_all = {
        .kind = AS_TRANSFER_ALL_TO_ALL, .sent = job->sent, .received = job->received};
    const bool ok = as_job_run(group, all_to_all, false, err);
    for (int r = 0; r < group->ranks; r++)
        job->sent[r].count = job->received[r].count = 0;
    return ok;
}

static void add_up(const struct as_process_group *group, as_sum_fn *add, char *own, size_t at, size_t bytes)
{
    const struct as_job *job = group->job;
    add(&(struct as_sum_inputs){own, job->inbox + at, job->slot_bytes, bytes, group->rank,
                             group->ranks});
}

bool as_host_barrier(const struct as_process_group *group, struct as_error *err)
{
    return as_job_run(group, (struct as_transfer){.kind = AS_TRANSFER_BARRIER}, false, err);
}

bool as_host_broadcast(const struct as_process_group *group, int root, void *data, size_t bytes,
                       bool patiently, struct as_error *err)
{
    for (size_t at = 0; at < bytes; at += SLICE) {
        const struct as_transfer broadcast = {.kind = AS_TRANSFER_BROADCAST,
                                              .data = (char *)data + at,
                                              .bytes = (int)AS_MIN(bytes - at, SLICE),
                                              .peer = root};
        if (!as_job_run(group, broadcast, patiently && group->rank != root, err))
            return false;
    }
    return true;
}

bool as_host_all_gather_bytes(const struct as_process_group *group, const void *mine, void *all, size_t bytes,
                     struct as_error *err)
{
    const struct as_job *job = group->job;
    for (size_t at = 0; at < bytes; at += job->slot_bytes) {
        const size_t length = AS_MIN(bytes - at, job->slot_bytes);
        char *own = (char *)all + (size_t)group->rank * bytes + at;
        memmove(own, (const char *)mine + at, length);
        const struct as_transfer all_gather = {
            .kind = AS_TRANSFER_ALL_GATHER, .data = own, .bytes = (int)length, .gathered = job->inbox};
        if (!as_job_run(group, all_gather, false, err))
            return false;
        for (int peer = group->rank; next_peer(group, &peer);)
            memcpy((char *)all + (size_t)peer * bytes + at, job->inbox + (size_t)peer * length,
                   length);
    }
    return true;
}

bool as_host_all_gather_texts(const struct as_process_group *group, const struct as_strbuf *texts, struct as_error *err)
{
    const struct as_strbuf *own = &texts[group->rank];
    size_t longest = 0;
    for (int r = 0; r < group->ranks; r++)
        longest = AS_MAX(longest, texts[r].length);
    for (size_t at = 0; at < longest; at += SLICE) {
        for (int peer = group->rank; next_peer(group, &peer);) {
            append(&group->job->sent[peer], own->data, own->length, at);
            append(&group->job->received[peer], texts[peer].data, texts[peer].length, at);
        }
        if (!exchange(group, err))
            return false;
    }
    return true;
}

/* Not by MPI's all-gather: Open MPI's receives before it sends, so the ranks would copy in turn. */
bool as_host_sum(const struct as_process_group *group, void *data, size_t bytes, as_sum_fn *add,
                 struct as_error *err)
{
    const struct as_job *job = group->job;
    for (size_t at = 0; at < bytes && group->ranks > 1; at += job->slot_bytes) {
        const size_t length = AS_MIN(bytes - at, job->slot_bytes);
        for (int peer = group->rank; next_peer(group, &peer);) {
            append(&job->sent[peer], (char *)data + at, length, 0);
            append(&job->received[peer], slot(job, peer), length, 0);
        }
        if (!exchange(group, err))
            return false;
        add_up(group, add, (char *)data + at, 0, length);
    }
    return true;
}

/* Spans travel in rounds. A round is one all-to-all of pieces of several spans, which MPI packs. */

struct piece {
    char *data; /* in block 0 */
    size_t stride, bytes, at;
    enum as_dtype dtype;
};

struct round {
    const struct as_span *span, *end; /* what is left for later rounds */
    size_t taken;                     /* bytes of each of that span's blocks */
    struct piece pieces[AS_MAX_SEGMENTS], *after;
};

static char *block(const struct piece *piece, int rank)
{
    return piece->data + (size_t)rank * piece->stride;
}

static bool next_round(struct round *round, size_t room)
{
    size_t at = 0;
    round->after = round->pieces;
    while (round->span < round->end && at < AS_MIN(room, LONG_SPAN) &&
           round->after < round->pieces + AS_MAX_SEGMENTS) {
        const struct as_span *span = round->span;
        const size_t stride = span->count * as_dtype_bytes(span->dtype);
        const size_t left = stride - round->taken, bytes = AS_MIN(left, room - at);
        if (at > 0 && left >= LONG_SPAN)
            break;
        if (bytes > 0)
            *round->after++ = (struct piece){.data = (char *)span->data + round->taken,
                                             .stride = stride,
                                             .bytes = bytes,
                                             .at = at,
                                             .dtype = span->dtype};
        at += AS_ROUND_UP(bytes, LINE);
        round->taken = bytes == left ? 0 : round->taken + bytes;
        round->span += bytes == left;
    }
    return round->after > round->pieces;
}

/* A reduce-scatter if it `adds`, or else an all-gather: MPI's own takes one array at a time. */
static bool exchange_spans(const struct as_process_group *group, const struct as_span *spans, size_t nspans,
                           bool adds, struct as_error *err)
{
    struct as_job *job = group->job;
    if (group->ranks == 1 || nspans == 0)
        return true;
    struct round round = {.span = spans, .end = spans + nspans};
    while (next_round(&round, adds ? job->slot_bytes : SLICE)) {
        for (int peer = group->rank; next_peer(group, &peer);) {
            for (const struct piece *p = round.pieces; p < round.after; p++) {
                append(&job->sent[peer], block(p, adds ? peer : group->rank), p->bytes, 0);
                append(&job->received[peer], adds ? slot(job, peer) + p->at : block(p, peer),
                       p->bytes, 0);
            }
        }
        if (!exchange(group, err))
            return false;
        for (const struct piece *p = round.pieces; adds && p < round.after; p++)
            add_up(group, as_sum_fn_for(p->dtype), block(p, group->rank), p->at, p->bytes);
    }
    return true;
}

bool as_host_reduce_scatter(const struct as_process_group *group, const struct as_span *spans,
                            size_t nspans, struct as_error *err)
{
    return exchange_spans(group, spans, nspans, true, err);
}

bool as_host_all_gather(const struct as_process_group *group, const struct as_span *spans, size_t nspans,
                        struct as_error *err)
{
    return exchange_spans(group, spans, nspans, false, err);
}

bool as_host_all_reduce(const struct as_process_group *group, struct as_span span, struct as_error *err)
{
    const size_t size = as_dtype_bytes(span.dtype), ranks = (size_t)group->ranks;
    const bool is_short = span.count * size * ranks <= SHORT_SUM;
    const struct as_span blocks = {span.data, is_short ? 0 : span.count / ranks, span.dtype};
    const size_t cut = blocks.count * ranks * size, rest = span.count * size - cut;
    if (cut > 0 && !(as_host_reduce_scatter(group, &blocks, 1, err) &&
                     as_host_all_gather(group, &blocks, 1, err)))
        return false;
    return rest == 0 ||
           as_host_sum(group, (char *)span.data + cut, rest, as_sum_fn_for(span.dtype), err);
}

static size_t bytes_of(struct as_peer_buffer parcel)
{
    return parcel.words * sizeof(uint32_t);
}

/* MPI does not notice a message that is too short, and all ranks must make the same number of
 * calls. So the first call puts two sizes before each parcel's head: the parcel's own, and that of
 * its sender's longest. */
bool as_host_all_to_all(const struct as_process_group *group, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err)
{
    struct as_job *job = group->job;
    const int own = group->rank;
    size_t most_words = 0;
    for (int r = own; next_peer(group, &r);) {
        most_words = AS_MAX(most_words, sent[r].words);
        append(&job->sent[r], &sent[r].words, sizeof(size_t), 0);
        append(&job->sent[r], &most_words, sizeof(size_t), 0);
        append(&job->sent[r], sent[r].data, AS_MIN(bytes_of(sent[r]), HEAD), 0);
        append(&job->received[r], slot(job, r), 2 * sizeof(size_t), 0);
        append(&job->received[r], received[r].data, AS_MIN(bytes_of(received[r]), HEAD), 0);
    }
    if (!exchange(group, err))
        return false;
    for (int r = own; next_peer(group, &r);) {
        const size_t *sizes = (const size_t *)slot(job, r);
        if (sizes[0] != received[r].words) {
            as_error_set(err, AS_DEVICE, "%zu bytes were expected from rank %d, but it sent %s",
                         bytes_of(received[r]), group->members[r],
                         sizes[0] > received[r].words ? "more" : "fewer");
            return as_job_diagnose(job, 0, true, err);
        }
        most_words = AS_MAX(most_words, sizes[1]);
    }
    for (size_t at = HEAD; at < most_words * sizeof(uint32_t); at += SLICE) {
        for (int r = own; next_peer(group, &r);) {
            append(&job->sent[r], sent[r].data, bytes_of(sent[r]), at);
            append(&job->received[r], received[r].data, bytes_of(received[r]), at);
        }
        if (!exchange(group, err))
            return false;
    }
    if (sent[own].words > 0 && sent[own].data != received[own].data)
        memcpy(received[own].data, sent[own].data, bytes_of(sent[own]));
    return true;
}
