/* as-report: compares the algorithms, placements and training runs in a stream of records. */
#ifndef AS_REPORT_REPORT_H
#define AS_REPORT_REPORT_H

#include "core/observer.h"
#include "core/text.h"

enum as_report_format {
    AS_REPORT_TABLE,
    AS_REPORT_CSV,
    AS_REPORT_HTML,
    AS_REPORT_STEPTIME_MEMORIES
};
extern const char *const as_report_format_names[];

struct as_report_options {
    const char *input;
    const char *path;       /* to write in place of `out`; or NULL */
    int format;             /* negative: by the path's ending, or else a table */
    const char *baseline;   /* a label; or NULL */
    bool explain;           /* each record by itself, in place of the comparison */
    const char *cost_model; /* for the explanation; or NULL */
};

/* Counts the records that hold an error or cannot be read. */
bool as_report(const struct as_report_options *options, FILE *out,
               const struct as_observer *observer, int64_t *failures, struct as_error *err);

/* Appends, for each record, where its step goes and what fills its memory. */
bool as_explain(const struct as_report_options *options, const struct as_observer *observer,
                struct as_text *out, int64_t *failures, struct as_error *err);

#endif
