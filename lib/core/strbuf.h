/* A growing string. A zeroed one is empty. Running out of memory is remembered, not returned, so
 * that a writer appends freely and asks as_strbuf_ok once. */
#ifndef AS_CORE_STRBUF_H
#define AS_CORE_STRBUF_H

#include "core/error.h"

#include <stdio.h>

struct as_strbuf {
    char *data; /* NUL-terminated, or NULL while nothing was added */
    size_t length, capacity;
    bool failed;
};

void as_strbuf_add(struct as_strbuf *text, const char *bytes, size_t length);
void as_strbuf_puts(struct as_strbuf *text, const char *string);
void as_strbuf_putc(struct as_strbuf *text, char c);
void as_strbuf_printf(struct as_strbuf *text, const char *format, ...) AS_PRINTF(2);
void as_strbuf_truncate(struct as_strbuf *text, size_t length);
void as_strbuf_free(struct as_strbuf *text);

const char *as_strbuf_cstr(const struct as_strbuf *text); /* never NULL */
bool as_strbuf_ok(const struct as_strbuf *text, struct as_error *err);

/* Writes the text and flushes it. A closed pipe fails with AS_CLOSED. */
bool as_strbuf_write(const struct as_strbuf *text, FILE *out, struct as_error *err);

/* The length of the valid UTF-8 character that starts `bytes`, or 0 if none does. */
size_t as_utf8_char(const char *bytes, size_t length);
bool as_utf8_valid(const char *string);

/* The length of a string's first character, or 0 if it is not fit to be shown: a control character,
 * which a terminal would obey, or a stray byte, as where a long name was cut. */
size_t as_utf8_printable(const char *string);

#endif
