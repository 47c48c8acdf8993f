/* Runs one iteration: forward and backward on each micro-batch, then one optimizer step. */
#ifndef AS_TRAIN_ITERATION_H
#define AS_TRAIN_ITERATION_H

#include "train/phase_timer.h"
#include "train/progress.h"
#include "train/worker.h"

struct as_iteration_result {
    double lr;        /* the learning rate of the dense layers */
    double grad_norm; /* before clipping; if it is not finite, the step was skipped */
    bool interrupted; /* some rank requested a stop */
};

/* Collective. All ranks end with the same progress and result. */
bool as_train_iteration(struct as_worker *worker, struct as_train_progress *progress,
                        struct as_phase_timer *timer, bool stop_requested,
                        struct as_iteration_result *result, struct as_error *err);

#endif
