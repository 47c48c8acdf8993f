/* Each start of a run writes one transaction log, FOLDER/wandb/offline-run-NNNN/run.wandb: a
 * signature, and then Records, which are protocol buffers, framed in blocks. wandb passes over a
 * log whose folder's name does not start with "offline-". It joins the logs that share a run id. */
#ifndef AS_TRAIN_WANDB_LOG_H
#define AS_TRAIN_WANDB_LOG_H

#include "core/file.h"
#include "train/wandb.h"

#define AS_WANDB_SIGNATURE ":W&B\xe1\xbe" /* its final NUL is the format's version */

/* From wandb_internal.proto. A config, a row and a summary are all lists of the same items. */
enum { RECORD_ROW = 2, RECORD_SUMMARY = 3, RECORD_RUN = 17, RECORD_EXIT = 18, RECORD_FINAL = 20 };
enum { RUN_ID = 1, RUN_PROJECT = 3, RUN_CONFIG = 4, RUN_NAME = 8, RUN_TAG = 10 };
enum { RUN_START = 17, RUN_RESUME = 24 };
enum { TIME_SECONDS = 1, TIME_NANOS = 2 };
enum { LIST_ITEM = 1, ITEM_KEY = 1, ITEM_JSON = 16 };
enum { ROW_STEP = 2, STEP_NUMBER = 1 };
enum { EXIT_CODE = 1, EXIT_RUNTIME = 2 };

/* What the earlier logs say of the run that is resumed. Zeros stand for a new run. */
struct as_wandb_past {
    char id[32];
    int64_t first_step; /* lower ones are in those logs */
};

/* Creates the folder's next log, which is empty and not yet committed, and appends to `command`
 * what a shell needs to upload all the logs there. Discard the file after a failure too. */
bool as_wandb_log_create(struct as_file *file, const char *folder, const struct as_wandb_run *run,
                         struct as_wandb_past *past, struct as_text *command, struct as_error *err);

#endif
