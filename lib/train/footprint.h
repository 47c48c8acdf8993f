/* Predicts and logs a rank's memory footprint, item by item. */
#ifndef AS_TRAIN_FOOTPRINT_H
#define AS_TRAIN_FOOTPRINT_H

#include "train/logger.h"

/* The buffer sizes are exact. `program` is an estimate: what the process holds before it allocates
 * the buffers, including the data, plus an allowance for what its libraries will allocate later. */
struct as_footprint {
    int64_t buffers[AS_MEMORY_USES], host_buffers, program;
    int64_t reading; /* how far the peak while reading the data exceeded the sum of the above */
    int64_t peak;    /* measured, or 0 */
};

/* Call this before as_worker_allocate. */
struct as_footprint as_footprint_predict(const struct as_worker *worker);

/* Fails if the shards and their buffers exceed the plan's memory limit. The planner's own count
 * leaves out gradient accumulation, NCF's dense table gradients and a log's longest bags. */
bool as_footprint_check_limit(const struct as_footprint *footprint,
                              const struct as_train_config *config, int rank, struct as_error *err);

/* Both write one record per rank. The first is for --dry-run: it sizes each of the plan's ranks in
 * turn and allocates nothing. The second gathers every rank's footprint, with its peak so far. */
bool as_footprint_log_predicted(struct as_logger *logger, struct as_error *err);
bool as_footprint_log_measured(struct as_logger *logger, struct as_footprint local,
                               struct as_error *err);

#endif
