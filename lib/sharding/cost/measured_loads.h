/* Measured loads, read from records, to fit a model to or to judge one by. */
#ifndef AS_SHARDING_COST_MEASURED_LOADS_H
#define AS_SHARDING_COST_MEASURED_LOADS_H

#include "sharding/cost/model.h"

/* What the greedy rules take a load's cost to be. */
enum { AS_PROXY_DIM, AS_PROXY_SIZE, AS_PROXY_LOOKUP, AS_COST_PROXIES };

struct as_measured_load {
    const uint32_t *rows;
    size_t count;
    double ms; /* above 0 */
    double weights[AS_COST_PROXIES];
    uint64_t task;  /* its content */
    uint64_t group; /* that it was timed in; 0 if unknown */
};

struct as_measured_loads {
    struct as_feature_matrix rows;
    struct as_measured_load *items;
    size_t count, capacity;
    int64_t failures; /* records that were of no use */
    struct as_pool pool;
};

/* What the user says of the records that do not say it themselves. NULL, 0 and AS_UNSTATED say
 * nothing. */
struct as_declared_setup {
    const char *hardware, *backend;
    int64_t batch_size;
    int dtype;
};

/* Gives a parsed record the batch size and precision that it lacks, from its "measured" or else the
 * claims. */
void as_declared_setup_apply(const struct as_declared_setup *claims, cJSON *record);

/* A model that was loaded is warned about where the records' conditions differ from its own. Any
 * other takes theirs, which must not be mixed. Free the samples after a failure too. */
bool as_measured_loads_read(struct as_measured_loads *samples, struct as_cost_model *model, const char *path,
                     const struct as_declared_setup *claims, const struct as_observer *observer,
                     struct as_error *err);
void as_measured_loads_free(struct as_measured_loads *samples);

/* Fills a cleared batch, and ms[count] with the measured times. */
bool as_measured_loads_collate(const struct as_measured_load *samples, size_t count, struct as_load_batch *batch,
                       double *ms, struct as_error *err);

#endif
