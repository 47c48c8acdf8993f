/* What a report keeps of each sharding plan's record: a few numbers, and none of its tables. */
#ifndef AS_REPORT_SHARDING_PLAN_RESULTS_H
#define AS_REPORT_SHARDING_PLAN_RESULTS_H

#include "core/stage.h"
#include "report/sharding/charts.h"
#include "report/sharding/distributed_times.h"
#include "report/sharding/host_memory.h"
#include "sharding/plan/latency.h"

/* Plans are compared only within one setting. A device's memory is its limit plus its reserve. */
struct as_plan_setting {
    int ndevices, sharding_groups;  /* the devices are those of one group */
    uint64_t memory_hash;           /* of every device's memory; 0 if there is no limit */
    int64_t min_memory, max_memory; /* bytes */
    const char *hardware;           /* with backend and threads; NULL if nothing was measured */
    struct as_job_layout job;
};

/* A record's "predicted", or zeroed if it has none. */
struct as_predicted_step {
    const char *predictor; /* a description; steps are compared only if theirs are equal */
    double ms, compute_ms; /* compute_ms is NaN if unknown */
};

struct as_plan_result {
    struct as_plan_setting setting;
    const char *label;
    int64_t max_limit;  /* the largest memory limit, in bytes, without the reserve */
    uint64_t task_hash; /* of the task's content; it pairs the results of different labels */
    int64_t task;       /* the task's number, for display; negative if unknown */
    bool is_sample, is_synthetic;
    const char *failure; /* the error's message, or NULL */
    double seconds;      /* planning time; negative if unknown */

    const double *latencies_ms; /* NULL unless measured */
    struct as_latency_stats spread;
    struct as_distributed_times distributed; /* zeroed unless the measurement was distributed */
    double ms;      /* the time to compare: the distributed step, or the slowest device */
    double comm_ms; /* the modelled collectives; 0 if distributed or without links */
    double step_ms; /* the slowest device plus comm_ms; 0 in the same cases */
    double noise;   /* negative if unknown */
    uint64_t group; /* a hash of the measuring run and group; 0 if unknown */

    struct as_predicted_step predicted;
    struct as_host_summary host;
    const struct as_plan_charts *charts; /* NULL unless the plan is drawn */
};

/* How much more the HTML page has space for. */
struct as_chart_budget {
    size_t phase_charts, device_charts, device_rows;
};

/* A zeroed list is empty, and draws no charts. */
struct as_plan_results {
    struct as_plan_result *items;
    size_t count, capacity;
    struct as_chart_budget budget;
    struct as_stream_estimator costs; /* for the charts */
    struct as_mem_arena arena;
};

/* A record that cannot be used is reported. It becomes a failed result if it names its devices, and
 * is otherwise counted in *unattributed. */
bool as_plan_results_add(struct as_plan_results *results, struct as_stage *stage,
                         struct as_record *record, int64_t *unattributed, struct as_error *err);
void as_plan_results_free(struct as_plan_results *results);

#endif
