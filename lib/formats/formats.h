/* Readers and writers of other programs' file formats. None needs Python or executes its input.
 *
 *     csv            delimited text, with csv_delimiter (detection) and csv_cells (values)
 *     safetensors    the format of our traces, models and checkpoints
 *     torch_file     the containers of torch.save, which hold a pickle
 *     pickle         Python's pickle, as plain data
 *     npy, npz       NumPy arrays, and archives of them
 *     zip            what torch_file and npz share
 *     to_float       elements of any floating-point dtype, as float
 *     tensorboard    event files, encoded by protobuf
 *     chrome_trace   timelines for chrome://tracing and Perfetto
 *
 * Include the header of the format that you need. Each binary reader has a `recognise` function
 * that tests a file's first bytes, so callers choose a reader by content and not by file name:
 *
 *     if (as_safetensors_recognise(start, length)) {
 *         struct as_safetensors *file = as_safetensors_open(path, kind, version, err);
 *         const struct as_tensor *weight = as_safetensors_get(file, "weight", AS_F32, 2, err);
 *         as_safetensors_close(file);
 *     }
 *
 * This header declares the tensor type that the binary formats share. */
#ifndef AS_FORMATS_FORMATS_H
#define AS_FORMATS_FORMATS_H

#include "core/error.h"

#define AS_MAX_RANK 8

enum as_tensor_dtype {
    AS_U32,
    AS_I32,
    AS_U64,
    AS_I64,
    AS_F16,
    AS_F32,
    AS_F64,
    AS_BFLOAT16,
    AS_UNKNOWN_DTYPE
};

struct as_tensor {
    const char *name;
    enum as_tensor_dtype dtype;
    int rank;
    int64_t shape[AS_MAX_RANK];
    const void *data;      /* little-endian and row-major; readers align it to the dtype */
    bool is_copy;          /* the data was copied to align it, and so is not mapped */
    const char *checksums; /* for as_safetensors_verify; NULL if the file has none */
};

size_t as_tensor_dtype_bytes(enum as_tensor_dtype dtype);
int64_t as_tensor_numel(const struct as_tensor *tensor);
/* Fails if an F32 or F64 tensor holds a NaN or an infinity. */
bool as_tensor_check_finite(const struct as_tensor *tensor, struct as_error *err);

#endif
