/* Initializes, loads and saves a rank's partitions. Values move in fp32 chunks through the worker's
 * staging buffer. These functions do not communicate. */
#ifndef AS_TRAIN_WEIGHTS_H
#define AS_TRAIN_WEIGHTS_H

#include "train/checkpoint_reader.h"
#include "train/worker.h"

/* Loads each partition's weights, and with `moments` its optimizer state. Weights that the reader
 * lacks are initialized from the seed, so it may be empty. Call as_zero_gather_weights
 * afterwards. */
bool as_weights_load(struct as_worker *worker, struct as_checkpoint_reader *reader, bool moments,
                     uint64_t seed, const struct as_observer *observer, struct as_error *err);

/* Adds `weight` times the error-feedback residuals in one rank's file to this rank's. */
bool as_residuals_load(struct as_worker *worker, struct as_checkpoint_reader *reader, float weight,
                       const struct as_observer *observer, struct as_error *err);

/* Saves the weights and optimizer state of this rank's own partitions, and its residuals. The
 * file's metadata states its "rank" and "iteration". */
bool as_weights_save(const struct as_worker *worker, int64_t iteration, const char *path,
                     const struct as_observer *observer, struct as_error *err);

/* Hashes the full replicated weights, which should be identical on every rank. Stage 3 has none. */
bool as_weights_fingerprint(const struct as_worker *worker, uint64_t *fingerprint,
                            struct as_error *err);

#endif
