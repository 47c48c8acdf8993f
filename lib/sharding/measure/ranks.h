/* Timing a group of plans across ranks. Every rank makes the same calls, and gets the same results.
 */
#ifndef AS_SHARDING_MEASURE_RANKS_H
#define AS_SHARDING_MEASURE_RANKS_H

#include "sharding/measure/drill.h"

/* One plan's step, by the rig's protocol. */
struct as_drill_result {
    double (*ms)[AS_PARTS]; /* the caller's room, for each rank */
    double *fastest_ms;     /* the same, for each rank's least compute; or NULL */
    double noise;
};

/* For drills whose room is reserved. */
bool as_drills_time(struct as_drill *drills, size_t count, struct as_drill_result *results,
                    struct as_error *err);

#endif
