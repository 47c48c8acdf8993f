/* A model's chain of layers at work on one rank's samples.
 *
 * With activation checkpointing the chain is cut into chunks, and only each chunk's input is kept.
 * Backward runs the chunk again, into buffers that all chunks share, and leaves the input's
 * gradient where the input was. */
#ifndef AS_TRAIN_NETWORK_H
#define AS_TRAIN_NETWORK_H

#include "train/model_state.h"

/* Where a layer's values lie. `again` is its output when backward reads it. */
struct as_layer_buffers {
    struct as_matrix x, y, again, dx, dy;
    size_t chunk_start; /* the first layer of its chunk */
    bool is_checkpointed;
};

struct as_network {
    struct as_model_state *state;
    int64_t samples;
    bool trains;
    struct as_matrix numbers; /* the dense inputs, if the chain starts from them */
    struct as_matrix embedded, embedded_gradient; /* the tables' outputs */
    struct as_matrix logits, logit_gradient;
    struct as_layer_buffers *stops;
    struct as_matrix *slots; /* the shared buffers */
    struct as_pool pool;
};

/* Free it after a failure too. */
bool as_network_create(struct as_network *network, struct as_model_state *state, int64_t samples,
                       bool trains, struct as_error *err);
void as_network_free(struct as_network *network);
void as_network_place(struct as_network *network, struct as_carver *zone);

/* What dropout depends on: the iteration's key, and the first sample's place in the iteration. */
struct as_dropout_seed {
    uint64_t key;
    uint32_t first_sample;
};

/* From `numbers` and `embedded` to `logits`. With no chance, nothing is dropped. */
bool as_network_forward(const struct as_network *network, const struct as_dropout_seed *chance,
                        struct as_error *err);
/* From `logit_gradient` to `embedded_gradient`, adding to the layers' gradients on the way. */
bool as_network_backward(const struct as_network *network, const struct as_dropout_seed *chance,
                         struct as_error *err);

#endif
