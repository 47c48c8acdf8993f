/* Measured loads, read from records, to fit a model to or to judge one by. */
#ifndef AS_SHARDING_COST_SAMPLES_H
#define AS_SHARDING_COST_SAMPLES_H

#include "sharding/cost/model.h"

/* What the greedy rules take a load's cost to be. */
enum { AS_BY_DIM, AS_BY_SIZE, AS_BY_LOOKUP, AS_RULES };

struct as_sample {
    const uint32_t *rows;
    size_t count;
    double ms; /* above 0 */
    double weights[AS_RULES];
    uint64_t task;  /* its content */
    uint64_t group; /* that it was timed in; 0 if unknown */
};

struct as_samples {
    struct as_rows rows;
    struct as_sample *items;
    size_t count, capacity;
    int64_t failures; /* records that were of no use */
    struct as_pool pool;
};

/* What the user says of the records that do not say it themselves. NULL, 0 and AS_UNSTATED say
 * nothing. */
struct as_claims {
    const char *hardware, *backend;
    int64_t batch_size;
    int dtype;
};

/* Gives a parsed record the batch size and precision that it lacks, from its "measured" or else the
 * claims. */
void as_claims_supply(const struct as_claims *claims, cJSON *record);

/* A model that was loaded is warned about where the records' conditions differ from its own. Any
 * other takes theirs, which must not be mixed. Free the samples after a failure too. */
bool as_samples_read(struct as_samples *samples, struct as_cost_model *model, const char *path,
                     const struct as_claims *claims, const struct as_observer *observer,
                     struct as_error *err);
void as_samples_free(struct as_samples *samples);

/* Fills a cleared batch, and ms[count] with the measured times. */
bool as_samples_gather(const struct as_sample *samples, size_t count, struct as_row_batch *batch,
                       double *ms, struct as_error *err);

#endif
