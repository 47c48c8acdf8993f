/* Scores a file with a trained model. Rank 0 reads the file once, so it may be a pipe, and holds
 * one batch of it at a time. The other ranks only learn the model's tables.
 *
 *     scoring.c           the source that all ranks open, and the queue of samples in
 * scoring_impl.h click_scoring.c     the rows of a click log, with their AUC (auc.h)
 *     rating_scoring.c    pairs of a user and an item, with their HR@10 (ranking.h)
 *     recommending.c      each user's best items among those not yet rated (rating_history.h)
 *
 *     struct as_source *source = as_scoring_open(&data, &options, comm, observer, err);
 *     as_scoring_set_batch(source, per_rank, ranks);
 *     ... allocate the model, with source->ops->max_ids ids for each feature ...
 *     as_scoring_run(source, &scorer, &evaluation, err);  // on rank 0
 *     as_source_close(source);
 */
#ifndef AS_TRAIN_DATA_SCORING_H
#define AS_TRAIN_DATA_SCORING_H

#include "comm/comm.h"
#include "train/data/source.h"

struct as_scoring_options {
    const char *predictions; /* NULL if only the metrics are wanted */
    int64_t top_k;           /* positive to recommend */
    bool has_data;           /* --data was given, rather than restored from a checkpoint */
    bool is_ncf;
};

/* Whether inference with these options scores a file, rather than a source's held-out samples. */
bool as_scoring_applies(const struct as_source_options *data,
                        const struct as_scoring_options *options);

/* Collective, but only rank 0 knows why it failed. Of its operations the source has only `close`
 * and `max_ids`, and its `samples` are 0 until they have been scored. */
struct as_source *as_scoring_open(const struct as_source_options *data,
                                  const struct as_scoring_options *options, struct as_comm *comm,
                                  const struct as_observer *observer, struct as_error *err);
/* Makes `held_out` one batch. Any one sample then fits within max_ids of `per_rank` samples, but a
 * full batch may not. */
void as_scoring_set_batch(struct as_source *source, int64_t per_rank, int ranks);

struct as_scorer {
    /* Computes one logit per sample. The batch has no id weights, and they count as 1. */
    bool (*forward)(void *context, const struct as_batch *batch, float *logits, struct as_error *);
    void *context;
    FILE *predictions; /* or NULL */
    const char *scratch_folder;
};

/* Afterwards the source's counts and summary describe the file. */
bool as_scoring_run(struct as_source *source, const struct as_scorer *scorer,
                    struct as_evaluation *evaluation, struct as_error *err);

#endif
