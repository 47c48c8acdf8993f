/* The report on training runs, from as-run's records.
 *
 *     as_runs_add(&runs, record, err);    for each record
 *     as_runs_relabel(&runs, err);
 *     as_render_run_setup(run, doc);      then its tables and its outcome, for each run
 *
 *     records.h            reads and checks single records
 *     compression_log.h    sums the volume, time and codec records
 *     runs.h               assembles records into runs, across resumes
 *     stats.h              a run's means, final values and best values
 *     notes.c, tables.c    the text and tables of the terminal and the page
 *     html.c               the page's layout and its phase bars
 *     metric_chart.h       the page's curves
 *     csv.c                CSV
 */
#ifndef AS_REPORT_TRAIN_TRAIN_H
#define AS_REPORT_TRAIN_TRAIN_H

#include "report/render/document.h"
#include "report/train/stats.h"

/* A longer run has several log entries in each row, and a larger one shows only its fullest ranks.
 */
#define AS_MAX_PROGRESS_ROWS 10
#define AS_MAX_RANKS_SHOWN 8

/* Appends the end of a title, as plain text: ": ncf on ratings.dat". */
void as_describe_model_and_data(const struct as_run *run, struct as_strbuf *out);

/* The three parts of one run's section, in order. The first includes the title. */
void as_render_run_setup(const struct as_run *run, struct as_document doc);
void as_render_run_tables(const struct as_run_list *runs, const struct as_run *run,
                          struct as_document doc);
void as_render_run_outcome(const struct as_run *run, struct as_document doc);

/* Two tables with a row for each run: its metrics, and its throughput and memory. */
void as_render_run_comparison(const struct as_run_list *runs, struct as_document doc);

/* All that the HTML page has on training runs. */
void as_render_runs_html(const struct as_run_list *runs, struct as_strbuf *out);

/* A row for each logged iteration. */
void as_render_runs_csv(const struct as_run_list *runs, struct as_strbuf *out);
/* A row for each rank's memory. */
void as_render_run_memory_csv(const struct as_run_list *runs, struct as_strbuf *out);

#endif
