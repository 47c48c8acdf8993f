/* Builds the Transformer of TensorFlow's model garden: a layer norm before each block and after
 * each stack, attention without biases, and one embedding table shared by both sides and the
 * logits. */
#include "graph/import/layers.h"

struct transformer_shape {
    double width, heads, inner;
};

static const struct transformer_shape shapes[] = {
    [AS_TRANSFORMER_BIG] = {.width = 1024, .heads = 16, .inner = 4096},
    [AS_TRANSFORMER_BASE] = {.width = 512, .heads = 8, .inner = 2048},
    [AS_TRANSFORMER_TINY] = {.width = 32, .heads = 4, .inner = 256},
};

struct transformer_model {
    struct as_model_builder *builder;
    struct transformer_shape shape;
    double length, rows;
};

/* A linear layer, in one colocation group with its weights. */
static as_tensor_id project(const struct transformer_model *n, const char *name, as_tensor_id x,
                            double from, double to, bool has_bias)
{
    as_model_begin_group(n->builder, "%s", name);
    return as_layer_matmul(n->builder, "product",
                           as_layer_weights(n->builder, "weights", from, to, has_bias), n->rows,
                           (as_tensor_id[4]){x});
}

static as_tensor_id normalize(const struct transformer_model *n, as_tensor_id x)
{
    as_model_begin_group(n->builder, "norm");
    const as_tensor_id weights = as_model_add_weights(n->builder, "weights", 2 * n->shape.width);
    return AS_ADD_OP(n->builder, .name = "scale", AS_READS(x, weights),
                     .size = n->rows * n->shape.width, .saves = AS_SAVES_INPUTS);
}

/* Cross-attention over `memory`, or self-attention if `memory` is 0. */
static as_tensor_id attend(const struct transformer_model *n, as_tensor_id x, as_tensor_id memory)
{
    struct as_model_builder *builder = n->builder;
    const double width = n->shape.width, size = n->rows * width;
    const double pairs = n->rows * n->length * n->shape.heads, flops = 2 * size * n->length;
    const as_tensor_id normed = normalize(n, x);
    const as_tensor_id query = project(n, "query", normed, width, width, false);
    const as_tensor_id key = project(n, "key", memory ? memory : normed, width, width, false);
    const as_tensor_id value = project(n, "value", memory ? memory : normed, width, width, false);
    as_model_begin_group(builder, "heads");
    as_tensor_id y = AS_ADD_OP(builder, .name = "scores", AS_READS(query, key), .size = pairs,
                               .saves = AS_SAVES_INPUTS, .flops = flops);
    y = AS_ADD_OP(builder, .name = "softmax", AS_READS(y), .size = pairs,
                  .saves = AS_SAVES_OUTPUTS);
    y = AS_ADD_OP(builder, .name = "context", AS_READS(y, value), .size = size,
                  .saves = AS_SAVES_INPUTS, .flops = flops);
    return as_layer_residual(builder, x, project(n, "output", y, width, width, false), size);
}

static as_tensor_id feed_forward(const struct transformer_model *n, as_tensor_id x)
{
    const double width = n->shape.width, inner = n->shape.inner;
    as_tensor_id y = project(n, "inner", normalize(n, x), width, inner, true);
    y = AS_ADD_OP(n->builder, .name = "relu", AS_READS(y), .size = n->rows * inner,
                  .saves = AS_SAVES_OUTPUTS);
    return as_layer_residual(n->builder, x, project(n, "output", y, inner, width, true),
                             n->rows * width);
}

/* Builds the decoder or, if `memory` is 0, the encoder. */
static as_tensor_id run_stack(const struct transformer_model *n, const char *side, int64_t layers,
                              struct as_weight_matrix table, as_tensor_id memory)
{
    struct as_model_builder *builder = n->builder;
    as_model_enter_module(builder, "%s.embedding", side);
    as_model_group_module(builder);
    as_tensor_id x = as_layer_lookup(builder, table, n->rows, 1);
    x = AS_ADD_OP(builder, .name = "add_positions", AS_READS(x), .size = n->rows * n->shape.width);
    for (int64_t i = 0; i < layers && !builder->graph.failed; i++) {
        as_model_enter_module(builder, "%s.layers.%" PRId64 ".self_attention", side, i);
        x = attend(n, x, 0);
        if (memory) {
            as_model_enter_module(builder, "%s.layers.%" PRId64 ".cross_attention", side, i);
            x = attend(n, x, memory);
        }
        as_model_enter_module(builder, "%s.layers.%" PRId64 ".feed_forward", side, i);
        x = feed_forward(n, x);
    }
    as_model_enter_module(builder, "%s.final", side);
    return normalize(n, x);
}

as_tensor_id as_builtin_transformer(struct as_model_builder *builder,
                                    const struct as_builtin_config *config)
{
    const double length = (double)config->length, classes = (double)config->vocabulary;
    const struct transformer_model n = {.builder = builder,
                                        .shape = shapes[config->transformer],
                                        .length = length,
                                        .rows = (double)config->batch_size * length};
    as_model_enter_module(builder, "embedding");
    const struct as_weight_matrix table =
        as_layer_weights(builder, "weights", classes, n.shape.width, false);
    const as_tensor_id memory = run_stack(&n, "encoder", config->layers, table, 0);
    const as_tensor_id x = run_stack(&n, "decoder", config->layers, table, memory);
    as_model_enter_module(builder, "projection");
    const as_tensor_id logits = as_layer_matmul(
        builder, "product",
        (struct as_weight_matrix){.weights = table.weights, .from = n.shape.width, .to = classes},
        n.rows, (as_tensor_id[4]){x});
    return as_layer_loss(builder, logits, n.rows, classes, true);
}
