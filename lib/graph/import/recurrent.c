/* Builds the recurrent translation models, unrolled over time. A layer's weights are an op of their
 * own, which its cell reads at every time step. The encoder's final states initialise the
 * decoder. */
#include "graph/import/layers.h"

struct cell_state {
    as_tensor_id output, cell; /* a GRU has only the first */
};

struct rnn_layer {
    char module[48];
    struct as_weight_matrix gates, candidate; /* an LSTM has only the first */
    struct cell_state state;
    bool is_residual;
};

struct rnn_attention {
    struct as_weight_matrix query, score;
    as_tensor_id memory, keys;
};

struct rnn_model {
    struct as_model_builder *builder;
    const struct as_builtin_config *config;
    double batch, units;
    size_t length, depth;
    as_tensor_id *forward, *reversed; /* the top layer's outputs, for each time step */
    double width;                     /* of the two directions together */
    as_tensor_id *contexts;           /* the context of step t is at t + 1; entry 0 is zeros */
    struct rnn_layer *layers;         /* the decoder's */
};

static struct rnn_layer make_layer(const struct rnn_model *n, const char *stack, size_t position,
                                   double width, bool is_residual)
{
    struct rnn_layer layer = {.is_residual = is_residual && n->config->is_residual};
    const bool is_gru = n->config->cell == AS_CELL_GRU;
    snprintf(layer.module, sizeof layer.module, "%s.%zu", stack, position);
    as_model_enter_module(n->builder, "%s", layer.module);
    as_model_group_module(n->builder);
    layer.gates = as_layer_weights(n->builder, "weights", width + n->units,
                                   (is_gru ? 2 : 4) * n->units, true);
    if (is_gru)
        layer.candidate =
            as_layer_weights(n->builder, "candidate_weights", width + n->units, n->units, true);
    return layer;
}

/* Runs one time step on the concatenation of `x` and `extra`. The residual connection adds only
 * `x`. */
static as_tensor_id run_cell(const struct rnn_model *n, struct rnn_layer *layer, size_t step,
                             as_tensor_id x, as_tensor_id extra)
{
    struct as_model_builder *builder = n->builder;
    const struct cell_state last = layer->state;
    const double size = n->batch * n->units;
    as_model_enter_module(builder, "%s", layer->module);
    as_model_begin_group(builder, "t%zu", step);
    const as_tensor_id gates = as_layer_matmul(builder, "gates", layer->gates, n->batch,
                                               (as_tensor_id[4]){x, extra, last.output});
    if (n->config->cell == AS_CELL_GRU) {
        const as_tensor_id reset = AS_ADD_OP(builder, .name = "reset", AS_READS(gates, last.output),
                                             .size = size, .saves = AS_SAVES_INPUTS);
        const as_tensor_id candidate = as_layer_matmul(
            builder, "candidate", layer->candidate, n->batch, (as_tensor_id[4]){x, extra, reset});
        layer->state.output =
            AS_ADD_OP(builder, .name = "state", AS_READS(gates, candidate, last.output),
                      .size = size, .saves = AS_SAVES_INPUTS);
    } else {
        layer->state.output = AS_ADD_OP(builder, .name = "state", AS_READS(gates, last.cell),
                                        .size = size, .noutputs = 2, .saves = AS_SAVES_INPUTS);
        layer->state.cell = layer->state.output + 1;
    }
    return layer->is_residual ? as_layer_residual(builder, x, layer->state.output, size)
                              : layer->state.output;
}

/* Replaces each of `steps` with the layer's output. `extra` may be NULL. */
static struct cell_state run_layer(const struct rnn_model *n, struct rnn_layer layer,
                                   as_tensor_id *steps, const as_tensor_id *extra, bool is_reversed)
{
    for (size_t i = 0; i < n->length && !n->builder->graph.failed; i++) {
        const size_t step = is_reversed ? n->length - 1 - i : i;
        steps[step] = run_cell(n, &layer, step, steps[step], extra ? extra[step] : 0);
    }
    return layer.state;
}

static void embed(const struct rnn_model *n, const char *side)
{
    as_model_enter_module(n->builder, "%s.embedding", side);
    as_model_group_module(n->builder);
    const struct as_weight_matrix table =
        as_layer_weights(n->builder, "weights", (double)n->config->vocabulary, n->units, false);
    const as_tensor_id first =
        as_layer_lookup(n->builder, table, n->batch * (double)n->length, n->length);
    for (size_t step = 0; step < n->length; step++)
        n->forward[step] = n->reversed[step] = first + (as_tensor_id)step;
}

/* Runs the bidirectional layers, as one stack for each direction. GNMT has one such pair below its
 * other layers, and only the reversed half passes on its state. Returns the number of decoder
 * states that were set. */
static size_t encode_bidirectional(struct rnn_model *n, bool has_attention)
{
    const bool is_gnmt = n->config->encoder == AS_ENCODER_GNMT;
    const size_t pairs = is_gnmt ? 1 : n->depth / 2;
    size_t states = 0;
    for (size_t i = 0; i < pairs; i++) {
        const bool is_residual = i > 0 && (i + 1 < pairs || has_attention);
        const struct cell_state forward = run_layer(
            n, make_layer(n, "encoder.layers", i, n->units, is_residual), n->forward, NULL, false);
        if (!is_gnmt)
            n->layers[states++].state = forward;
        n->layers[states++].state =
            run_layer(n, make_layer(n, "encoder.reversed", i, n->units, is_residual), n->reversed,
                      NULL, true);
    }
    n->width = 2 * n->units;
    return states;
}

/* Without attention, nothing reads the top layer's outputs, so they need no residual. */
static void encode(struct rnn_model *n, bool has_attention)
{
    embed(n, "encoder");
    n->width = n->units;
    const bool is_uni = n->config->encoder == AS_ENCODER_UNI;
    for (size_t i = is_uni ? 0 : encode_bidirectional(n, has_attention); i < n->depth; i++) {
        const bool is_wide = n->width > n->units;
        const bool is_residual = i > 0 && !is_wide && (i + 1 < n->depth || has_attention);
        n->layers[i].state = run_layer(n, make_layer(n, "encoder.layers", i, n->width, is_residual),
                                       n->forward, is_wide ? n->reversed : NULL, false);
        n->width = n->units;
    }
}

static as_tensor_id stack(const struct rnn_model *n, const as_tensor_id *steps, size_t count,
                          double width)
{
    return AS_ADD_OP(n->builder, .name = "stack", .inputs = steps, .ninputs = count,
                     .size = n->batch * (double)n->length * width);
}

static struct rnn_attention prepare_attention(const struct rnn_model *n)
{
    struct as_model_builder *builder = n->builder;
    struct rnn_attention attention;
    as_model_enter_module(builder, "decoder.attention");
    as_model_begin_group(builder, "memory");
    attention.memory =
        stack(n, n->forward, n->width > n->units ? 2 * n->length : n->length, n->width);
    attention.keys = as_layer_matmul(
        builder, "keys", as_layer_weights(builder, "weights", n->width, n->units, false),
        n->batch * (double)n->length, (as_tensor_id[4]){attention.memory});
    as_model_group_module(builder);
    attention.query = as_layer_weights(builder, "query_weights", n->units, n->units, false);
    attention.score = as_layer_weights(builder, "score_weights", n->units, 1, false);
    return attention;
}

/* Additive attention: score = v . tanh(key + query) for each position. Returns the context. */
static as_tensor_id attend(const struct rnn_model *n, const struct rnn_attention *attention,
                           size_t step, as_tensor_id x)
{
    struct as_model_builder *builder = n->builder;
    const double positions = n->batch * (double)n->length;
    as_model_enter_module(builder, "decoder.attention");
    as_model_begin_group(builder, "t%zu.score", step);
    x = as_layer_matmul(builder, "query", attention->query, n->batch, (as_tensor_id[4]){x});
    x = AS_ADD_OP(builder, .name = "tanh", AS_READS(attention->keys, x),
                  .size = positions * n->units, .saves = AS_SAVES_OUTPUTS);
    x = as_layer_matmul(builder, "product", attention->score, positions, (as_tensor_id[4]){x});
    as_model_begin_group(builder, "t%zu.context", step);
    x = AS_ADD_OP(builder, .name = "softmax", AS_READS(x), .size = positions,
                  .saves = AS_SAVES_OUTPUTS);
    return AS_ADD_OP(builder, .name = "product", AS_READS(x, attention->memory),
                     .size = n->batch * n->width, .saves = AS_SAVES_INPUTS,
                     .flops = 2 * positions * n->width);
}

/* GNMT's upper layers all take a context, and are residual from the third on. */
static struct rnn_layer *make_decoder_layer(const struct rnn_model *n, size_t position)
{
    const int model = n->config->model;
    const bool is_gnmt = model == AS_GNMT_V2 || model == AS_GNMT;
    const bool has_context = is_gnmt || (model == AS_ATTENTION_NMT && position == 0);
    struct rnn_layer *layer = &n->layers[position];
    const struct cell_state first = layer->state;
    *layer = make_layer(n, "decoder.layers", position, n->units + has_context * n->width,
                        position >= (is_gnmt ? 2 : 1));
    layer->state = first;
    return layer;
}

/* The lowest `depth` layers produce the attention's query, and its context feeds the first layer at
 * the next time step. Plain gnmt never uses the last context. */
static void decode_with_attention(const struct rnn_model *n, const struct rnn_attention *attention,
                                  size_t depth)
{
    for (size_t i = 0; i < depth; i++)
        make_decoder_layer(n, i);
    for (size_t step = 0; step < n->length && !n->builder->graph.failed; step++) {
        for (size_t i = 0; i < depth; i++)
            n->forward[step] =
                run_cell(n, &n->layers[i], step, n->forward[step], i == 0 ? n->contexts[step] : 0);
        if (n->config->model != AS_GNMT || step + 1 < n->length)
            n->contexts[step + 1] = attend(n, attention, step, n->forward[step]);
    }
}

/* attention_nmt predicts from the contexts, and the others from their top layer. */
static as_tensor_id decode(const struct rnn_model *n, const struct rnn_attention *attention)
{
    const int model = n->config->model;
    const size_t query_layers = model == AS_NMT ? 0 : model == AS_ATTENTION_NMT ? n->depth : 1;
    const double width = model == AS_ATTENTION_NMT ? n->width : n->units;
    const double rows = n->batch * (double)n->length, classes = (double)n->config->vocabulary;
    embed(n, "decoder");
    if (query_layers > 0)
        decode_with_attention(n, attention, query_layers);
    for (size_t i = query_layers; i < n->depth; i++)
        run_layer(n, *make_decoder_layer(n, i), n->forward, n->contexts + (model == AS_GNMT_V2),
                  false);

    as_model_enter_module(n->builder, "projection");
    as_model_group_module(n->builder);
    const as_tensor_id outputs =
        stack(n, model == AS_ATTENTION_NMT ? n->contexts + 1 : n->forward, n->length, width);
    const as_tensor_id logits = as_layer_matmul(
        n->builder, "product", as_layer_weights(n->builder, "weights", width, classes, false), rows,
        (as_tensor_id[4]){outputs});
    return as_layer_loss(n->builder, logits, rows, classes, false);
}

as_tensor_id as_builtin_recurrent(struct as_model_builder *builder,
                                  const struct as_builtin_config *config)
{
    struct rnn_model n = {.builder = builder,
                          .config = config,
                          .batch = (double)config->batch_size,
                          .units = (double)config->units,
                          .length = (size_t)config->length,
                          .depth = (size_t)config->layers};
    struct rnn_attention attention = {0};
    if (!(n.forward = as_model_builder_alloc(builder, 2 * n.length, sizeof *n.forward)) ||
        !(n.contexts = as_model_builder_alloc(builder, n.length + 1, sizeof *n.contexts)) ||
        !(n.layers = as_model_builder_alloc(builder, n.depth, sizeof *n.layers)))
        return 0;
    n.reversed = n.forward + n.length; /* adjacent, so that one stack op can read both */
    encode(&n, config->model != AS_NMT);
    if (config->model != AS_NMT)
        attention = prepare_attention(&n);
    return decode(&n, &attention);
}
