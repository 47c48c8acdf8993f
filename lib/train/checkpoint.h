/* A run's folder, which all ranks must be able to reach:
 *
 *     latest                        the iteration to load
 *     model_config.json             the architecture, and the tables as a task
 *     ITERATION/state.json          where the run stood, its options and its tables
 *     ITERATION/rank_N.safetensors  what that rank spoke for
 *
 * An iteration's folder is filled under another name and then renamed, and only then does `latest`
 * change. So whenever a run is killed, `latest` names a whole checkpoint. */
#ifndef AS_TRAIN_CHECKPOINT_H
#define AS_TRAIN_CHECKPOINT_H

#include "train/progress.h"
#include "train/weights.h"

/* Reading. Nothing here communicates. */
struct as_train_checkpoint {
    char run[PATH_MAX], folder[PATH_MAX];
    cJSON *state;
    int64_t ranks; /* that saved it */
    struct as_task task;
};

/* The latest of a run's folder; with `or_iteration`, an iteration's folder will do too. Close it
 * after a failure too. */
bool as_train_checkpoint_open(struct as_train_checkpoint *checkpoint, const char *folder, bool or_iteration,
                       struct as_error *err);
void as_train_checkpoint_close(struct as_train_checkpoint *checkpoint);
/* Adds the files of some of those ranks. */
bool as_train_checkpoint_map(const struct as_train_checkpoint *checkpoint, struct as_range ranks,
                        struct as_checkpoint_reader *stash, struct as_error *err);

/* Writing. All ranks make these calls, and a failure is every rank's. */
struct as_checkpoint_writer {
    const struct as_text *options; /* as a checkpoint keeps them */
    const struct as_observer *observer;
    char folder[PATH_MAX];
    int64_t saved; /* the iteration that `latest` names, if it is ours; else -1 */
    bool has_config;
    int lock; /* rank 0's descriptor plus 1, held against a second writer */
};

/* For SAVE/NAME. Set the first two fields, and close the saver after a failure too. */
bool as_checkpoint_writer_open(struct as_checkpoint_writer *saver, const struct as_run_options *o, struct as_comm *comm,
                   struct as_error *err);
void as_checkpoint_writer_close(struct as_checkpoint_writer *saver);
bool as_checkpoint_writer_save(struct as_checkpoint_writer *saver, const struct as_worker *worker,
                   const struct as_train_progress *standing, struct as_error *err);

/* The model's tables, as the members of a task record. */
void as_train_config_emit_task(const struct as_train_config *recipe, struct as_text *out);

#endif
