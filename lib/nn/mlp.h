/* Linear layers with ReLUs between them. */
#ifndef AS_NN_MLP_H
#define AS_NN_MLP_H

#include "nn/params.h"

#define AS_MAX_LAYERS 16

enum as_output_activation { AS_OUTPUT_LINEAR, AS_OUTPUT_RELU };

struct as_mlp {
    int nlayers, widths[AS_MAX_LAYERS + 1];
    enum as_output_activation ending;
    size_t first; /* each layer has a weight [out][in] and then a bias */
};

/* `widths` runs from the input's to the output's, and ends with 0. Names and first values are
 * PyTorch's: NAME_0.weight, NAME_0.bias and so on, within 1 / sqrt(in) of 0. */
void as_mlp_declare(struct as_mlp *mlp, struct as_params *params, const char *name,
                    const int *widths, enum as_output_activation ending);

/* Room to run some rows through an MLP. Fill `input`, go forward, fill `output_gradient` and go
 * backward. */
struct as_mlp_activations {
    int rows; /* may be lowered */
    float *input, *output, *input_gradient, *output_gradient;
    float *values[AS_MAX_LAYERS + 1], *gradients[AS_MAX_LAYERS + 1];
};

/* How far back a pass can go. */
enum as_grad_mode { AS_NO_GRAD, AS_GRAD_PARAMS, AS_GRAD_INPUT };

struct as_mlp_activations as_mlp_alloc_activations(const struct as_mlp *mlp, int rows, enum as_grad_mode reach,
                                struct as_carver *carver);
void as_mlp_forward(const struct as_mlp *mlp, const struct as_params *params,
                    const struct as_mlp_activations *pass);
/* Adds to the parameters' gradients, and sets the input's if there is room for it. */
void as_mlp_backward(const struct as_mlp *mlp, struct as_params *params,
                     const struct as_mlp_activations *pass);

/* The products of a layer y = x W^T, for a weight W [out][in], which the LSTM needs too. */
struct as_linear {
    int rows, in, out;
    size_t weight;
};

void as_linear_forward(const struct as_params *params, struct as_linear layer, const float *x,
                       float *y, bool accumulates);
void as_linear_backward_weight(struct as_params *params, struct as_linear layer, const float *x,
                         const float *dy);
void as_linear_backward_input(const struct as_params *params, struct as_linear layer, const float *dy,
                        float *dx);

#endif
