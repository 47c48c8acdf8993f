/* Files written by torch.save, in the zip or the legacy container. Opening finds where each storage
 * lies, and elements are then read in place, so a file of any size takes little memory. */
#ifndef AS_FORMATS_TORCH_FILE_H
#define AS_FORMATS_TORCH_FILE_H

#include "core/file.h"
#include "core/input.h"
#include "core/observer.h"
#include "formats/safetensors.h"
#include "formats/pickle.h"

struct as_torch_file {
    const struct as_value *root; /* what was saved */
    struct as_pickle pickle;
    int fd; /* the input's, or the scratch copy's */
    int64_t size;
    struct as_file scratch;
};

struct as_torch_options {
    /* A gzipped file or a pipe is first unpacked into a nameless file here; NULL means $TMPDIR. */
    const char *scratch_folder;
    bool verify; /* read a whole zip once, for its checksums */
    const struct as_observer *observer;
};

/* Whether a file that starts with these bytes is in either container. */
bool as_torch_recognise(const char *start, size_t length);

/* `input` must be unread, and stay open for as long as the file. Close after a failure too. */
bool as_torch_open(struct as_torch_file *file, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err);
void as_torch_close(struct as_torch_file *file);

/* Elements [first, first + count) of an int32 or int64 tensor of rank 1, or of one row of rank 2.
 */
bool as_torch_read_ints(const struct as_torch_file *file, const struct as_torch_view *view, int64_t row,
                        int64_t first, int64_t count, int64_t *out, struct as_error *err);

/* A whole float32 tensor of `count` elements. It sets all of *tensor but the name, and the caller
 * frees the data, after a failure too. */
bool as_torch_read_floats(const struct as_torch_file *file, const struct as_torch_view *view,
                          size_t count, struct as_tensor *tensor, struct as_error *err);

#endif
