/* A step that ranks ran together, as as-measure --distributed records it. */
#ifndef AS_REPORT_SHARDING_DISTRIBUTED_TIMES_H
#define AS_REPORT_SHARDING_DISTRIBUTED_TIMES_H

#include "core/alloc.h"
#include "core/json.h"

/* How the ranks were joined. Zeroed for loads that were timed one at a time. */
struct as_job_layout {
    bool is_distributed, shares_cores;
    int64_t hosts;       /* 0 if unknown */
    const char *carrier; /* empty if unknown */
};

struct as_distributed_times {
    struct as_job_layout fabric;
    double ms;
    double *comm_ms, *wait_ms; /* for each rank; with its compute they make up the step */
    double predicted_ms;       /* by a fitted model; 0 if there is none */
    bool predicts_comm;
};

/* Zeroes the step, unless the record's "measured" is distributed. `compute_ms` are that object's
 * latencies. All that the step points at is in the pool. */
bool as_distributed_times_read(struct as_distributed_times *step, const cJSON *record, const double *compute_ms,
                        int ranks, struct as_pool *pool, struct as_error *err);

bool as_job_layout_equal(const struct as_job_layout *a, const struct as_job_layout *b);

#endif
