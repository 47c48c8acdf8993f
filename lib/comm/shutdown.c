/* Agreeing on a failure, choosing the rank that reports it, and ending the job. */
#include "comm/launch.h"
#include "comm/internal.h"
#include "core/machine.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

#define REPORTER_S 10 /* for another rank to report a failure and end the job */

/* Callers may since have put their own words in front, and so pushed the end out. */
static bool tells_of(const struct as_error *err, const struct as_error *failure)
{
    return memmem(err->message, strlen(err->message), failure->message,
                  strnlen(failure->message, sizeof failure->message / 2)) != NULL;
}

static bool was_agreed(const struct as_agreement *agreement, const struct as_error *err)
{
    return agreement->stands && tells_of(err, &agreement->failure);
}

/* Returns whether the ranks got to talk; *agreement then says what came of it. */
static bool confer(struct as_comm *comm, bool ok, struct as_agreement *agreement,
                   struct as_error *err)
{
    const struct as_process_group *group = &comm->group;
    struct {
        struct as_error failure;
        bool is_named;
    } first = {0};
    int root = 0;
    if (!as_comm_vote(comm, ok ? 0 : as_hash_string(err->code, err->message) | 1, err))
        return false;
    while (root < group->ranks && comm->votes[root] == 0)
        root++;
    if (root == group->ranks) {
        agreement->stands = false;
        return true;
    }
    if (root == group->rank) {
        first.failure = *err;
        first.is_named = was_agreed(agreement, err) && agreement->is_named;
        if (!first.is_named && !as_comm_is_unanimous(comm)) {
            as_job_prefix_rank(group->job, group->members[root], &first.failure);
            first.is_named = true;
        }
    }
    if (!as_host_broadcast(group, root, &first, sizeof first, false, err))
        return false;
    *err = first.failure;
    *agreement = (struct as_agreement){.failure = *err,
                                       .stands = true,
                                       .is_job_wide = group->ranks == group->job->ranks,
                                       .is_named = first.is_named,
                                       .is_ours_to_report = group->rank == 0};
    return true;
}

bool as_comm_agree(struct as_comm *comm, bool ok, struct as_error *err)
{
    struct as_job *job = comm->group.job;
    struct as_agreement *agreement = &comm->shared->agreement;
    if (job->is_broken && !ok && tells_of(err, &job->failure))
        return false; /* and keep what the caller has added */
    struct as_error own;
    if (ok && !job->is_broken && !as_comm_sync_device(comm, &own) && !job->is_broken) {
        *err = own;
        ok = false;
    }
    if (!ok)
        own = *err;
    job->failure_in_hand = ok ? NULL : &own;
    const bool met = as_comm_begin(comm, AS_CALL_AGREE, err) &&
                     as_comm_end(comm, confer(comm, ok, agreement, err));
    job->failure_in_hand = NULL;
    return met && !agreement->stands;
}

bool as_comm_find_mismatch(struct as_comm *comm, uint64_t fingerprint, int *other,
                        struct as_error *err)
{
    const int ranks = as_comm_rank_info(comm)->ranks;
    uint64_t *all;
    const bool ok =
        AS_NEW(all, ranks, err) && as_comm_all_gather_bytes(comm, &fingerprint, all, sizeof *all, err);
    *other = 0;
    for (int r = ranks - 1; ok && r > 0; r--)
        *other = all[r] == all[0] ? *other : r;
    free(all);
    return ok;
}

bool as_comm_check_same(struct as_comm *comm, uint64_t fingerprint, const char *what,
                         struct as_error *err)
{
    int other;
    return as_comm_find_mismatch(comm, fingerprint, &other, err) &&
           as_comm_agree(
               comm,
               other == 0 ||
                   as_fail(err, AS_BAD_INPUT,
                           "rank %d has other %s than rank 0; all ranks must have the same", other,
                           what),
               err);
}

bool as_comm_set_outcome(struct as_comm *comm, bool ok, struct as_error *err)
{
    struct as_comm_shared *shared = comm->shared;
    const struct as_job *job = &shared->job;
    const struct as_agreement *agreement = &shared->agreement;
    const bool is_agreed = !ok && was_agreed(agreement, err);
    shared->is_concluded = true;
    if (job->is_broken) {
        if (!ok && !tells_of(err, &job->failure))
            *err = job->failure;
        shared->has_reported = !ok && job->is_reporter;
    } else if (!ok) {
        shared->is_failing_alone = !(is_agreed && agreement->is_job_wide);
        shared->has_reported = !is_agreed || agreement->is_ours_to_report;
        if (shared->is_failing_alone && !(is_agreed && agreement->is_named))
            as_job_prefix_rank(job, job->rank, err);
    }
    return shared->has_reported;
}

/* Aborting at once could kill the rank that is to report, before it has. */
static void await_reporter(void)
{
    for (const double end = as_now() + REPORTER_S; as_now() < end;)
        as_sleep(0.1);
}

/* One barrier is not enough. A rank that wakes after the others have given up would pass it on
 * their old messages, and Open MPI's mpirun may crash or hang if a rank finalizes during an abort.
 */
static bool all_are_leaving(struct as_comm *comm, struct as_error *err)
{
    for (int pass = 0; pass < 2; pass++)
        if (!as_host_barrier(&comm->group, err))
            return false;
    return true;
}

void as_comm_shutdown(struct as_comm *comm, int status)
{
    const struct as_comm_shared *shared = comm->shared;
    struct as_job *job = comm->group.job;
    struct as_error err;
    fflush(NULL); /* whatever becomes of the job, what this rank has written is out */
    if (shared->is_failing_alone || (!shared->is_concluded && status != 0 && !job->is_broken)) {
        if (shared->is_concluded && !shared->has_reported)
            await_reporter();
        as_launch_abort(status);
    }
    as_comm_detach(comm);
    job->call = AS_CALL_CLOSE;
    if (!job->is_broken && all_are_leaving(comm, &err)) {
        if (!as_launch_finalize(job->deadline_s, &err))
            as_launch_fatal(&err);
        return;
    }
    if (job->is_reporter && job->failure.code == AS_CLOSED)
        as_launch_abort(status);
    if (!job->is_reporter)
        await_reporter();
    if (!shared->has_reported || !job->is_reporter)
        as_launch_fatal(&job->failure);
    as_launch_abort(AS_MAX(status, 1));
}
