/* What stands behind a struct as_comm, for the three files that implement comm.h. */
#ifndef AS_COMM_INTERNAL_H
#define AS_COMM_INTERNAL_H

#include "comm/host.h"
#include "comm/nccl.h"
#include "core/alloc.h"

/* The last failure that was agreed on. */
struct as_agreement {
    struct as_error failure;
    bool stands, is_job_wide, is_named, is_ours_to_report;
};

/* What the whole job and its parts have in common. */
struct as_comm_shared {
    struct as_job job;
    struct as_comm_times times;
    struct as_agreement agreement;
    bool is_concluded, is_failing_alone, has_reported;
    struct as_mem_arena arena;
};

struct as_comm {
    struct as_process_group group;
    struct as_rank_info place;
    struct as_comm_shared *shared;
    struct as_backend *backend;
    struct as_nccl nccl;
    bool waits_apart;
    double entered;
    uint64_t *votes; /* by rank */
    struct as_mem_arena arena;
};

/* collectives.c. Each stands between these two, which keep the times; `leave` returns `ok`. */
bool as_comm_begin(struct as_comm *comm, enum as_collective call, struct as_error *err);
bool as_comm_end(struct as_comm *comm, bool ok);

bool as_comm_sync_device(struct as_comm *comm, struct as_error *err);

/* Leaves every rank's choice in comm->votes. */
bool as_comm_vote(struct as_comm *comm, uint64_t choice, struct as_error *err);
bool as_comm_is_unanimous(const struct as_comm *comm);

/* ending.c. For a job of several ranks. It returns only if they all end in good order. */
void as_comm_shutdown(struct as_comm *comm, int status);

#endif
