/* A heartbeat for long local work, such as reading data or saving weights. Ranks that finish early
 * wait beyond the timeout, for as long as the others keep reporting progress.
 *
 *     struct as_heartbeat heartbeat;
 *     ok = work(as_heartbeat_start(&heartbeat, comm, observer), err);
 *     ok = as_heartbeat_end(&heartbeat, ok, err);
 */
#ifndef AS_COMM_HEARTBEAT_H
#define AS_COMM_HEARTBEAT_H

#include "comm/comm.h"
#include "core/observer.h"

struct as_heartbeat {
    struct as_observer observer;
    const struct as_observer *outer;
    struct as_comm *comm; /* NULL once it has ended */
    double last_beat;
};

/* Returns the observer to use for the work, which forwards everything to `outer`. It keeps
 * forwarding after as_heartbeat_end, for as long as *heartbeat exists. */
const struct as_observer *as_heartbeat_start(struct as_heartbeat *heartbeat, struct as_comm *comm,
                                             const struct as_observer *outer);
/* Waits until every rank has finished its work, and then calls as_comm_agree. */
bool as_heartbeat_end(struct as_heartbeat *heartbeat, bool ok, struct as_error *err);

#endif
