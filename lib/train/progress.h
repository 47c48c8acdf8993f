/* Where a run stands: all that an exact resume needs beside the weights and moments. But for the
 * volumes, it is the same on every rank. */
#ifndef AS_TRAIN_PROGRESS_H
#define AS_TRAIN_PROGRESS_H

#include "train/schedule.h"

/* Sums over the iterations since the last report. */
struct as_interval_sums {
    int64_t iterations, skipped;
    double loss, accuracy;
};

struct as_train_progress {
    int64_t iteration;          /* how many are done */
    int64_t updates;            /* that were not skipped: the schedule counts these */
    int64_t optimizer_steps;    /* those since the moments were zero */
    int64_t consumed, position; /* samples, in all and since the data last started */
    bool is_finetuning;         /* so the schedule starts gently */
    uint64_t order_seed;        /* of the samples */
    uint64_t generator; /* dropout, negatives and rounding follow from this and the iteration */
    struct as_loss_scale loss_scale;

    double loss; /* of the latest iteration; like the next, NaN until there is one */
    double best[AS_MAX_METRICS];
    struct as_interval_sums interval;
    int64_t exchanges; /* of the replicas' gradients, */
    double volumes;    /* and the sum of their relative volumes on rank 0 */
};

struct as_train_progress as_train_progress_init(const struct as_run_options *o);

/* As members of an object. The generator is left out under --no-save-rng. */
void as_train_progress_emit(const struct as_train_progress *standing, const struct as_run_options *o,
                      const struct as_batching *pace, struct as_text *out);

/* Takes from a saved one what the mode and the options call for. */
bool as_train_progress_restore(struct as_train_progress *standing, const cJSON *saved,
                         const struct as_run_options *o, const struct as_batching *pace,
                         const struct as_observer *observer, struct as_error *err);

#endif
