/* What no placement can get round, found before any is tried. */
#ifndef AS_GRAPH_PLACER_FEASIBILITY_H
#define AS_GRAPH_PLACER_FEASIBILITY_H

#include "graph/placer/problem.h"

/* Fails with AS_NO_FIT if a group needs more than the largest device has, and names its ops; or if
 * the persistent bytes alone are more than all devices have. */
bool as_check_feasible(const struct as_place_problem *placing, struct as_error *err);

#endif
