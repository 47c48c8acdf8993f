/* A file or standard input ("-"), read forwards through a window of bytes. Gzip is recognised by
 * content and undone. A read waits for no more than the next piece, so pipelines answer at once. */
#ifndef AS_CORE_INPUT_H
#define AS_CORE_INPUT_H

#include "core/strbuf.h"

struct as_input {
    const char *name; /* for messages: the path, or <stdin> */
    const char *next; /* the unread bytes; a reader advances this itself */
    const char *end;
    struct as_input_state *state;
};

/* `path` must outlive the input. Closing a zeroed or failed input is fine. */
bool as_input_open(struct as_input *input, const char *path, struct as_error *err);
void as_input_close(struct as_input *input);

static inline size_t as_input_available(const struct as_input *input)
{
    return (size_t)(input->end - input->next);
}

/* Reads until the window holds `wanted` bytes or the input ends. Unread bytes stay, but may move.
 */
bool as_input_fill(struct as_input *input, size_t wanted, struct as_error *err);

/* Exactly `size` bytes; running short is an error. */
bool as_input_read(struct as_input *input, void *bytes, size_t size, struct as_error *err);

/* Declares the input to be text: drops a byte-order mark, and turns UTF-16 into UTF-8. */
bool as_input_expect_text(struct as_input *input, struct as_error *err);

/* Appends all that is left, up to `limit` bytes. */
bool as_input_read_all(struct as_input *input, size_t limit, struct as_strbuf *text,
                    struct as_error *err);

/* The same for a whole text file. */
bool as_input_read_text(const char *path, size_t limit, struct as_strbuf *text, struct as_error *err);

/* How many bytes readers have taken, after decompression. */
int64_t as_input_position(const struct as_input *input);

/* How much of the file has been read, below 1; 0 for a pipe. */
double as_input_fraction(const struct as_input *input);

/* The descriptor, if positions in the input are positions in a regular file; else -1. */
int as_input_seekable(const struct as_input *input);

#endif
