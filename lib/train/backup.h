/* Keeps what a new run would otherwise replace, as PATH.previous, PATH.previous-2 and so on. */
#ifndef AS_TRAIN_BACKUP_H
#define AS_TRAIN_BACKUP_H

#include "train/options.h"

/* Renames a checkpoint's folder. */
bool as_back_up_checkpoint(const char *folder, const struct as_observer *observer,
                           struct as_error *err);

/* Call this before the first record. If --out holds anything but a log that this run resumes or a
 * dry run's records, it is copied. --dry-run, --describe and a resumed run fail instead. */
bool as_back_up_log(const struct as_run_options *o, const struct as_observer *observer,
                    struct as_error *err);

#endif
