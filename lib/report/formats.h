/* The three forms of a report, and the parts that the two for people share. */
#ifndef AS_REPORT_FORMATS_H
#define AS_REPORT_FORMATS_H

#include "report/render/numbers.h"
#include "report/render/escape.h"
#include "report/render/document.h"
#include "report/sharding/summary.h"

void as_render_table(const struct as_plan_summary *summary, struct as_text *out);
void as_render_csv(const struct as_plan_summary *summary, struct as_text *out);
void as_render_html(const struct as_plan_summary *summary, struct as_text *out);

/* The page's part on training runs, and the style that it needs. */
void as_render_runs_html(const struct as_run_list *runs, struct as_text *out);
extern const char as_runs_style[];

/* A CSV holds one table: the first of these that the records give rows for. */
enum as_csv_table {
    AS_CSV_PLANS,
    AS_CSV_CURVES,
    AS_CSV_RUNS,
    AS_CSV_MEMORY,
    AS_CSV_REDUCTIONS,
    AS_CSV_GRAPHS
};
enum as_csv_table as_csv_table_for(const struct as_plan_summary *summary);

void as_render_curve(const struct as_curve *curve, struct as_document sheet);

/* A section's title, tables and notes; and the tables alone. */
void as_render_plan_section(const struct as_summary_section *section, struct as_document sheet);
void as_render_plan_tables(const struct as_summary_section *section, struct as_document sheet);

/* For the page: each task's devices as bars, and the style that distributed steps need. */
void as_render_latency_charts(const struct as_summary_section *section, struct as_text *out);
extern const char as_steps_style[];

/* Each appends plain text, in which a user's names still need escaping. Notes are whole lines. */
void as_describe_job_layout(const struct as_job_layout *fabric, int ranks, struct as_text *out);
void as_results_notes(const struct as_plan_summary *summary, struct as_text *out);

#define AS_SHARED_CORES_NOTE "The ranks shared cores, so their times include waiting for one.\n"

#endif
