/* Putting a user's names, and figures, safely into a terminal, a CSV or a page. */
#ifndef AS_REPORT_MARKUP_H
#define AS_REPORT_MARKUP_H

#include "core/number.h"
#include "core/text.h"

/* Both give a dash for NaN. The first has about three digits, and suits times and rates. The second
 * has about five, and suits a loss or a metric, which moves little or else runs away. */
struct as_numeral as_figure(double value);
struct as_numeral as_fine_figure(double value);
/* Three digits however small it is, as suits a relative volume or error. */
struct as_numeral as_share(double value);
/* A dash for a negative one. */
struct as_numeral as_whole(int64_t value);

/* With ? for the control characters that are not `allowed`, which could move the cursor, and for
 * bytes that are not UTF-8. Pages and CSV allow only tabs and line ends. */
void as_add_tamed(struct as_text *out, const char *text, const char *allowed);
/* Tames the words and takes them away. If there are any, `end` follows. */
void as_add_lines(struct as_text *out, struct as_text *words, const char *end);

void as_add_escaped(struct as_text *out, const char *text);
/* Escapes the words and takes them away. With none, there is no element. */
void as_add_element(struct as_text *out, const char *tag, struct as_text *words);

/* Each cell ends with a comma, and the line's end takes the place of the last. NaN is empty. */
void as_csv_text(struct as_text *out, const char *text);
void as_csv_figure(struct as_text *out, double value);
void as_csv_whole(struct as_text *out, double value);
void as_csv_end_line(struct as_text *out);

#endif
