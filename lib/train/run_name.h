/* Chooses a run's name, which is also the name of its folders, and where it saves. */
#ifndef AS_TRAIN_RUN_NAME_H
#define AS_TRAIN_RUN_NAME_H

#include "core/file.h"
#include "train/options.h"

/* A new run appends the time to --experiment-name, and a resumed run keeps the name of its folder.
 * If the run saves, `folder` is SAVE/NAME, or by default the folder that it resumes or else
 * SUMMARY/runs/NAME. No run takes a folder that holds another's checkpoints: -2, -3 and so on are
 * appended instead. Except in a dry run, a new name is reserved by creating the folders. */
bool as_run_name(const struct as_run_options *o, struct as_strbuf *name, struct as_strbuf *folder,
                 const struct as_observer *observer, struct as_error *err);

/* Sets `path` to SUMMARY/runs/NAME. */
bool as_summary_folder(char path[PATH_MAX], const struct as_run_options *o, const char *name,
                       struct as_error *err);

#endif
