/* The recurrent translation models, unrolled. A layer's weights are an op of their own, which its
 * cell at every step reads. The encoder's last states are the decoder's first. */
#include "graph/import/layers.h"

struct state {
    as_tensor_id output, cell; /* a GRU has only the first */
};

struct layer {
    char module[48];
    struct as_weight_matrix gates, candidate; /* an LSTM has only the first */
    struct state state;
    bool is_residual;
};

struct attention {
    struct as_weight_matrix query, score;
    as_tensor_id memory, keys;
};

struct network {
    struct as_model_builder *tape;
    const struct as_builtin_config *design;
    double batch, units;
    size_t length, depth;
    as_tensor_id *along, *against; /* for each step: the last layer's output in each direction */
    double width;              /* of those two together */
    as_tensor_id *contexts;        /* for each step, after a 0 for the one before the first */
    struct layer *layers;      /* the decoder's */
};

static struct layer make_layer(const struct network *n, const char *stack, size_t position,
                               double width, bool is_residual)
{
    struct layer layer = {.is_residual = is_residual && n->design->is_residual};
    const bool is_gru = n->design->cell == AS_CELL_GRU;
    snprintf(layer.module, sizeof layer.module, "%s.%zu", stack, position);
    as_model_enter_module(n->tape, "%s", layer.module);
    as_model_group_module(n->tape);
    layer.gates =
        as_layer_weights(n->tape, "weights", width + n->units, (is_gru ? 2 : 4) * n->units, true);
    if (is_gru)
        layer.candidate =
            as_layer_weights(n->tape, "candidate_weights", width + n->units, n->units, true);
    return layer;
}

/* One step, on `x` with `beside` appended. Only `x` goes round a residual layer. */
static as_tensor_id run_cell(const struct network *n, struct layer *layer, size_t step, as_tensor_id x,
                         as_tensor_id beside)
{
    struct as_model_builder *tape = n->tape;
    const struct state last = layer->state;
    const double size = n->batch * n->units;
    as_model_enter_module(tape, "%s", layer->module);
    as_model_begin_group(tape, "t%zu", step);
    const as_tensor_id gates = as_layer_matmul(tape, "gates", layer->gates, n->batch,
                                            (as_tensor_id[4]){x, beside, last.output});
    if (n->design->cell == AS_CELL_GRU) {
        const as_tensor_id reset =
            as_model_op(tape, (struct as_model_op){"reset", AS_READS(gates, last.output), size,
                                                     .keeps = AS_SAVES_INPUTS});
        const as_tensor_id candidate = as_layer_matmul(tape, "candidate", layer->candidate, n->batch,
                                                    (as_tensor_id[4]){x, beside, reset});
        layer->state.output = as_model_op(
            tape, (struct as_model_op){"state", AS_READS(gates, candidate, last.output), size,
                                        .keeps = AS_SAVES_INPUTS});
    } else {
        layer->state.output =
            as_model_op(tape, (struct as_model_op){"state", AS_READS(gates, last.cell), size, 2,
                                                     AS_SAVES_INPUTS});
        layer->state.cell = layer->state.output + 1;
    }
    return layer->is_residual ? as_layer_residual(tape, x, layer->state.output, size)
                              : layer->state.output;
}

/* Replaces each of `steps` with the layer's output. `beside` may be NULL. */
static struct state run_layer(const struct network *n, struct layer layer, as_tensor_id *steps,
                              const as_tensor_id *beside, bool is_reversed)
{
    for (size_t i = 0; i < n->length && !n->tape->draft.failed; i++) {
        const size_t step = is_reversed ? n->length - 1 - i : i;
        steps[step] = run_cell(n, &layer, step, steps[step], beside ? beside[step] : 0);
    }
    return layer.state;
}

static void embed(const struct network *n, const char *side)
{
    as_model_enter_module(n->tape, "%s.embedding", side);
    as_model_group_module(n->tape);
    const struct as_weight_matrix table =
        as_layer_weights(n->tape, "weights", (double)n->design->vocabulary, n->units, false);
    const as_tensor_id first = as_layer_lookup(n->tape, table, n->batch * (double)n->length, n->length);
    for (size_t step = 0; step < n->length; step++)
        n->along[step] = n->against[step] = first + (as_tensor_id)step;
}

/* Two stacks, one for each direction. Under GNMT's other layers there is one pair, and only its
 * reversed half hands on its state. */
static size_t encode_both_ways(struct network *n, bool is_heard)
{
    const bool is_gnmt = n->design->encoder == AS_ENCODER_GNMT;
    const size_t pairs = is_gnmt ? 1 : n->depth / 2;
    size_t states = 0;
    for (size_t i = 0; i < pairs; i++) {
        const bool is_residual = i > 0 && (i + 1 < pairs || is_heard);
        const struct state along = run_layer(
            n, make_layer(n, "encoder.layers", i, n->units, is_residual), n->along, NULL, false);
        if (!is_gnmt)
            n->layers[states++].state = along;
        n->layers[states++].state = run_layer(
            n, make_layer(n, "encoder.reversed", i, n->units, is_residual), n->against, NULL, true);
    }
    n->width = 2 * n->units;
    return states;
}

/* Without attention nobody hears the top layer's outputs, and they need no residual. */
static void encode(struct network *n, bool is_heard)
{
    embed(n, "encoder");
    n->width = n->units;
    for (size_t i = n->design->encoder == AS_ENCODER_UNI ? 0 : encode_both_ways(n, is_heard);
         i < n->depth; i++) {
        const bool is_wide = n->width > n->units;
        const bool is_residual = i > 0 && !is_wide && (i + 1 < n->depth || is_heard);
        n->layers[i].state = run_layer(n, make_layer(n, "encoder.layers", i, n->width, is_residual),
                                       n->along, is_wide ? n->against : NULL, false);
        n->width = n->units;
    }
}

static as_tensor_id stack(const struct network *n, const as_tensor_id *steps, size_t count, double width)
{
    return as_model_op(n->tape, (struct as_model_op){"stack", steps, count,
                                                       n->batch * (double)n->length * width});
}

static struct attention prepare_attention(const struct network *n)
{
    struct as_model_builder *tape = n->tape;
    struct attention attention;
    as_model_enter_module(tape, "decoder.attention");
    as_model_begin_group(tape, "memory");
    attention.memory =
        stack(n, n->along, n->width > n->units ? 2 * n->length : n->length, n->width);
    attention.keys =
        as_layer_matmul(tape, "keys", as_layer_weights(tape, "weights", n->width, n->units, false),
                         n->batch * (double)n->length, (as_tensor_id[4]){attention.memory});
    as_model_group_module(tape);
    attention.query = as_layer_weights(tape, "query_weights", n->units, n->units, false);
    attention.score = as_layer_weights(tape, "score_weights", n->units, 1, false);
    return attention;
}

/* Additive: a position's score is v . tanh(its key + the query). Returns the context. */
static as_tensor_id attend(const struct network *n, const struct attention *attention, size_t step,
                       as_tensor_id x)
{
    struct as_model_builder *tape = n->tape;
    const double positions = n->batch * (double)n->length;
    as_model_enter_module(tape, "decoder.attention");
    as_model_begin_group(tape, "t%zu.score", step);
    x = as_layer_matmul(tape, "query", attention->query, n->batch, (as_tensor_id[4]){x});
    x = as_model_op(tape, (struct as_model_op){"tanh", AS_READS(attention->keys, x),
                                                 positions * n->units, .keeps = AS_SAVES_OUTPUTS});
    x = as_layer_matmul(tape, "product", attention->score, positions, (as_tensor_id[4]){x});
    as_model_begin_group(tape, "t%zu.context", step);
    x = as_model_op(
        tape, (struct as_model_op){"softmax", AS_READS(x), positions, .keeps = AS_SAVES_OUTPUTS});
    return as_model_op(tape, (struct as_model_op){"product", AS_READS(x, attention->memory),
                                                    n->batch * n->width, .keeps = AS_SAVES_INPUTS,
                                                    .flops = 2 * positions * n->width});
}

/* GNMT's upper layers all take a context, and are residual from the third on. */
static struct layer *make_decoder_layer(const struct network *n, size_t position)
{
    const int model = n->design->model;
    const bool is_gnmt = model == AS_GNMT_V2 || model == AS_GNMT;
    const bool has_context = is_gnmt || (model == AS_ATTENTION_NMT && position == 0);
    struct layer *layer = &n->layers[position];
    const struct state first = layer->state;
    *layer = make_layer(n, "decoder.layers", position, n->units + has_context * n->width,
                        position >= (is_gnmt ? 2 : 1));
    layer->state = first;
    return layer;
}

/* The lowest layers drive the attention, whose context goes back into the first at the next step.
 * Plain gnmt has no use for the last context. */
static void decode_with_attention(const struct network *n, const struct attention *attention,
                                  size_t depth)
{
    for (size_t i = 0; i < depth; i++)
        make_decoder_layer(n, i);
    for (size_t step = 0; step < n->length && !n->tape->draft.failed; step++) {
        for (size_t i = 0; i < depth; i++)
            n->along[step] =
                run_cell(n, &n->layers[i], step, n->along[step], i == 0 ? n->contexts[step] : 0);
        if (n->design->model != AS_GNMT || step + 1 < n->length)
            n->contexts[step + 1] = attend(n, attention, step, n->along[step]);
    }
}

/* attention_nmt predicts from the contexts, and the others from their top layer. */
static as_tensor_id decode(const struct network *n, const struct attention *attention)
{
    const int model = n->design->model;
    const size_t driving = model == AS_NMT ? 0 : model == AS_ATTENTION_NMT ? n->depth : 1;
    const double width = model == AS_ATTENTION_NMT ? n->width : n->units;
    const double rows = n->batch * (double)n->length, classes = (double)n->design->vocabulary;
    embed(n, "decoder");
    if (driving > 0)
        decode_with_attention(n, attention, driving);
    for (size_t i = driving; i < n->depth; i++)
        run_layer(n, *make_decoder_layer(n, i), n->along, n->contexts + (model == AS_GNMT_V2),
                  false);

    as_model_enter_module(n->tape, "projection");
    as_model_group_module(n->tape);
    const as_tensor_id outputs =
        stack(n, model == AS_ATTENTION_NMT ? n->contexts + 1 : n->along, n->length, width);
    const as_tensor_id logits = as_layer_matmul(
        n->tape, "product", as_layer_weights(n->tape, "weights", width, classes, false), rows,
        (as_tensor_id[4]){outputs});
    return as_layer_loss(n->tape, logits, rows, classes, false);
}

as_tensor_id as_builtin_recurrent(struct as_model_builder *tape, const struct as_builtin_config *design)
{
    struct network n = {tape,
                        design,
                        (double)design->batch_size,
                        (double)design->units,
                        (size_t)design->length,
                        (size_t)design->layers};
    struct attention attention = {0};
    if (!(n.along = as_model_builder_alloc(tape, 2 * n.length, sizeof *n.along)) ||
        !(n.contexts = as_model_builder_alloc(tape, n.length + 1, sizeof *n.contexts)) ||
        !(n.layers = as_model_builder_alloc(tape, n.depth, sizeof *n.layers)))
        return 0;
    n.against = n.along + n.length; /* so that one stack can take both */
    encode(&n, design->model != AS_NMT);
    if (design->model != AS_NMT)
        attention = prepare_attention(&n);
    return decode(&n, &attention);
}
