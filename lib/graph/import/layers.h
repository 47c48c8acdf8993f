/* The pieces that the built-in models share, and the models. Each of those returns its loss. */
#ifndef AS_GRAPH_IMPORT_LAYERS_H
#define AS_GRAPH_IMPORT_LAYERS_H

#include "graph/import/builtin.h"

/* A matrix, and perhaps a bias, as one tensor. */
struct as_weight_matrix {
    as_tensor_id weights;
    double from, to; /* the widths of its input and output */
};

static inline struct as_weight_matrix as_layer_weights(struct as_model_builder *tape, const char *name,
                                                     double from, double to, bool has_bias)
{
    return (struct as_weight_matrix){as_model_add_weights(tape, name, (from + has_bias) * to), from, to};
}

/* Its input is up to four tensors side by side. */
static inline as_tensor_id as_layer_matmul(struct as_model_builder *tape, const char *name,
                                        struct as_weight_matrix layer, double rows,
                                        const as_tensor_id x[4])
{
    return as_model_op(tape,
                        (struct as_model_op){name, AS_READS(x[0], x[1], x[2], x[3], layer.weights),
                                              rows * layer.to, .keeps = AS_SAVES_INPUTS,
                                              .flops = 2 * rows * layer.from * layer.to});
}

static inline as_tensor_id as_layer_residual(struct as_model_builder *tape, as_tensor_id x, as_tensor_id y, double size)
{
    return as_model_op(
        tape, (struct as_model_op){"residual", AS_READS(x, y), size, .keeps = AS_IS_SUM});
}

/* Looks up `rows` tokens, and gives them in that many equal `pieces`. */
static inline as_tensor_id as_layer_lookup(struct as_model_builder *tape, struct as_weight_matrix table,
                                       double rows, size_t pieces)
{
    const as_tensor_id tokens = as_model_op(tape, (struct as_model_op){"tokens", .size = rows});
    return as_model_op(tape, (struct as_model_op){"lookup", AS_READS(tokens, table.weights),
                                                    rows * table.to / (double)pieces, pieces,
                                                    AS_SAVES_INDICES,
                                                    .touched = rows * (1 + 2 * table.to)});
}

/* Softmax cross-entropy. Smoothed labels are as large as the logits. */
static inline as_tensor_id as_layer_loss(struct as_model_builder *tape, as_tensor_id logits, double rows,
                                     double classes, bool smooths)
{
    as_model_enter_module(tape, "loss");
    as_model_group_module(tape);
    const as_tensor_id labels = as_model_op(
        tape, (struct as_model_op){"labels", .size = smooths ? rows * classes : rows});
    const as_tensor_id logs =
        as_model_op(tape, (struct as_model_op){"log_softmax", AS_READS(logits), rows * classes,
                                                 .keeps = AS_SAVES_OUTPUTS});
    return as_model_op(tape, (struct as_model_op){"mean", AS_READS(logs, labels), 1,
                                                    .keeps = AS_SAVES_INDICES,
                                                    .touched = smooths ? 0 : 2 * rows});
}

as_tensor_id as_builtin_recurrent(struct as_model_builder *tape, const struct as_builtin_config *design);
as_tensor_id as_builtin_transformer(struct as_model_builder *tape, const struct as_builtin_config *design);

#endif
