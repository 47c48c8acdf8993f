/* Writes the records of --log_volume, --log_time and --micro_benchmark, which describe rank 0. */
#ifndef AS_TRAIN_COMPRESSION_LOG_H
#define AS_TRAIN_COMPRESSION_LOG_H

#include "train/logger.h"

/* Writes the records that the options ask for, about the iteration that has just ended. */
bool as_log_compression(struct as_logger *logger, const struct as_grad_compressor *compressor,
                        const struct as_phase_seconds *latest, struct as_error *err);

#endif
