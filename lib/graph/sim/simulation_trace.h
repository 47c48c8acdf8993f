/* Writes a simulated step as a Chrome trace. Each device is a process, with a track for its compute
 * unit, a track for its channel, and a counter for its memory. */
#ifndef AS_GRAPH_SIM_SIMULATION_TRACE_H
#define AS_GRAPH_SIM_SIMULATION_TRACE_H

#include "formats/chrome_trace.h"
#include "graph/sim/simulation.h"

/* Adds the simulation's last run, which must have used `device_of` and recorded memory samples. Its
 * devices become the processes numbered from `first_process`. */
bool as_simulation_trace(const struct as_simulation *sim, const int32_t *device_of,
                         const char *title, int64_t first_process, struct as_chrome_trace *trace,
                         struct as_error *err);

#endif
