/* The LSTM's forward and backward passes. They run layer by layer, so that the input projection
 * is one GEMM over all steps and only the recurrent GEMM runs once for each step. */
#include "nn/lstm.h"

#include <math.h>

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, TENSORS };

void as_lstm_declare(struct as_lstm *lstm, struct as_params *params, const char *name, int in,
                     int hidden, int nlayers)
{
    const float bound = 1 / sqrtf((float)hidden);
    *lstm =
        (struct as_lstm){.nlayers = nlayers, .in = in, .hidden = hidden, .first = params->count};
    for (int l = 0; l < nlayers; l++) {
        as_params_declare(params, 4 * hidden, l ? hidden : in, bound, "%s.weight_ih_l%d", name, l);
        as_params_declare(params, 4 * hidden, hidden, bound, "%s.weight_hh_l%d", name, l);
        as_params_declare(params, 4 * hidden, 0, bound, "%s.bias_ih_l%d", name, l);
        as_params_declare(params, 4 * hidden, 0, bound, "%s.bias_hh_l%d", name, l);
    }
}

struct as_lstm_activations as_lstm_alloc_activations(const struct as_lstm *lstm, int steps,
                                                     int batch, enum as_grad_mode grad_mode,
                                                     struct as_bump_allocator *allocator)
{
    const int rows = steps * batch, hidden = lstm->hidden;
    struct as_lstm_activations act = {.steps = steps, .batch = batch};
    act.input = as_carve_floats(allocator, rows, lstm->in);
    act.input_gradient =
        grad_mode == AS_GRAD_INPUT ? as_carve_floats(allocator, rows, lstm->in) : NULL;
    act.keep = as_carve_floats(allocator, rows, 1);
    act.state = as_carve_floats(allocator, 2 * lstm->nlayers * batch, hidden);
    act.dh = as_carve_floats(allocator, batch, hidden);
    act.dc = as_carve_floats(allocator, batch, hidden);
    for (struct as_lstm_layer *layer = act.layers; layer < act.layers + lstm->nlayers; layer++) {
        layer->gates = as_carve_floats(allocator, rows, 4 * hidden);
        layer->h_before = as_carve_floats(allocator, rows, hidden);
        layer->c_before = as_carve_floats(allocator, rows, hidden);
        layer->c = as_carve_floats(allocator, rows, hidden);
        act.output = layer->h = as_carve_floats(allocator, rows, hidden);
        if (grad_mode != AS_NO_GRAD)
            act.output_gradient = layer->dh = as_carve_floats(allocator, rows, hidden);
    }
    return act;
}

static size_t tensor_index(const struct as_lstm *lstm, int l, int which)
{
    return lstm->first + (size_t)(TENSORS * l + which);
}

static struct as_linear projection(const struct as_lstm *lstm, int l, int weight, int rows)
{
    const int in = l == 0 && weight == WEIGHT_IH ? lstm->in : lstm->hidden;
    return (struct as_linear){
        .rows = rows, .in = in, .out = 4 * lstm->hidden, .weight = tensor_index(lstm, l, weight)};
}

static struct as_lstm_cell cell_at(const struct as_lstm *lstm,
                                   const struct as_lstm_activations *act, int l, int t)
{
    const struct as_lstm_layer *layer = &act->layers[l];
    const size_t at = (size_t)t * (size_t)act->batch * (size_t)lstm->hidden;
    return (struct as_lstm_cell){.rows = act->batch,
                                 .hidden = lstm->hidden,
                                 .gates = layer->gates + 4 * at,
                                 .c_before = layer->c_before + at,
                                 .c = layer->c + at,
                                 .h = layer->h + at};
}

/* Copies h and c. If `keep` is not NULL, each sequence's state is multiplied by its entry. */
static void copy_state(const struct as_dense *dense, struct as_lstm_cell to,
                       struct as_lstm_cell from, const float *keep)
{
    const struct as_matrix_copy moves[] = {
        {.to = as_fp32_matrix(to.h, to.rows, to.hidden),
         .from = as_fp32_matrix(from.h, to.rows, to.hidden),
         .row_scales = keep},
        {.to = as_fp32_matrix(to.c, to.rows, to.hidden),
         .from = as_fp32_matrix(from.c, to.rows, to.hidden),
         .row_scales = keep},
    };
    dense->ops->copy(dense, moves, AS_COUNT(moves));
}

static void forward_layer(const struct as_lstm *lstm, const struct as_params *params,
                          const struct as_lstm_activations *act, int l)
{
    const struct as_dense *dense = params->dense;
    const struct as_lstm_layer *layer = &act->layers[l];
    const int batch = act->batch, rows = act->steps * batch, hidden = lstm->hidden;
    const size_t stride = (size_t)batch * (size_t)hidden;
    float *h = act->state + 2 * (size_t)l * stride;
    const struct as_lstm_cell state = {.rows = batch, .hidden = hidden, .c = h + stride, .h = h};

    as_linear_forward(params, projection(lstm, l, WEIGHT_IH, rows), l ? layer[-1].h : act->input,
                      layer->gates, false);
    for (int bias = BIAS_IH; bias <= BIAS_HH; bias++)
        dense->ops->activate(dense, as_fp32_matrix(layer->gates, rows, 4 * hidden),
                             as_param_values(params, tensor_index(lstm, l, bias)), false,
                             (struct as_dropout){0});

    struct as_lstm_cell cell = state;
    for (int t = 0; t < act->steps; t++) {
        const size_t at = (size_t)t * stride;
        const struct as_lstm_cell before = {
            .rows = batch, .hidden = hidden, .c = layer->c_before + at, .h = layer->h_before + at};
        copy_state(dense, before, cell, act->keep + t * batch);
        cell = cell_at(lstm, act, l, t);
        as_linear_forward(params, projection(lstm, l, WEIGHT_HH, batch), before.h, cell.gates,
                          true);
        dense->ops->lstm_cell(dense, &cell);
    }
    copy_state(dense, state, cell, NULL);
}

void as_lstm_forward(const struct as_lstm *lstm, const struct as_params *params,
                     const struct as_lstm_activations *act)
{
    for (int l = 0; l < lstm->nlayers; l++)
        forward_layer(lstm, params, act, l);
}

static void backward_layer(const struct as_lstm *lstm, struct as_params *params,
                           const struct as_lstm_activations *act, int l)
{
    const struct as_dense *dense = params->dense;
    const struct as_lstm_layer *layer = &act->layers[l];
    const int batch = act->batch, rows = act->steps * batch, hidden = lstm->hidden;
    const size_t stride = (size_t)batch * (size_t)hidden;
    const struct as_lstm_cell carried = {
        .rows = batch, .hidden = hidden, .c = act->dc, .h = act->dh};

    copy_state(dense, carried, (struct as_lstm_cell){0}, NULL);
    for (int t = act->steps - 1; t >= 0; t--) {
        const struct as_lstm_cell cell = cell_at(lstm, act, l, t);
        as_dense_add(dense, as_fp32_matrix(act->dh, batch, hidden),
                     as_fp32_matrix(layer->dh + (size_t)t * stride, batch, hidden));
        dense->ops->lstm_cell_backward(dense, &cell, act->dh, act->dc);
        as_linear_backward_input(params, projection(lstm, l, WEIGHT_HH, batch), cell.gates,
                                 act->dh);
        copy_state(dense, carried, carried, act->keep + t * batch);
    }

    for (int bias = BIAS_IH; bias <= BIAS_HH; bias++)
        dense->ops->activate_backward(
            dense, as_fp32_matrix(layer->gates, rows, 4 * hidden), (struct as_matrix){0}, 1,
            as_fp32_matrix(as_param_gradient(params, tensor_index(lstm, l, bias)), 1, 4 * hidden));
    as_linear_backward_weight(params, projection(lstm, l, WEIGHT_HH, rows), layer->h_before,
                              layer->gates);
    as_linear_backward_weight(params, projection(lstm, l, WEIGHT_IH, rows),
                              l ? layer[-1].h : act->input, layer->gates);
    float *d_input = l ? layer[-1].dh : act->input_gradient;
    if (d_input)
        as_linear_backward_input(params, projection(lstm, l, WEIGHT_IH, rows), layer->gates,
                                 d_input);
}

void as_lstm_backward(const struct as_lstm *lstm, struct as_params *params,
                      const struct as_lstm_activations *act)
{
    for (int l = lstm->nlayers - 1; l >= 0; l--)
        backward_layer(lstm, params, act, l);
}
