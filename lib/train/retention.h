/* Which checkpoints a run's folder keeps. A *temporary* one is saved because time has passed, to
 * bound the work that a kill loses, and later saves delete it. No other is ever deleted. */
#ifndef AS_TRAIN_RETENTION_H
#define AS_TRAIN_RETENTION_H

#include "train/checkpoint.h"

/* Whether enough time has passed for a temporary checkpoint, by this rank's clock. */
bool as_temporary_save_is_due(const struct as_checkpoint_writer *writer,
                              const struct as_run_options *o);

/* Deletes the temporary checkpoints before the writer's latest, provided that it is still there.
 * Each is first renamed to `scratch`, which must not exist, so a kill leaves none half deleted. */
bool as_delete_superseded(struct as_checkpoint_writer *writer, const char *scratch,
                          struct as_error *err);

/* Frees the name of an iteration's folder, which is taken if the run has gone back. */
bool as_keep_replaced(const struct as_checkpoint_writer *writer, const char *folder,
                      struct as_error *err);

/* Appends to the message how to do without a checkpoint that cannot be read, and returns false. */
bool as_fail_damaged(const struct as_train_checkpoint *checkpoint, struct as_error *err);

#endif
