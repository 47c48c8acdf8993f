/* Reads NumPy's .npy files of numbers, and writes those of float32. */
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

/* Reads an array a part at a time, so that it may have any size. Messages start with `name`. */
struct as_npy_reader {
    const char *name;
    /* The bytes come from this function or, if it is NULL, from a file in place. */
    bool (*read)(void *source, void *bytes, size_t size, struct as_error *err);
    void *source;
    int fd;
    int64_t position, end;

    /* From the header */
    struct as_npy_shape shape;
    char type[24]; /* such as <i4 */
    bool is_fortran;
};

/* Reads the header. With `may_skip`, the array is read in place if the input allows that. */
bool as_npy_open(struct as_npy_reader *reader, struct as_input *input, bool may_skip,
                 struct as_error *err);

/* The parts of as_npy_open, for an array inside another file. */
void as_npy_read_in_place(struct as_npy_reader *reader, int fd, int64_t position, int64_t size);
bool as_npy_read_header(struct as_npy_reader *reader, struct as_error *err);

/* Whether the elements are integers, of any size, sign and byte order. The next two need that. */
bool as_npy_has_ints(const struct as_npy_reader *reader);
/* Reads the next elements, in the file's order. A uint64 keeps its bits. */
bool as_npy_read_ints(struct as_npy_reader *reader, int64_t count, int64_t *out,
                      struct as_error *err);
/* Passes over the next elements if the array is read in place. Otherwise it returns false. */
bool as_npy_skip(struct as_npy_reader *reader, int64_t count);

/* Reads a whole array of float16, float32 or float64, in either byte order and in C or Fortran
 * order, and converts it to float32 in C order. The caller frees *values, even after a failure. */
bool as_npy_read(struct as_input *input, int64_t max_elements, struct as_npy_shape *shape,
                 float **values, struct as_error *err);

/* Writes little-endian float32 in C order. */
bool as_npy_write(struct as_file *file, const struct as_npy_shape *shape, const float *values,
                  struct as_error *err);

#endif
