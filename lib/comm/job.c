#include "comm/job.h"

#include "core/machine.h"

#include <sched.h>

/* A rank with a core of its own spins for as long as a step's imbalance is likely to last. One that
 * shares must soon leave the run queue, or the kernel takes its core for a busy one. */
#define SPIN_S 0.1
#define SHARED_SPIN_S 200e-6
#define LONGEST_NAP_S 2e-3
#define LISTEN_AFTER_S 1e-3
#define LONGEST_GAP_S 0.5 /* between polls; any more means that this rank was suspended too */

bool as_job_backoff(struct as_job *job, struct as_wait *wait, struct as_error *err)
{
    const double now = as_now();
    if (wait->last_poll > 0)
        wait->waited_s += AS_MIN(now - wait->last_poll, LONGEST_GAP_S);
    wait->last_poll = now;

    const double waited = wait->waited_s;
    if ((waited > job->deadline_s && !wait->is_patient) ||
        (waited > LISTEN_AFTER_S && job->wire && job->wire->peek(AS_TAG_STATUS) >= 0))
        return as_job_diagnose(job, waited, false, err);
    if (waited > (job->shares_cores || wait->is_patient ? SHARED_SPIN_S : SPIN_S))
        as_sleep(AS_MIN(waited / 32, LONGEST_NAP_S));
    else if (job->shares_cores)
        sched_yield();
    return true;
}

bool as_job_run(const struct as_process_group *group, struct as_transfer collective, bool is_patient,
                struct as_error *err)
{
    struct as_job *job = group->job;
    struct as_wait wait = {.is_patient = is_patient};
    if (group->ranks == 1)
        return true;
    collective.communicator = group->communicators[job->call];
    const bool is_posted = job->wire->post(&collective, 0, err);
    for (bool done; is_posted && job->wire->test(&collective, &done, err);) {
        if (done || !as_job_backoff(job, &wait, err))
            return done;
    }
    return as_job_diagnose(job, wait.waited_s, true, err);
}
