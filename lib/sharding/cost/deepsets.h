/* AutoShard's cost network: it encodes each table, sums a load's codes, and reads the load's cost
 * from the sum. The policy shares it. It runs on the CPU. */
#ifndef AS_SHARDING_COST_DEEPSETS_H
#define AS_SHARDING_COST_DEEPSETS_H

#include "nn/mlp.h"
#include "sharding/cost/normalizer.h"

#define AS_ENCODING_DIM 32 /* numbers in a table's code */

struct as_deepsets {
    struct as_mlp encoder, head;
};

void as_deepsets_declare(struct as_deepsets *net, struct as_params *params);
/* Standardises dim, rows and pooling factor over the batch's shards. */
struct as_normalizer as_deepsets_fit_normalizer(const struct as_load_batch *batch);

/* The encoder's rows are the batch's distinct ones, and then 21 zeros. The head's are its loads. */
struct as_deepsets_activations {
    struct as_mlp_activations encoder, head;
    struct as_buffer memory;
};

/* Leaves the codes and the costs in the two outputs. The pass starts zeroed, and can be reused. */
bool as_deepsets_forward(const struct as_deepsets *net, const struct as_params *params,
                        const struct as_normalizer *scale, const struct as_load_batch *batch,
                        struct as_deepsets_activations *pass, struct as_error *err);
/* From the head's output gradient. */
void as_deepsets_backward(const struct as_deepsets *net, struct as_params *params,
                         const struct as_load_batch *batch, const struct as_deepsets_activations *pass);
void as_deepsets_activations_free(struct as_deepsets_activations *pass, const struct as_dense *dense);

static inline void as_encoding_add(float *restrict to, const float *restrict code)
{
    for (int i = 0; i < AS_ENCODING_DIM; i++)
        to[i] += code[i];
}

#endif
