/* NumPy's .npy files, of real numbers. */
#ifndef AS_FORMATS_NPY_H
#define AS_FORMATS_NPY_H

#include "core/input.h"
#include "formats/safetensors.h"

#define AS_NPY_MAX_RANK AS_MAX_RANK

struct as_shape {
    int rank;
    int64_t sides[AS_NPY_MAX_RANK];
};

/* Saturates at INT64_MAX. */
int64_t as_npy_shape_numel(const struct as_shape *shape);

bool as_npy_recognise(const char *start, size_t length);

/* Reads an array of float16, float32 or float64, in either byte order and in C's or Fortran's, as
 * float32 in C's order. The caller frees *values, after a failure too. */
bool as_npy_read(struct as_input *input, int64_t most, struct as_shape *shape, float **values,
                 struct as_error *err);

/* As float32. */
bool as_npy_write(struct as_file *file, const struct as_shape *shape, const float *values,
                  struct as_error *err);

#endif
