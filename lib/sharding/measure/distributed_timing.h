/* Times a group of plans on all ranks at once. Every rank makes the same calls and gets the same
 * results. */
#ifndef AS_SHARDING_MEASURE_DISTRIBUTED_TIMING_H
#define AS_SHARDING_MEASURE_DISTRIBUTED_TIMING_H

#include "sharding/measure/distributed_step.h"

/* One plan's step time and its parts. The caller allocates the arrays, with an element for each
 * rank. */
struct as_distributed_timing {
    double (*ms)[AS_STEP_PARTS];
    double *fastest_ms; /* each rank's minimum compute time; or NULL */
    double noise;
};

/* Times the steps by the harness's protocol. Call as_distributed_step_reserve on each of them
 * first. */
bool as_distributed_steps_time(struct as_distributed_step *steps, size_t count,
                               struct as_distributed_timing *results, struct as_error *err);

#endif
