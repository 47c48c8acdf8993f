/* lib/nn holds the small neural networks of the cost models and the policy: parameters (this
 * file), mlp.h, lstm.h and adam.h. Each layer has a hand-written backward pass, and all
 * arithmetic goes through kernels/dense.h.
 *
 * A network's parameters are named tensors in one flat buffer, and their gradients lie in a
 * second buffer with the same layout. Layers keep only their tensors' indices, so one
 * description of a network serves every copy of its parameters.
 *
 *     struct as_params params = {.dense = &dense};
 *     as_mlp_declare(&mlp, &params, "net", widths, AS_OUTPUT_LINEAR);
 *     as_params_allocate(&params, err);
 *     as_params_init_uniform(&params, &random, err);
 *     as_adam_create(&adam, &params, err);
 *     ... get `act` from as_mlp_alloc_activations, and then for each step:
 *     as_mlp_forward(&mlp, &params, &act);      after filling act.input
 *     as_mlp_backward(&mlp, &params, &act);     after filling act.output_gradient
 *     as_adam_step(&adam, learning_rate, max_norm, err); */
#ifndef AS_NN_PARAMS_H
#define AS_NN_PARAMS_H

#include "core/random.h"
#include "formats/safetensors.h"
#include "kernels/dense.h"

struct as_param {
    char name[48];
    int rows, cols;      /* a vector has 0 columns */
    float bound;         /* initial values are uniform in [-bound, bound] */
    size_t first, count; /* its offset and length in the flat buffers */
    bool has_gradient;   /* a backward pass has reached it since the last step */
};

struct as_params {
    const struct as_dense *dense;
    struct as_param *items;
    size_t count, capacity;
    size_t size; /* floats in each buffer */
    struct as_buffer values, gradients;
    bool failed; /* a declaration ran out of memory; allocating reports it */
};

/* Returns the tensor's index. */
size_t as_params_declare(struct as_params *params, int rows, int cols, float bound,
                         const char *format, ...) AS_PRINTF(5);

/* Allocates zeroed values and gradients. Free the parameters after a failure too. */
bool as_params_allocate(struct as_params *params, struct as_error *err);
void as_params_free(struct as_params *params);

/* Makes a deep copy of the values. Free the copy after a failure too. */
bool as_params_clone(struct as_params *copy, const struct as_params *params, struct as_error *err);

bool as_params_init_uniform(struct as_params *params, struct as_random *random,
                            struct as_error *err);

static inline struct as_matrix as_fp32_matrix(const float *data, int64_t rows, int64_t cols)
{
    return as_matrix_at(data, AS_FP32, rows, cols);
}

static inline float *as_param_values(const struct as_params *params, size_t index)
{
    return (float *)params->values.data + params->items[index].first;
}

/* Returns the gradient for a backward pass to accumulate into, and marks the tensor as having
 * one. */
static inline float *as_param_gradient(struct as_params *params, size_t index)
{
    params->items[index].has_gradient = true;
    return (float *)params->gradients.data + params->items[index].first;
}

/* A view of one tensor in any buffer that has the layout of the values. A vector is one row. */
static inline struct as_matrix as_param_matrix(const struct as_params *params, size_t index,
                                               const struct as_buffer *buffer)
{
    const struct as_param *param = &params->items[index];
    return as_fp32_matrix((float *)buffer->data + param->first, param->cols ? param->rows : 1,
                          param->cols ? param->cols : param->rows);
}

/* Both sets must have the same layout. Merging adds the gradients to `to` and zeroes them in
 * `from`. */
void as_params_copy(struct as_params *to, const struct as_params *from);
void as_params_merge_gradients(struct as_params *to, struct as_params *from);
void as_params_zero_gradients(struct as_params *params);

/* Allocates a zeroed buffer with the layout of the values, which the caller frees. */
bool as_params_make_buffer(const struct as_params *params, struct as_buffer *buffer,
                           struct as_error *err);

/* These work on any buffer with the layout of the values. In a file, a tensor is named `prefix`
 * + its name. Setting and loading reject a wrong shape, and all three reject values that are not
 * finite. */
bool as_params_set_tensor(const struct as_params *params, size_t index,
                          const struct as_tensor *tensor, struct as_buffer *buffer,
                          struct as_error *err);
bool as_params_load(const struct as_params *params, const char *prefix,
                    const struct as_safetensors *file, struct as_buffer *buffer,
                    struct as_error *err);
bool as_params_save(const struct as_params *params, const char *prefix,
                    const struct as_buffer *buffer, struct as_safetensors_writer *writer,
                    struct as_error *err);

#endif
