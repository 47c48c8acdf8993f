/* The metrics of click prediction: the mean log loss, and the exact AUC, in which a tie counts
 * half. Memory is fixed. Once the buffer is full, scores go to a scratch file in sorted runs, which
 * are merged at the end.
 *
 *     struct as_auc auc;
 *     as_auc_init(&auc, capacity, folder, err);
 *     as_auc_add(&auc, logit, label, err);  // for each sample
 *     as_auc_finish(&auc, &evaluation, err);
 *     as_auc_free(&auc);                    // after a failure too
 */
#ifndef AS_TRAIN_DATA_AUC_H
#define AS_TRAIN_DATA_AUC_H

#include "core/file.h"
#include "train/data/source.h"

struct as_auc {
    const char *folder;
    uint64_t *keys; /* a score in its order, and then the label in the lowest bit */
    size_t count, capacity;
    struct as_file runs;
    int64_t samples;
    double loss;

    /* Of the keys that were counted so far, in ascending order */
    uint64_t score;
    int64_t negatives, tied_negatives;
    double half_wins;
};

/* `capacity` is in samples. If more are added, it must be at least 128, and `folder` must take
 * scratch files of 16 bytes per sample. */
bool as_auc_init(struct as_auc *auc, size_t capacity, const char *folder, struct as_error *err);
bool as_auc_add(struct as_auc *auc, float logit, bool label, struct as_error *err);
bool as_auc_finish(struct as_auc *auc, struct as_evaluation *evaluation, struct as_error *err);
void as_auc_free(struct as_auc *auc); /* zeroed is fine */

#endif
