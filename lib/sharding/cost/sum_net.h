/* AutoShard's cost network: it encodes each table, sums a load's codes, and reads the load's cost
 * from the sum. The policy shares it. It runs on the CPU. */
#ifndef AS_SHARDING_COST_SUM_NET_H
#define AS_SHARDING_COST_SUM_NET_H

#include "nn/mlp.h"
#include "sharding/cost/scale.h"

#define AS_CODE 32 /* numbers in a table's code */

struct as_sum_net {
    struct as_mlp encoder, head;
};

void as_sum_net_declare(struct as_sum_net *net, struct as_params *params);
/* Standardises dim, rows and pooling factor over the batch's shards. */
struct as_scale as_sum_net_scale(const struct as_row_batch *batch);

/* The encoder's rows are the batch's distinct ones, and then 21 zeros. The head's are its loads. */
struct as_sum_pass {
    struct as_mlp_activations encoder, head;
    struct as_buffer memory;
};

/* Leaves the codes and the costs in the two outputs. The pass starts zeroed, and can be reused. */
bool as_sum_net_forward(const struct as_sum_net *net, const struct as_params *params,
                        const struct as_scale *scale, const struct as_row_batch *batch,
                        struct as_sum_pass *pass, struct as_error *err);
/* From the head's output gradient. */
void as_sum_net_backward(const struct as_sum_net *net, struct as_params *params,
                         const struct as_row_batch *batch, const struct as_sum_pass *pass);
void as_sum_pass_free(struct as_sum_pass *pass, const struct as_dense *dense);

static inline void as_code_add(float *restrict to, const float *restrict code)
{
    for (int i = 0; i < AS_CODE; i++)
        to[i] += code[i];
}

#endif
