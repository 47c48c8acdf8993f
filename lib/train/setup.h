/* Turns the options into a configuration, by opening the checkpoint, the device, the plan, the data
 * and the model. Bad input is rejected here, before any training. */
#ifndef AS_TRAIN_SETUP_H
#define AS_TRAIN_SETUP_H

#include "comm/heartbeat.h"
#include "train/checkpoint.h"

/* The caller sets the first three fields and zeroes the rest. It must not move once open. */
struct as_trainer_setup {
    struct as_run_options *options;
    struct as_comm *comm;
    const struct as_observer *observer;

    struct as_train_config config;
    struct as_train_checkpoint checkpoint; /* its `state` is NULL unless a checkpoint is loaded */
    struct as_strbuf saved_options;        /* the JSON that checkpoints store */

    struct as_heartbeat data_heartbeat; /* kept here because the source holds its observer */
    struct as_dense dense;
    cJSON *plan_record; /* from --plan, or NULL */
    struct as_task plan_task;
    struct as_plan plan;
    bool plan_grew; /* to hold the data's values */
    struct as_model model;
    struct as_mem_arena arena;
};

/* Collective: if one rank fails, all do. Close the setup after a failure too. */
bool as_trainer_setup_open(struct as_trainer_setup *setup, struct as_error *err);
void as_trainer_setup_close(struct as_trainer_setup *setup);

#endif
