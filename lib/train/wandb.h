/* A run's scalars, kept for Weights & Biases. Each start of a run writes a file of JSON lines in
 * RUN_FOLDER/wandb, which autoshard-run(5) describes, and copies wandb_convert.py there. The user's
 * upload command runs that script, which hands the lines to wandb's own SDK. So training needs no
 * Python and sends nothing, and the folder can be uploaded from another machine. */
#ifndef AS_TRAIN_WANDB_H
#define AS_TRAIN_WANDB_H

#include "core/file.h"
#include "formats/tensorboard.h"
#include "train/options.h"

/* With --wandb, refuses a project name that the SDK would refuse only after training. */
bool as_wandb_check_options(const struct as_run_options *options, struct as_error *err);

/* Appends to `command` the shell command that uploads this start and the folder's earlier ones. */
bool as_wandb_open(struct as_file *file, const char *run_folder,
                   const struct as_run_options *options, struct as_strbuf *command,
                   struct as_error *err);
/* The scalars are in the file when this returns. Steps must not decrease. */
bool as_wandb_write(struct as_file *file, int64_t step, const struct as_scalar *scalars,
                    size_t count, struct as_error *err);
/* Ends the file with the run's exit status. A zeroed file is fine. */
void as_wandb_close(struct as_file *file, int status);

#endif
