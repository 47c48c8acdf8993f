/* as-place: gives each graph a placement by each of the chosen algorithms. */
#ifndef AS_GRAPH_PLACER_PLACE_H
#define AS_GRAPH_PLACER_PLACE_H

#include "cluster/cluster.h"
#include "core/observer.h"

/* As they were typed. NULL, a count of 0 and any other number below 0 were not given. */
struct as_place_options {
    const char *input, *algs, *labels, *keep_modules;
    int simulator;
    uint64_t seed;

    struct as_cluster_options cluster;
    const char *comm_cost_coeffs;
    double comm_cost_factor, cost_factor, memory_fraction, placer_memory_fraction;

    int objective;
    bool in_stages;
    int64_t steps;
    double time_limit;

    int grouper, placer_type;
    bool checks_disjoint_paths, allows_cycle, only_forward;
    double sct_threshold;

    int balancer, metric;
    bool is_pesto;
    int64_t balance_limit;
    double var_threshold;
    const char *measure_with, *pesto_dir;
};

struct as_place_options as_place_defaults(void);

bool as_place_stream(const struct as_place_options *options, FILE *out,
                     const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
