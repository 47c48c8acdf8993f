/* One iteration: some passes over the next samples, and one step of the optimizer. */
#ifndef AS_TRAIN_ITERATION_H
#define AS_TRAIN_ITERATION_H

#include "train/clock.h"
#include "train/standing.h"
#include "train/worker.h"

struct as_iterated {
    double rate;      /* the layers' learning rate */
    double grad_norm; /* before clipping; not finite if the update was skipped for it */
    bool stops;       /* some rank asked to */
};

/* All ranks get the same standing and outcome. */
bool as_iterate(struct as_worker *worker, struct as_standing *standing, struct as_clock *clock,
                bool asks_to_stop, struct as_iterated *outcome, struct as_error *err);

#endif
