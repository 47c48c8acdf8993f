/* The axis of a chart: its range, and where its ticks fall. */
#ifndef AS_REPORT_RENDER_AXIS_H
#define AS_REPORT_RENDER_AXIS_H

#include <stdbool.h>

/* The axis runs from `low` to `high`, with a tick every `tick`. On a logarithmic axis all three are
 * base-10 exponents. */
struct as_axis {
    double low, high, tick;
    bool is_log;
};

/* An axis that covers the range and starts and ends on a tick. The tick spacing is 1, 2 or 5 times
 * a power of ten, and at least `min_tick`. */
struct as_axis as_axis_for_range(double low, double high, double min_tick);

/* The position of a value, from 0 at the low end to 1 at the high end. */
double as_axis_fraction(struct as_axis axis, double value);

int as_axis_tick_count(struct as_axis axis);
double as_axis_tick_value(struct as_axis axis, int tick);

#endif
