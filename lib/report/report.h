/* as-report: compares the sharding plans, training runs, gradient compressions and graph
 * placements in a stream of records, or explains each plan and placement by itself.
 *
 *     struct as_report_options options = {.input = "run.jsonl", .format = AS_REPORT_TABLE};
 *     int64_t failures = 0;
 *     bool ok = as_report(&options, stdout, observer, &failures, err);
 *
 * A comparison reads the whole stream, groups what is comparable, and then renders one format.
 *
 *     report.c                 chooses the format and writes the output
 *     results.h                reads the stream, and hands each record to its folder
 *     fields.h                 reads a record's optional fields
 *     table.c, csv.c, html.c   the output formats (formats.h)
 *     explain.c                --explain
 *     sharding/                sharding plans, and the learning curves of as-train
 *     train/                   training runs of as-run
 *     compress/                gradient compression, in training runs and from as-reduce
 *     graph/                   operator graphs and their placements
 *     render/                  tables, charts, number formats and escaping, which all of these use
 */
#ifndef AS_REPORT_REPORT_H
#define AS_REPORT_REPORT_H

#include "core/observer.h"
#include "core/strbuf.h"

enum as_report_format {
    AS_REPORT_TABLE,
    AS_REPORT_CSV,
    AS_REPORT_HTML,
    AS_REPORT_STEPTIME_MEMORIES
};
extern const char *const as_report_format_names[];

struct as_report_options {
    const char *input;
    const char *path;       /* a file to write instead of `out`, or NULL */
    int format;             /* if negative, the path's extension decides, and else it is a table */
    const char *baseline;   /* the label that speed-ups are relative to, or NULL */
    bool explain;           /* explain each record instead of comparing them */
    const char *cost_model; /* the cost model for the explanation, or NULL */
};

/* Writes the report. *failures counts the records that hold an error or cannot be read. */
bool as_report(const struct as_report_options *options, FILE *out,
               const struct as_observer *observer, int64_t *failures, struct as_error *err);

/* Appends a breakdown of each record's step time and memory. */
bool as_explain(const struct as_report_options *options, const struct as_observer *observer,
                struct as_strbuf *out, int64_t *failures, struct as_error *err);

#endif
