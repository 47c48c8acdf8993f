/* Buffered input, with gzip and UTF-16 decoding. */
#include "core/input.h"

#include "core/alloc.h"
#include "core/number.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { CHUNK_BYTES = 1 << 16 };

/* Bytes pass from the file through gzip and UTF-16 decoders, where needed, into the window. A
 * decoder is switched on when the window starts with its magic bytes, and takes over its contents.
 */
struct as_input_state {
    int fd;
    int64_t file_size, file_read, delivered; /* file_size is 0 unless the file is regular */
    bool ended, is_text;
    char *window;
    size_t capacity;

    char *compressed; /* gzip's input, or NULL */
    z_stream gzip;
    bool inside_member;

    char *wide; /* iconv's input, or NULL */
    size_t wide_start, wide_end;
    iconv_t utf16;
};

/* The three readers return a byte count: 0 at the end of the input, and -1 after a failure. */
static ssize_t read_file(struct as_input_state *s, char *to, size_t size, struct as_error *err)
{
    ssize_t got;
    do
        got = read(s->fd, to, size);
    while (got < 0 && errno == EINTR);
    if (got < 0)
        as_error_set_errno(err, "cannot read");
    else
        s->file_read += got;
    return got;
}

static ssize_t read_decompressed(struct as_input_state *s, char *to, size_t size,
                                 struct as_error *err)
{
    if (!s->compressed)
        return read_file(s, to, size, err);
    s->gzip.next_out = (Bytef *)to;
    s->gzip.avail_out = (uInt)size;
    for (;;) {
        if (s->inside_member) {
            int status = inflate(&s->gzip, Z_NO_FLUSH);
            if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
                as_error_set(err, AS_BAD_INPUT, "the gzip data is damaged (%s)",
                             s->gzip.msg ? s->gzip.msg : zError(status));
                return -1;
            }
            s->inside_member = status != Z_STREAM_END;
            if (s->gzip.avail_out < size)
                return (ssize_t)(size - s->gzip.avail_out);
        }
        if (s->gzip.avail_in == 0) {
            ssize_t got = read_file(s, s->compressed, CHUNK_BYTES, err);
            if (got == 0 && s->inside_member) {
                as_error_set(err, AS_BAD_INPUT, "the gzip data ends early; the file is cut short");
                return -1;
            }
            if (got <= 0)
                return got;
            s->gzip.next_in = (Bytef *)s->compressed;
            s->gzip.avail_in = (uInt)got;
        }
        if (!s->inside_member) /* gzip files may be concatenated */
            s->inside_member = inflateReset(&s->gzip) == Z_OK;
    }
}

static ssize_t read_decoded(struct as_input_state *s, char *to, size_t size, struct as_error *err)
{
    if (!s->wide)
        return read_decompressed(s, to, size, err);
    for (;;) {
        char *from = s->wide + s->wide_start, *out = to;
        size_t left = s->wide_end - s->wide_start;
        bool broken = iconv(s->utf16, &from, &left, &out, &size) == (size_t)-1 && errno == EILSEQ;
        s->wide_start = s->wide_end - left;
        if (out > to)
            return out - to;

        ssize_t got = 0;
        if (!broken) {
            memmove(s->wide, from, left); /* part of a character */
            got = read_decompressed(s, s->wide + left, CHUNK_BYTES - left, err);
        }
        if (got == 0 && left > 0) {
            as_error_set(err, AS_BAD_INPUT, "the UTF-16 text is damaged; save the file as UTF-8");
            return -1;
        }
        if (got <= 0)
            return got;
        s->wide_start = 0;
        s->wide_end = left + (size_t)got;
    }
}

bool as_input_fill(struct as_input *input, size_t wanted, struct as_error *err)
{
    struct as_input_state *s = input->state;
    size_t have = as_input_available(input);
    if (have >= wanted || s->ended)
        return true;
    if (input->next != s->window)
        memmove(s->window, input->next, have);
    char *window = as_grow(s->window, &s->capacity, wanted + CHUNK_BYTES, 1, err);
    if (window)
        s->window = window;

    ssize_t got = window ? 1 : -1;
    while (have < wanted && got > 0 &&
           (got = read_decoded(s, window + have, CHUNK_BYTES, err)) > 0) {
        have += (size_t)got;
        s->delivered += got;
    }
    s->ended = got == 0;
    input->next = s->window;
    input->end = s->window + have;
    return got >= 0 || as_fail_at(err, "%s", input->name);
}

/* Hands the window's bytes to a new decoder, as its first input. */
static char *take_window(struct as_input *input, size_t *length, struct as_error *err)
{
    *length = as_input_available(input);
    char *bytes = as_alloc(AS_MAX(*length, CHUNK_BYTES), 1, err);
    if (!bytes)
        return NULL;
    memcpy(bytes, input->next, *length);
    input->end = input->next;
    input->state->delivered = 0;
    input->state->ended = false;
    return bytes;
}

static bool starts_with(const struct as_input *input, const char *magic)
{
    size_t length = strlen(magic);
    return as_input_available(input) >= length && memcmp(input->next, magic, length) == 0;
}

static bool open_and_detect_gzip(struct as_input *input, const char *path, struct as_error *err)
{
    struct as_input_state *s = input->state;
    struct stat status;
    s->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                   : open(path, O_RDONLY | O_CLOEXEC);
    if (s->fd < 0 || fstat(s->fd, &status) != 0)
        return as_fail_errno(err, "%s", input->name);
    if (S_ISDIR(status.st_mode))
        return as_fail(err, AS_BAD_INPUT, "%s is a folder, not a file", input->name);
    if (S_ISREG(status.st_mode) && lseek(s->fd, 0, SEEK_CUR) == 0)
        s->file_size = status.st_size;

    input->next = input->end = s->window = as_grow(NULL, &s->capacity, CHUNK_BYTES, 1, err);
    if (!s->window || !as_input_fill(input, 2, err))
        return false;
    if (!starts_with(input, "\x1f\x8b"))
        return true;

    size_t length;
    if (!(s->compressed = take_window(input, &length, err)))
        return false;
    s->gzip = (z_stream){.next_in = (Bytef *)s->compressed, .avail_in = (uInt)length};
    return inflateInit2(&s->gzip, 16 + MAX_WBITS) == Z_OK ||
           as_fail(err, AS_TOO_LARGE, "%s: out of memory for gzip", input->name);
}

bool as_input_open(struct as_input *input, const char *path, struct as_error *err)
{
    *input = (struct as_input){.name = strcmp(path, "-") == 0 ? "<stdin>" : path};
    if (AS_NEW(input->state, 1, err) && open_and_detect_gzip(input, path, err))
        return true;
    as_input_close(input);
    return false;
}

void as_input_close(struct as_input *input)
{
    struct as_input_state *s = input->state;
    if (!s)
        return;
    if (s->compressed)
        inflateEnd(&s->gzip);
    if (s->wide)
        iconv_close(s->utf16);
    if (s->fd >= 0)
        close(s->fd);
    free(s->compressed);
    free(s->wide);
    free(s->window);
    free(s);
    input->state = NULL;
}

bool as_input_read(struct as_input *input, void *bytes, size_t size, struct as_error *err)
{
    if (!as_input_fill(input, size, err))
        return false;
    if (as_input_available(input) < size)
        return as_fail(err, AS_BAD_INPUT, "%s: the file is cut short", input->name);
    memcpy(bytes, input->next, size);
    input->next += size;
    return true;
}

bool as_input_expect_text(struct as_input *input, struct as_error *err)
{
    struct as_input_state *s = input->state;
    if (s->is_text)
        return true;
    s->is_text = true;
    if (!as_input_fill(input, 3, err))
        return false;
    if (starts_with(input, "\xef\xbb\xbf"))
        input->next += 3;
    if (!starts_with(input, "\xff\xfe") && !starts_with(input, "\xfe\xff"))
        return true;

    s->utf16 = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)s->utf16 == -1)
        return as_fail(err, AS_BAD_INPUT, "%s is UTF-16 text; save it as UTF-8", input->name);
    if (!(s->wide = take_window(input, &s->wide_end, err)))
        iconv_close(s->utf16);
    return s->wide != NULL;
}

bool as_input_read_all(struct as_input *input, size_t limit, struct as_strbuf *text,
                       struct as_error *err)
{
    while (as_input_fill(input, 1, err)) {
        if (as_input_available(input) == 0)
            return as_strbuf_ok(text, err);
        if (text->length + as_input_available(input) > limit)
            return as_fail(err, AS_TOO_LARGE, "%s is larger than the limit of %s", input->name,
                           as_bytes((double)limit).text);
        as_strbuf_add(text, input->next, as_input_available(input));
        if (!as_strbuf_ok(text, err))
            return as_fail_at(err, "%s", input->name);
        input->next = input->end;
    }
    return false;
}

bool as_input_read_text(const char *path, size_t limit, struct as_strbuf *text,
                        struct as_error *err)
{
    struct as_input input;
    const bool ok = as_input_open(&input, path, err) && as_input_expect_text(&input, err) &&
                    as_input_read_all(&input, limit, text, err);
    as_input_close(&input);
    return ok;
}

int64_t as_input_position(const struct as_input *input)
{
    return input->state->delivered - (int64_t)as_input_available(input);
}

double as_input_fraction(const struct as_input *input)
{
    const struct as_input_state *s = input->state;
    return s->file_read <= s->file_size ? (double)s->file_read / (double)(s->file_size + 1) : 0;
}

int as_input_seekable(const struct as_input *input)
{
    const struct as_input_state *s = input->state;
    return s->file_size > 0 && !s->compressed && !s->wide ? s->fd : -1;
}
