/* The two numbers that change from update to update: the learning rate and the loss scale. */
#ifndef AS_TRAIN_SCHEDULE_H
#define AS_TRAIN_SCHEDULE_H

#include "train/options.h"

/* The share of the peak rate that update `number`, from 1, uses. */
double as_lr_factor(const struct as_run_options *o, int64_t number, bool starts_gently);

/* fp16 gradients are computed for the loss times this, so that small ones do not vanish. */
struct as_loss_scale {
    double scale;
    int64_t clean_steps; /* since it last changed */
};

#define AS_INITIAL_LOSS_SCALE 65536.0

void as_loss_scale_update(struct as_loss_scale *scale, bool overflowed);

#endif
