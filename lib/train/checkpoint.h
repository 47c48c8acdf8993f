/* Reads and writes a run's checkpoint folder, which all ranks must be able to reach:
 *
 *     latest                        the iteration to load
 *     model_config.json             the architecture, and the tables as a task
 *     ITERATION/state.json          the run's progress, options and tables
 *     ITERATION/rank_N.safetensors  the partitions that rank N owns
 *
 * An iteration's folder is written under a temporary name and renamed, and only then does `latest`
 * change. So `latest` names a complete checkpoint whenever the run is killed. retention.h says
 * which checkpoints are kept. */
#ifndef AS_TRAIN_CHECKPOINT_H
#define AS_TRAIN_CHECKPOINT_H

#include "train/progress.h"
#include "train/weights.h"

#define AS_LATEST_FILE "latest"
#define AS_STATE_FILE "state.json"
#define AS_STATE_FORMAT 1

/* Reading. These functions do not communicate. */
struct as_train_checkpoint {
    char run[PATH_MAX], folder[PATH_MAX]; /* of the run, and of the iteration */
    bool is_latest;                       /* the file `latest` named it */
    cJSON *state;
    int64_t ranks; /* the world size that saved it */
    struct as_task task;
};

/* Opens the latest checkpoint in a run's folder. With `allow_iteration`, `folder` may also be one
 * iteration's folder. Close the checkpoint after a failure too. */
bool as_train_checkpoint_open(struct as_train_checkpoint *checkpoint, const char *folder,
                              bool allow_iteration, struct as_error *err);
void as_train_checkpoint_close(struct as_train_checkpoint *checkpoint);
/* Adds the files of the given saved ranks to `reader`. Fails on a file that another rank or
 * iteration wrote. */
bool as_train_checkpoint_map(const struct as_train_checkpoint *checkpoint, struct as_range ranks,
                             struct as_checkpoint_reader *reader, struct as_error *err);

/* Writing. These calls are collective: if one rank fails, all do. */
struct as_checkpoint_writer {
    const struct as_strbuf *options; /* the JSON to store in state.json */
    const struct as_observer *observer;
    char folder[PATH_MAX];
    int64_t saved_iteration;       /* what `latest` names, if it belongs to this run; else -1 */
    int64_t pruned_iteration;      /* no checkpoint before it is temporary */
    double saved_at, save_seconds; /* when the last save ended, and how long it took */
    bool has_config;
    int lock; /* rank 0's file descriptor plus 1, locked to keep out a second writer */
};

/* Opens a run's folder. Set `options` and `observer` first. Close it after a failure too. */
bool as_checkpoint_writer_open(struct as_checkpoint_writer *writer, const char *folder,
                               struct as_comm *comm, struct as_error *err);
void as_checkpoint_writer_close(struct as_checkpoint_writer *writer);
bool as_checkpoint_writer_save(struct as_checkpoint_writer *writer, const struct as_worker *worker,
                               const struct as_train_progress *progress, bool is_temporary,
                               struct as_error *err);

/* Emits the model's tables as the members of a task record. */
void as_train_config_emit_task(const struct as_train_config *config, struct as_strbuf *out);

#endif
