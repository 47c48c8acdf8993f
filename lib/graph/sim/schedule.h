/* The interface between the time and memory parts of a simulation. */
#ifndef AS_GRAPH_SIM_SCHEDULE_H
#define AS_GRAPH_SIM_SCHEDULE_H

#include "graph/sim/simulation.h"

bool as_schedule_state_create(struct as_simulation *sim, struct as_error *err);
bool as_memory_state_create(struct as_simulation *sim, struct as_error *err);

/* The transfer that took a tensor to a device in the last run, or NULL. */
struct as_tensor_transfer *as_transfer_find(const struct as_simulation *sim, int32_t output,
                                            int32_t device);

#endif
