/* The records of --log_volume, --log_time and --micro_benchmark, all of rank 0's own work. */
#ifndef AS_TRAIN_EXCHANGE_LOG_H
#define AS_TRAIN_EXCHANGE_LOG_H

#include "train/logbook.h"

/* Those that the options ask for, about the iteration that has just ended. */
bool as_log_exchange(struct as_logbook *book, const struct as_squeeze *squeeze,
                     const struct as_times *latest, struct as_error *err);

#endif
