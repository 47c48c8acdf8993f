/* The pieces that the built-in models share, and the models. Each of those returns its loss. */
#ifndef AS_GRAPH_IMPORT_LAYERS_H
#define AS_GRAPH_IMPORT_LAYERS_H

#include "graph/import/model.h"

/* A matrix, and perhaps a bias, as one tensor. */
struct as_matrix_layer {
    as_value weights;
    double from, to; /* the widths of its input and output */
};

static inline struct as_matrix_layer as_layer_matrix(struct as_tape *tape, const char *name,
                                                     double from, double to, bool has_bias)
{
    return (struct as_matrix_layer){as_tape_weights(tape, name, (from + has_bias) * to), from, to};
}

/* Its input is up to four tensors side by side. */
static inline as_value as_layer_product(struct as_tape *tape, const char *name,
                                        struct as_matrix_layer layer, double rows,
                                        const as_value x[4])
{
    return as_tape_step(tape,
                        (struct as_tape_step){name, AS_READS(x[0], x[1], x[2], x[3], layer.weights),
                                              rows * layer.to, .keeps = AS_KEEPS_INPUTS,
                                              .flops = 2 * rows * layer.from * layer.to});
}

static inline as_value as_layer_residual(struct as_tape *tape, as_value x, as_value y, double size)
{
    return as_tape_step(
        tape, (struct as_tape_step){"residual", AS_READS(x, y), size, .keeps = AS_IS_SUM});
}

/* Looks up `rows` tokens, and gives them in that many equal `pieces`. */
static inline as_value as_layer_lookup(struct as_tape *tape, struct as_matrix_layer table,
                                       double rows, size_t pieces)
{
    const as_value tokens = as_tape_step(tape, (struct as_tape_step){"tokens", .size = rows});
    return as_tape_step(tape, (struct as_tape_step){"lookup", AS_READS(tokens, table.weights),
                                                    rows * table.to / (double)pieces, pieces,
                                                    AS_KEEPS_INDICES,
                                                    .touched = rows * (1 + 2 * table.to)});
}

/* Softmax cross-entropy. Smoothed labels are as large as the logits. */
static inline as_value as_layer_loss(struct as_tape *tape, as_value logits, double rows,
                                     double classes, bool smooths)
{
    as_tape_enter(tape, "loss");
    as_tape_group_module(tape);
    const as_value labels = as_tape_step(
        tape, (struct as_tape_step){"labels", .size = smooths ? rows * classes : rows});
    const as_value logs =
        as_tape_step(tape, (struct as_tape_step){"log_softmax", AS_READS(logits), rows * classes,
                                                 .keeps = AS_KEEPS_OUTPUTS});
    return as_tape_step(tape, (struct as_tape_step){"mean", AS_READS(logs, labels), 1,
                                                    .keeps = AS_KEEPS_INDICES,
                                                    .touched = smooths ? 0 : 2 * rows});
}

as_value as_tape_recurrent(struct as_tape *tape, const struct as_design *design);
as_value as_tape_transformer(struct as_tape *tape, const struct as_design *design);

#endif
