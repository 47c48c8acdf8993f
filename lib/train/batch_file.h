/* Writes the files of --save-batches, one for each micro-batch of each rank. */
#ifndef AS_TRAIN_BATCH_FILE_H
#define AS_TRAIN_BATCH_FILE_H

#include "train/worker.h"

/* Writes the worker's training batch as ITERATION-MICROBATCH-RANK.safetensors. */
bool as_batch_save(const struct as_worker *w, int64_t iteration, int64_t microbatch,
                   struct as_error *err);

#endif
