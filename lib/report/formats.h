/* The report's output formats. Each appends a whole report on results that have been compared. */
#ifndef AS_REPORT_FORMATS_H
#define AS_REPORT_FORMATS_H

#include "report/results.h"

/* Plain text for the terminal. */
void as_render_table(const struct as_results *results, struct as_strbuf *out);

/* A CSV file holds one table, so this warns of the kinds of records that it leaves out. */
void as_render_csv(const struct as_results *results, const struct as_observer *observer,
                   struct as_strbuf *out);

void as_render_html(const struct as_results *results, struct as_strbuf *out);

#endif
