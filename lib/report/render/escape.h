/* Makes names from the records safe to print in a terminal or an HTML page.
 *
 * Sanitizing replaces control characters, which could move the cursor, and bytes that are not
 * UTF-8 with "?". The control characters in `allowed` are kept. */
#ifndef AS_REPORT_RENDER_ESCAPE_H
#define AS_REPORT_RENDER_ESCAPE_H

#include "core/strbuf.h"

/* The control characters that HTML and CSV keep. */
#define AS_KEPT_WHITE_SPACE "\t\r\n"

/* Appends the first character of `text`, sanitized, and returns the rest of it. */
const char *as_put_sanitized_char(struct as_strbuf *out, const char *text, const char *allowed);
void as_put_sanitized(struct as_strbuf *out, const char *text, const char *allowed);
/* Appends the sanitized lines of `text`, and `end` if there are any. Frees `text`. */
void as_flush_sanitized(struct as_strbuf *out, struct as_strbuf *text, const char *end);

/* The length of the longest prefix, of at most `max` bytes, that does not split a character. */
size_t as_utf8_prefix_length(const char *text, size_t max);

void as_html_escape(struct as_strbuf *out, const char *text);
/* Appends <tag>text</tag> with the text escaped, or nothing if it is empty. Frees `text`. */
void as_html_element(struct as_strbuf *out, const char *tag, struct as_strbuf *text);

#endif
