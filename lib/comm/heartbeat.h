/* For long work that each rank does alone, such as reading its data or saving its weights. Ranks
 * that finish early keep waiting past the deadline, for as long as the others report progress.
 *
 *     struct as_heartbeat vigil;
 *     ok = work(as_heartbeat_start(&vigil, comm, observer), err);
 *     ok = as_heartbeat_end(&vigil, ok, err);
 */
#ifndef AS_COMM_HEARTBEAT_H
#define AS_COMM_HEARTBEAT_H

#include "comm/comm.h"
#include "core/observer.h"

struct as_heartbeat {
    struct as_observer observer;
    const struct as_observer *outer;
    struct as_comm *comm; /* NULL once it has ended */
    double last_heard;
};

/* Returns the observer to do the work under, which passes everything on to `outer`. It goes on
 * doing that after the end, for as long as the vigil stays in place. */
const struct as_observer *as_heartbeat_start(struct as_heartbeat *vigil, struct as_comm *comm,
                                         const struct as_observer *outer);
/* Waits for all the work, and then is as_comm_agree. */
bool as_heartbeat_end(struct as_heartbeat *vigil, bool ok, struct as_error *err);

#endif
