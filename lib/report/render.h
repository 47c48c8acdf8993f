/* The three forms of a report, and the parts that the two for people share. */
#ifndef AS_REPORT_RENDER_H
#define AS_REPORT_RENDER_H

#include "report/render/figures.h"
#include "report/render/markup.h"
#include "report/render/sheet.h"
#include "report/sharding/summary.h"

void as_render_table(const struct as_summary *summary, struct as_text *out);
void as_render_csv(const struct as_summary *summary, struct as_text *out);
void as_render_html(const struct as_summary *summary, struct as_text *out);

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
enum as_csv_table as_csv_table_for(const struct as_summary *summary);

void as_render_curve(const struct as_curve *curve, struct as_sheet sheet);

/* A section's title, tables and notes; and the tables alone. */
void as_render_section(const struct as_section *section, struct as_sheet sheet);
void as_render_section_tables(const struct as_section *section, struct as_sheet sheet);

/* For the page: each task's devices as bars, and the style that distributed steps need. */
void as_render_bars(const struct as_section *section, struct as_text *out);
extern const char as_steps_style[];

/* Each appends plain text, in which a user's names still need escaping. Notes are whole lines. */
void as_fabric_wording(const struct as_fabric *fabric, int ranks, struct as_text *out);
void as_summary_notes(const struct as_summary *summary, struct as_text *out);

#define AS_SHARED_CORES_NOTE "The ranks shared cores, so their times include waiting for one.\n"

#endif
