/* Timing a group of plans across ranks. Every rank makes the same calls, and gets the same results.
 */
#ifndef AS_SHARDING_MEASURE_DISTRIBUTED_TIMING_H
#define AS_SHARDING_MEASURE_DISTRIBUTED_TIMING_H

#include "sharding/measure/distributed_step.h"

/* One plan's step, by the rig's protocol. */
struct as_distributed_timing {
    double (*ms)[AS_STEP_PARTS]; /* the caller's room, for each rank */
    double *fastest_ms;     /* the same, for each rank's least compute; or NULL */
    double noise;
};

/* For drills whose room is reserved. */
bool as_distributed_steps_time(struct as_distributed_step *drills, size_t count, struct as_distributed_timing *results,
                    struct as_error *err);

#endif
