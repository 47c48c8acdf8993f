/* Forward and backward passes of linear layers and MLPs. */
#include "nn/mlp.h"

#include <math.h>

void as_linear_forward(const struct as_params *params, struct as_linear layer, const float *x,
                       float *y, bool accumulates)
{
    const struct as_gemm product = {
        .c = as_fp32_matrix(y, layer.rows, layer.out),
        .a = as_fp32_matrix(x, layer.rows, layer.in),
        .b = as_fp32_matrix(as_param_values(params, layer.weight), layer.out, layer.in),
        .b_transposed = true,
        .accumulate = accumulates};
    params->dense->ops->gemm(params->dense, &product);
}

void as_linear_backward_weight(struct as_params *params, struct as_linear layer, const float *x,
                               const float *dy)
{
    const struct as_gemm product = {
        .c = as_fp32_matrix(as_param_gradient(params, layer.weight), layer.out, layer.in),
        .a = as_fp32_matrix(dy, layer.rows, layer.out),
        .b = as_fp32_matrix(x, layer.rows, layer.in),
        .a_transposed = true,
        .accumulate = true};
    params->dense->ops->gemm(params->dense, &product);
}

void as_linear_backward_input(const struct as_params *params, struct as_linear layer,
                              const float *dy, float *dx)
{
    const struct as_gemm product = {
        .c = as_fp32_matrix(dx, layer.rows, layer.in),
        .a = as_fp32_matrix(dy, layer.rows, layer.out),
        .b = as_fp32_matrix(as_param_values(params, layer.weight), layer.out, layer.in)};
    params->dense->ops->gemm(params->dense, &product);
}

void as_mlp_declare(struct as_mlp *mlp, struct as_params *params, const char *name,
                    const int *widths, enum as_output_activation output_activation)
{
    *mlp = (struct as_mlp){
        .widths = {widths[0]}, .output_activation = output_activation, .first = params->count};
    for (int l = 0; widths[l + 1] > 0; l = ++mlp->nlayers) {
        const int in = widths[l], out = mlp->widths[l + 1] = widths[l + 1];
        const float bound = 1 / sqrtf((float)in);
        as_params_declare(params, out, in, bound, "%s_%d.weight", name, l);
        as_params_declare(params, out, 0, bound, "%s_%d.bias", name, l);
    }
}

struct as_mlp_activations as_mlp_alloc_activations(const struct as_mlp *mlp, int rows,
                                                   enum as_grad_mode grad_mode,
                                                   struct as_bump_allocator *allocator)
{
    struct as_mlp_activations act = {.rows = rows};
    for (int l = 0; l <= mlp->nlayers; l++) {
        act.values[l] = as_carve_floats(allocator, rows, mlp->widths[l]);
        if (grad_mode >= (l == 0 ? AS_GRAD_INPUT : AS_GRAD_PARAMS))
            act.gradients[l] = as_carve_floats(allocator, rows, mlp->widths[l]);
    }
    act.input = act.values[0];
    act.output = act.values[mlp->nlayers];
    act.input_gradient = act.gradients[0];
    act.output_gradient = act.gradients[mlp->nlayers];
    return act;
}

static struct as_linear layer_of(const struct as_mlp *mlp, int l, int rows)
{
    return (struct as_linear){.rows = rows,
                              .in = mlp->widths[l],
                              .out = mlp->widths[l + 1],
                              .weight = mlp->first + 2 * (size_t)l};
}

static bool has_relu(const struct as_mlp *mlp, int l)
{
    return l + 1 < mlp->nlayers || mlp->output_activation == AS_OUTPUT_RELU;
}

void as_mlp_forward(const struct as_mlp *mlp, const struct as_params *params,
                    const struct as_mlp_activations *act)
{
    const struct as_dense *dense = params->dense;
    for (int l = 0; l < mlp->nlayers; l++) {
        const struct as_linear layer = layer_of(mlp, l, act->rows);
        as_linear_forward(params, layer, act->values[l], act->values[l + 1], false);
        dense->ops->activate(dense, as_fp32_matrix(act->values[l + 1], layer.rows, layer.out),
                             as_param_values(params, layer.weight + 1), has_relu(mlp, l),
                             (struct as_dropout){0});
    }
}

void as_mlp_backward(const struct as_mlp *mlp, struct as_params *params,
                     const struct as_mlp_activations *act)
{
    const struct as_dense *dense = params->dense;
    for (int l = mlp->nlayers - 1; l >= 0; l--) {
        const struct as_linear layer = layer_of(mlp, l, act->rows);
        float *dy = act->gradients[l + 1];
        const float *y = has_relu(mlp, l) ? act->values[l + 1] : NULL;
        dense->ops->activate_backward(
            dense, as_fp32_matrix(dy, layer.rows, layer.out),
            as_fp32_matrix(y, layer.rows, layer.out), 1,
            as_fp32_matrix(as_param_gradient(params, layer.weight + 1), 1, layer.out));
        as_linear_backward_weight(params, layer, act->values[l], dy);
        if (act->gradients[l])
            as_linear_backward_input(params, layer, dy, act->gradients[l]);
    }
}
