/* A run as Weights & Biases keeps one offline, for `wandb sync` to upload. Nothing is sent. */
#ifndef AS_TRAIN_WANDB_H
#define AS_TRAIN_WANDB_H

#include "core/text.h"
#include "formats/board.h"

struct as_wandb_run {
    const char *project, *name;
    const char *config; /* a JSON object */
    bool resumes;       /* continues the folder's latest run, if that is of the same project */
    const char *tags;   /* comma-separated, or NULL */
};

struct as_wandb;

/* Starts a log in `folder`, and appends to `command` what a shell needs to upload it, along with
 * the earlier logs there. */
struct as_wandb *as_wandb_open(const char *folder, const struct as_wandb_run *run,
                               struct as_text *command, struct as_error *err);
/* It is in the file when this returns. Steps must not fall, and writes of one step make one row.
 * W&B cannot replace a row, so a resumed run leaves out the steps that earlier logs reached. */
bool as_wandb_write(struct as_wandb *wandb, int64_t step, const struct as_scalar *scalars,
                    size_t count, struct as_error *err);
/* Ends the log with the run's exit status. NULL is fine. */
void as_wandb_close(struct as_wandb *wandb, int status);

#endif
