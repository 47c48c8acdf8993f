/* Declares, initializes, copies and stores parameter tensors. */
#include "nn/params.h"

#include "core/alloc.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

size_t as_params_declare(struct as_params *params, int rows, int cols, float bound,
                         const char *format, ...)
{
    struct as_error ignored;
    if ((params->failed |= !AS_GROW(params->items, params->capacity, params->count + 1, &ignored)))
        return 0;

    struct as_param *param = &params->items[params->count];
    *param = (struct as_param){
        .name = "", .rows = rows, .cols = cols, .bound = bound, .first = params->size};
    param->count = (size_t)rows * (size_t)AS_MAX(cols, 1);
    params->size += AS_ROUND_UP(param->count, AS_ALIGNMENT / sizeof(float));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(param->name, sizeof param->name, format, arguments);
    va_end(arguments);
    return params->count++;
}

bool as_params_make_buffer(const struct as_params *params, struct as_buffer *buffer,
                           struct as_error *err)
{
    const struct as_dense *dense = params->dense;
    if (!as_buffer_allocate(dense->backend, buffer, params->size * sizeof(float), err))
        return false;
    as_dense_zero(dense, as_fp32_matrix(buffer->data, 1, (int64_t)params->size));
    return true;
}

bool as_params_allocate(struct as_params *params, struct as_error *err)
{
    if (params->failed)
        return as_fail(err, AS_TOO_LARGE, "out of memory");
    return as_params_make_buffer(params, &params->values, err) &&
           as_params_make_buffer(params, &params->gradients, err);
}

void as_params_free(struct as_params *params)
{
    if (params->dense) {
        as_buffer_free(params->dense->backend, &params->values);
        as_buffer_free(params->dense->backend, &params->gradients);
    }
    free(params->items);
    *params = (struct as_params){0};
}

bool as_params_clone(struct as_params *copy, const struct as_params *params, struct as_error *err)
{
    *copy = (struct as_params){.dense = params->dense};
    for (const struct as_param *p = params->items; p < params->items + params->count; p++)
        as_params_declare(copy, p->rows, p->cols, p->bound, "%s", p->name);
    if (!as_params_allocate(copy, err))
        return false;
    as_params_copy(copy, params);
    return true;
}

bool as_params_init_uniform(struct as_params *params, struct as_random *random,
                            struct as_error *err)
{
    struct as_backend *backend = params->dense->backend;
    for (size_t p = 0; p < params->count; p++) {
        const struct as_param *param = &params->items[p];
        const struct as_fill fill = {.dtype = AS_FP32,
                                     .low = -param->bound,
                                     .high = param->bound,
                                     .seed = (uint32_t)as_random_next(random)};
        if (!backend->ops->fill(backend, as_param_values(params, p), param->count, &fill, err))
            return false;
    }
    return true;
}

void as_params_copy(struct as_params *to, const struct as_params *from)
{
    const int64_t size = (int64_t)from->size;
    as_dense_copy(to->dense, as_fp32_matrix(to->values.data, 1, size),
                  as_fp32_matrix(from->values.data, 1, size));
}

void as_params_merge_gradients(struct as_params *to, struct as_params *from)
{
    for (size_t p = 0; p < from->count; p++) {
        if (!from->items[p].has_gradient)
            continue;
        to->items[p].has_gradient = true;
        as_dense_add(to->dense, as_param_matrix(to, p, &to->gradients),
                     as_param_matrix(from, p, &from->gradients));
    }
    as_params_zero_gradients(from);
}

void as_params_zero_gradients(struct as_params *params)
{
    for (size_t p = 0; p < params->count; p++) {
        if (params->items[p].has_gradient)
            as_dense_zero(params->dense, as_param_matrix(params, p, &params->gradients));
        params->items[p].has_gradient = false;
    }
}

static struct as_tensor describe(const struct as_param *param, const char *prefix, char name[64])
{
    snprintf(name, 64, "%.15s%s", prefix, param->name);
    return (struct as_tensor){.name = name,
                              .dtype = AS_F32,
                              .rank = param->cols ? 2 : 1,
                              .shape = {param->rows, param->cols}};
}

static bool has_shape_of(const struct as_tensor *tensor, const struct as_param *param)
{
    if (param->cols == 0)
        return tensor->rank == 1 && tensor->shape[0] == param->rows;
    return tensor->rank == 2 && tensor->shape[0] == param->rows && tensor->shape[1] == param->cols;
}

bool as_params_set_tensor(const struct as_params *params, size_t index,
                          const struct as_tensor *tensor, struct as_buffer *buffer,
                          struct as_error *err)
{
    const struct as_param *param = &params->items[index];
    struct as_backend *backend = params->dense->backend;
    if (!has_shape_of(tensor, param))
        return as_fail(err, AS_BAD_INPUT, "tensor %s does not have the expected shape, %d x %d",
                       tensor->name, param->rows, AS_MAX(param->cols, 1));
    return as_tensor_check_finite(tensor, err) &&
           backend->ops->upload(backend, (float *)buffer->data + param->first, tensor->data,
                                param->count * sizeof(float), err);
}

bool as_params_load(const struct as_params *params, const char *prefix,
                    const struct as_safetensors *file, struct as_buffer *buffer,
                    struct as_error *err)
{
    for (size_t p = 0; p < params->count; p++) {
        char name[64];
        const int rank = describe(&params->items[p], prefix, name).rank;
        const struct as_tensor *tensor = as_safetensors_get(file, name, AS_F32, rank, err);
        if (!tensor || !as_params_set_tensor(params, p, tensor, buffer, err))
            return false;
    }
    return true;
}

bool as_params_save(const struct as_params *params, const char *prefix,
                    const struct as_buffer *buffer, struct as_safetensors_writer *writer,
                    struct as_error *err)
{
    struct as_backend *backend = params->dense->backend;
    bool ok = true;
    for (const struct as_param *p = params->items; ok && p < params->items + params->count; p++) {
        char name[64];
        struct as_tensor tensor = describe(p, prefix, name);
        float *host;
        ok = AS_NEW(host, p->count, err) &&
             backend->ops->download(backend, host, (const float *)buffer->data + p->first,
                                    p->count * sizeof *host, err);
        tensor.data = host;
        ok = ok && as_tensor_check_finite(&tensor, err) && as_safetensors_add(writer, &tensor, err);
        free(host);
    }
    return ok;
}
