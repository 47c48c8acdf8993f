/* The report on sharding plans for embedding tables, and on the training of a sharding policy.
 *
 *     as_plan_results_add(&plans, ...);                    for each record
 *     as_plan_summary_build(&summary, &plans, NULL, err);
 *     as_render_plan_section(&summary.sections[i], doc);   for each section
 *
 *     plan_results.h        what is kept of each plan's record
 *     distributed_times.h   the times that as-measure --distributed records
 *     summary.h             sections, means and speed-ups
 *     section.c, tables.c   a section's text and tables
 *     csv.c                 the same as CSV
 *     breakdown.h           one plan's compute, collectives and memory, by device and shard
 *     critical_path.h       the phases of one plan's step
 *     host_memory.h         one plan's tables in host memory, and their caches
 *     stream_estimator.h    cost estimates for the times that a record lacks
 *     explain.c             --explain
 *     *_chart.c             the charts (charts.h)
 *     learning_curves.h     as-train's progress records
 */
#ifndef AS_REPORT_SHARDING_SHARDING_H
#define AS_REPORT_SHARDING_SHARDING_H

#include "report/render/document.h"
#include "report/sharding/learning_curves.h"
#include "report/sharding/summary.h"

/* A section's title, tables and notes. */
void as_render_plan_section(const struct as_summary_section *section, struct as_document doc);
/* Its tables alone. */
void as_render_plan_tables(const struct as_summary_section *section, struct as_document doc);

/* HTML: for each measured task, a bar chart of the devices' latencies under each plan. */
void as_render_latency_charts(const struct as_summary_section *section, struct as_strbuf *out);

void as_render_curve(const struct as_curve *curve, struct as_document doc);

/* A row for each section and label. */
void as_render_plans_csv(const struct as_plan_summary *summary, struct as_strbuf *out);
/* A row for each update. */
void as_render_curves_csv(const struct as_curves *curves, struct as_strbuf *out);

/* Appends plain text: the phases of the step, the shards that dominate them, and the memory. */
bool as_explain_plan(struct as_stream_estimator *costs, const struct as_record *record,
                     const struct as_observer *observer, struct as_strbuf *text,
                     struct as_error *err);

#endif
