/* The layers that the built-in models share. */
#ifndef AS_GRAPH_IMPORT_LAYERS_H
#define AS_GRAPH_IMPORT_LAYERS_H

#include "graph/import/builtin.h"

/* A weight matrix and its optional bias, as one tensor. */
struct as_weight_matrix {
    as_tensor_id weights;
    double from, to; /* the widths of its input and output */
};

static inline struct as_weight_matrix as_layer_weights(struct as_model_builder *builder,
                                                       const char *name, double from, double to,
                                                       bool has_bias)
{
    return (struct as_weight_matrix){
        .weights = as_model_add_weights(builder, name, (from + has_bias) * to),
        .from = from,
        .to = to};
}

/* A linear layer. Its input is the concatenation of up to four tensors. */
static inline as_tensor_id as_layer_matmul(struct as_model_builder *builder, const char *name,
                                           struct as_weight_matrix layer, double rows,
                                           const as_tensor_id x[4])
{
    return AS_ADD_OP(builder, .name = name, AS_READS(x[0], x[1], x[2], x[3], layer.weights),
                     .size = rows * layer.to, .saves = AS_SAVES_INPUTS,
                     .flops = 2 * rows * layer.from * layer.to);
}

static inline as_tensor_id as_layer_residual(struct as_model_builder *builder, as_tensor_id x,
                                             as_tensor_id y, double size)
{
    return AS_ADD_OP(builder, .name = "residual", AS_READS(x, y), .size = size, .saves = AS_IS_SUM);
}

/* Looks up the embeddings of `rows` tokens, and returns them as `nchunks` equal tensors. */
static inline as_tensor_id as_layer_lookup(struct as_model_builder *builder,
                                           struct as_weight_matrix table, double rows,
                                           size_t nchunks)
{
    const as_tensor_id tokens = AS_ADD_OP(builder, .name = "tokens", .size = rows);
    return AS_ADD_OP(builder, .name = "lookup", AS_READS(tokens, table.weights),
                     .size = rows * table.to / (double)nchunks, .noutputs = nchunks,
                     .saves = AS_SAVES_INDICES, .touched = rows * (1 + 2 * table.to));
}

/* Softmax cross-entropy. Smoothed labels are as large as the logits. */
static inline as_tensor_id as_layer_loss(struct as_model_builder *builder, as_tensor_id logits,
                                         double rows, double classes, bool smooths_labels)
{
    as_model_enter_module(builder, "loss");
    as_model_group_module(builder);
    const as_tensor_id labels =
        AS_ADD_OP(builder, .name = "labels", .size = smooths_labels ? rows * classes : rows);
    const as_tensor_id log_probs = AS_ADD_OP(builder, .name = "log_softmax", AS_READS(logits),
                                             .size = rows * classes, .saves = AS_SAVES_OUTPUTS);
    return AS_ADD_OP(builder, .name = "mean", AS_READS(log_probs, labels), .size = 1,
                     .saves = AS_SAVES_INDICES, .touched = smooths_labels ? 0 : 2 * rows);
}

/* Each records a model's forward pass, and returns its loss. */
as_tensor_id as_builtin_recurrent(struct as_model_builder *builder,
                                  const struct as_builtin_config *config);
as_tensor_id as_builtin_transformer(struct as_model_builder *builder,
                                    const struct as_builtin_config *config);

#endif
