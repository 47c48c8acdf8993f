/* One iteration: some passes over the next samples, and one step of the optimizer. */
#ifndef AS_TRAIN_ITERATION_H
#define AS_TRAIN_ITERATION_H

#include "train/phase_timer.h"
#include "train/progress.h"
#include "train/worker.h"

struct as_iteration_result {
    double rate;      /* the layers' learning rate */
    double grad_norm; /* before clipping; not finite if the update was skipped for it */
    bool stops;       /* some rank asked to */
};

/* All ranks get the same standing and outcome. */
bool as_train_iteration(struct as_worker *worker, struct as_train_progress *standing, struct as_phase_timer *clock,
                bool asks_to_stop, struct as_iteration_result *outcome, struct as_error *err);

#endif
