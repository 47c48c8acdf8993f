/* A learned cost model, which predicts a load's compute time in milliseconds. It runs on the CPU
 * and is not thread-safe. */
#ifndef AS_SHARDING_COST_MODEL_H
#define AS_SHARDING_COST_MODEL_H

#include "nn/params.h"
#include "sharding/cost/normalizer.h"
#include "sharding/cost/workload.h"
#include "sharding/plan/latency.h"
#include "sharding/plan/provenance.h"

struct as_cost_model {
    const struct as_cost_architecture *architecture;
    void *network; /* the architecture's private state */
    struct as_params params;
    struct as_normalizer normalizer;
    double unit_ms; /* the time that a network output of 1 stands for */
    struct as_provenance provenance;
    struct as_reuse_profiler profiler;
    int64_t loads;    /* that it is being fitted to */
    const char *path; /* borrowed; NULL unless the model was loaded from a file */
};

struct as_cost_architecture {
    size_t width, inputs; /* features per shard, and how many of them are normalised */
    size_t network_bytes;
    bool (*featurize)(struct as_reuse_profiler *, const struct as_task *, const struct as_plan *,
                      const struct as_shard *, double *row, struct as_error *);
    void (*declare)(struct as_cost_model *);
    void (*release)(struct as_cost_model *);
    /* Fits the normalizer and unit_ms to the training loads and their measured times. */
    bool (*calibrate)(struct as_cost_model *, const struct as_load_batch *, const double *ms,
                      struct as_error *);
    bool (*forward)(struct as_cost_model *, const struct as_load_batch *, double *ms,
                    struct as_error *);
    /* Must follow a forward pass over the same batch. d_ms is the loss's gradient with respect to
     * each load's time. */
    void (*backward)(struct as_cost_model *, const struct as_load_batch *, const double *d_ms);
};

enum as_cost_kind { AS_COST_RATES, AS_COST_AUTOSHARD };
extern const char *const as_cost_kind_names[];
extern const struct as_cost_architecture as_rates_architecture, as_autoshard_architecture;

/* Free the model after a failure too. A newly created model has zero weights. */
bool as_cost_model_create(struct as_cost_model *model, const struct as_dense *dense,
                          enum as_cost_kind kind, struct as_error *err);
bool as_cost_model_load(struct as_cost_model *model, const struct as_dense *dense, const char *path,
                        struct as_error *err);
void as_cost_model_free(struct as_cost_model *model);

/* Whether the path is a non-empty regular file that is not a cost model. */
bool as_cost_is_foreign_file(const char *path);

/* Whether the path holds a model that was fitted to more loads, or that does not say how many. */
bool as_cost_file_may_have_more_loads(const char *path, int64_t loads);

/* The caller creates the file and commits it. */
bool as_cost_model_save(const struct as_cost_model *model, struct as_file *file,
                        struct as_error *err);

/* A plan's shards as row numbers in a feature matrix, grouped by device. Shards with no columns are
 * left out. */
struct as_plan_features {
    uint32_t *rows;
    size_t *starts; /* [ndevices + 1] offsets into `rows` */
};

bool as_cost_featurize(struct as_cost_model *model, const struct as_task *task,
                       const struct as_plan *plan, struct as_feature_matrix *rows,
                       struct as_mem_arena *arena, struct as_plan_features *features,
                       struct as_error *err);

/* Predicts each load's time, which is never negative. An empty load takes 0. */
bool as_cost_forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                     struct as_error *err);
/* Predicts the time of each device of a plan. */
bool as_cost_predict(struct as_cost_model *model, const struct as_task *task,
                     const struct as_plan *plan, double *ms, struct as_error *err);

/* Fails if the model was fitted only on training steps and the task is for inference, or the other
 * way round. */
bool as_cost_check_mode(const struct as_cost_model *model, const struct as_task *task,
                        struct as_error *err);
/* Warns about each way in which the task or the machine, which may be NULL, differs from what the
 * model was fitted on. */
void as_cost_warn_mismatch(const struct as_cost_model *model, const struct as_task *task,
                           const struct as_provenance *machine, const struct as_observer *observer);

/* Writes the model and the latencies into a record's "predicted" object. Rounds `ms` in place. */
void as_predicted_latencies_emit(const char *model, const struct as_provenance *provenance,
                                 double *ms, int ndevices, struct as_strbuf *out);

#endif
