/* Fuzzes safetensors files, and what we store in them: traces, weights, gradients and column
 * schemas. */
#include "compress/arrays.h"
#include "sharding/dataset/column_schema.h"
#include "tensor_files.h"
#include "train/data/ratings.h"

/* Every element of a file that opens can be read. */
static bool try_tensors(const char *path, size_t size)
{
    struct as_safetensors *tensors = as_safetensors_open_any(path, NULL, 0, &why);
    const struct as_tensor *tensor;
    const bool ok = accepted(tensors);
    for (size_t i = 0; ok && (tensor = as_safetensors_at(tensors, i)); i++) {
        INSIST((size_t)as_tensor_numel(tensor) * as_tensor_dtype_bytes(tensor->dtype) < size);
        accepted(as_tensor_check_finite(tensor, &why));
    }
    as_safetensors_close(tensors);
    return ok;
}

static void try_schema(const char *path)
{
    struct as_column_schema schema;
    if (accepted(as_column_schema_load(&schema, path, &why)))
        for (size_t i = 0; i < schema.ncolumns; i++) {
            const struct as_vocabulary *vocabulary = &schema.columns[i].vocabulary;
            INSIST(as_vocabulary_row(vocabulary, as_value_key_of_hash(i)) <
                   as_vocabulary_rows(vocabulary));
        }
    as_column_schema_free(&schema);
}

static void try_file(const char *bytes, size_t length)
{
    const char *path = file_of(bytes, length);
    struct as_arrays arrays = {0};
    struct as_ratings ratings;
    if (!try_tensors(path, length))
        return;
    try_trace(path);
    try_weights(path);
    try_schema(path);
    accepted(as_arrays_read(&arrays, path, &listener, &why));
    accepted(as_ratings_load_mapping(&ratings, path, &why));
    as_arrays_free(&arrays);
    as_ratings_free(&ratings);
}

/* A mutation could never change the header's length and keep the file valid, so an input may also
 * be a header, a newline and the data. */
void try_input(const char *bytes, size_t length)
{
    const char *newline = length > 0 && *bytes == '{' ? memchr(bytes, '\n', length) : NULL;
    struct as_strbuf file = {0};
    if (newline) {
        const size_t header = (size_t)(newline - bytes);
        const uint64_t padded = AS_ROUND_UP(header, 8);
        as_strbuf_add(&file, (const char *)&padded, sizeof padded);
        as_strbuf_printf(&file, "%-*.*s", (int)padded, (int)header, bytes);
        as_strbuf_add(&file, newline + 1, length - header - 1);
    }
    try_file(newline ? file.data : bytes, newline ? file.length : length);
    as_strbuf_free(&file);
}
