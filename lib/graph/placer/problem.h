/* The input of every placer. A placer fills in a device for each op, and keeps groups whole. None
 * is trusted to respect the memory limits: the stage simulates and checks every result. */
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
