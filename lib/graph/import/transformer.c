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
    struct as_tape *tape;
    struct shape shape;
    double length, rows;
};

/* Weights that one op reads are in its group. */
static as_value project(const struct network *n, const char *name, as_value x, double from,
                        double to, bool has_bias)
{
    as_tape_group(n->tape, "%s", name);
    return as_layer_product(n->tape, "product",
                            as_layer_matrix(n->tape, "weights", from, to, has_bias), n->rows,
                            (as_value[4]){x});
}

static as_value normalize(const struct network *n, as_value x)
{
    as_tape_group(n->tape, "norm");
    const as_value weights = as_tape_weights(n->tape, "weights", 2 * n->shape.width);
    return as_tape_step(n->tape,
                        (struct as_tape_step){"scale", AS_READS(x, weights),
                                              n->rows * n->shape.width, .keeps = AS_KEEPS_INPUTS});
}

/* Over `memory`, or with 0, over its own input. */
static as_value attend(const struct network *n, as_value x, as_value memory)
{
    struct as_tape *tape = n->tape;
    const double width = n->shape.width, size = n->rows * width;
    const double pairs = n->rows * n->length * n->shape.heads, flops = 2 * size * n->length;
    const as_value normed = normalize(n, x);
    const as_value query = project(n, "query", normed, width, width, false);
    const as_value key = project(n, "key", memory ? memory : normed, width, width, false);
    const as_value value = project(n, "value", memory ? memory : normed, width, width, false);
    as_tape_group(tape, "heads");
    as_value y =
        as_tape_step(tape, (struct as_tape_step){"scores", AS_READS(query, key), pairs,
                                                 .keeps = AS_KEEPS_INPUTS, .flops = flops});
    y = as_tape_step(
        tape, (struct as_tape_step){"softmax", AS_READS(y), pairs, .keeps = AS_KEEPS_OUTPUTS});
    y = as_tape_step(tape, (struct as_tape_step){"context", AS_READS(y, value), size,
                                                 .keeps = AS_KEEPS_INPUTS, .flops = flops});
    return as_layer_residual(tape, x, project(n, "output", y, width, width, false), size);
}

static as_value feed_forward(const struct network *n, as_value x)
{
    const double width = n->shape.width, inner = n->shape.inner;
    as_value y = project(n, "inner", normalize(n, x), width, inner, true);
    y = as_tape_step(n->tape, (struct as_tape_step){"relu", AS_READS(y), n->rows * inner,
                                                    .keeps = AS_KEEPS_OUTPUTS});
    return as_layer_residual(n->tape, x, project(n, "output", y, inner, width, true),
                             n->rows * width);
}

/* The decoder, or with no `memory`, the encoder. */
static as_value run_stack(const struct network *n, const char *side, int64_t layers,
                          struct as_matrix_layer table, as_value memory)
{
    struct as_tape *tape = n->tape;
    as_tape_enter(tape, "%s.embedding", side);
    as_tape_group_module(tape);
    as_value x = as_layer_lookup(tape, table, n->rows, 1);
    x = as_tape_step(tape,
                     (struct as_tape_step){"add_positions", AS_READS(x), n->rows * n->shape.width});
    for (int64_t i = 0; i < layers && !tape->draft.failed; i++) {
        as_tape_enter(tape, "%s.layers.%" PRId64 ".self_attention", side, i);
        x = attend(n, x, 0);
        if (memory) {
            as_tape_enter(tape, "%s.layers.%" PRId64 ".cross_attention", side, i);
            x = attend(n, x, memory);
        }
        as_tape_enter(tape, "%s.layers.%" PRId64 ".feed_forward", side, i);
        x = feed_forward(n, x);
    }
    as_tape_enter(tape, "%s.final", side);
    return normalize(n, x);
}

as_value as_tape_transformer(struct as_tape *tape, const struct as_design *design)
{
    const double length = (double)design->length, classes = (double)design->vocabulary;
    const struct network n = {tape, shapes[design->transformer], length,
                              (double)design->batch_size * length};
    as_tape_enter(tape, "embedding");
    const struct as_matrix_layer table =
        as_layer_matrix(tape, "weights", classes, n.shape.width, false);
    const as_value memory = run_stack(&n, "encoder", design->layers, table, 0);
    const as_value x = run_stack(&n, "decoder", design->layers, table, memory);
    as_tape_enter(tape, "projection");
    const as_value logits = as_layer_product(
        tape, "product", (struct as_matrix_layer){table.weights, n.shape.width, classes}, n.rows,
        (as_value[4]){x});
    return as_layer_loss(tape, logits, n.rows, classes, true);
}
