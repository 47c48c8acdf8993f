/* The chart of a simulated step: each device's compute, channel and memory against time. The step
 * is divided into a fixed number of columns, so the chart's size does not depend on the number of
 * ops. */
#ifndef AS_REPORT_GRAPH_TIMELINE_H
#define AS_REPORT_GRAPH_TIMELINE_H

#include "graph/sim/simulation.h"

enum { AS_TIMELINE_DEVICES = 16, AS_MAX_TIMELINES = 60 };

struct as_timeline;

/* The simulation must have kept its memory levels. The timeline is allocated in `arena`, and may
 * outlive the simulation. */
const struct as_timeline *as_timeline_build(const struct as_simulation *sim,
                                            const int32_t *device_of, struct as_mem_arena *arena,
                                            struct as_error *err);

/* The ranges of the axes, which several timelines can share. */
struct as_timeline_scale {
    double us, bytes;
};
void as_timeline_extend_scale(struct as_timeline_scale *scale, const struct as_timeline *timeline);

void as_timeline_svg(const struct as_timeline *timeline, const char *label,
                     struct as_timeline_scale scale, struct as_strbuf *out);
extern const char as_timeline_legend[];

#endif
