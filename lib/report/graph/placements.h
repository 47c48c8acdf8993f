/* What a report keeps of graph records: an outline of each distinct graph, and a few figures for
 * each placement. Placements are always simulated here, so no figure can be stale. */
#ifndef AS_REPORT_GRAPH_PLACEMENTS_H
#define AS_REPORT_GRAPH_PLACEMENTS_H

#include "core/index.h"
#include "core/stage.h"
#include "graph/sim/placement.h"
#include "report/fields.h"
#include "report/graph/timeline.h"

/* What the record does not say is empty or negative. */
struct as_graph_summary {
    const char *name; /* unique in the report */
    const char *source, *costs, *hardware;
    int64_t batch_size;
    int32_t nops, nedges, ngroups;
    double persistent_bytes, output_bytes;
    int64_t critical_path_us, one_device_us, one_device_peak; /* by the clock */
};

/* Placements are compared only within one. */
struct as_graph_setting {
    int32_t ndevices;
    const int64_t *limits; /* or NULL */
    enum as_simulator simulator;
    const char *links;              /* in words, with the hosts and the speeds */
    uint64_t limits_key, links_key; /* hashes */
};

/* A step, simulated or measured. Without peaks there was none, or it ran out of memory. */
struct as_graph_step {
    double us; /* NaN if unknown */
    const int64_t *peaks;
    int64_t peak; /* the highest */
    bool fits;
};

struct as_graph_round {
    const char *experiment;
    struct as_graph_step step;
};

struct as_placement_result {
    uint32_t graph; /* a position among the outlines */
    const char *label, *alg;
    const char *grouper, *method; /* may be empty */
    struct as_graph_setting setting;
    enum as_simulator made_under;
    const char *failure; /* the error's message, or NULL */
    bool found_no_fit;   /* that was the failure */
    bool is_staged;      /* a pipeline, which is judged by its slowest stage */
    double seconds;      /* of planning; NaN if unknown */

    struct as_graph_step simulated, measured;
    double lower_bound_us, stage_us;
    const char *command; /* that measured */

    struct as_graph_round *rounds; /* a balancer's */
    int64_t nrounds, best_round;
    enum as_run_timing rounds_timing;
    const char *stopped;

    const struct as_timeline *timeline; /* or NULL */

    /* as_placements_group fills in the rest. */
    uint32_t arrival, section, family;
    const struct as_placement_result *baseline; /* in its section; or NULL */
};

/* Zeroed, the list is empty. */
struct as_placement_list {
    struct as_graph_summary *graphs;
    struct as_placement_result *items;
    size_t ngraphs, count, graphs_room, room;
    size_t timelines_left; /* set it to have the first so many placements drawn */
    struct as_index contents;
    const char **baselines; /* for each family: a label, or NULL */
    size_t nfamilies;
    struct as_pool pool;
};

/* A record that cannot be used is reported, and is a failed placement if it names its devices.
 * Otherwise it is counted in *strays. */
bool as_placements_add(struct as_placement_list *list, struct as_stage *stage,
                       struct as_record *record, int64_t *strays, struct as_error *err);

/* Once all are added: sorts them by graph and then into sections, one for each setting, and makes
 * the labels of a section distinct. A family is the sections that means are taken over: those whose
 * settings are alike but for the graphs' own limits. With no `baseline`, each family takes the
 * first label that solved anything. */
bool as_placements_group(struct as_placement_list *list, const char *baseline, struct as_error *err);
void as_placements_free(struct as_placement_list *list);

static inline bool as_placement_result_fits(const struct as_placement_result *placed)
{
    return placed && placed->simulated.fits;
}

/* The baseline's simulated step over this one's; NaN unless both solved it. */
static inline double as_placement_speedup(const struct as_placement_result *p)
{
    return as_placement_result_fits(p) && as_placement_result_fits(p->baseline)
               ? p->baseline->simulated.us / p->simulated.us
               : NAN;
}

/* Runs a record's placement under the simulator that its "simulated" names, or else the one that
 * it was made under, with a notice if its figures were others. Free `sim` after a failure too. */
bool as_resimulate(struct as_simulation *sim, const struct as_placement *placement,
                   const struct as_stage *stage, const struct as_record *record, bool keeps_levels,
                   struct as_error *err);

#endif
