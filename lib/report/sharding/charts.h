/* The HTML charts of plans, measured or not: the phases of each step, and each device's shards and
 * memory. */
#ifndef AS_REPORT_SHARDING_CHARTS_H
#define AS_REPORT_SHARDING_CHARTS_H

#include "report/sharding/breakdown.h"

struct as_summary_section;

/* These limits bound the size of the page. */
enum {
    AS_MAX_PHASE_CHARTS = 200,
    AS_MAX_DEVICE_CHARTS = 24,
    AS_MAX_DEVICE_ROWS = 512,
    AS_MAX_DEVICE_ROWS_PER_PLAN = 128,
};

/* What a report keeps of a plan in order to draw it after the plan has been freed. */
struct as_plan_charts {
    struct as_step_critical_path path;
    bool is_inference, has_several_collections;
    const char *predictor; /* empty if the compute was measured */
    const char *devices;   /* the HTML of its device chart, or NULL */
};

/* Draws a row for each device, with its compute divided among its shards, and its memory. */
bool as_render_device_chart(struct as_plan_breakdown *b, struct as_strbuf *out,
                            struct as_error *err);

/* For each task of a section, draws its plans' phases to one scale, and then their device
 * charts. */
void as_render_phase_charts(const struct as_summary_section *section, struct as_strbuf *out);

#endif
