/* A growable string buffer. A zeroed one is empty. An allocation failure is recorded rather than
 * returned, so a writer can append freely and call as_strbuf_ok once at the end. */
#ifndef AS_CORE_STRBUF_H
#define AS_CORE_STRBUF_H

#include "core/error.h"

#include <stdio.h>

struct as_strbuf {
    char *data; /* NUL-terminated, or NULL while nothing was added */
    size_t length, capacity;
    bool failed;
};

void as_strbuf_add(struct as_strbuf *buf, const char *bytes, size_t length);
void as_strbuf_puts(struct as_strbuf *buf, const char *string);
void as_strbuf_putc(struct as_strbuf *buf, char c);
void as_strbuf_printf(struct as_strbuf *buf, const char *format, ...) AS_PRINTF(2);
void as_strbuf_truncate(struct as_strbuf *buf, size_t length);
void as_strbuf_free(struct as_strbuf *buf);

const char *as_strbuf_cstr(const struct as_strbuf *buf); /* never NULL */
bool as_strbuf_ok(const struct as_strbuf *buf, struct as_error *err);

/* Writes the text and flushes it. A closed pipe fails with AS_CLOSED. */
bool as_strbuf_write(const struct as_strbuf *buf, FILE *out, struct as_error *err);

#endif
