/* One pass of each of Baechi's methods. Each runs every node in a fresh ledger, which then holds
 * the placement. A node that fits nowhere is placed all the same, for the simulator to judge. */
#ifndef AS_GRAPH_PLACER_METHODS_H
#define AS_GRAPH_PLACER_METHODS_H

#include "graph/placer/memory_tracker.h"

/* Fills the devices in turn, each to `stretch` times an even share of all the bytes, or until its
 * memory is full. With INFINITY, only that counts. */
bool as_m_topo(struct as_memory_tracker *ledger, double stretch, struct as_error *err);

/* m-SCT, or without favourites, m-ETF. */
bool as_list_schedule(struct as_memory_tracker *ledger, const int32_t *favourite_of, struct as_error *err);

/* Solves m-SCT's linear program, and gives each op its favourite child, or AS_NO_OP. */
bool as_sct_lp_solve(const struct as_graph *graph, const struct as_devices *devices,
                        double threshold, int32_t *favourite_of, double *objective_us,
                        struct as_error *err);

#endif
