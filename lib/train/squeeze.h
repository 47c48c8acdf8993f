/* --grace_config in the trainer: the replicas' gradients are compressed, where they would otherwise
 * be all-reduced. Each rank's is first made that of its own mean loss, as thresholds expect. */
#ifndef AS_TRAIN_SQUEEZE_H
#define AS_TRAIN_SQUEEZE_H

#include "compress/compress.h"
#include "train/state.h"

struct as_squeeze {
    struct as_state *state;
    struct as_compressed_exchange swap;
    struct as_gradient *gradients; /* one for each replica */
    struct as_reduction_stats *reductions;
    size_t count;
    int64_t dense_bytes; /* of all the gradients, in fp32 */
    int64_t bytes;       /* that the latest iteration sent; 0 if it sent none */
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_squeeze_create(struct as_squeeze *squeeze, struct as_state *state, struct as_error *err);
void as_squeeze_free(struct as_squeeze *squeeze);
/* After the state. */
void as_squeeze_carve(struct as_squeeze *squeeze, struct as_room *room, struct as_carver *host);

/* In place of as_state_exchange. If any rank's gradient is not finite, nothing is sent and no
 * residual changes, and *squares, in the backend's memory, ends not finite; else it ends 0. */
bool as_squeeze_exchange(struct as_squeeze *squeeze, double loss_scale, uint64_t key,
                         double *squares, struct as_error *err);

/* Seconds that the latest iteration spent on selecting and coding. */
double as_squeeze_seconds(const struct as_squeeze *squeeze);

#endif
