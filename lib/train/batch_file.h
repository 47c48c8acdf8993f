/* The files of --save-batches: one for each pass of each rank. */
#ifndef AS_TRAIN_BATCH_FILE_H
#define AS_TRAIN_BATCH_FILE_H

#include "train/worker.h"

/* Writes the training batch as ITERATION-PASS-RANK.safetensors. */
bool as_batch_save(const struct as_worker *w, int64_t iteration, int64_t pass,
                   struct as_error *err);

#endif
