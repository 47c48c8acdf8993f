#include "nn/mlp.h"

#include <math.h>

void as_linear_forward(const struct as_params *params, struct as_linear layer, const float *x,
                       float *y, bool accumulates)
{
    const struct as_product product = {
        as_fp32_matrix(y, layer.rows, layer.out), as_fp32_matrix(x, layer.rows, layer.in),
        as_fp32_matrix(as_param_values(params, layer.weight), layer.out, layer.in), .b_transposed = true,
        .adds = accumulates};
    params->dense->ops->multiply(params->dense, &product);
}

void as_linear_backward_weight(struct as_params *params, struct as_linear layer, const float *x,
                         const float *dy)
{
    const struct as_product product = {
        as_fp32_matrix(as_param_gradient(params, layer.weight), layer.out, layer.in),
        as_fp32_matrix(dy, layer.rows, layer.out), as_fp32_matrix(x, layer.rows, layer.in),
        .a_transposed = true, .adds = true};
    params->dense->ops->multiply(params->dense, &product);
}

void as_linear_backward_input(const struct as_params *params, struct as_linear layer, const float *dy,
                        float *dx)
{
    const struct as_product product = {
        as_fp32_matrix(dx, layer.rows, layer.in), as_fp32_matrix(dy, layer.rows, layer.out),
        as_fp32_matrix(as_param_values(params, layer.weight), layer.out, layer.in)};
    params->dense->ops->multiply(params->dense, &product);
}

void as_mlp_declare(struct as_mlp *mlp, struct as_params *params, const char *name,
                    const int *widths, enum as_output_activation ending)
{
    *mlp = (struct as_mlp){.widths = {widths[0]}, .ending = ending, .first = params->count};
    for (int l = 0; widths[l + 1] > 0; l = ++mlp->nlayers) {
        const int in = widths[l], out = mlp->widths[l + 1] = widths[l + 1];
        const float bound = 1 / sqrtf((float)in);
        as_params_declare(params, out, in, bound, "%s_%d.weight", name, l);
        as_params_declare(params, out, 0, bound, "%s_%d.bias", name, l);
    }
}

struct as_mlp_activations as_mlp_alloc_activations(const struct as_mlp *mlp, int rows, enum as_grad_mode reach,
                                struct as_carver *carver)
{
    struct as_mlp_activations pass = {rows};
    for (int l = 0; l <= mlp->nlayers; l++) {
        pass.values[l] = as_carve_floats(carver, rows, mlp->widths[l]);
        if (reach >= (l == 0 ? AS_GRAD_INPUT : AS_GRAD_PARAMS))
            pass.gradients[l] = as_carve_floats(carver, rows, mlp->widths[l]);
    }
    pass.input = pass.values[0];
    pass.output = pass.values[mlp->nlayers];
    pass.input_gradient = pass.gradients[0];
    pass.output_gradient = pass.gradients[mlp->nlayers];
    return pass;
}

static struct as_linear layer_of(const struct as_mlp *mlp, int l, int rows)
{
    return (struct as_linear){rows, mlp->widths[l], mlp->widths[l + 1], mlp->first + 2 * (size_t)l};
}

static bool has_relu(const struct as_mlp *mlp, int l)
{
    return l + 1 < mlp->nlayers || mlp->ending == AS_OUTPUT_RELU;
}

void as_mlp_forward(const struct as_mlp *mlp, const struct as_params *params,
                    const struct as_mlp_activations *pass)
{
    const struct as_dense *dense = params->dense;
    for (int l = 0; l < mlp->nlayers; l++) {
        const struct as_linear layer = layer_of(mlp, l, pass->rows);
        as_linear_forward(params, layer, pass->values[l], pass->values[l + 1], false);
        dense->ops->activate(dense, as_fp32_matrix(pass->values[l + 1], layer.rows, layer.out),
                             as_param_values(params, layer.weight + 1), has_relu(mlp, l),
                             (struct as_dropout){0});
    }
}

void as_mlp_backward(const struct as_mlp *mlp, struct as_params *params,
                     const struct as_mlp_activations *pass)
{
    const struct as_dense *dense = params->dense;
    for (int l = mlp->nlayers - 1; l >= 0; l--) {
        const struct as_linear layer = layer_of(mlp, l, pass->rows);
        float *dy = pass->gradients[l + 1];
        const float *y = has_relu(mlp, l) ? pass->values[l + 1] : NULL;
        dense->ops->activate_backward(dense, as_fp32_matrix(dy, layer.rows, layer.out),
                                      as_fp32_matrix(y, layer.rows, layer.out), 1,
                                      as_param_gradient(params, layer.weight + 1));
        as_linear_backward_weight(params, layer, pass->values[l], dy);
        if (pass->gradients[l])
            as_linear_backward_input(params, layer, dy, pass->gradients[l]);
    }
}
