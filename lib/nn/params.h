/* A network's parameters: named tensors, side by side in one buffer, with their gradients laid out
 * alike in another. Layers declare theirs and keep only the numbers, so one description of a
 * network serves every copy of its parameters.
 *
 *     struct as_params params = {&dense};
 *     as_mlp_declare(&mlp, &params, ...);
 *     bool ok = as_params_allocate(&params, err) && as_params_init_uniform(&params, &random, err);
 */
#ifndef AS_NN_PARAMS_H
#define AS_NN_PARAMS_H

#include "core/random.h"
#include "formats/safetensors.h"
#include "kernels/dense.h"

struct as_param {
    char name[48];
    int rows, cols;      /* a vector has 0 columns */
    float bound;         /* first values are uniform within this of 0 */
    size_t first, count; /* its place in the buffers */
    bool has_gradient;   /* a backward pass has reached it since the last step */
};

struct as_params {
    const struct as_dense *dense;
    struct as_param *items;
    size_t count, capacity;
    size_t size; /* floats in each buffer */
    struct as_buffer values, gradients;
    bool failed; /* a declaration ran out of memory, as allocating will say */
};

/* Returns the tensor's number. */
size_t as_params_declare(struct as_params *params, int rows, int cols, float bound,
                         const char *format, ...) AS_PRINTF(5);

/* Zeroed. Free them after a failure too. */
bool as_params_allocate(struct as_params *params, struct as_error *err);
void as_params_free(struct as_params *params);

/* The same tensors with the same values. Free the copy after a failure too. */
bool as_params_clone(struct as_params *copy, const struct as_params *params, struct as_error *err);

bool as_params_init_uniform(struct as_params *params, struct as_random *random, struct as_error *err);

static inline struct as_matrix as_fp32_matrix(const float *data, int64_t rows, int64_t cols)
{
    return as_matrix_at(data, AS_FP32, rows, cols);
}

static inline float *as_param_values(const struct as_params *params, size_t number)
{
    return (float *)params->values.data + params->items[number].first;
}

/* For a backward pass to add to. */
static inline float *as_param_gradient(struct as_params *params, size_t number)
{
    params->items[number].has_gradient = true;
    return (float *)params->gradients.data + params->items[number].first;
}

/* A tensor's place in any buffer that is laid out like the values. A vector is one row. */
static inline struct as_matrix as_param_matrix(const struct as_params *params, size_t number,
                                               const struct as_buffer *buffer)
{
    const struct as_param *param = &params->items[number];
    return as_fp32_matrix((float *)buffer->data + param->first, param->cols ? param->rows : 1,
                     param->cols ? param->cols : param->rows);
}

/* Between two sets that were declared alike. Moving leaves `from` with no gradients. */
void as_params_copy(struct as_params *to, const struct as_params *from);
void as_params_merge_gradients(struct as_params *to, struct as_params *from);
void as_params_zero_gradients(struct as_params *params);

/* A zeroed buffer that is laid out like the values, for the caller to free. */
bool as_params_make_buffer(const struct as_params *params, struct as_buffer *buffer,
                           struct as_error *err);

/* These three work on any buffer that is laid out like the values, and name its tensors
 * `prefix` + name. Putting and loading refuse another shape, and values that are not finite. */
bool as_params_set_tensor(const struct as_params *params, size_t number, const struct as_tensor *tensor,
                   struct as_buffer *buffer, struct as_error *err);
bool as_params_load(const struct as_params *params, const char *prefix,
                    const struct as_safetensors *file, struct as_buffer *buffer, struct as_error *err);
bool as_params_save(const struct as_params *params, const char *prefix,
                    const struct as_buffer *buffer, struct as_safetensors_writer *writer,
                    struct as_error *err);

#endif
