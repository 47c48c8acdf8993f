/* Writes CSV cell by cell. Each cell ends with a comma, and as_csv_end_line replaces the last comma
 * with a newline. NaN and an unknown boolean are empty cells. */
#ifndef AS_REPORT_RENDER_CSV_CELLS_H
#define AS_REPORT_RENDER_CSV_CELLS_H

#include "core/strbuf.h"

void as_csv_text(struct as_strbuf *out, const char *text);
void as_csv_flush_text(struct as_strbuf *out, struct as_strbuf *text); /* also frees `text` */
void as_csv_bool(struct as_strbuf *out, bool is_known, bool value);
void as_csv_real(struct as_strbuf *out, double value);
void as_csv_integer(struct as_strbuf *out, double value);
void as_csv_end_line(struct as_strbuf *out);

#endif
