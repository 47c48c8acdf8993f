#include "comm/job.h"

#include "core/alloc.h"
#include "core/machine.h"

#include <sched.h>

/* A rank with a core of its own spins for as long as a step's imbalance is likely to last. One that
 * shares must soon leave the run queue, or the kernel takes its core for a busy one. */
#define SPIN_S 0.1
#define SHARED_SPIN_S 200e-6
#define LONGEST_NAP_S 2e-3
#define LISTEN_AFTER_S 1e-3
#define LONGEST_GAP_S 0.5 /* between polls; any more means that this rank was suspended too */

static void queue(struct as_job *job, struct as_transfer transfer)
{
    struct as_transfer *all =
        as_grow(job->transfers, &job->capacity, job->ntransfers + 1, sizeof *all, &job->failure);
    if (all) {
        job->transfers = all;
        all[job->ntransfers++] = transfer;
    } else {
        job->has_lost_one = true;
    }
}

void as_job_send(struct as_job *job, int to, const void *data, size_t bytes)
{
    queue(job, (struct as_transfer){(void *)data, (int)bytes, to});
}

void as_job_receive(struct as_job *job, int from, void *data, size_t bytes)
{
    queue(job, (struct as_transfer){data, (int)bytes, from, .is_incoming = true});
}

bool as_job_pause(struct as_job *job, struct as_wait *wait, struct as_error *err)
{
    const double now = as_now();
    if (wait->last_poll > 0)
        wait->waited_s += AS_MIN(now - wait->last_poll, LONGEST_GAP_S);
    wait->last_poll = now;

    const double waited = wait->waited_s;
    if ((waited > job->deadline_s && !wait->is_patient) ||
        (waited > LISTEN_AFTER_S && job->wire && job->wire->peek(AS_TAG_ANSWER) >= 0))
        return as_job_call_roll(job, waited, false, err);
    if (waited > (job->shares_cores || wait->is_patient ? SHARED_SPIN_S : SPIN_S))
        as_sleep(AS_MIN(waited / 32, LONGEST_NAP_S));
    else if (job->shares_cores)
        sched_yield();
    return true;
}

static bool post(struct as_job *job, size_t count, bool incoming, struct as_error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct as_transfer *transfer = &job->transfers[i];
        if (transfer->is_incoming == incoming && !job->wire->post(transfer, (int)job->call, err))
            return false;
    }
    return true;
}

/* Sends go first. On shared memory the receiver does the copying, within the post if the message is
 * on offer already, and meanwhile its peer should have something to copy too. */
static bool deliver(struct as_job *job, bool is_patient, struct as_error *err)
{
    const size_t count = job->ntransfers;
    job->ntransfers = 0;
    if (job->has_lost_one)
        *err = job->failure;
    if (job->has_lost_one || !post(job, count, false, err) || !post(job, count, true, err))
        return as_job_call_roll(job, 0, true, err);
    for (size_t i = 0; i < count; i++) {
        struct as_wait wait = {.is_patient = is_patient};
        for (bool done = false; !done;) {
            if (!job->wire->test(&job->transfers[i], &done, err))
                return as_job_call_roll(job, wait.waited_s, true, err);
            if (!done && !as_job_pause(job, &wait, err))
                return false;
        }
    }
    return true;
}

bool as_job_deliver(struct as_job *job, struct as_error *err)
{
    return deliver(job, false, err);
}

bool as_job_deliver_patiently(struct as_job *job, struct as_error *err)
{
    return deliver(job, true, err);
}
