/* From the command line to a recipe: the checkpoint, the device, the plan, the data and the model.
 * All that can be refused is refused here, before any training. */
#ifndef AS_TRAIN_SETUP_H
#define AS_TRAIN_SETUP_H

#include "comm/vigil.h"
#include "train/checkpoint.h"

/* Zero it and set the first three fields. It must not move. */
struct as_trainer_setup {
    struct as_run_options *options;
    struct as_comm *comm;
    const struct as_observer *observer;

    struct as_train_config recipe;
    struct as_train_checkpoint checkpoint; /* has a state if weights come from a run's folder */
    struct as_text kept_options;    /* as a checkpoint keeps them */

    struct as_vigil reading; /* the source keeps its observer */
    struct as_dense dense;
    cJSON *planned; /* the record that --plan gave, or NULL */
    struct as_task planned_task;
    struct as_plan plan;
    struct as_model model;
    struct as_pool pool;
};

/* All ranks call it, and a failure is every rank's. Close it after a failure too. */
bool as_trainer_setup_open(struct as_trainer_setup *setup, struct as_error *err);
void as_trainer_setup_close(struct as_trainer_setup *setup);

#endif
