/* The learning rate schedule and the dynamic loss scale. */
#ifndef AS_TRAIN_SCHEDULE_H
#define AS_TRAIN_SCHEDULE_H

#include "train/options.h"

/* Returns the learning rate of an optimizer step as a fraction of the peak. Steps count from 1. */
double as_lr_factor(const struct as_run_options *o, int64_t step, bool is_finetuning);

/* In fp16 the loss is multiplied by `scale`, so that small gradients do not underflow. */
struct as_loss_scale {
    double scale;
    int64_t good_steps; /* steps without overflow since the scale last changed */
};

#define AS_INITIAL_LOSS_SCALE 65536.0

void as_loss_scale_update(struct as_loss_scale *scale, bool overflowed);

#endif
