/* The ranks of one job, and the collectives among them.
 *
 * mpirun starts the ranks. Without it there is one, and MPI is never loaded. Messages between
 * hosts' memories always go through MPI. Those between a backend's buffers go through MPI on CPUs
 * and through NCCL on GPUs.
 *
 * Every rank must make the same calls in the same order. A collective first waits for the work that
 * the backend was given, and returns when its own is done. No rank waits past the deadline for a
 * message: the ranks that still answer then call the roll, and the failure names those that do not.
 *
 *     struct as_comm *comm = as_comm_open(deadline_s, err);
 *     ok = as_comm_agree(comm, prepare(err), err) && as_comm_attach(...) && ...
 *     ... report *err if as_comm_set_outcome(comm, ok, err)
 *     as_comm_close(comm, status);
 */
#ifndef AS_COMM_COMM_H
#define AS_COMM_COMM_H

#include "core/strbuf.h"
#include "kernels/backend.h"

#define AS_DEFAULT_TIMEOUT_S 120 /* seconds */

/* Where a rank stands. */
struct as_rank_info {
    int rank, ranks;
    int local_rank, local_ranks; /* among those on its host */
    int host, hosts;             /* numbered by their first ranks */
    bool shares_cores;           /* on some host, the ranks cannot have a core each */
};

struct as_comm;

/* Once in a process, before it starts any thread. Fails if another launcher than this MPI's has
 * started several processes, since each would run alone. */
struct as_comm *as_comm_open(double deadline_s, struct as_error *err);
const struct as_rank_info *as_comm_rank_info(const struct as_comm *comm);

/* How many ranks the launcher says there are, without opening anything; 1 with no launcher. */
int as_comm_world_size(void);

/* From now on, buffers are this backend's. On a GPU this starts NCCL; a lone rank does without,
 * unless it `insists`. Detach before closing the backend; that is always safe. */
bool as_comm_attach(struct as_comm *comm, struct as_backend *backend, bool insists,
                    struct as_error *err);
void as_comm_detach(struct as_comm *comm);
/* What carries the backend's buffers: "mpi", "nccl", or "none" for a lone rank. */
const char *as_comm_transport_name(const struct as_comm *comm);

/* The ranks that give the same `group`, in their order, as a job of their own with no backend yet.
 * Messages still name ranks as the whole job numbers them. Free it before its parent is closed.
 * MPI keeps its communicators until the job ends. */
struct as_comm *as_comm_split(struct as_comm *comm, int group, struct as_error *err);
void as_comm_free(struct as_comm *part); /* detaches it; NULL is fine */

/* Ending */

/* Whether all ranks say `ok`. If not, every rank's *err becomes that of the first which failed,
 * with its rank in front unless all failed alike; and the job can go on, or end in good order. */
bool as_comm_agree(struct as_comm *comm, bool ok, struct as_error *err);

/* The first rank whose fingerprint is not rank 0's; 0 if there is none. */
bool as_comm_find_mismatch(struct as_comm *comm, uint64_t fingerprint, int *other,
                        struct as_error *err);
/* Fails unless all ranks have the same fingerprint of `what` they each read for themselves. */
bool as_comm_check_same(struct as_comm *comm, uint64_t fingerprint, const char *what,
                         struct as_error *err);

/* To be called once, with the outcome of all the work; it does not communicate. Returns whether
 * this rank is the one to report *err. That is rank 0 for a failure that was agreed on, and the
 * first that answered for a roll call. Any other failure is this rank's alone, and gets its name.
 */
bool as_comm_set_outcome(struct as_comm *comm, bool ok, struct as_error *err);

/* After a failure that was not agreed on, others may be waiting for this rank, so the whole job is
 * ended with `status`, and this does not return. Nor does it if a rank fails to come here by the
 * deadline: with no caller left to tell, one rank prints that, and the status is 1. NULL is fine.
 */
void as_comm_close(struct as_comm *comm, int status);

/* In the host's memory */

bool as_comm_barrier(struct as_comm *comm, struct as_error *err);
/* In place. Every rank gets the same bits. */
bool as_comm_sum(struct as_comm *comm, double *values, size_t count, struct as_error *err);
/* `all` has room for every rank's `bytes`, in their order. */
bool as_comm_all_gather_bytes(struct as_comm *comm, const void *mine, void *all, size_t bytes,
                     struct as_error *err);
/* Replaces the others' text with rank 0's. With `patiently` there is no deadline, and the others
 * sleep: for when rank 0 may be waiting for its input. */
bool as_comm_broadcast_text(struct as_comm *comm, struct as_strbuf *text, bool patiently,
                      struct as_error *err);

/* There is a text for each rank. Each sends its own to all the others: all at once, or `in_turns`,
 * as one broadcast after another. */
bool as_comm_all_gather_texts(struct as_comm *comm, struct as_strbuf *texts, bool in_turns,
                   struct as_error *err);

/* In the backend's memory. None of these needs more than a few MiB beside its arguments. */

struct as_span {
    void *data;
    size_t count;
    enum as_dtype dtype;
};

/* Sums in place. Every rank gets the same bits. */
bool as_comm_all_reduce(struct as_comm *comm, struct as_span span, struct as_error *err);

/* In both of these, each span's data is one block of `count` elements for each rank. The first
 * leaves the sum of all ranks' block r in rank r's block r, and its other blocks undefined. The
 * second copies each rank's own block to the others. */
bool as_comm_reduce_scatter(struct as_comm *comm, const struct as_span *spans, size_t nspans,
                            struct as_error *err);
bool as_comm_all_gather(struct as_comm *comm, const struct as_span *spans, size_t nspans,
                        struct as_error *err);

/* 32-bit words: ids or floats. */
struct as_peer_buffer {
    void *data;
    size_t words;
};

/* A parcel for each rank, this one too, and room for each one's. Both ends know the size, which
 * may be 0. */
bool as_comm_all_to_all(struct as_comm *comm, const struct as_peer_buffer *sent,
                        const struct as_peer_buffer *received, struct as_error *err);

/* Where a rank's time went since the job was opened, in seconds. Time spent waiting for the
 * backend's earlier work is in neither. */
struct as_comm_times {
    double communicating, waiting;
};

struct as_comm_times as_comm_times(const struct as_comm *comm);

/* While `apart`, a barrier precedes every collective, and counts as waiting. Otherwise only
 * as_comm_barrier counts so, and the wait for a slower rank is part of communicating. */
void as_comm_time_waits(struct as_comm *comm, bool apart);

#endif
