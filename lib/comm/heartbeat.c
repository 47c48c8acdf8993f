/* The ranks keep counting how many of them are still at work, until none is. */
#include "comm/heartbeat.h"

#include "core/machine.h"

#define BEAT_SECONDS 0.25

static void notice(void *context, const char *message)
{
    as_warn(((const struct as_heartbeat *)context)->outer, "%s", message);
}

static void failure(void *context, const struct as_error *error)
{
    as_failure(((const struct as_heartbeat *)context)->outer, error);
}

static void progress(void *context, const char *what, double fraction)
{
    struct as_heartbeat *vigil = context;
    struct as_error again; /* a broken job fails every later call too */
    as_progress(vigil->outer, what, fraction);
    if (vigil->comm && as_now() - vigil->last_heard > BEAT_SECONDS) {
        as_comm_sum(vigil->comm, &(double){1}, 1, &again);
        vigil->last_heard = as_now();
    }
}

const struct as_observer *as_heartbeat_start(struct as_heartbeat *vigil, struct as_comm *comm,
                                         const struct as_observer *outer)
{
    *vigil = (struct as_heartbeat){{notice, failure, progress, vigil}, outer, comm, as_now()};
    return &vigil->observer;
}

bool as_heartbeat_end(struct as_heartbeat *vigil, bool ok, struct as_error *err)
{
    struct as_comm *comm = vigil->comm;
    vigil->comm = NULL;
    for (double working = 1; working > 0;) {
        working = 0;
        if (!as_comm_sum(comm, &working, 1, err))
            return false;
    }
    return as_comm_agree(comm, ok, err);
}
