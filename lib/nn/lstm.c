/* Layer by layer, so that only the products with the state are made a step at a time. */
#include "nn/lstm.h"

#include <math.h>

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, TENSORS };

void as_lstm_declare(struct as_lstm *lstm, struct as_params *params, const char *name, int in,
                     int hidden, int nlayers)
{
    const float bound = 1 / sqrtf((float)hidden);
    *lstm = (struct as_lstm){nlayers, in, hidden, params->count};
    for (int l = 0; l < nlayers; l++) {
        as_params_declare(params, 4 * hidden, l ? hidden : in, bound, "%s.weight_ih_l%d", name, l);
        as_params_declare(params, 4 * hidden, hidden, bound, "%s.weight_hh_l%d", name, l);
        as_params_declare(params, 4 * hidden, 0, bound, "%s.bias_ih_l%d", name, l);
        as_params_declare(params, 4 * hidden, 0, bound, "%s.bias_hh_l%d", name, l);
    }
}

struct as_lstm_activations as_lstm_alloc_activations(const struct as_lstm *lstm, int steps, int batch,
                                  enum as_grad_mode reach, struct as_carver *carver)
{
    const int rows = steps * batch, hidden = lstm->hidden;
    struct as_lstm_activations pass = {steps, batch};
    pass.input = as_carve_floats(carver, rows, lstm->in);
    pass.input_gradient = reach == AS_GRAD_INPUT ? as_carve_floats(carver, rows, lstm->in) : NULL;
    pass.keep = as_carve_floats(carver, rows, 1);
    pass.state = as_carve_floats(carver, 2 * lstm->nlayers * batch, hidden);
    pass.dh = as_carve_floats(carver, batch, hidden);
    pass.dc = as_carve_floats(carver, batch, hidden);
    for (struct as_lstm_layer *layer = pass.layers; layer < pass.layers + lstm->nlayers; layer++) {
        layer->gates = as_carve_floats(carver, rows, 4 * hidden);
        layer->h_before = as_carve_floats(carver, rows, hidden);
        layer->c_before = as_carve_floats(carver, rows, hidden);
        layer->c = as_carve_floats(carver, rows, hidden);
        pass.output = layer->h = as_carve_floats(carver, rows, hidden);
        if (reach != AS_NO_GRAD)
            pass.output_gradient = layer->dh = as_carve_floats(carver, rows, hidden);
    }
    return pass;
}

static size_t tensor(const struct as_lstm *lstm, int l, int which)
{
    return lstm->first + (size_t)(TENSORS * l + which);
}

static struct as_linear product(const struct as_lstm *lstm, int l, int weight, int rows)
{
    const int in = l == 0 && weight == WEIGHT_IH ? lstm->in : lstm->hidden;
    return (struct as_linear){rows, in, 4 * lstm->hidden, tensor(lstm, l, weight)};
}

static struct as_cell cell_at(const struct as_lstm *lstm, const struct as_lstm_activations *pass, int l,
                              int t)
{
    const struct as_lstm_layer *layer = &pass->layers[l];
    const size_t at = (size_t)t * (size_t)pass->batch * (size_t)lstm->hidden;
    return (struct as_cell){pass->batch,          lstm->hidden,  layer->gates + 4 * at,
                            layer->c_before + at, layer->c + at, layer->h + at};
}

/* Copies h and c, each sequence's times its `keep` if there are such. */
static void carry(const struct as_dense *dense, struct as_cell to, struct as_cell from,
                  const float *keep)
{
    const struct as_move moves[] = {
        {as_fp32_matrix(to.h, to.rows, to.hidden), as_fp32_matrix(from.h, to.rows, to.hidden), keep},
        {as_fp32_matrix(to.c, to.rows, to.hidden), as_fp32_matrix(from.c, to.rows, to.hidden), keep},
    };
    dense->ops->move(dense, moves, AS_COUNT(moves));
}

static void forward_layer(const struct as_lstm *lstm, const struct as_params *params,
                          const struct as_lstm_activations *pass, int l)
{
    const struct as_dense *dense = params->dense;
    const struct as_lstm_layer *layer = &pass->layers[l];
    const int batch = pass->batch, rows = pass->steps * batch, hidden = lstm->hidden;
    const size_t stride = (size_t)batch * (size_t)hidden;
    float *h = pass->state + 2 * (size_t)l * stride;
    const struct as_cell state = {batch, hidden, .c = h + stride, .h = h};

    as_linear_forward(params, product(lstm, l, WEIGHT_IH, rows), l ? layer[-1].h : pass->input,
                      layer->gates, false);
    for (int bias = BIAS_IH; bias <= BIAS_HH; bias++)
        dense->ops->activate(dense, as_fp32_matrix(layer->gates, rows, 4 * hidden),
                             as_param_values(params, tensor(lstm, l, bias)), false,
                             (struct as_dropout){0});

    struct as_cell cell = state;
    for (int t = 0; t < pass->steps; t++) {
        const size_t at = (size_t)t * stride;
        const struct as_cell before = {batch, hidden, .c = layer->c_before + at,
                                       .h = layer->h_before + at};
        carry(dense, before, cell, pass->keep + t * batch);
        cell = cell_at(lstm, pass, l, t);
        as_linear_forward(params, product(lstm, l, WEIGHT_HH, batch), before.h, cell.gates, true);
        dense->ops->cell(dense, &cell);
    }
    carry(dense, state, cell, NULL);
}

void as_lstm_forward(const struct as_lstm *lstm, const struct as_params *params,
                     const struct as_lstm_activations *pass)
{
    for (int l = 0; l < lstm->nlayers; l++)
        forward_layer(lstm, params, pass, l);
}

static void backward_layer(const struct as_lstm *lstm, struct as_params *params,
                           const struct as_lstm_activations *pass, int l)
{
    const struct as_dense *dense = params->dense;
    const struct as_lstm_layer *layer = &pass->layers[l];
    const int batch = pass->batch, rows = pass->steps * batch, hidden = lstm->hidden;
    const size_t stride = (size_t)batch * (size_t)hidden;
    const struct as_cell carried = {batch, hidden, .c = pass->dc, .h = pass->dh};

    carry(dense, carried, (struct as_cell){0}, NULL);
    for (int t = pass->steps - 1; t >= 0; t--) {
        const struct as_cell cell = cell_at(lstm, pass, l, t);
        as_dense_add(dense, as_fp32_matrix(pass->dh, batch, hidden),
                     as_fp32_matrix(layer->dh + (size_t)t * stride, batch, hidden));
        dense->ops->cell_backward(dense, &cell, pass->dh, pass->dc);
        as_linear_backward_input(params, product(lstm, l, WEIGHT_HH, batch), cell.gates, pass->dh);
        carry(dense, carried, carried, pass->keep + t * batch);
    }

    for (int bias = BIAS_IH; bias <= BIAS_HH; bias++)
        dense->ops->activate_backward(dense, as_fp32_matrix(layer->gates, rows, 4 * hidden),
                                      (struct as_matrix){0}, 1,
                                      as_param_gradient(params, tensor(lstm, l, bias)));
    as_linear_backward_weight(params, product(lstm, l, WEIGHT_HH, rows), layer->h_before, layer->gates);
    as_linear_backward_weight(params, product(lstm, l, WEIGHT_IH, rows), l ? layer[-1].h : pass->input,
                        layer->gates);
    float *below = l ? layer[-1].dh : pass->input_gradient;
    if (below)
        as_linear_backward_input(params, product(lstm, l, WEIGHT_IH, rows), layer->gates, below);
}

void as_lstm_backward(const struct as_lstm *lstm, struct as_params *params,
                      const struct as_lstm_activations *pass)
{
    for (int l = lstm->nlayers - 1; l >= 0; l--)
        backward_layer(lstm, params, pass, l);
}
