/* A training run's folder, SAVEDIR/XPID: its lock, meta.json, progress.jsonl and checkpoint
 * paths. */
#ifndef AS_SHARDING_RL_RUN_DIR_H
#define AS_SHARDING_RL_RUN_DIR_H

#include "core/record.h"
#include "core/record_file.h"
#include "sharding/rl/train.h"

struct as_run_dir {
    char folder[PATH_MAX], model[PATH_MAX], progress_path[PATH_MAX];
    FILE *lock;
    struct as_record_file progress;
};

/* Computes the paths, without touching the file system. */
bool as_run_dir_locate(struct as_run_dir *dir, const struct as_train_options *options,
                       struct as_error *err);
/* Creates the folder and locks it against other runs. Without --force, fails if a new run would
 * replace a trained policy. Close it after a failure too. */
bool as_run_dir_lock(struct as_run_dir *dir, const struct as_train_options *options,
                     struct as_error *err);
/* Writes meta.json, with the JSON members in `about`, and opens progress.jsonl. Unless this run
 * resumes, the previous run's files first get a name with .previous or .previous-N. */
bool as_run_dir_start(struct as_run_dir *dir, const struct as_train_options *options,
                      const struct as_strbuf *about, const struct as_observer *observer,
                      struct as_error *err);
void as_run_dir_close(struct as_run_dir *dir);

#endif
