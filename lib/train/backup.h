/* Keeps what a new run would otherwise replace, as PATH.previous, PATH.previous-2 and so on. */
#ifndef AS_TRAIN_BACKUP_H
#define AS_TRAIN_BACKUP_H

#include "train/options.h"

/* Renames a checkpoint's folder. */
bool as_back_up_checkpoint(const char *folder, const struct as_observer *observer,
                           struct as_error *err);

/* Call this before the first record. If --out holds the log of a run that this one does not resume,
 * the log is copied. --dry-run and --describe fail instead, since they are no run to log. */
bool as_back_up_log(const struct as_run_options *o, const struct as_observer *observer,
                    struct as_error *err);

#endif
