/* A run's folder, SAVEDIR/XPID: the lock on it, meta.json, progress.jsonl, and where checkpoints
 * go.
 */
#ifndef AS_SHARDING_RL_RUN_DIR_H
#define AS_SHARDING_RL_RUN_DIR_H

#include "core/outlet.h"
#include "core/record.h"
#include "sharding/rl/train.h"

struct as_run_dir {
    char folder[PATH_MAX], model[PATH_MAX], progress_path[PATH_MAX];
    FILE *lock;
    struct as_outlet progress;
};

/* Only works out the paths. */
bool as_run_dir_locate(struct as_run_dir *journal, const struct as_train_options *options,
                       struct as_error *err);
/* Makes the folder, and keeps other runs out of it. Close it after a failure too. */
bool as_run_dir_lock(struct as_run_dir *journal, struct as_error *err);
/* A new run sets the last one's model and progress aside, as *.previous.*. `about` holds members
 * for meta.json. */
bool as_run_dir_start(struct as_run_dir *journal, const struct as_train_options *options,
                      const struct as_text *about, const struct as_observer *observer,
                      struct as_error *err);
bool as_run_dir_append_progress(struct as_run_dir *journal, const struct as_record *record,
                     struct as_error *err);
void as_run_dir_close(struct as_run_dir *journal);

#endif
