/* The three forms of a report, and the wording that the two for people share. */
#ifndef AS_REPORT_RENDER_H
#define AS_REPORT_RENDER_H

#include "report/grid.h"
#include "report/markup.h"
#include "report/summary.h"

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

/* Of a curve that has points. */
void as_plot_text(const struct as_curve *curve, struct as_text *out);
void as_plot_svg(const struct as_curve *curve, struct as_text *out);

/* Fills the grid with a section's tables in turn, from number 0 until it returns false. The caption
 * may be NULL. */
bool as_section_grid(const struct as_section *section, int number, const char **caption,
                     struct as_grid *grid);

/* Each appends plain text, in which a user's names still need escaping. Notes are whole lines. */
void as_fabric_wording(const struct as_fabric *fabric, int ranks, struct as_text *out);
void as_section_title(const struct as_section *section, struct as_text *out);
void as_section_source(const struct as_section *section, struct as_text *out);
void as_section_notes(const struct as_section *section, struct as_text *out);
void as_curve_title(const struct as_curve *curve, struct as_text *out);
void as_curve_notes(const struct as_curve *curve, struct as_text *out);
void as_summary_notes(const struct as_summary *summary, struct as_text *out);

#define AS_SHARED_CORES_NOTE "The ranks shared cores, so their times include waiting for one.\n"

#endif
