/* The axis of a chart. */
#ifndef AS_REPORT_RENDER_AXIS_H
#define AS_REPORT_RENDER_AXIS_H

#include <stdbool.h>

/* It runs between two ticks. On a logarithmic one, all three numbers are exponents. */
struct as_axis {
    double low, high, tick;
    bool is_log;
};

/* Ticks are 1, 2 or 5 times a power of ten, and at least `least_tick`. */
struct as_axis as_axis_for_range(double low, double high, double least_tick);

/* From 0 at the low end to 1 at the high one. */
double as_axis_fraction(struct as_axis axis, double value);

int as_axis_tick_count(struct as_axis axis);
double as_axis_tick_value(struct as_axis axis, int tick);

#endif
