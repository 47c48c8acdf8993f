/* All that one rank holds, in one allocation that is written through at the start: a run that has
 * begun does not run out of memory. */
#ifndef AS_TRAIN_WORKER_H
#define AS_TRAIN_WORKER_H

#include "train/network.h"
#include "train/grad_compression.h"
#include "train/embeddings.h"

/* The room to take some samples through the model. */
struct as_microbatch {
    int64_t samples;        /* over all ranks; 0 if this pass is not used */
    struct as_range share;  /* this rank's */
    struct as_batch batch;  /* for a source to fill */
    struct as_batch mirror; /* the same in the backend's memory */
    size_t batch_bytes;
    struct as_embeddings tables;
    struct as_network network;
};

/* What an iteration adds up, in the backend's memory. */
enum { AS_TOTAL_LOSS, AS_TOTAL_CORRECT, AS_TOTAL_SQUARES, AS_TOTALS };

struct as_worker {
    const struct as_train_config *recipe;
    struct as_model_state state;
    struct as_grad_compressor squeeze; /* with no --grace_config, it only counts the bytes */
    struct as_microbatch training, larger, *evaluation; /* the last is one of the other two */
    double *totals;

    float *staging, *chunk; /* in the backend's memory and the host's */
    int64_t chunk_floats;
    float *logits; /* of the held-out samples, in the host's memory */

    struct as_memory_layout room;
    struct as_buffer memory;
    struct as_pool pool;
};

/* Finds the rank's needs, in `room`, but allocates little. Any rank's may be asked for. The worker
 * must not move, and is to be freed after a failure too. */
bool as_worker_create(struct as_worker *worker, const struct as_train_config *recipe, int rank,
                      struct as_error *err);
void as_worker_free(struct as_worker *worker);

int64_t as_worker_device_bytes(const struct as_worker *worker);

/* Everything starts as zeros. */
bool as_worker_allocate(struct as_worker *worker, struct as_error *err);

/* Takes the pass's batch, which must be full, as far as its logits. `number` counts an iteration's
 * passes. */
bool as_microbatch_forward(struct as_microbatch *pass, int64_t number, const struct as_dropout_seed *chance,
                     struct as_error *err);
bool as_microbatch_backward(struct as_microbatch *pass, int64_t number, const struct as_dropout_seed *chance,
                      struct as_error *err);

/* All ranks score the held-out samples together, and each gets the verdict. */
bool as_worker_evaluate(struct as_worker *worker, struct as_evaluation *verdict,
                        struct as_error *err);

#endif
