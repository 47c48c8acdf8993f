/* Where one plan's step and memory go, for the explanation and the page. The record's own times
 * come first, and a pricer for the plan's hardware and estimator gives those that it lacks. A
 * device's compute is known only as a whole, so its shards' shares are always estimates. */
#ifndef AS_REPORT_SHARDING_BREAKDOWN_H
#define AS_REPORT_SHARDING_BREAKDOWN_H

#include "sharding/cost/pricer.h"
#include "report/sharding/critical_path.h"
#include "sharding/plan/memory.h"

/* A pricer that follows a stream's plans. Zeroed but for the cost model, it is ready. It must then
 * stay where it is. */
struct as_stream_estimator {
    const char *cost_model; /* or NULL */
    struct as_pricer pricer;
    bool is_open, is_torchrec;
    bool lacks_preset; /* the default stands in for it */
    struct as_text preset;
};

/* Optional: it finds a bad cost model before any record is read. */
bool as_stream_estimator_open(struct as_stream_estimator *pricer, struct as_error *err);
void as_stream_estimator_close(struct as_stream_estimator *pricer);

struct as_plan_breakdown {
    const struct as_task *task;
    const struct as_plan *plan;
    struct as_stream_estimator *costs;
    struct as_comm_model comm_model;

    bool is_measured;
    double *compute_ms;        /* for each device, at its own speed */
    struct as_distributed_times step; /* if it was distributed */
    struct as_comm_estimate comm;
    double present_comm_ms; /* of the plan as it now stands, whatever the record predicted */
    struct as_critical_path path;
    int slowest, fullest;
    struct as_memory *memory; /* for each device */

    /* Plain text, in which a user's names still need escaping. */
    struct as_text predictor; /* of the compute, unless that is measured */
    struct as_text estimator; /* of the shards' shares */

    struct as_share *shares; /* room for one device's */
    struct as_pool pool;
};

/* It borrows the pricer, the task and the plan. Free it after a failure too. */
bool as_plan_breakdown_init(struct as_plan_breakdown *b, struct as_stream_estimator *costs,
                   const struct as_task *task, const struct as_plan *plan, const cJSON *record,
                   const struct as_observer *observer, struct as_error *err);
void as_plan_breakdown_free(struct as_plan_breakdown *b);

enum as_measure { AS_BY_COMPUTE, AS_BY_IDS, AS_BY_OUTPUTS, AS_BY_MEMORY };

struct as_share {
    const struct as_shard *shard;
    double amount; /* ms for compute, and else bytes */
};

struct as_shares {
    const struct as_share *items; /* largest first; valid until the next call */
    size_t count;
    double total;
};

/* A device's shards of the given sharding types. */
bool as_list_contributions(struct as_plan_breakdown *b, int device, unsigned types,
                      enum as_measure measure, struct as_shares *shares, struct as_error *err);

/* Each appends plain text. The first: "table 3 (C4), row_wise: 500 x 16, pooling factor 2". The
 * others are whole lines: what the memory figures count, and a preset that is gone, if one is. */
void as_describe_shard(const struct as_plan_breakdown *b, const struct as_shard *shard,
                      struct as_text *out);
void as_describe_memory_rule(const struct as_plan_breakdown *b, struct as_text *out);
void as_describe_missing_preset(const struct as_plan_breakdown *b, struct as_text *out);

#endif
