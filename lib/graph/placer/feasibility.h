/* Detects graphs that no placement can fit, before any placer runs. */
#ifndef AS_GRAPH_PLACER_FEASIBILITY_H
#define AS_GRAPH_PLACER_FEASIBILITY_H

#include "graph/placer/problem.h"

/* Fails with AS_NO_FIT if a group needs more memory than the largest device has, or if the
 * persistent bytes alone exceed the memory of all devices together. */
bool as_check_feasible(const struct as_place_problem *problem, struct as_error *err);

#endif
