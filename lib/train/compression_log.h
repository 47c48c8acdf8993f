/* The records of --log_volume, --log_time and --micro_benchmark, all of rank 0's own work. */
#ifndef AS_TRAIN_COMPRESSION_LOG_H
#define AS_TRAIN_COMPRESSION_LOG_H

#include "train/logger.h"

/* Those that the options ask for, about the iteration that has just ended. */
bool as_log_compression(struct as_logger *book, const struct as_grad_compressor *squeeze,
                     const struct as_phase_seconds *latest, struct as_error *err);

#endif
