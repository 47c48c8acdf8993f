#include "sharding/cost/sum_net.h"

#include "sharding/cost/workload.h"

#include <string.h>

void as_sum_net_declare(struct as_sum_net *net, struct as_params *params)
{
    as_mlp_declare(&net->encoder, params, "t_fc", (int[]){AS_FEATURES, 128, AS_CODE, 0},
                   AS_OUTPUT_RELU);
    as_mlp_declare(&net->head, params, "c_fc", (int[]){AS_CODE, 64, 1, 0}, AS_OUTPUT_LINEAR);
}

struct as_scale as_sum_net_scale(const struct as_row_batch *batch)
{
    struct as_scale scale = as_scale_identity(AS_FEATURES);
    as_scale_standardise(&scale, batch, AS_FEATURE_GIB);
    return scale;
}

struct layout {
    const struct as_sum_net *net;
    const struct as_row_batch *batch;
    struct as_sum_pass *pass;
};

static void carve(void *context, struct as_carver *carver)
{
    const struct layout *l = context;
    l->pass->encoder = as_mlp_alloc_activations(&l->net->encoder, (int)l->batch->ndistinct + 1,
                                                AS_GRAD_PARAMS, carver);
    l->pass->head =
        as_mlp_alloc_activations(&l->net->head, (int)l->batch->nloads, AS_GRAD_INPUT, carver);
}

bool as_sum_net_forward(const struct as_sum_net *net, const struct as_params *params,
                        const struct as_scale *scale, const struct as_row_batch *batch,
                        struct as_sum_pass *pass, struct as_error *err)
{
    if (!as_dense_lay_out(params->dense, &pass->memory, carve, &(struct layout){net, batch, pass},
                          err))
        return false;
    as_scale_apply(scale, batch, pass->encoder.input);
    memset(pass->encoder.input + batch->ndistinct * AS_FEATURES, 0, AS_FEATURES * sizeof(float));
    as_mlp_forward(&net->encoder, params, &pass->encoder);

    memset(pass->head.input, 0, batch->nloads * AS_CODE * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_code_add(pass->head.input + load * AS_CODE,
                        pass->encoder.output + (size_t)batch->members[m] * AS_CODE);
    as_mlp_forward(&net->head, params, &pass->head);
    return true;
}

void as_sum_net_backward(const struct as_sum_net *net, struct as_params *params,
                         const struct as_row_batch *batch, const struct as_sum_pass *pass)
{
    as_mlp_backward(&net->head, params, &pass->head);
    memset(pass->encoder.output_gradient, 0, (batch->ndistinct + 1) * AS_CODE * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_code_add(pass->encoder.output_gradient + (size_t)batch->members[m] * AS_CODE,
                        pass->head.input_gradient + load * AS_CODE);
    as_mlp_backward(&net->encoder, params, &pass->encoder);
}

void as_sum_pass_free(struct as_sum_pass *pass, const struct as_dense *dense)
{
    as_buffer_free(dense->backend, &pass->memory);
}
