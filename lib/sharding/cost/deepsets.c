/* The forward and backward passes of the Deep Sets cost network. */
#include "sharding/cost/deepsets.h"

#include "sharding/cost/workload.h"

#include <string.h>

void as_deepsets_declare(struct as_deepsets *net, struct as_params *params)
{
    as_mlp_declare(&net->encoder, params, "t_fc", (int[]){AS_FEATURES, 128, AS_ENCODING_DIM, 0},
                   AS_OUTPUT_RELU);
    as_mlp_declare(&net->head, params, "c_fc", (int[]){AS_ENCODING_DIM, 64, 1, 0},
                   AS_OUTPUT_LINEAR);
}

struct as_normalizer as_deepsets_fit_normalizer(const struct as_load_batch *batch)
{
    struct as_normalizer normalizer = as_normalizer_identity(AS_FEATURES);
    as_normalizer_fit_moments(&normalizer, batch, AS_FEATURE_GIB);
    return normalizer;
}

struct deepsets_buffers {
    const struct as_deepsets *net;
    const struct as_load_batch *batch;
    struct as_deepsets_activations *acts;
};

static void alloc_buffers(void *context, struct as_bump_allocator *allocator)
{
    const struct deepsets_buffers *b = context;
    b->acts->encoder = as_mlp_alloc_activations(&b->net->encoder, (int)b->batch->ndistinct + 1,
                                                AS_GRAD_PARAMS, allocator);
    b->acts->head =
        as_mlp_alloc_activations(&b->net->head, (int)b->batch->nloads, AS_GRAD_INPUT, allocator);
}

bool as_deepsets_forward(const struct as_deepsets *net, const struct as_params *params,
                         const struct as_normalizer *normalizer, const struct as_load_batch *batch,
                         struct as_deepsets_activations *acts, struct as_error *err)
{
    struct deepsets_buffers buffers = {.net = net, .batch = batch, .acts = acts};
    if (!as_dense_carve_buffer(params->dense, &acts->memory, alloc_buffers, &buffers, err))
        return false;
    as_normalizer_apply(normalizer, batch, acts->encoder.input);
    memset(acts->encoder.input + batch->ndistinct * AS_FEATURES, 0, AS_FEATURES * sizeof(float));
    as_mlp_forward(&net->encoder, params, &acts->encoder);

    memset(acts->head.input, 0, batch->nloads * AS_ENCODING_DIM * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_encoding_add(acts->head.input + load * AS_ENCODING_DIM,
                            acts->encoder.output + (size_t)batch->members[m] * AS_ENCODING_DIM);
    as_mlp_forward(&net->head, params, &acts->head);
    return true;
}

void as_deepsets_backward(const struct as_deepsets *net, struct as_params *params,
                          const struct as_load_batch *batch,
                          const struct as_deepsets_activations *acts)
{
    as_mlp_backward(&net->head, params, &acts->head);
    memset(acts->encoder.output_gradient, 0,
           (batch->ndistinct + 1) * AS_ENCODING_DIM * sizeof(float));
    for (size_t load = 0, m = 0; load < batch->nloads; load++)
        for (; m < batch->ends[load]; m++)
            as_encoding_add(acts->encoder.output_gradient +
                                (size_t)batch->members[m] * AS_ENCODING_DIM,
                            acts->head.input_gradient + load * AS_ENCODING_DIM);
    as_mlp_backward(&net->encoder, params, &acts->encoder);
}

void as_deepsets_activations_free(struct as_deepsets_activations *acts,
                                  const struct as_dense *dense)
{
    as_buffer_free(dense->backend, &acts->memory);
}
