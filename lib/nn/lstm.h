/* Stacked LSTM layers, as PyTorch defines and names them, over sequences that may start afresh at
 * any step. */
#ifndef AS_NN_LSTM_H
#define AS_NN_LSTM_H

#include "nn/mlp.h"

struct as_lstm {
    int nlayers, in, hidden;
    size_t first;
};

void as_lstm_declare(struct as_lstm *lstm, struct as_params *params, const char *name, int in,
                     int hidden, int nlayers);

/* Room to run `batch` sequences for some steps. */
struct as_lstm_activations {
    int steps, batch;
    float *input, *input_gradient;   /* [steps][batch][in] */
    float *output, *output_gradient; /* [steps][batch][hidden] */
    float *keep;                     /* [steps][batch]: 1, or 0 to zero the state before the step */
    float *state; /* [layers][h, c][batch][hidden]: set it first, and forward advances it */

    struct as_lstm_layer {
        float *gates, *h_before, *c_before, *h, *c, *dh;
    } layers[AS_MAX_LAYERS];
    float *dh, *dc; /* what backward carries from step to step */
};

struct as_lstm_activations as_lstm_alloc_activations(const struct as_lstm *lstm, int steps, int batch,
                                  enum as_grad_mode reach, struct as_carver *carver);
void as_lstm_forward(const struct as_lstm *lstm, const struct as_params *params,
                     const struct as_lstm_activations *pass);
/* Adds to the parameters' gradients, and sets the input's if there is room for it. The first state
 * counts as a constant. It can follow each forward pass only once. */
void as_lstm_backward(const struct as_lstm *lstm, struct as_params *params,
                      const struct as_lstm_activations *pass);

#endif
