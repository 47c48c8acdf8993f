/* The file format of as-reduce --encoded: a sequence of frames, each with a tensor's name and
 * shape, its message and a checksum. */
#ifndef AS_COMPRESS_FRAME_H
#define AS_COMPRESS_FRAME_H

#include "compress/reducer.h"
#include "formats/npy.h"

#define AS_FRAME_MAX_NAME_BYTES 1023

struct as_named_shape {
    char name[AS_FRAME_MAX_NAME_BYTES + 1]; /* empty for the one tensor of a .npy file */
    struct as_npy_shape shape;
    bool has_next; /* another frame follows, so a file that ends here is truncated */
};

/* Appends a frame. */
void as_frame_write(const struct as_named_shape *tensor, const struct as_strbuf *message,
                    struct as_strbuf *out);

/* Fails unless the bytes start with the two magic bytes of a frame. */
bool as_frame_check_magic(const char *bytes, size_t length, struct as_error *err);

/* Consumes the next frame of `file`. `message` then points into the same bytes. */
bool as_frame_read(struct as_byte_view *file, struct as_named_shape *tensor,
                   struct as_byte_view *message, struct as_error *err);

#endif
