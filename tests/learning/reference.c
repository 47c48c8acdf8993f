/* The reference layers and the gradient check. */
#include "tests/learning/reference.h"

struct reference_weights weights_of(const struct as_params *params)
{
    struct reference_weights w = {.params = params,
                                  .values = check_alloc(params->size, sizeof(double))};
    for (size_t i = 0; i < params->size; i++)
        w.values[i] = ((const float *)params->values.data)[i];
    return w;
}

/* y += W x + b */
static void add_affine(struct reference_weights w, size_t weight, size_t bias, const double *x,
                       double *y)
{
    const struct as_param *matrix = &w.params->items[weight];
    for (int r = 0; r < matrix->rows; r++) {
        y[r] += w.values[w.params->items[bias].first + (size_t)r];
        for (int c = 0; c < matrix->cols; c++)
            y[r] += w.values[matrix->first + (size_t)(r * matrix->cols + c)] * x[c];
    }
}

void reference_mlp(struct reference_weights w, const struct as_mlp *mlp, const double *x, double *y)
{
    double in[MAX_WIDTH] = {0};
    memcpy(in, x, (size_t)mlp->widths[0] * sizeof *x);
    for (int l = 0; l < mlp->nlayers; l++) {
        double out[MAX_WIDTH] = {0};
        add_affine(w, mlp->first + 2 * (size_t)l, mlp->first + 2 * (size_t)l + 1, in, out);
        for (int i = 0; i < mlp->widths[l + 1]; i++)
            in[i] = l + 1 < mlp->nlayers || mlp->output_activation == AS_OUTPUT_RELU
                        ? fmax(out[i], 0)
                        : out[i];
    }
    memcpy(y, in, (size_t)mlp->widths[mlp->nlayers] * sizeof *y);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

const double *reference_lstm(struct reference_weights w, const struct as_lstm *lstm,
                             const double *x, double *state)
{
    const int n = lstm->hidden;
    for (int l = 0; l < lstm->nlayers; l++) {
        const size_t first = lstm->first + 4 * (size_t)l;
        double gates[MAX_WIDTH] = {0}, *h = state + 2 * l * n, *c = h + n;
        add_affine(w, first, first + 2, x, gates);
        add_affine(w, first + 1, first + 3, h, gates);
        for (int i = 0; i < n; i++) {
            c[i] = sigmoid(gates[n + i]) * c[i] + sigmoid(gates[i]) * tanh(gates[2 * n + i]);
            h[i] = sigmoid(gates[3 * n + i]) * tanh(c[i]);
        }
        x = h;
    }
    return x;
}

double central_difference(double *number, loss_function *loss, struct reference_weights w,
                          const void *context)
{
    const double step = 1e-7, original = *number;
    *number = original + step;
    const double above = loss(w, context);
    *number = original - step;
    const double below = loss(w, context);
    *number = original;
    return (above - below) / (2 * step);
}

size_t check_gradients(struct reference_weights w, loss_function *loss, const void *context,
                       size_t tries)
{
    size_t reached = 0;
    for (const struct as_param *p = w.params->items; p < w.params->items + w.params->count; p++) {
        const float *gradient = (const float *)w.params->gradients.data + p->first;
        size_t largest = 0;
        for (size_t i = 0; i < p->count; i++)
            largest = fabsf(gradient[i]) > fabsf(gradient[largest]) ? i : largest;
        reached += gradient[largest] != 0;
        for (size_t k = 0; k < AS_MIN(tries, p->count); k++) {
            const size_t i = tries >= p->count ? k : k ? as_random_below(&rng, p->count) : largest;
            check_context("%s[%zu]", p->name, i);
            const double derivative = central_difference(&w.values[p->first + i], loss, w, context);
            CHECK_NEAR(gradient[i], derivative, 1e-3 * fabsf(gradient[largest]) + 1e-6);
        }
    }
    return reached;
}

double *fill_normal(float *floats, size_t count)
{
    double *doubles = check_alloc(count, sizeof *doubles);
    for (size_t i = 0; i < count; i++)
        doubles[i] = floats[i] = (float)as_random_normal(&rng);
    return doubles;
}
