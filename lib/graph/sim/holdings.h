/* What fills a device at its peak, op by op. A simulation itself keeps only the totals. */
#ifndef AS_GRAPH_SIM_HOLDINGS_H
#define AS_GRAPH_SIM_HOLDINGS_H

#include "graph/sim/simulation.h"

enum as_holding_kind {
    AS_HOLDING_PERSISTENT, /* a copy of tied weights counts under their owner */
    AS_HOLDING_OUTPUTS,
    AS_HOLDING_COPIES, /* of the op's outputs, received from its device */
    AS_HOLDING_SCRATCH,
    AS_HOLDING_KINDS,
};

struct as_holding {
    int64_t bytes[AS_HOLDING_KINDS];
};

/* After a run: one for each op, in the pool. Together they are the device's peak. */
struct as_holding *as_holdings_at_peak(const struct as_simulation *sim, const int32_t *device_of,
                                       int32_t device, struct as_mem_arena *pool, struct as_error *err);

#endif
