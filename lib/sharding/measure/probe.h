/* A probe: the drill of a made-up task, whose equal tables are dealt round the ranks. */
#ifndef AS_SHARDING_MEASURE_PROBE_H
#define AS_SHARDING_MEASURE_PROBE_H

#include "sharding/measure/distributed_step.h"

struct as_probe_shape {
    int64_t batch, tables; /* the second is rounded up, so that all ranks have as many */
    int64_t rows;
    double pooling_factor;
    int64_t replica_rows; /* of one more table, which is replicated and never read */
};

struct as_probe {
    struct as_task task;
    struct as_plan plan;
    struct as_index_cache feed;
    struct as_local_batch home;
    struct as_distributed_step drill;
};

/* All ranks call it, and a failure is every rank's. The probe must not move, and is to be closed
 * after a failure too. */
bool as_probe_open(struct as_probe *probe, struct as_harness *rig, struct as_probe_shape shape,
                   struct as_error *err);
void as_probe_close(struct as_probe *probe);

#endif
