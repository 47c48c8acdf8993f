/* Reads and writes NumPy's .npy files of floating-point numbers. */
#ifndef AS_FORMATS_NPY_H
#define AS_FORMATS_NPY_H

#include "core/file.h"
#include "core/input.h"
#include "formats/formats.h"

#define AS_NPY_MAX_RANK AS_MAX_RANK

struct as_npy_shape {
    int rank;
    int64_t dims[AS_NPY_MAX_RANK];
};

/* Saturates at INT64_MAX. */
int64_t as_npy_shape_numel(const struct as_npy_shape *shape);

bool as_npy_recognise(const char *start, size_t length);

/* Reads an array of float16, float32 or float64, in either byte order and in C or Fortran order,
 * and converts it to float32 in C order. The caller frees *values, even after a failure. */
bool as_npy_read(struct as_input *input, int64_t max_elements, struct as_npy_shape *shape,
                 float **values, struct as_error *err);

/* Writes little-endian float32 in C order. */
bool as_npy_write(struct as_file *file, const struct as_npy_shape *shape, const float *values,
                  struct as_error *err);

#endif
