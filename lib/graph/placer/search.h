/* The default placer. It starts from one device, from cuts of the graph and from every other
 * placer, and anneals the best of those, so under its simulator it is never worse than any. */
#ifndef AS_GRAPH_PLACER_SEARCH_H
#define AS_GRAPH_PLACER_SEARCH_H

#include "graph/placer/problem.h"

enum as_objective { AS_OBJECTIVE_TIME, AS_OBJECTIVE_MEMORY };
extern const char *const as_objective_names[];

struct as_graph_search_options {
    enum as_objective objective;
    bool in_stages;        /* devices rise along the forward edges; time is the slowest stage's */
    const bool *may_begin; /* with that: as for as_linear_order_for_stages */
    int64_t steps;         /* of effort; 0 for as many as suit the graph */
    double time_limit;     /* in seconds; 0 for none */
};

/* If nothing fits, it gives the placement that overflows least. */
bool as_graph_search(const struct as_place_problem *placing,
                     const struct as_graph_search_options *options, int32_t *device_of,
                     struct as_error *err);

#endif
