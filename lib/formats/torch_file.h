/* Reads files written by torch.save, in the zip or the legacy container. Opening a file only
 * locates each storage, and elements are then read in place, so a file of any size takes little
 * memory. */
#ifndef AS_FORMATS_TORCH_FILE_H
#define AS_FORMATS_TORCH_FILE_H

#include "core/file.h"
#include "core/input.h"
#include "core/observer.h"
#include "formats/formats.h"
#include "formats/pickle.h"

struct as_torch_file {
    const struct as_pickle_value *root; /* the object that was saved */
    struct as_pickle pickle;
    int fd; /* the input's, or the scratch copy's */
    int64_t size;
    bool lacks_crcs; /* torch.serialization.set_crc32_options turned them off */
    struct as_file scratch;
};

struct as_torch_options {
    /* Gzipped or piped input is unpacked into an unlinked file here. NULL means $TMPDIR. */
    const char *scratch_folder;
    bool verify; /* read the whole zip archive once to verify its checksums */
    const struct as_observer *observer;
};

/* Whether a file that starts with these bytes is in either container. */
bool as_torch_recognise(const char *start, size_t length);

/* `input` must be unread, and must stay open as long as the file. Close even after a failure. */
bool as_torch_open(struct as_torch_file *file, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err);
void as_torch_close(struct as_torch_file *file);

/* Reads elements [first, first + count) of a vector of integers, or of one row of a matrix. */
bool as_torch_read_ints(const struct as_torch_file *file, const struct as_torch_view *view,
                        int64_t row, int64_t first, int64_t count, int64_t *out,
                        struct as_error *err);

/* Reads a contiguous float32 tensor of `count` elements. It sets every field of *tensor but the
 * name. The caller frees the data, even after a failure. */
bool as_torch_read_floats(const struct as_torch_file *file, const struct as_torch_view *view,
                          size_t count, struct as_tensor *tensor, struct as_error *err);

#endif
