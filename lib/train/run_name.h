/* A run's name, which is also that of its folders. */
#ifndef AS_TRAIN_RUN_NAME_H
#define AS_TRAIN_RUN_NAME_H

#include "core/file.h"
#include "train/options.h"

/* A resumed run has its folder's. A new one adds the time to its experiment's, and then -2 or the
 * like if another run has that name; unless it is a dry run, it claims the name by making the
 * folders. */
bool as_run_name(const struct as_run_options *o, struct as_text *name, struct as_error *err);

/* SUMMARY/runs/NAME */
bool as_summary_folder(char path[PATH_MAX], const struct as_run_options *o, const char *name,
                       struct as_error *err);

#endif
