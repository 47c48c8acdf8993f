/* What a report keeps of each record: a few numbers, and none of its tables. */
#ifndef AS_REPORT_SHARDING_PLAN_RESULTS_H
#define AS_REPORT_SHARDING_PLAN_RESULTS_H

#include "core/alloc.h"
#include "core/observer.h"
#include "report/sharding/learning_curves.h"
#include "report/graph/placements.h"
#include "report/sharding/charts.h"
#include "report/compress/reductions.h"
#include "report/train/runs.h"
#include "report/sharding/distributed_times.h"
#include "sharding/plan/latency.h"

/* Results are compared only within one setting. */
struct as_plan_setting {
    int ndevices;
    uint64_t memories;                 /* a hash of each device's cap plus reserve; 0 for no cap */
    int64_t least_memory, most_memory; /* bytes */
    const char *hardware;              /* with backend and threads; NULL if nothing was measured */
    struct as_job_layout fabric;
};

/* A record's "predicted". Zeroed if it has none. */
struct as_predicted_step {
    const char *predictor; /* in words; steps are compared only if these are equal */
    double ms, compute_ms; /* the second is NaN if unknown */
};

struct as_plan_result {
    struct as_plan_setting setting;
    const char *label;
    int64_t most_cap; /* bytes, after the reserve */
    uint64_t content; /* of its task */
    int64_t task;     /* its number, for people */
    bool is_sample, is_synthetic;
    const char *failure; /* the error's message, or NULL */
    double seconds;      /* of planning; negative if unknown */

    const double *latencies_ms; /* NULL unless measured */
    struct as_spread spread;
    struct as_distributed_times together; /* if it was distributed; and then nothing is modelled */
    double ms;               /* what it is compared by: that step, or else the slowest device */
    double comm_ms, step_ms; /* modelled collectives, and the slowest device with them; else 0 */
    double noise;            /* negative if unknown */
    uint64_t group;          /* a hash of the measuring run and group; 0 if unknown */

    struct as_predicted_step predicted;
    const struct as_plan_charts *figure; /* NULL unless it is drawn */
};

struct as_results {
    struct as_plan_result *items;
    size_t count, capacity;
    struct as_curves curves;
    struct as_run_list runs;
    struct as_reduction_list reductions;
    struct as_placement_list placements;
    struct as_chart_budget {
        size_t paths, plans, devices; /* that the page still has room for */
        struct as_stream_estimator costs;
    } drawing;
    int64_t failures; /* of every kind */
    int64_t strays;   /* failures that belong to no algorithm, such as unreadable lines */
    struct as_pool pool;
};

/* If the report `draws`, placements keep their timelines and plans their figures. Free them after a
 * failure too. */
bool as_results_read(struct as_results *results, const char *path, bool draws,
                     const struct as_observer *observer, struct as_error *err);
void as_results_free(struct as_results *results);

#endif
