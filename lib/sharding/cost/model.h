/* A cost model: from a device's shards to the milliseconds that it takes over them. A model runs on
 * the CPU, and serves one thread at a time. */
#ifndef AS_SHARDING_COST_MODEL_H
#define AS_SHARDING_COST_MODEL_H

#include "nn/params.h"
#include "sharding/cost/normalizer.h"
#include "sharding/cost/workload.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"

struct as_cost_model {
    const struct as_cost_architecture *architecture;
    void *network; /* the architecture's own */
    struct as_params params;
    struct as_normalizer scale;
    double unit_ms; /* what the network counts as 1 */
    struct as_conditions conditions;
    struct as_reuse_profiler profiler;
    const char *path; /* that it was loaded from; borrowed */
};

struct as_cost_architecture {
    size_t width, inputs; /* of a shard's row, and how many of them the scale covers */
    size_t network_bytes;
    bool (*describe)(struct as_reuse_profiler *, const struct as_task *, const struct as_plan *,
                     const struct as_shard *, double *row, struct as_error *);
    void (*declare)(struct as_cost_model *);
    void (*release)(struct as_cost_model *);
    /* Sets the scale and the unit, from the loads to be learnt and their times. */
    bool (*calibrate)(struct as_cost_model *, const struct as_load_batch *, const double *ms,
                      struct as_error *);
    bool (*forward)(struct as_cost_model *, const struct as_load_batch *, double *ms,
                    struct as_error *);
    /* Follows a forward pass over the same batch. `slopes` are a loss's, by each load's ms. */
    void (*backward)(struct as_cost_model *, const struct as_load_batch *, const double *slopes);
};

enum as_cost_kind { AS_COST_RATES, AS_COST_AUTOSHARD };
extern const char *const as_cost_kind_names[];
extern const struct as_cost_architecture as_rates_architecture, as_autoshard_architecture;

/* Free it after a failure of either too. A created model has zero weights. */
bool as_cost_model_create(struct as_cost_model *model, const struct as_dense *dense,
                          enum as_cost_kind kind, struct as_error *err);
bool as_cost_model_load(struct as_cost_model *model, const struct as_dense *dense, const char *path,
                        struct as_error *err);
void as_cost_model_free(struct as_cost_model *model);

/* Whether something lies at the path that is neither empty nor meant to be a cost model. */
bool as_cost_is_foreign_file(const char *path);

/* Into a file that the caller has created, and will commit. */
bool as_cost_model_save(const struct as_cost_model *model, struct as_file *file,
                        struct as_error *err);

/* A plan's shards as rows, device by device. Shards with no columns are left out. */
struct as_plan_features {
    uint32_t *rows;
    size_t *starts; /* for each device, and then the end */
};

bool as_cost_featurize(struct as_cost_model *model, const struct as_task *task,
                      const struct as_plan *plan, struct as_feature_matrix *rows, struct as_pool *pool,
                      struct as_plan_features *described, struct as_error *err);

/* One time for each load, never negative. An empty load takes 0. */
bool as_cost_forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                     struct as_error *err);
/* The same for each device of a plan. */
bool as_cost_predict(struct as_cost_model *model, const struct as_task *task,
                     const struct as_plan *plan, double *ms, struct as_error *err);

/* Notices for whatever the model was not fitted for, in a task and on a machine, which may be NULL.
 */
void as_cost_warn_mismatch(const struct as_cost_model *model, const struct as_task *task,
                  const struct as_conditions *machine, const struct as_observer *observer);

/* The members of a record's "predicted". It rounds the times. */
void as_predicted_latencies_emit(const char *model, const struct as_conditions *conditions, double *ms,
                        int ndevices, struct as_text *out);

#endif
