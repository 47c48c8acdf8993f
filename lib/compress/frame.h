/* A message as a file holds it: with its tensor's name and shape before it, and a checksum behind.
 * A file is frames end to end. */
#ifndef AS_COMPRESS_FRAME_H
#define AS_COMPRESS_FRAME_H

#include "formats/npy.h"
#include "compress/reducer.h"

#define AS_FRAME_MAX_NAME_BYTES 1023

struct as_named_shape {
    char name[AS_FRAME_MAX_NAME_BYTES + 1]; /* empty for the one tensor of a .npy file */
    struct as_npy_shape shape;
    bool has_next; /* another tensor follows it, so a file that ends here is cut short */
};

/* Appends a frame. */
void as_frame_write(const struct as_named_shape *tensor, const struct as_text *message,
                      struct as_text *out);

/* Fails unless a frame could start so. Two bytes are enough to tell. */
bool as_frame_check_magic(const char *bytes, size_t length, struct as_error *err);

/* Takes the next frame off `file`, and points `message` into it. */
bool as_frame_read(struct as_byte_view *file, struct as_named_shape *tensor,
                        struct as_byte_view *message, struct as_error *err);

#endif
