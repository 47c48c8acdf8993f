/* A model's tables at work: from one rank's ids to its row of outputs, and back.
 *
 * Shards pool the whole batch, through the exchange. They keep each pass's ids and output
 * gradients, and sum them all at once after the last pass, so that every touched row gets one
 * gradient. A replica pools only this rank's samples, and adds to its dense gradient after every
 * pass. */
#ifndef AS_TRAIN_EMBEDDINGS_H
#define AS_TRAIN_EMBEDDINGS_H

#include "train/model_state.h"

struct as_embeddings {
    struct as_model_state *state;
    int64_t passes; /* that are kept; 0 if nothing is trained */
    struct as_alltoall exchange;
    struct as_alltoall_feature *traffic;

    struct as_bag_table *shards;
    struct as_bag_lookup *lookups; /* of the pass at hand, for each route or a replica's features */
    struct as_bag_lookup *kept;    /* [route][pass] */
    float *pooled;

    struct as_row_gradient touched; /* of the replica at hand */
    float *widened;                 /* and its outputs or their gradients, in a 16-bit run */
    void *scratch;
    struct as_pool pool;
};

/* `samples` are a pass's, over all ranks. Free them after a failure too. */
bool as_embeddings_create(struct as_embeddings *tables, struct as_model_state *state, int64_t samples,
                      int64_t passes, struct as_error *err);
void as_embeddings_free(struct as_embeddings *tables);
/* After the state. `host` is as for the exchange. */
bool as_embeddings_place(struct as_embeddings *tables, struct as_memory_layout *room, struct as_carver *host,
                     struct as_error *err);

/* `batch` is in the host's memory, and `mirror` is the same in the backend's. */
bool as_embeddings_forward(struct as_embeddings *tables, int64_t pass, const struct as_batch *batch,
                       const struct as_batch *mirror, struct as_matrix embedded,
                       struct as_error *err);
bool as_embeddings_backward(struct as_embeddings *tables, int64_t pass, const struct as_batch *mirror,
                        struct as_matrix gradient, struct as_error *err);

#endif
