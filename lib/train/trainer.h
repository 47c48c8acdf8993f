/* as-run: trains or evaluates a model across the ranks of a job. */
#ifndef AS_TRAIN_TRAINER_H
#define AS_TRAIN_TRAINER_H

#include "comm/comm.h"
#include "train/options.h"

#include <stdatomic.h>

struct as_trainer_hooks {
    const struct as_observer *observer;
    /* Called before the first iteration. Once *stop is raised on any rank, the run saves and ends.
     */
    void (*on_start)(void);
    const atomic_int *stop;
};

/* Every rank calls it, and rank 0 writes the records. The options are resolved in place, and their
 * strings do not outlive the call. */
bool as_run(struct as_run_options *options, struct as_comm *comm, FILE *out,
            const struct as_trainer_hooks *hooks, struct as_error *err);

#endif
