/* Reads and writes safetensors files. Ours state their "kind" and format "version" in the metadata.
 * A file is read through mmap, and is written under a temporary name and then renamed. */
#ifndef AS_FORMATS_SAFETENSORS_H
#define AS_FORMATS_SAFETENSORS_H

#include "core/file.h"
#include "formats/formats.h"

/* An open file. It is immutable, so threads may share it. */
struct as_safetensors;

/* Fails if the file is of another kind, or its version is later than `version`. */
struct as_safetensors *as_safetensors_open(const char *path, const char *kind, int version,
                                           struct as_error *err);
/* Also accepts another program's file, which states no kind. With `kind` NULL it accepts any file.
 * A tensor of an unsupported dtype gets AS_UNKNOWN_DTYPE and no shape. */
struct as_safetensors *as_safetensors_open_any(const char *path, const char *kind, int version,
                                               struct as_error *err);
void as_safetensors_close(struct as_safetensors *tensors);

/* Returns NULL if the key is absent. The string is valid until the file is closed. */
const char *as_safetensors_metadata(const struct as_safetensors *tensors, const char *key);
/* Iterates over the tensors in the order of their names. Returns NULL past the last. */
const struct as_tensor *as_safetensors_at(const struct as_safetensors *tensors, size_t position);
/* Fails unless the tensor exists with this dtype and rank. The messages of this function and the
 * next three do not name the file, so the caller should. */
const struct as_tensor *as_safetensors_get(const struct as_safetensors *tensors, const char *name,
                                           enum as_tensor_dtype dtype, int rank,
                                           struct as_error *err);
/* Copies out a vector, which must have `count` elements, all finite. */
bool as_safetensors_read(const struct as_safetensors *tensors, const char *name,
                         enum as_tensor_dtype dtype, size_t count, void *out, struct as_error *err);
/* Parse a number in the metadata, and fail if it is missing. */
bool as_safetensors_metadata_real(const struct as_safetensors *tensors, const char *key, double min,
                                  double max, double *out, struct as_error *err);
bool as_safetensors_metadata_int(const struct as_safetensors *tensors, const char *key, int64_t min,
                                 int64_t max, int64_t *out, struct as_error *err);
/* Drops a mapped tensor's pages from memory. Reading it again faults them back in. */
void as_safetensors_release(const struct as_tensor *tensor);

/* Whether a file that starts with these bytes is a safetensors file. */
bool as_safetensors_recognise(const char *start, size_t length);

/* Writes one tensor at a time: call begin, add tensors and metadata, call finish, and then commit
 * the file. The format has no padding, so add the widest dtypes first to keep them aligned. */
struct as_safetensors_writer {
    struct as_file *file;
    int64_t header_capacity;
    struct as_strbuf metadata, entries;
};

/* Reserves header space for `max_tensors` tensors with names of up to 64 bytes. */
void as_safetensors_begin(struct as_safetensors_writer *writer, struct as_file *file,
                          const char *kind, int version, int64_t max_tensors);
void as_safetensors_add_metadata(struct as_safetensors_writer *writer, const char *key,
                                 const char *value);
bool as_safetensors_add(struct as_safetensors_writer *writer, const struct as_tensor *tensor,
                        struct as_error *err);
bool as_safetensors_add_vector(struct as_safetensors_writer *writer, const char *name,
                               enum as_tensor_dtype dtype, size_t count, const void *data,
                               struct as_error *err);
/* Adds only the header entry. The caller then writes the data to the file itself. */
void as_safetensors_declare(struct as_safetensors_writer *writer, const struct as_tensor *tensor);
bool as_safetensors_finish(struct as_safetensors_writer *writer, struct as_error *err);
void as_safetensors_writer_free(struct as_safetensors_writer *writer);

#endif
