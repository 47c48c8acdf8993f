/* A multi-layer LSTM with the equations and tensor names of torch.nn.LSTM. The state of any
 * sequence can be reset at any step, as episode boundaries require. */
#ifndef AS_NN_LSTM_H
#define AS_NN_LSTM_H

#include "nn/mlp.h"

struct as_lstm {
    int nlayers, in, hidden;
    size_t first; /* the first tensor's index */
};

void as_lstm_declare(struct as_lstm *lstm, struct as_params *params, const char *name, int in,
                     int hidden, int nlayers);

/* The activations and their gradients for `batch` sequences of `steps` steps. */
struct as_lstm_activations {
    int steps, batch;
    float *input, *input_gradient;   /* [steps][batch][in] */
    float *output, *output_gradient; /* [steps][batch][hidden] */
    float *keep;                     /* [steps][batch]: 1, or 0 to zero the state before the step */
    float *state; /* [layers][h, c][batch][hidden]: the initial state; forward updates it */

    struct as_lstm_layer {
        float *gates, *h_before, *c_before, *h, *c, *dh;
    } layers[AS_MAX_LAYERS];
    float *dh, *dc; /* the state gradients that flow from step to step */
};

struct as_lstm_activations as_lstm_alloc_activations(const struct as_lstm *lstm, int steps,
                                                     int batch, enum as_grad_mode grad_mode,
                                                     struct as_bump_allocator *allocator);
void as_lstm_forward(const struct as_lstm *lstm, const struct as_params *params,
                     const struct as_lstm_activations *act);
/* Accumulates the parameters' gradients, and with AS_GRAD_INPUT sets the input's. The initial
 * state is treated as a constant. It overwrites the gates, so call it only once for each forward
 * pass. */
void as_lstm_backward(const struct as_lstm *lstm, struct as_params *params,
                      const struct as_lstm_activations *act);

#endif
