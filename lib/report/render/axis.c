/* Chooses the range and the ticks of a chart's axis. */
#include "report/render/axis.h"

#include <math.h>

struct as_axis as_axis_for_range(double low, double high, double min_tick)
{
    /* Widen a range that is nearly a single value. */
    if (high - low <= fmax(fabs(high) * 1e-4, 1e-30)) {
        const double margin = high > 1e-20 ? high / 10 : 1;
        low = fmax(low - margin, 0);
        high += margin;
    }
    const double rough = fmax((high - low) / 5, min_tick), power = pow(10, floor(log10(rough)));
    const double tick = power * (rough <= power       ? 1
                                 : rough <= 2 * power ? 2
                                 : rough <= 5 * power ? 5
                                                      : 10);
    return (struct as_axis){.low = floor(low / tick + 1e-9) * tick,
                            .high = ceil(high / tick - 1e-9) * tick,
                            .tick = tick};
}

double as_axis_fraction(struct as_axis axis, double value)
{
    return ((axis.is_log ? log10(value) : value) - axis.low) / (axis.high - axis.low);
}

int as_axis_tick_count(struct as_axis axis)
{
    return (int)floor((axis.high - axis.low) / axis.tick + 1e-6) + 1;
}

double as_axis_tick_value(struct as_axis axis, int tick)
{
    const double at = axis.low + tick * axis.tick;
    return axis.is_log ? pow(10, at) : at;
}
