/* A rank's memory, item by item, as --dry-run and the first report give it. */
#ifndef AS_TRAIN_FOOTPRINT_H
#define AS_TRAIN_FOOTPRINT_H

#include "train/logger.h"

/* The buffers are exact. The program is what this process holds before it allocates them, the data
 * included, and an allowance for what its libraries will yet take. */
struct as_footprint {
    int64_t buffers[AS_MEMORY_USES], host_buffers, program;
    int64_t reading; /* how much more than all of that it took, for a while, to read the data */
    int64_t peak;    /* measured, or 0 */
};

/* For a worker that is not yet allocated. */
struct as_footprint as_footprint_predict(const struct as_worker *worker);

/* Refuses to train with shards whose buffers are over the plan's cap. The plan's own count knows
 * nothing of accumulated passes, of NCF's whole gradients, or of a log's longest bags. */
bool as_footprint_check_limit(const struct as_footprint *footprint, const struct as_train_config *recipe,
                            int rank, struct as_error *err);

/* A record for each rank. The first takes the plan's ranks one by one, and allocates nothing. The
 * second gathers each rank's own footprint, and adds its peak so far. */
bool as_footprint_log_predicted(struct as_logger *logbook, struct as_error *err);
bool as_footprint_log_measured(struct as_logger *logbook, struct as_footprint own,
                          struct as_error *err);

#endif
