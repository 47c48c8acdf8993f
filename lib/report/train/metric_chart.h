/* The SVG chart of one metric against the iterations, with a curve for each training run. */
#ifndef AS_REPORT_TRAIN_METRIC_CHART_H
#define AS_REPORT_TRAIN_METRIC_CHART_H

#include "core/number.h"
#include "core/strbuf.h"
#include "report/train/runs.h"

/* Run i has colour i % AS_CHART_COLOURS and dash pattern i / AS_CHART_COLOURS. */
enum { AS_CHART_COLOURS = 8, AS_MAX_RUNS_DRAWN = 3 * AS_CHART_COLOURS };

/* The CSS classes for a colour and a dash pattern. */
struct as_numstr as_stroke_class(size_t colour, size_t dash);

static inline size_t as_runs_drawn(const struct as_run_list *runs)
{
    return AS_MIN(runs->count, AS_MAX_RUNS_DRAWN);
}

/* Writes a <figure> with its caption, or nothing if no run has the metric. */
void as_render_metric_chart(const struct as_run_list *runs, enum as_run_metric metric,
                            struct as_strbuf *out);

#endif
