/* A run's first weights and standing: fresh, or from what --load or --load_checkpoint_path names.
 */
#ifndef AS_TRAIN_RESTORE_H
#define AS_TRAIN_RESTORE_H

#include "train/setup.h"

/* All ranks make both calls, and a failure is every rank's. */
bool as_restore_progress(const struct as_trainer_setup *setup, struct as_train_progress *standing,
                         struct as_error *err);
bool as_restore_weights(const struct as_trainer_setup *setup, struct as_worker *worker,
                        struct as_error *err);

#endif
