/* The life of a job and of its parts. */
#include "comm/launch.h"
#include "comm/internal.h"

#include <stdlib.h>

static struct as_comm *new_comm(struct as_comm_shared *shared, int most_ranks, struct as_error *err)
{
    struct as_comm *comm;
    if (!AS_NEW(comm, 1, err))
        return NULL;
    comm->shared = shared;
    comm->group.job = &shared->job;
    if (AS_ARENA_NEW(&comm->arena, comm->group.members, most_ranks, err) &&
        AS_ARENA_NEW(&comm->arena, comm->votes, most_ranks, err))
        return comm;
    as_comm_free(comm);
    return NULL;
}

void as_comm_free(struct as_comm *part)
{
    if (!part)
        return;
    as_comm_detach(part);
    as_mem_arena_clear(&part->arena);
    free(part);
}

static void free_shared(struct as_comm_shared *shared)
{
    as_mem_arena_clear(&shared->arena);
    free(shared);
}

static void find_place(struct as_comm *comm)
{
    const struct as_process_group *group = &comm->group;
    comm->place = as_rank_info_compute(group->job->seats, group->job->ranks, group->members, group->ranks,
                                group->rank);
}

static bool start_job(struct as_job *job, struct as_mem_arena *arena, struct as_error *err)
{
    job->ranks = as_comm_world_size();
    job->slot_bytes = as_host_slot_bytes(job->ranks);
    if (job->ranks > 1) {
        char *room;
        if (!(job->wire = as_launch_init(job->deadline_s, &job->rank, err)) ||
            !AS_ARENA_NEW(arena, room, AS_ALIGNMENT + (size_t)job->ranks * job->slot_bytes, err))
            return false;
        /* Aligned as buffers are: the kernel's copy can be twice as slow between odd addresses. */
        job->inbox = room + (AS_ALIGNMENT - (uintptr_t)room % AS_ALIGNMENT);
    }
    return AS_ARENA_NEW(arena, job->seats, job->ranks, err) &&
           AS_ARENA_NEW(arena, job->answers, job->ranks, err) &&
           AS_ARENA_NEW(arena, job->sent, job->ranks, err) &&
           AS_ARENA_NEW(arena, job->received, job->ranks, err);
}

/* `whole` is the group that this one is a part of, or itself for the job. */
static bool open_communicators(struct as_process_group *group, const struct as_process_group *whole,
                               struct as_error *err)
{
    const struct as_split_args split = {.parent = whole->communicators[AS_CALL_SPLIT],
                                   .communicators = group->communicators,
                                   .color = group->members[0],
                                   .count = AS_COUNT(group->communicators)};
    return whole->ranks == 1 || as_launch_split(&split, group->job->deadline_s, err) ||
           as_job_diagnose(group->job, 0, true, err);
}

static bool introduce(struct as_comm *comm, struct as_error *err)
{
    struct as_job *job = comm->group.job;
    struct as_rank_resources seat;
    comm->group.rank = job->rank;
    for (comm->group.ranks = 0; comm->group.ranks < job->ranks; comm->group.ranks++)
        comm->group.members[comm->group.ranks] = comm->group.ranks;
    as_rank_resources_detect(&seat);
    job->call = AS_CALL_OPEN;
    job->shares_cores = true; /* until we know */
    if (!open_communicators(&comm->group, &comm->group, err) ||
        !as_host_all_gather_bytes(&comm->group, &seat, job->seats, sizeof seat, err))
        return false;
    find_place(comm);
    job->shares_cores = comm->place.shares_cores;
    return true;
}

struct as_comm *as_comm_open(double deadline_s, struct as_error *err)
{
    struct as_comm_shared *shared;
    struct as_comm *comm = NULL;
    if (!AS_NEW(shared, 1, err))
        return NULL;
    shared->job.deadline_s = deadline_s;
    if (start_job(&shared->job, &shared->arena, err) &&
        (comm = new_comm(shared, shared->job.ranks, err)) && introduce(comm, err))
        return comm;
    as_comm_free(comm);
    free_shared(shared);
    return NULL;
}

const struct as_rank_info *as_comm_rank_info(const struct as_comm *comm)
{
    return &comm->place;
}

struct as_comm *as_comm_split(struct as_comm *comm, int group, struct as_error *err)
{
    const struct as_process_group *whole = &comm->group;
    if (!as_comm_begin(comm, AS_CALL_SPLIT, err) ||
        !as_comm_end(comm, as_comm_vote(comm, (uint64_t)group, err)))
        return NULL;
    struct as_comm *part = new_comm(comm->shared, whole->ranks, err);
    if (!part)
        return NULL;
    for (int r = 0; r < whole->ranks; r++) {
        if (r == whole->rank)
            part->group.rank = part->group.ranks;
        if (comm->votes[r] == (uint64_t)group)
            part->group.members[part->group.ranks++] = whole->members[r];
    }
    part->waits_apart = comm->waits_apart;
    find_place(part);
    if (open_communicators(&part->group, whole, err))
        return part;
    as_comm_free(part);
    return NULL;
}

bool as_comm_attach(struct as_comm *comm, struct as_backend *backend, bool insists,
                    struct as_error *err)
{
    const struct as_process_group *group = &comm->group;
    const bool needs_nccl = !as_backend_is_host(backend) && (group->ranks > 1 || insists);
    struct as_nccl_id id = {0};
    as_comm_detach(comm);
    if (!as_comm_begin(comm, AS_CALL_ATTACH, err) ||
        !as_comm_end(comm, as_comm_vote(comm, needs_nccl, err)))
        return false;
    const bool ok = as_comm_is_unanimous(comm)
                        ? !needs_nccl || as_nccl_prepare(group, backend, &id, err)
                        : as_fail(err, AS_DEVICE,
                                  "some ranks run on a GPU and others on a CPU, so they "
                                  "cannot exchange their buffers");
    if (!as_comm_agree(comm, ok, err))
        return false;
    if (needs_nccl &&
        !(as_comm_begin(comm, AS_CALL_ATTACH, err) &&
          as_comm_end(comm, as_host_broadcast(group, 0, &id, sizeof id, false, err) &&
                                  as_nccl_connect(&comm->nccl, group, backend, id, err))))
        return false;
    comm->backend = backend;
    return true;
}

void as_comm_detach(struct as_comm *comm)
{
    if (!comm)
        return;
    as_nccl_disconnect(&comm->nccl);
    comm->backend = NULL;
}

const char *as_comm_transport_name(const struct as_comm *comm)
{
    return comm->nccl.comm ? "nccl" : comm->group.ranks > 1 ? "mpi" : "none";
}

void as_comm_close(struct as_comm *comm, int status)
{
    if (!comm)
        return;
    struct as_comm_shared *shared = comm->shared;
    if (shared->job.wire)
        as_comm_shutdown(comm, status);
    as_comm_free(comm);
    free_shared(shared);
}
