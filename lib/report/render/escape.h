/* Putting a user's names safely into a terminal, a CSV or a page. */
#ifndef AS_REPORT_RENDER_ESCAPE_H
#define AS_REPORT_RENDER_ESCAPE_H

#include "core/text.h"

/* With ? for the control characters that are not `allowed`, which could move the cursor, and for
 * bytes that are not UTF-8. Pages and CSV allow only tabs and line ends. */
void as_put_sanitized(struct as_text *out, const char *text, const char *allowed);
/* Tames the words and takes them away. If there are any, `end` follows. */
void as_flush_sanitized(struct as_text *out, struct as_text *words, const char *end);

/* How many of its first bytes, up to `most`, are whole characters. */
size_t as_utf8_prefix_length(const char *text, size_t most);

void as_html_escape(struct as_text *out, const char *text);
/* Escapes the words and takes them away. With none, there is no element. */
void as_html_element(struct as_text *out, const char *tag, struct as_text *words);

/* Each cell ends with a comma, and the line's end takes the place of the last. NaN is empty. */
void as_csv_text(struct as_text *out, const char *text);
void as_csv_flush_text(struct as_text *out, struct as_text *words); /* takes them away */
void as_csv_bool(struct as_text *out, bool is_known, bool value);
void as_csv_real(struct as_text *out, double value);
void as_csv_integer(struct as_text *out, double value);
void as_csv_end_line(struct as_text *out);

#endif
