/* The tensors of a .npy or safetensors file, as floats in the host's memory. */
#ifndef AS_COMPRESS_ARRAYS_H
#define AS_COMPRESS_ARRAYS_H

#include "compress/frame.h"

struct as_array {
    struct as_named_shape tensor;
    uint32_t elements;
    float *values;
};

/* A zeroed one is empty. */
struct as_arrays {
    struct as_array *items;
    size_t count, capacity;
};

/* Appends one of zeros, which is valid until the next. */
struct as_array *as_arrays_add(struct as_arrays *arrays, const struct as_named_shape *tensor,
                               struct as_error *err);
void as_arrays_free(struct as_arrays *arrays);

/* Tensors of other types are passed over, with a notice. Free the arrays after a failure too. */
bool as_arrays_read(struct as_arrays *arrays, const char *path, const struct as_observer *observer,
                    struct as_error *err);

/* Whether the path ends in .npy or .safetensors. */
bool as_is_arrays_path(const char *path);
/* The ending chooses the format, and a .npy holds only one tensor. */
bool as_arrays_check_path(const struct as_arrays *arrays, const char *path, struct as_error *err);
bool as_arrays_write(const struct as_arrays *arrays, const char *path, struct as_error *err);

#endif
