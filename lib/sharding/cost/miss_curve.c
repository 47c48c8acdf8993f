/* Interpolates miss-rate curves, and derives them from lookup rates. */
#include "sharding/cost/miss_curve.h"

#include <math.h>

double as_miss_rate_at(const struct as_miss_rate_point *points, size_t count, double load_factor)
{
    struct as_miss_rate_point right = {.load_factor = 1};
    double least = 0;
    for (; count > 0 && points[count - 1].load_factor > load_factor; count--) {
        right = points[count - 1];
        least = AS_MAX(least, right.miss_rate);
    }
    const struct as_miss_rate_point left =
        count > 0 ? points[count - 1] : (struct as_miss_rate_point){.miss_rate = 1};
    const double part = load_factor > left.load_factor ? (load_factor - left.load_factor) /
                                                             (right.load_factor - left.load_factor)
                                                       : 0;
    return fmax(left.miss_rate + part * (right.miss_rate - left.miss_rate), least);
}

void as_che_curve(const struct as_rate_classes *classes, double lookups, double rows,
                  struct as_miss_curve *curve)
{
    double touched[AS_MAX_RATE_CLASSES];
    for (size_t c = 0; c < classes->count; c++)
        touched[c] = -expm1(-classes->items[c].rate / lookups);
    for (curve->count = 0; curve->count < AS_CURVE_DOUBLINGS;) {
        struct as_miss_rate_point point = {0};
        for (size_t c = 0; c < classes->count; c++) {
            const struct as_rate_class *class = &classes->items[c];
            point.load_factor += class->rows * touched[c];
            point.miss_rate += class->rows * class->rate * (1 - touched[c]);
            touched[c] *= 2 - touched[c];
        }
        curve->points[curve->count++] =
            (struct as_miss_rate_point){.load_factor = point.load_factor / rows,
                                        .miss_rate = fmin(point.miss_rate / lookups, 1)};
    }
}
