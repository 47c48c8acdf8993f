/* Restores dense tensors from a file of frames, for as-reduce --decode. */
#include "compress/reduce.h"

#include "compress/arrays.h"
#include "core/machine.h"
#include "core/names.h"

#include <stdlib.h>

static bool decode_frame(struct as_coder *coder, struct as_byte_view *file,
                         struct as_arrays *arrays, struct as_error *err)
{
    struct as_named_shape tensor;
    struct as_byte_view message;
    struct as_sparse_tensor entries;
    struct as_message_size size;
    if (!as_frame_read(file, &tensor, &message, err))
        return false;
    struct as_array *array = as_arrays_add(arrays, &tensor, err);
    if (!array || !as_message_decode(coder, message.bytes, message.length, array->elements,
                                     &entries, &size, err))
        return false;
    for (uint32_t i = 0; i < entries.count; i++)
        array->values[entries.indices ? entries.indices[i] : i] = entries.values[i];
    if (tensor.has_next && file->length == 0)
        return as_fail(err, AS_BAD_INPUT, "the file is cut short after this frame");
    return size.bytes == message.length ||
           as_fail(err, AS_BAD_INPUT, "extra bytes follow its message");
}

/* Checks the magic bytes before reading the rest, since another kind of input may be endless. */
static bool read_frames(struct as_input *input, struct as_strbuf *bytes, struct as_error *err)
{
    if (!as_input_fill(input, 2, err))
        return false;
    return (as_frame_check_magic(input->next, as_input_available(input), err) ||
            as_fail_at(err, "%s", input->name)) &&
           as_input_read_all(input, (size_t)AS_MAX(as_machine_free_bytes(), 16 * AS_MIB), bytes,
                             err);
}

static bool check_names(const struct as_arrays *arrays, const char *path, struct as_error *err)
{
    const char **names;
    if (!AS_NEW(names, arrays->count, err))
        return false;
    for (size_t i = 0; i < arrays->count; i++)
        names[i] = arrays->items[i].tensor.name;
    const char *duplicate = as_names_duplicate(names, arrays->count);
    free(names);
    return !duplicate || as_fail(err, AS_BAD_INPUT, "%s: two tensors have the same name, \"%.80s\"",
                                 path, duplicate);
}

static bool decode_frames(const struct as_strbuf *bytes, const char *path, struct as_arrays *arrays,
                          struct as_error *err)
{
    struct as_byte_view file = {.bytes = bytes->data, .length = bytes->length};
    struct as_coder *coder = as_coder_create(err);
    bool ok = coder != NULL;
    while (ok && (file.length > 0 || arrays->count == 0)) {
        const size_t offset = bytes->length - file.length;
        ok = decode_frame(coder, &file, arrays, err) ||
             as_fail_at(err, "%s: the frame at byte %zu", path, offset);
    }
    as_coder_free(coder);
    return ok && check_names(arrays, path, err);
}

bool as_reduce_decode(const char *encoded, const char *result, struct as_error *err)
{
    if (as_path_same(encoded, result))
        return as_fail(err, AS_USAGE, "%s would be overwritten", encoded);
    struct as_input input = {0};
    struct as_strbuf bytes = {0};
    struct as_arrays arrays = {0};
    const bool is_read = as_input_open(&input, encoded, err) && read_frames(&input, &bytes, err);
    const bool ok = is_read && decode_frames(&bytes, input.name, &arrays, err) &&
                    as_arrays_write(&arrays, result, err);
    as_arrays_free(&arrays);
    as_strbuf_free(&bytes);
    as_input_close(&input);
    return ok;
}
