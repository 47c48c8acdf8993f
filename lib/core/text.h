/* A growing string. A zeroed one is empty. Running out of memory is remembered, not returned, so
 * that a writer appends freely and asks as_text_ok once. */
#ifndef AS_CORE_TEXT_H
#define AS_CORE_TEXT_H

#include "core/error.h"

#include <stdio.h>

struct as_text {
    char *data; /* NUL-terminated, or NULL while nothing was added */
    size_t length, capacity;
    bool failed;
};

void as_text_add(struct as_text *text, const char *bytes, size_t length);
void as_text_puts(struct as_text *text, const char *string);
void as_text_putc(struct as_text *text, char c);
void as_text_printf(struct as_text *text, const char *format, ...) AS_PRINTF(2);
void as_text_cut(struct as_text *text, size_t length);
void as_text_free(struct as_text *text);

const char *as_text_string(const struct as_text *text); /* never NULL */
bool as_text_ok(const struct as_text *text, struct as_error *err);

/* Writes the text and flushes it. A closed pipe fails with AS_CLOSED. */
bool as_text_write(const struct as_text *text, FILE *out, struct as_error *err);

/* The length of the valid UTF-8 character that starts `bytes`, or 0 if none does. */
size_t as_utf8_char(const char *bytes, size_t length);
bool as_utf8_valid(const char *string);

/* The length of a string's first character, or 0 if it is not fit to be shown: a control character,
 * which a terminal would obey, or a stray byte, as where a long name was cut. */
size_t as_utf8_printable(const char *string);

#endif
