/* Splits a stream into the texts of its records, which may be one per line, pretty-printed, or
 * wrapped in arrays. It buffers one record at a time, and resynchronizes after a malformed one. */
#ifndef AS_CORE_FRAMER_H
#define AS_CORE_FRAMER_H

#include "core/input.h"

#define AS_MAX_RECORD_BYTES (256 * AS_MIB)
#define AS_MAX_NESTING 100

/* Zero it, and set `input`. */
struct as_framer {
    struct as_input *input;
    int64_t newlines, indent; /* lines consumed, and the current line's indentation */
    int64_t array_line;       /* where the wrapping array opened; 0 outside one */
};

struct as_frame {
    const char *text; /* valid until the next call */
    size_t length;
    int64_t line;       /* where it starts, from 1 */
    const char *broken; /* why this is not a complete object, or NULL */
};

/* Fails only if the input cannot be read, is binary, or has a malformed record that never ends. */
enum as_next as_framer_next(struct as_framer *framer, struct as_frame *frame, struct as_error *err);

#endif
