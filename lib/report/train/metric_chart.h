/* One score of several training runs against their iterations, as SVG. */
#ifndef AS_REPORT_TRAIN_METRIC_CHART_H
#define AS_REPORT_TRAIN_METRIC_CHART_H

#include "core/number.h"
#include "core/text.h"
#include "report/train/runs.h"

/* Run i has the colour i % AS_CHART_COLOURS and the dash i / AS_CHART_COLOURS. */
enum { AS_CHART_COLOURS = 8, AS_MAX_RUNS_DRAWN = 3 * AS_CHART_COLOURS };

/* The style's classes for them. */
struct as_numeral as_stroke_class(size_t colour, size_t dash);

static inline size_t as_runs_drawn(const struct as_run_list *runs)
{
    return AS_MIN(runs->count, AS_MAX_RUNS_DRAWN);
}

/* A figure with its caption; or nothing, if no run has the score. */
void as_render_metric_chart(const struct as_run_list *runs, enum as_run_metric score, struct as_text *out);

#endif
