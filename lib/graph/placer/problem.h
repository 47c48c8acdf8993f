/* What every placer is given. Each fills in a device for every op, and keeps the graph's groups
 * whole. None is trusted to keep the limits: the stage simulates and checks every result. */
#ifndef AS_GRAPH_PLACER_PROBLEM_H
#define AS_GRAPH_PLACER_PROBLEM_H

#include "core/observer.h"
#include "graph/sim/simulation.h"

struct as_place_problem {
    const struct as_graph *graph;
    const struct as_devices *devices;
    enum as_simulator simulator;
    uint64_t seed;
    const struct as_observer *observer;
};

#endif
