/* Cuts a stream into the texts of its records: one per line, pretty-printed over many, or wrapped
 * in arrays. It holds one record at a time, and finds its feet again after a broken one. */
#ifndef AS_CORE_FRAMER_H
#define AS_CORE_FRAMER_H

#include "core/input.h"

#define AS_MAX_RECORD_BYTES (256 * AS_MIB)
#define AS_MAX_NESTING 100

/* Zero it, and set `input`. */
struct as_framer {
    struct as_input *input;
    int64_t newlines, indent; /* lines passed, and white space at the start of this one */
    int64_t array_line;       /* where the wrapping array opened; 0 outside one */
};

struct as_frame {
    const char *text; /* valid until the next call */
    size_t length;
    int64_t line;       /* where it starts, from 1 */
    const char *broken; /* why this is no whole object; NULL if it looks like one */
};

/* Fails only when the input cannot be read, or a broken record goes on and on. */
enum as_next as_framer_next(struct as_framer *framer, struct as_frame *frame, struct as_error *err);

#endif
