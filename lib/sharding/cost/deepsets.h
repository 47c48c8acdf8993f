/* AutoShard's cost network, a Deep Sets model: an MLP encodes each table, the encodings of a load
 * are summed, and an MLP head predicts the load's cost from the sum. The policy shares this
 * network. It runs on the CPU. */
#ifndef AS_SHARDING_COST_DEEPSETS_H
#define AS_SHARDING_COST_DEEPSETS_H

#include "nn/mlp.h"
#include "sharding/cost/normalizer.h"

#define AS_ENCODING_DIM 32

struct as_deepsets {
    struct as_mlp encoder, head;
};

void as_deepsets_declare(struct as_deepsets *net, struct as_params *params);
/* Returns a normalizer that standardises dim, rows and pooling factor over the batch's shards. */
struct as_normalizer as_deepsets_fit_normalizer(const struct as_load_batch *batch);

/* The encoder has a row for each of the batch's distinct feature rows, and then one whose features
 * are all zero. The head has a row for each load. */
struct as_deepsets_activations {
    struct as_mlp_activations encoder, head;
    struct as_buffer memory;
};

/* Leaves the encodings in encoder.output and the costs in head.output. Zero the activations before
 * the first call; later calls reuse their memory. */
bool as_deepsets_forward(const struct as_deepsets *net, const struct as_params *params,
                         const struct as_normalizer *normalizer, const struct as_load_batch *batch,
                         struct as_deepsets_activations *acts, struct as_error *err);
/* Backpropagates from head.output_gradient. */
void as_deepsets_backward(const struct as_deepsets *net, struct as_params *params,
                          const struct as_load_batch *batch,
                          const struct as_deepsets_activations *acts);
void as_deepsets_activations_free(struct as_deepsets_activations *acts,
                                  const struct as_dense *dense);

static inline void as_encoding_add(float *restrict to, const float *restrict encoding)
{
    for (int i = 0; i < AS_ENCODING_DIM; i++)
        to[i] += encoding[i];
}

#endif
