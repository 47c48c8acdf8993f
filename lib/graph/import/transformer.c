/* The Transformer as TensorFlow's model garden has it: a norm before each block and after each
 * stack, attention without biases, and one table for both embeddings and the logits. */
#include "graph/import/layers.h"

struct shape {
    double width, heads, inner;
};

static const struct shape shapes[] = {
    [AS_TRANSFORMER_BIG] = {1024, 16, 4096},
    [AS_TRANSFORMER_BASE] = {512, 8, 2048},
    [AS_TRANSFORMER_TINY] = {32, 4, 256},
};

struct network {
    struct as_model_builder *tape;
    struct shape shape;
    double length, rows;
};

/* Weights that one op reads are in its group. */
static as_tensor_id project(const struct network *n, const char *name, as_tensor_id x, double from,
                        double to, bool has_bias)
{
    as_model_begin_group(n->tape, "%s", name);
    return as_layer_matmul(n->tape, "product",
                            as_layer_weights(n->tape, "weights", from, to, has_bias), n->rows,
                            (as_tensor_id[4]){x});
}

static as_tensor_id normalize(const struct network *n, as_tensor_id x)
{
    as_model_begin_group(n->tape, "norm");
    const as_tensor_id weights = as_model_add_weights(n->tape, "weights", 2 * n->shape.width);
    return as_model_op(n->tape,
                        (struct as_model_op){"scale", AS_READS(x, weights),
                                              n->rows * n->shape.width, .keeps = AS_SAVES_INPUTS});
}

/* Over `memory`, or with 0, over its own input. */
static as_tensor_id attend(const struct network *n, as_tensor_id x, as_tensor_id memory)
{
    struct as_model_builder *tape = n->tape;
    const double width = n->shape.width, size = n->rows * width;
    const double pairs = n->rows * n->length * n->shape.heads, flops = 2 * size * n->length;
    const as_tensor_id normed = normalize(n, x);
    const as_tensor_id query = project(n, "query", normed, width, width, false);
    const as_tensor_id key = project(n, "key", memory ? memory : normed, width, width, false);
    const as_tensor_id value = project(n, "value", memory ? memory : normed, width, width, false);
    as_model_begin_group(tape, "heads");
    as_tensor_id y =
        as_model_op(tape, (struct as_model_op){"scores", AS_READS(query, key), pairs,
                                                 .keeps = AS_SAVES_INPUTS, .flops = flops});
    y = as_model_op(
        tape, (struct as_model_op){"softmax", AS_READS(y), pairs, .keeps = AS_SAVES_OUTPUTS});
    y = as_model_op(tape, (struct as_model_op){"context", AS_READS(y, value), size,
                                                 .keeps = AS_SAVES_INPUTS, .flops = flops});
    return as_layer_residual(tape, x, project(n, "output", y, width, width, false), size);
}

static as_tensor_id feed_forward(const struct network *n, as_tensor_id x)
{
    const double width = n->shape.width, inner = n->shape.inner;
    as_tensor_id y = project(n, "inner", normalize(n, x), width, inner, true);
    y = as_model_op(n->tape, (struct as_model_op){"relu", AS_READS(y), n->rows * inner,
                                                    .keeps = AS_SAVES_OUTPUTS});
    return as_layer_residual(n->tape, x, project(n, "output", y, inner, width, true),
                             n->rows * width);
}

/* The decoder, or with no `memory`, the encoder. */
static as_tensor_id run_stack(const struct network *n, const char *side, int64_t layers,
                          struct as_weight_matrix table, as_tensor_id memory)
{
    struct as_model_builder *tape = n->tape;
    as_model_enter_module(tape, "%s.embedding", side);
    as_model_group_module(tape);
    as_tensor_id x = as_layer_lookup(tape, table, n->rows, 1);
    x = as_model_op(tape,
                     (struct as_model_op){"add_positions", AS_READS(x), n->rows * n->shape.width});
    for (int64_t i = 0; i < layers && !tape->draft.failed; i++) {
        as_model_enter_module(tape, "%s.layers.%" PRId64 ".self_attention", side, i);
        x = attend(n, x, 0);
        if (memory) {
            as_model_enter_module(tape, "%s.layers.%" PRId64 ".cross_attention", side, i);
            x = attend(n, x, memory);
        }
        as_model_enter_module(tape, "%s.layers.%" PRId64 ".feed_forward", side, i);
        x = feed_forward(n, x);
    }
    as_model_enter_module(tape, "%s.final", side);
    return normalize(n, x);
}

as_tensor_id as_builtin_transformer(struct as_model_builder *tape, const struct as_builtin_config *design)
{
    const double length = (double)design->length, classes = (double)design->vocabulary;
    const struct network n = {tape, shapes[design->transformer], length,
                              (double)design->batch_size * length};
    as_model_enter_module(tape, "embedding");
    const struct as_weight_matrix table =
        as_layer_weights(tape, "weights", classes, n.shape.width, false);
    const as_tensor_id memory = run_stack(&n, "encoder", design->layers, table, 0);
    const as_tensor_id x = run_stack(&n, "decoder", design->layers, table, memory);
    as_model_enter_module(tape, "projection");
    const as_tensor_id logits = as_layer_matmul(
        tape, "product", (struct as_weight_matrix){table.weights, n.shape.width, classes}, n.rows,
        (as_tensor_id[4]){x});
    return as_layer_loss(tape, logits, n.rows, classes, true);
}
