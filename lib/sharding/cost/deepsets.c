#include "sharding/cost/deepsets.h"

#include "sharding/cost/workload.h"

#include <string.h>

void as_deepsets_declare(struct as_deepsets *net, struct as_params *params)
{
    as_mlp_declare(&net->encoder, params, "t_fc", (int[]){AS_FEATURES, 128, AS_ENCODING_DIM, 0},
                   AS_OUTPUT_RELU);
    as_mlp_declare(&net->head, params, "c_fc", (int[]){AS_ENCODING_DIM, 64, 1, 0}, AS_OUTPUT_LINEAR);
}

struct as_normalizer as_deepsets_fit_normalizer(const struct as_load_batch *batch)
{
    struct as_normalizer scale = as_normalizer_identity(AS_FEATURES);
    as_normalizer_fit_moments(&scale, batch, AS_FEATURE_GIB);
    return scale;
}

struct layout {
    const struct as_deepsets *net;
    const struct as_load_batch *batch;
    struct as_deepsets_activations *pass;
};

static void carve(void *context, struct as_carver *carver)
{
    const struct layout *l = context;
    l->pass->encoder = as_mlp_alloc_activations(&l->net->encoder, (int)l->batch->ndistinct + 1,
                                                AS_GRAD_PARAMS, carver);
    l->pass->head =
        as_mlp_alloc_activations(&l->net->head, (int)l->batch->nloads, AS_GRAD_INPUT, carver);
}

bool as_deepsets_forward(const struct as_deepsets *net, const struct as_params *params,
                        const struct as_normalizer *scale, const struct as_load_batch *batch,
                        struct as_deepsets_activations *pass, struct as_error *err)
{
    if (!as_dense_lay_out(params->dense, &pass->memory, carve, &(struct layout){net, batch, pass},
                          err))
        return false;
    as_normalizer_apply(scale, batch, pass->encoder.input);
    memset(pass->encoder.input + batch->ndistinct * AS_FEATURES, 0, AS_FEATURES * sizeof(float));
    as_mlp_forward(&net->encoder, params, &pass->encoder);

    memset(pass->head.input, 0, batch->nloads * AS_ENCODING_DIM * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_encoding_add(pass->head.input + load * AS_ENCODING_DIM,
                        pass->encoder.output + (size_t)batch->members[m] * AS_ENCODING_DIM);
    as_mlp_forward(&net->head, params, &pass->head);
    return true;
}

void as_deepsets_backward(const struct as_deepsets *net, struct as_params *params,
                         const struct as_load_batch *batch, const struct as_deepsets_activations *pass)
{
    as_mlp_backward(&net->head, params, &pass->head);
    memset(pass->encoder.output_gradient, 0, (batch->ndistinct + 1) * AS_ENCODING_DIM * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_encoding_add(pass->encoder.output_gradient + (size_t)batch->members[m] * AS_ENCODING_DIM,
                        pass->head.input_gradient + load * AS_ENCODING_DIM);
    as_mlp_backward(&net->encoder, params, &pass->encoder);
}

void as_deepsets_activations_free(struct as_deepsets_activations *pass, const struct as_dense *dense)
{
    as_buffer_free(dense->backend, &pass->memory);
}
