/* Converts between .npy or safetensors files and lists of fp32 arrays. */
#include "compress/arrays.h"

#include "compress/value_codecs.h"
#include "core/alloc.h"
#include "core/machine.h"
#include "core/number.h"
#include "formats/safetensors.h"
#include "formats/to_float.h"

#include <stdlib.h>
#include <strings.h>

static struct as_array *append(struct as_arrays *arrays, const struct as_named_shape *tensor,
                               struct as_error *err)
{
    if (!AS_GROW(arrays->items, arrays->capacity, arrays->count + 1, err))
        return NULL;
    arrays->items[arrays->count] = (struct as_array){.tensor = *tensor};
    return &arrays->items[arrays->count++];
}

struct as_array *as_arrays_add(struct as_arrays *arrays, const struct as_named_shape *tensor,
                               struct as_error *err)
{
    const int64_t elements = as_npy_shape_numel(&tensor->shape),
                  bytes = AS_MIN(elements, AS_MAX_ELEMENTS) * 4;
    if (elements > AS_MAX_ELEMENTS) {
        as_error_set(err, AS_TOO_LARGE, "it has over %d elements", AS_MAX_ELEMENTS);
        return NULL;
    }
    if (bytes > 16 * AS_MIB && bytes > as_machine_free_bytes()) {
        as_error_set(err, AS_TOO_LARGE, "it needs %s, which this machine does not have free",
                     as_bytes((double)bytes).text);
        return NULL;
    }
    struct as_array *array = append(arrays, tensor, err);
    if (!array)
        return NULL;
    array->elements = (uint32_t)elements;
    return AS_NEW(array->values, elements, err) ? array : NULL;
}

void as_arrays_free(struct as_arrays *arrays)
{
    for (size_t i = 0; i < arrays->count; i++)
        free(arrays->items[i].values);
    free(arrays->items);
    *arrays = (struct as_arrays){0};
}

static bool read_npy(struct as_arrays *arrays, struct as_input *input, struct as_error *err)
{
    struct as_array *array = append(arrays, &(struct as_named_shape){0}, err);
    if (!array || !as_npy_read(input, AS_MAX_ELEMENTS, &array->tensor.shape, &array->values, err))
        return false;
    array->elements = (uint32_t)as_npy_shape_numel(&array->tensor.shape);
    return true;
}

static bool add_tensor(struct as_arrays *arrays, const struct as_tensor *tensor,
                       struct as_error *err)
{
    struct as_named_shape named = {.shape.rank = tensor->rank};
    if (snprintf(named.name, sizeof named.name, "%s", tensor->name) > AS_FRAME_MAX_NAME_BYTES)
        return as_fail(err, AS_TOO_LARGE, "its name has over %d bytes", AS_FRAME_MAX_NAME_BYTES);
    memcpy(named.shape.dims, tensor->shape, sizeof tensor->shape);
    struct as_array *array = as_arrays_add(arrays, &named, err);
    for (uint32_t i = 0; array && i < array->elements; i++)
        array->values[i] = as_element_to_float(tensor->data, tensor->dtype, i);
    as_safetensors_release(tensor);
    return array != NULL;
}

static bool read_safetensors(struct as_arrays *arrays, const char *path,
                             const struct as_observer *observer, struct as_error *err)
{
    struct as_safetensors *tensors = as_safetensors_open_any(path, NULL, 0, err);
    const struct as_tensor *tensor;
    bool ok = tensors != NULL;
    for (size_t i = 0; ok && (tensor = as_safetensors_at(tensors, i)); i++) {
        if (as_tensor_dtype_is_float(tensor->dtype))
            ok = (as_safetensors_verify(tensor, (struct as_range){.end = as_tensor_numel(tensor)},
                                        &(uint32_t){0}, err) ||
                  as_fail_at(err, "%s", path)) &&
                 (add_tensor(arrays, tensor, err) ||
                  as_fail_at(err, "%s: tensor %.80s", path, tensor->name));
        else
            as_warn(observer, "%s: skipping %.80s, whose dtype is not fp16, bf16, fp32 or fp64",
                    path, tensor->name);
    }
    as_safetensors_close(tensors);
    return ok && (arrays->count > 0 ||
                  as_fail(err, AS_BAD_INPUT, "%s holds no floating-point tensor", path));
}

static bool read_any_format(struct as_arrays *arrays, struct as_input *input, const char *path,
                            const struct as_observer *observer, struct as_error *err)
{
    if (!as_input_fill(input, 16, err))
        return false;
    if (as_npy_recognise(input->next, as_input_available(input)))
        return read_npy(arrays, input, err);
    if (!as_safetensors_recognise(input->next, as_input_available(input)))
        return as_fail(err, AS_BAD_INPUT, "%s is neither a .npy nor a safetensors file",
                       input->name);
    if (strcmp(path, "-") == 0 || as_input_seekable(input) < 0)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: a safetensors file is memory-mapped, so it cannot be piped or gzipped",
                       input->name);
    return read_safetensors(arrays, path, observer, err);
}

bool as_arrays_read(struct as_arrays *arrays, const char *path, const struct as_observer *observer,
                    struct as_error *err)
{
    struct as_input input = {0};
    const bool ok =
        as_input_open(&input, path, err) && read_any_format(arrays, &input, path, observer, err);
    for (size_t i = 0; ok && i < arrays->count; i++)
        if (!as_all_finite(arrays->items[i].values, arrays->items[i].elements))
            as_warn(observer,
                    "%s has values that are not finite in fp32; a tensor that keeps one is "
                    "sent without codecs",
                    input.name);
    as_input_close(&input);
    return ok;
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool as_is_arrays_path(const char *path)
{
    return has_extension(path, ".npy") || has_extension(path, ".safetensors");
}

static bool write_safetensors(const struct as_arrays *arrays, struct as_file *file,
                              struct as_error *err)
{
    struct as_safetensors_writer writer;
    int64_t entries = 0;
    bool ok = true;
    /* Reserve extra header entries for long names, since JSON may escape one byte as six. */
    for (size_t i = 0; i < arrays->count; i++)
        entries += 1 + (int64_t)strlen(arrays->items[i].tensor.name) / 32;
    as_safetensors_begin(&writer, file, "autoshard-tensors", 1, entries);
    for (const struct as_array *a = arrays->items; ok && a < arrays->items + arrays->count; a++) {
        const bool keeps_name = *a->tensor.name || arrays->count > 1;
        struct as_tensor tensor = {.name = keeps_name ? a->tensor.name : "tensor",
                                   .dtype = AS_F32,
                                   .rank = a->tensor.shape.rank,
                                   .data = a->values};
        memcpy(tensor.shape, a->tensor.shape.dims, sizeof tensor.shape);
        ok = as_safetensors_add(&writer, &tensor, err);
    }
    ok = ok && as_safetensors_finish(&writer, err);
    as_safetensors_writer_free(&writer);
    return ok;
}

bool as_arrays_check_path(const struct as_arrays *arrays, const char *path, struct as_error *err)
{
    if (!as_is_arrays_path(path))
        return as_fail(err, AS_USAGE, "--out is %s; it must end in .npy or .safetensors", path);
    return arrays->count == 1 || has_extension(path, ".safetensors") ||
           as_fail(err, AS_USAGE, "there are %zu tensors, so --out must end in .safetensors",
                   arrays->count);
}

bool as_arrays_write(const struct as_arrays *arrays, const char *path, struct as_error *err)
{
    const bool is_npy = has_extension(path, ".npy");
    struct as_file file = {0};
    if (!as_arrays_check_path(arrays, path, err))
        return false;
    const bool ok =
        as_file_create(&file, path, err) &&
        (is_npy ? as_npy_write(&file, &arrays->items->tensor.shape, arrays->items->values, err)
                : write_safetensors(arrays, &file, err)) &&
        as_file_commit(&file, err);
    as_file_discard(&file);
    return ok;
}
