/* Chooses a run's name, which is also the name of its folders. */
#ifndef AS_TRAIN_RUN_NAME_H
#define AS_TRAIN_RUN_NAME_H

#include "core/file.h"
#include "train/options.h"

/* A resumed run keeps the name of its folder. A new run appends the time to --experiment-name, and
 * then -2, -3 and so on if that name is taken. Except in a dry run, it reserves the name by
 * creating the folders. */
bool as_run_name(const struct as_run_options *o, struct as_strbuf *name, struct as_error *err);

/* Sets `path` to SUMMARY/runs/NAME. */
bool as_summary_folder(char path[PATH_MAX], const struct as_run_options *o, const char *name,
                       struct as_error *err);

#endif
