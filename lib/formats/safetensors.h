/* Reads and writes safetensors files. Ours state their "kind" and format "version" in the metadata.
 * A file is read through mmap, and is written under a temporary name and then renamed.
 *
 * Our files also have the metadata key "crc32:NAME" for each tensor that is not empty. Its value is
 * 8 hex digits for each of the n blocks into which the tensor's bytes are cut, ceil(bytes / n) at a
 * time. So a reader that needs a part of a tensor verifies little more than that part. */
#ifndef AS_FORMATS_SAFETENSORS_H
#define AS_FORMATS_SAFETENSORS_H

#include "core/file.h"
#include "core/range.h"
#include "formats/formats.h"

enum { AS_MAX_CHECKSUMS = 32, AS_CHECKSUM_DIGITS = 8 }; /* for each tensor, and in each */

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
/* Iterates over the tensors in the order of their names, without verifying them. Returns NULL past
 * the last. */
const struct as_tensor *as_safetensors_at(const struct as_safetensors *tensors, size_t position);
/* Fails unless the tensor exists with this dtype and rank. The messages of this function and the
 * next five do not name the file, so the caller should. */
const struct as_tensor *as_safetensors_find(const struct as_safetensors *tensors, const char *name,
                                            enum as_tensor_dtype dtype, int rank,
                                            struct as_error *err);
/* Compares the blocks that hold these elements with their checksums, if the tensor has any. To read
 * it piece by piece, pass a *verified that starts at 0, and no block is read twice. */
bool as_safetensors_verify(const struct as_tensor *tensor, struct as_range elements,
                           uint32_t *verified, struct as_error *err);
/* Finds a tensor and verifies all of it. */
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

struct as_tensor_checksums {
    struct as_strbuf key;
    int64_t bytes, block_bytes, written;
    uint32_t sums[AS_MAX_CHECKSUMS];
};

/* Writes one tensor at a time: call begin, add tensors and metadata, call finish, and then commit
 * the file. The format has no padding, so add the widest dtypes first to keep them aligned. */
struct as_safetensors_writer {
    struct as_file *file;
    int64_t header_capacity;
    struct as_strbuf metadata, entries;
    struct as_tensor_checksums current; /* of the tensor that was declared last */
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
/* Adds a tensor in pieces: declare it, and then write all of its bytes in order. */
void as_safetensors_declare(struct as_safetensors_writer *writer, const struct as_tensor *tensor);
bool as_safetensors_write(struct as_safetensors_writer *writer, const void *data, size_t bytes,
                          struct as_error *err);
bool as_safetensors_finish(struct as_safetensors_writer *writer, struct as_error *err);
void as_safetensors_writer_free(struct as_safetensors_writer *writer);

#endif
