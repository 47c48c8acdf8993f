/* Plans on the page, measured or not: the phases of each step, and each device's shards and memory.
 */
#ifndef AS_REPORT_SHARDING_PLAN_FIGURES_H
#define AS_REPORT_SHARDING_PLAN_FIGURES_H

#include "report/sharding/breakdown.h"

struct as_section;

/* A page has room for the phases of so many plans, and for the devices of fewer. */
enum {
    AS_MOST_PATHS_DRAWN = 200,
    AS_MOST_PLANS_DETAILED = 24,
    AS_MOST_DEVICES_DETAILED = 512,
    AS_MOST_DEVICES_OF_A_PLAN = 128,
};

/* What a report keeps of a plan in order to draw it. */
struct as_plan_figure {
    struct as_critical_path path;
    const char *predictor; /* empty if the compute was measured */
    const char *devices;   /* from as_render_devices; or NULL */
};

/* HTML: a row for each device, with its compute divided among its shards, and its memory. */
bool as_render_devices(struct as_plan_breakdown *b, struct as_text *out, struct as_error *err);

/* For each task of a section, its plans' phases to one scale, and then their devices. */
void as_render_plan_figures(const struct as_section *section, struct as_text *out);
extern const char as_plan_figures_style[];

#endif
