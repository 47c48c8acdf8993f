/* Baechi's placers: m-TOPO, and the list schedulers m-ETF and m-SCT. */
#ifndef AS_GRAPH_PLACER_BAECHI_H
#define AS_GRAPH_PLACER_BAECHI_H

#include "graph/placer/grouping.h"

enum as_baechi_method {
    AS_M_TOPO,
    AS_M_TOPO_NONUNIFORM,
    AS_M_ETF,
    AS_M_ETF_RESERVE,
    AS_M_SCT,
    AS_M_SCT_RESERVE,
    AS_BAECHI_METHODS
};
extern const char *const as_baechi_method_names[];

/* What is placed: the ops, each group's fused ops, or one node for each group. */
enum as_placer_type { AS_PLACER_DEFAULT, AS_PLACER_FUSION, AS_PLACER_COLOCATION };
extern const char *const as_placer_type_names[];

struct as_baechi_options {
    enum as_baechi_method method;
    enum as_grouper grouper;
    enum as_placer_type placer_type;
    bool checks_disjoint_paths; /* fusion also takes an edge that is its ends' only path */
    double sct_threshold;
};
#define AS_SCT_THRESHOLD 0.1

struct as_baechi_stats {
    int32_t groups, placed_nodes;
    double lp_objective_us; /* NAN unless m-SCT ran */
};

/* The placement fits under the placing's simulator: a method that overshoots is run again with less
 * room. If it gives up, this fails with AS_NO_FIT, and says what did not fit and by how much. */
bool as_baechi_place(const struct as_place_problem *placing, const struct as_baechi_options *options,
                     int32_t *device_of, struct as_baechi_stats *facts, struct as_error *err);

/* Every method with every grouper and placer type, as starts for a search. The sink gets each
 * distinct placement that fits, and perhaps none. The methods give up sooner than they do alone,
 * and m-SCT is skipped on more than `most_lp_nodes` nodes. No notice is given. */
typedef void as_placement_callback(void *context, const int32_t *device_of);
bool as_baechi_place_all(const struct as_place_problem *placing, int32_t most_lp_nodes,
                         as_placement_callback *sink, void *context, struct as_error *err);

#endif
