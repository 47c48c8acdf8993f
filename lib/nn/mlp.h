/* A multi-layer perceptron: linear layers with ReLUs between them. */
#ifndef AS_NN_MLP_H
#define AS_NN_MLP_H

#include "nn/params.h"

#define AS_MAX_LAYERS 16

enum as_output_activation { AS_OUTPUT_LINEAR, AS_OUTPUT_RELU };

struct as_mlp {
    int nlayers, widths[AS_MAX_LAYERS + 1];
    enum as_output_activation output_activation;
    size_t first; /* the first tensor's index; each layer has a weight [out][in], then a bias */
};

/* `widths` lists the layer sizes from input to output, and ends with 0. The tensors are named
 * NAME_0.weight, NAME_0.bias and so on, and initialized as in PyTorch: uniform within 1 /
 * sqrt(in) of 0. */
void as_mlp_declare(struct as_mlp *mlp, struct as_params *params, const char *name,
                    const int *widths, enum as_output_activation output_activation);

/* The activations and their gradients for a batch of rows. Fill `input` before the forward pass,
 * and `output_gradient` before the backward pass. */
struct as_mlp_activations {
    int rows; /* may be lowered after allocation */
    float *input, *output, *input_gradient, *output_gradient;
    float *values[AS_MAX_LAYERS + 1], *gradients[AS_MAX_LAYERS + 1];
};

/* Which gradients a backward pass computes: none, the parameters', or the input's as well. */
enum as_grad_mode { AS_NO_GRAD, AS_GRAD_PARAMS, AS_GRAD_INPUT };

struct as_mlp_activations as_mlp_alloc_activations(const struct as_mlp *mlp, int rows,
                                                   enum as_grad_mode grad_mode,
                                                   struct as_bump_allocator *allocator);
void as_mlp_forward(const struct as_mlp *mlp, const struct as_params *params,
                    const struct as_mlp_activations *act);
/* Accumulates the parameters' gradients. With AS_GRAD_INPUT it also sets the input's gradient. */
void as_mlp_backward(const struct as_mlp *mlp, struct as_params *params,
                     const struct as_mlp_activations *act);

/* The three GEMMs of a linear layer y = x W^T, with W of shape [out][in]. The LSTM uses them
 * too. */
struct as_linear {
    int rows, in, out;
    size_t weight; /* W's index */
};

void as_linear_forward(const struct as_params *params, struct as_linear layer, const float *x,
                       float *y, bool accumulates);
void as_linear_backward_weight(struct as_params *params, struct as_linear layer, const float *x,
                               const float *dy);
void as_linear_backward_input(const struct as_params *params, struct as_linear layer,
                              const float *dy, float *dx);

#endif
