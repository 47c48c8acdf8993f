/* The ranks repeatedly all-reduce the number that are still working, until it is 0. */
#include "comm/heartbeat.h"

#include "core/machine.h"

#define INTERVAL_S 0.25

static void on_warning(void *context, const char *message)
{
    as_warn(((const struct as_heartbeat *)context)->outer, "%s", message);
}

static void on_failure(void *context, const struct as_error *error)
{
    as_failure(((const struct as_heartbeat *)context)->outer, error);
}

static void on_progress(void *context, const char *what, double fraction)
{
    struct as_heartbeat *heartbeat = context;
    struct as_error ignored; /* a broken job also fails every later call */
    as_progress(heartbeat->outer, what, fraction);
    if (heartbeat->comm && as_now() - heartbeat->last_beat > INTERVAL_S) {
        as_comm_sum(heartbeat->comm, &(double){1}, 1, &ignored);
        heartbeat->last_beat = as_now();
    }
}

const struct as_observer *as_heartbeat_start(struct as_heartbeat *heartbeat, struct as_comm *comm,
                                             const struct as_observer *outer)
{
    *heartbeat = (struct as_heartbeat){.observer = {.warn = on_warning,
                                                    .failure = on_failure,
                                                    .progress = on_progress,
                                                    .context = heartbeat},
                                       .outer = outer,
                                       .comm = comm,
                                       .last_beat = as_now()};
    return &heartbeat->observer;
}

bool as_heartbeat_end(struct as_heartbeat *heartbeat, bool ok, struct as_error *err)
{
    struct as_comm *comm = heartbeat->comm;
    heartbeat->comm = NULL;
    for (double working = 1; working > 0;) {
        working = 0;
        if (!as_comm_sum(comm, &working, 1, err))
            return false;
    }
    return as_comm_agree(comm, ok, err);
}
