/* The report on gradient compression, which sets the bytes saved against the error and the time.
 * A relative volume is the bytes sent / the bytes of the dense gradient.
 *
 *     as_reductions_add(&list, record, err);    for each of as-reduce's records
 *     as_reductions_sort(&list);
 *     as_render_reductions(&list, doc);
 *
 *     reductions.h   as-reduce's records
 *     tensors.c      their tables and plots
 *     csv.c          the same as CSV
 *     tradeoffs.c    training runs under different compressions, side by side
 */
#ifndef AS_REPORT_COMPRESS_COMPRESS_H
#define AS_REPORT_COMPRESS_COMPRESS_H

#include "report/compress/reductions.h"
#include "report/render/document.h"
#include "report/train/runs.h"

bool as_any_compressed(const struct as_run_list *runs);

/* Compares the runs of each model and dataset, if any of them is compressed or logs its times:
 * quality against volume, the parts of a step, and the codecs' volumes and times. */
void as_render_tradeoffs(const struct as_run_list *runs, struct as_document doc);

/* Fills a grid with the means of a run's codec records, for its largest tensors. The grid stays
 * empty if there are none. */
void as_fill_codec_grid(const struct as_run *run, struct as_grid *grid);

/* For each file that as-reduce read: sizes, errors and times, and plots of error against volume. */
void as_render_reductions(const struct as_reduction_list *list, struct as_document doc);

/* A row for each record. */
void as_render_reductions_csv(const struct as_reduction_list *list, struct as_strbuf *out);

#endif
