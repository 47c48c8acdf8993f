/* What the terminal and the page both say of training runs: sentences and tables. */
#ifndef AS_REPORT_TRAIN_TRAIN_H
#define AS_REPORT_TRAIN_TRAIN_H

#include "report/train/stats.h"
#include "report/render/document.h"

/* The end of a title, as plain text: ": ncf on ratings.dat". */
void as_describe_model_and_data(const struct as_run *run, struct as_text *out);

/* The three parts of one run, in their order. The first has its title. */
void as_render_run_setup(const struct as_run *run, struct as_document sheet);
void as_render_run_tables(const struct as_run_list *runs, const struct as_run *run,
                          struct as_document sheet);
void as_render_run_outcome(const struct as_run *run, struct as_document sheet);

/* A row for each run: what it learnt, and what it cost. */
void as_render_run_comparison(const struct as_run_list *runs, struct as_document sheet);

/* Beyond these, a row stands for several reports, and only the fullest ranks are shown. */
#define AS_MAX_PROGRESS_ROWS 10
#define AS_MAX_RANKS_SHOWN 8

#endif
