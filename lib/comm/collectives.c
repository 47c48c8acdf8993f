/* Times every collective, and dispatches it to MPI or NCCL. */
#include "comm/internal.h"
#include "core/machine.h"

#include <string.h>

bool as_comm_sync_device(struct as_comm *comm, struct as_error *err)
{
    struct as_job *job = comm->group.job;
    struct as_wait wait = {0};
    job->call = AS_CALL_DEVICE;
    for (bool done = !comm->backend; !done;) {
        struct as_error poll_error; /* a poll may write to it without failing */
        if (!comm->backend->ops->poll(comm->backend, &done, &poll_error)) {
            *err = poll_error;
            return false;
        }
        if (!done && !as_job_backoff(job, &wait, err))
            return false;
    }
    return true;
}

static bool is_usable(const struct as_job *job, struct as_error *err)
{
    if (job->is_broken)
        *err = job->failure;
    return !job->is_broken;
}

static bool begin_call(struct as_comm *comm, enum as_comm_call call, bool barrier_first,
                       struct as_error *err)
{
    struct as_job *job = comm->group.job;
    if (!is_usable(job, err) || (!job->pending_failure && !as_comm_sync_device(comm, err)))
        return false;
    job->call = call;
    comm->start_time = as_now();
    if (!barrier_first)
        return true;
    const double arrived = comm->start_time;
    const bool ok = as_host_barrier(&comm->group, err);
    comm->start_time = as_now();
    comm->shared->times.waiting += comm->start_time - arrived;
    return ok;
}

bool as_comm_begin(struct as_comm *comm, enum as_comm_call call, struct as_error *err)
{
    return begin_call(comm, call, comm->times_waits, err);
}

bool as_comm_end(struct as_comm *comm, bool ok)
{
    comm->shared->times.communicating += as_now() - comm->start_time;
    return ok;
}

struct as_comm_times as_comm_times(const struct as_comm *comm)
{
    return comm->shared->times;
}

void as_comm_time_waits(struct as_comm *comm, bool enabled)
{
    comm->times_waits = enabled;
}

bool as_comm_vote(struct as_comm *comm, uint64_t choice, struct as_error *err)
{
    return as_host_all_gather_bytes(&comm->group, &choice, comm->votes, sizeof choice, err);
}

bool as_comm_is_unanimous(const struct as_comm *comm)
{
    return memcmp(comm->votes, comm->votes + 1,
                  (size_t)(comm->group.ranks - 1) * sizeof *comm->votes) == 0;
}

/* Collectives on host memory */

bool as_comm_barrier(struct as_comm *comm, struct as_error *err)
{
    return begin_call(comm, AS_CALL_BARRIER, true, err);
}

bool as_comm_sum(struct as_comm *comm, double *values, size_t count, struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_SUM, err) &&
           as_comm_end(comm, as_host_sum(&comm->group, values, count * sizeof *values,
                                         as_sum_doubles, err));
}

bool as_comm_all_gather_bytes(struct as_comm *comm, const void *local_data, void *all, size_t bytes,
                              struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_HOST_ALL_GATHER, err) &&
           as_comm_end(comm, as_host_all_gather_bytes(&comm->group, local_data, all, bytes, err));
}

/* The text's bytes are left undefined. */
static bool resize_text(struct as_strbuf *text, size_t length, struct as_error *err)
{
    char *data = as_grow(text->data, &text->capacity, length + 1, 1, err);
    if (!data)
        return false;
    *text = (struct as_strbuf){.data = data, .length = length, .capacity = text->capacity};
    data[length] = '\0';
    return true;
}

static bool broadcast_text(const struct as_process_group *group, int root, struct as_strbuf *text,
                           bool no_timeout, struct as_error *err)
{
    uint64_t length = text->length;
    if (group->rank == root && !as_strbuf_ok(text, err))
        return false;
    if (!as_host_broadcast(group, root, &length, sizeof length, no_timeout, err))
        return false;
    return (group->rank == root || resize_text(text, length, err)) &&
           as_host_broadcast(group, root, text->data, length, false, err);
}

static bool all_gather_texts(struct as_comm *comm, struct as_strbuf *texts, bool by_broadcast,
                             struct as_error *err)
{
    const struct as_process_group *group = &comm->group;
    bool ok = by_broadcast || (as_strbuf_ok(&texts[group->rank], err) &&
                               as_comm_vote(comm, texts[group->rank].length, err));
    for (int r = 0; ok && r < group->ranks; r++)
        ok = by_broadcast ? broadcast_text(group, r, &texts[r], false, err)
                          : r == group->rank || resize_text(&texts[r], comm->votes[r], err);
    return ok && (by_broadcast || as_host_all_gather_texts(group, texts, err));
}

bool as_comm_all_gather_texts(struct as_comm *comm, struct as_strbuf *texts, bool by_broadcast,
                              struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_HOST_ALL_GATHER, err) &&
           as_comm_end(comm, all_gather_texts(comm, texts, by_broadcast, err));
}

bool as_comm_broadcast_text(struct as_comm *comm, struct as_strbuf *text, bool no_timeout,
                            struct as_error *err)
{
    return begin_call(comm, AS_CALL_BROADCAST, comm->times_waits && !no_timeout, err) &&
           as_comm_end(comm, broadcast_text(&comm->group, 0, text, no_timeout, err));
}

/* Collectives on the backend's memory. A single GPU rank without NCCL uses the host's reductions
 * and all-gather, which do not touch the data when the world size is 1. */

bool as_comm_all_reduce(struct as_comm *comm, struct as_span span, struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_ALL_REDUCE, err) &&
           as_comm_end(comm, comm->nccl.comm ? as_nccl_all_reduce(&comm->nccl, span, err)
                                             : as_host_all_reduce(&comm->group, span, err));
}

bool as_comm_reduce_scatter(struct as_comm *comm, const struct as_span *spans, size_t nspans,
                            struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_REDUCE_SCATTER, err) &&
           as_comm_end(comm, comm->nccl.comm
                                 ? as_nccl_reduce_scatter(&comm->nccl, spans, nspans, err)
                                 : as_host_reduce_scatter(&comm->group, spans, nspans, err));
}

bool as_comm_all_gather(struct as_comm *comm, const struct as_span *spans, size_t nspans,
                        struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_ALL_GATHER, err) &&
           as_comm_end(comm, comm->nccl.comm
                                 ? as_nccl_all_gather(&comm->nccl, spans, nspans, err)
                                 : as_host_all_gather(&comm->group, spans, nspans, err));
}

static bool all_to_all(struct as_comm *comm, const struct as_peer_buffer *sent,
                       const struct as_peer_buffer *received, struct as_error *err)
{
    struct as_backend *backend = comm->backend;
    const struct as_peer_buffer *from = &sent[comm->group.rank], *to = &received[comm->group.rank];
    if (from->words != to->words)
        return as_fail(err, AS_DEVICE, "a rank sends itself %zu words, but expects %zu",
                       from->words, to->words);
    if (comm->nccl.comm)
        return as_nccl_all_to_all(&comm->nccl, sent, received, err);
    if (!backend || as_backend_is_host(backend))
        return as_host_all_to_all(&comm->group, sent, received, err);
    return from->data == to->data ||
           (backend->ops->copy(backend, to->data, from->data, to->words * sizeof(uint32_t), err) &&
            as_comm_sync_device(comm, err));
}

bool as_comm_all_to_all(struct as_comm *comm, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err)
{
    return as_comm_begin(comm, AS_CALL_ALL_TO_ALL, err) &&
           as_comm_end(comm, all_to_all(comm, sent, received, err));
}
