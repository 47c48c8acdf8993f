/* A rank's pieces to and from files, a chunk at a time and always as fp32. Nothing here
 * communicates. */
#ifndef AS_TRAIN_WEIGHTS_H
#define AS_TRAIN_WEIGHTS_H

#include "train/checkpoint_reader.h"
#include "train/worker.h"

/* Sets every piece's weights: from the stash if it has them, and with `moments` those too; else
 * from the seed. The stash may be empty. Publish the state afterwards. */
bool as_weights_load(struct as_worker *worker, struct as_checkpoint_reader *stash, bool moments, uint64_t seed,
                    const struct as_observer *observer, struct as_error *err);

/* Adds that share of the residuals in one rank's file to this rank's. */
bool as_residuals_load(struct as_worker *worker, struct as_checkpoint_reader *stash, float share,
                      const struct as_observer *observer, struct as_error *err);

/* The weights and moments of the pieces that this rank speaks for, and its residuals. */
bool as_weights_save(const struct as_worker *worker, const char *path,
                      const struct as_observer *observer, struct as_error *err);

/* Of the replicas' weights that this rank keeps whole, which should be the same on every rank. */
bool as_weights_fingerprint(const struct as_worker *worker, uint64_t *fingerprint,
                            struct as_error *err);

#endif
