/* Reads and writes the tensors of a .npy or safetensors file, as fp32 arrays in host memory. */
#ifndef AS_COMPRESS_ARRAYS_H
#define AS_COMPRESS_ARRAYS_H

#include "compress/frame.h"

struct as_array {
    struct as_named_shape tensor;
    uint32_t elements;
    float *values;
};

/* A zeroed list is empty. */
struct as_arrays {
    struct as_array *items;
    size_t count, capacity;
};

/* Appends an array of zeros. The pointer is valid until the next array is added. */
struct as_array *as_arrays_add(struct as_arrays *arrays, const struct as_named_shape *tensor,
                               struct as_error *err);
void as_arrays_free(struct as_arrays *arrays);

/* Skips, with a warning, tensors that are not floating-point. Free the arrays after a failure
 * too. */
bool as_arrays_read(struct as_arrays *arrays, const char *path, const struct as_observer *observer,
                    struct as_error *err);

/* Whether the path ends in .npy or .safetensors. */
bool as_is_arrays_path(const char *path);
/* The extension selects the format. A .npy file can hold only one tensor. */
bool as_arrays_check_path(const struct as_arrays *arrays, const char *path, struct as_error *err);
bool as_arrays_write(const struct as_arrays *arrays, const char *path, struct as_error *err);

#endif
