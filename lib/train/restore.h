/* Initializes a run's progress and weights, either from scratch or from --load or
 * --load_checkpoint_path. */
#ifndef AS_TRAIN_RESTORE_H
#define AS_TRAIN_RESTORE_H

#include "train/setup.h"

/* Both calls are collective: if one rank fails, all do. */
bool as_restore_progress(const struct as_trainer_setup *setup, struct as_train_progress *progress,
                         struct as_error *err);
bool as_restore_weights(const struct as_trainer_setup *setup, struct as_worker *worker,
                        struct as_error *err);

#endif
