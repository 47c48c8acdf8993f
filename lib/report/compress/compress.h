/* The parts of the report that weigh what compression saves against what it costs. */
#ifndef AS_REPORT_COMPRESS_COMPRESS_H
#define AS_REPORT_COMPRESS_COMPRESS_H

#include "report/compress/reductions.h"
#include "report/train/runs.h"
#include "report/render/document.h"

bool as_any_compressed(const struct as_run_list *runs);

/* For the runs of each model and data, if any is compressed or logs its time: quality against
 * volume, the parts of a step, and the codecs' work. */
void as_render_tradeoffs(const struct as_run_list *runs, struct as_document sheet);

/* The means of a run's codec records for its largest tensors; or nothing. */
void as_fill_codec_grid(const struct as_run *run, struct as_grid *grid);

/* For each file that as-reduce read: sizes, errors and times, and error against volume. */
void as_render_reductions(const struct as_reduction_list *list, struct as_document sheet);

#endif
