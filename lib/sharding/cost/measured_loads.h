/* The dataset on which a cost model is fitted or evaluated: the loads of measured records, with
 * their times. */
#ifndef AS_SHARDING_COST_MEASURED_LOADS_H
#define AS_SHARDING_COST_MEASURED_LOADS_H

#include "sharding/cost/model.h"

/* The proxies for a load's cost that the greedy heuristics use. */
enum { AS_PROXY_DIM, AS_PROXY_SIZE, AS_PROXY_LOOKUP, AS_COST_PROXIES };

struct as_measured_load {
    const uint32_t *rows; /* each shard's row in the feature matrix */
    size_t count;
    double ms; /* above 0 */
    double proxies[AS_COST_PROXIES];
    uint64_t task;  /* a hash of its task's content */
    uint64_t group; /* the measurement group that it was timed in; 0 if unknown */
};

struct as_measured_loads {
    struct as_feature_matrix rows;
    struct as_measured_load *items;
    size_t count, capacity;
    int64_t failures; /* records that could not be used */
    struct as_mem_arena arena;
};

/* The measurement setup that the user declares for records that do not state their own. NULL, 0 and
 * AS_UNSET mean not given. */
struct as_declared_setup {
    const char *hardware, *backend;
    int64_t batch_size;
    int dtype;
};

/* Adds a batch size and a dtype to a parsed record that lacks them, from its "measured" object or
 * else from the declared setup. */
void as_declared_setup_apply(const struct as_declared_setup *declared, cJSON *record);

/* For a model loaded from a file, this warns where the records' conditions differ from the model's.
 * A new model takes the records' conditions, which must be compatible with each other. Free the
 * loads after a failure too. */
bool as_measured_loads_read(struct as_measured_loads *loads, struct as_cost_model *model,
                            const char *path, const struct as_declared_setup *declared,
                            const struct as_observer *observer, struct as_error *err);
void as_measured_loads_free(struct as_measured_loads *loads);

/* Replaces the batch's contents with these loads, and fills ms[count] with their measured times. */
bool as_measured_loads_collate(const struct as_measured_load *loads, size_t count,
                               struct as_load_batch *batch, double *ms, struct as_error *err);

#endif
