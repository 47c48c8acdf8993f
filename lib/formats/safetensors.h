/* Tensor files in the safetensors format. Ours name their "kind" and format "version" in the
 * metadata. They are written aside and renamed, and mapped rather than read. */
#ifndef AS_FORMATS_SAFETENSORS_H
#define AS_FORMATS_SAFETENSORS_H

#include "core/file.h"

#define AS_MAX_RANK 8

enum as_tensor_dtype { AS_U32, AS_I32, AS_U64, AS_I64, AS_F16, AS_F32, AS_F64, AS_BFLOAT16, AS_UNKNOWN_DTYPE };

struct as_tensor {
    const char *name;
    enum as_tensor_dtype element;
    int rank;
    int64_t shape[AS_MAX_RANK];
    const void *data; /* little-endian, row-major; from a file, aligned to its element */
    bool is_copy;     /* made for that, and so not mapped */
};

size_t as_tensor_dtype_bytes(enum as_tensor_dtype element);
int64_t as_tensor_numel(const struct as_tensor *tensor);
/* Refuses an F32 or F64 tensor that holds a NaN or an infinity. */
bool as_tensor_check_finite(const struct as_tensor *tensor, struct as_error *err);

/* Reading. Immutable once open, so threads may share it. */
struct as_safetensors;

/* Refuses another kind, and a version later than `version`. */
struct as_safetensors *as_safetensors_open(const char *path, const char *kind, int version,
                                   struct as_error *err);
/* The same, but another program's file, which states no kind, will do too; and with `kind` NULL,
 * any. A tensor of a type that we do not know is then AS_UNKNOWN_DTYPE, with no shape. */
struct as_safetensors *as_safetensors_open_any(const char *path, const char *kind, int version,
                                       struct as_error *err);
void as_safetensors_close(struct as_safetensors *tensors);

/* Borrowed until the file is closed. NULL if absent. */
const char *as_safetensors_metadata(const struct as_safetensors *tensors, const char *key);
/* In the order of their names; NULL past the last. */
const struct as_tensor *as_safetensors_at(const struct as_safetensors *tensors, size_t position);
/* Fails unless the tensor is there with this element type and rank. Messages from here on leave it
 * to the caller to name the file. */
const struct as_tensor *as_safetensors_get(const struct as_safetensors *tensors, const char *name,
                                       enum as_tensor_dtype element, int rank, struct as_error *err);
/* Copies out a vector, which must have `count` elements, all finite. */
bool as_safetensors_read(const struct as_safetensors *tensors, const char *name, enum as_tensor_dtype element,
                     size_t count, void *out, struct as_error *err);
/* A number in the metadata, which must be there. */
bool as_safetensors_metadata_real(const struct as_safetensors *tensors, const char *key, double min, double max,
                     double *out, struct as_error *err);
bool as_safetensors_metadata_int(const struct as_safetensors *tensors, const char *key, int64_t min, int64_t max,
                    int64_t *out, struct as_error *err);
/* Gives a mapped tensor's pages back to the system; reading it again maps them anew. */
void as_safetensors_release(const struct as_tensor *tensor);

/* Whether a file that starts with these bytes is a tensor file. */
bool as_safetensors_recognise(const char *start, size_t length);

/* Writing, a tensor at a time: begin, add and note, finish, and then commit the file. Add wider
 * elements first, since the format has no padding. */
struct as_safetensors_writer {
    struct as_file *file;
    int64_t header_room;
    struct as_text metadata, entries;
};

/* `most` bounds the number of tensors, whose names may take 64 bytes each. */
void as_safetensors_begin(struct as_safetensors_writer *writer, struct as_file *file, const char *kind,
                      int version, int64_t most);
void as_safetensors_add_metadata(struct as_safetensors_writer *writer, const char *key, const char *value);
bool as_safetensors_add(struct as_safetensors_writer *writer, const struct as_tensor *tensor,
                    struct as_error *err);
/* The same with no data, which the caller then writes to the file itself. */
void as_safetensors_declare(struct as_safetensors_writer *writer, const struct as_tensor *tensor);
bool as_safetensors_finish(struct as_safetensors_writer *writer, struct as_error *err);
void as_safetensors_writer_free(struct as_safetensors_writer *writer);

#endif
