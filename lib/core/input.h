/* Reads a file or standard input ("-") forwards through a window of bytes. Gzip is detected by
 * content and decompressed. A read blocks only until the bytes that it needs have arrived, so a
 * pipeline stage can answer each record at once. */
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

/* Reads until the window holds `wanted` bytes or the input ends. Unread bytes may move. */
bool as_input_fill(struct as_input *input, size_t wanted, struct as_error *err);

/* Reads exactly `size` bytes. An early end of the input is an error. */
bool as_input_read(struct as_input *input, void *bytes, size_t size, struct as_error *err);

/* Declares the input to be text: drops a byte-order mark, and turns UTF-16 into UTF-8. */
bool as_input_expect_text(struct as_input *input, struct as_error *err);

/* Appends the rest of the input. Fails if the text would exceed `limit` bytes. */
bool as_input_read_all(struct as_input *input, size_t limit, struct as_strbuf *text,
                       struct as_error *err);

/* Opens a text file and appends all of it, with the same limit. */
bool as_input_read_text(const char *path, size_t limit, struct as_strbuf *text,
                        struct as_error *err);

/* The number of bytes consumed so far, after decompression. */
int64_t as_input_position(const struct as_input *input);

/* The fraction of the file read so far, always below 1. It is 0 for a pipe. */
double as_input_fraction(const struct as_input *input);

/* The descriptor, if positions in the input are positions in a regular file; else -1. */
int as_input_seekable(const struct as_input *input);

#endif
