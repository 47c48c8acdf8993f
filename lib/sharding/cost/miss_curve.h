/* A miss-rate curve as a polyline, and Che's approximation of one from the rows' lookup rates. */
#ifndef AS_SHARDING_COST_MISS_CURVE_H
#define AS_SHARDING_COST_MISS_CURVE_H

#include "sharding/dataset/tail_fit.h"

enum { AS_CURVE_DOUBLINGS = 64, AS_MAX_CURVE_POINTS = 512 };

struct as_miss_curve {
    size_t count;
    struct as_miss_rate_point points[AS_MAX_CURVE_POINTS];
};

/* Interpolates between points whose load factors do not fall. Beyond them, the curve runs straight
 * to a miss rate of 1 without a cache, and to 0 with the whole table in it. The result is never
 * below the miss rate of a larger cache. */
double as_miss_rate_at(const struct as_miss_rate_point *points, size_t count, double load_factor);

/* An LRU cache holds the rows of a window of the latest lookups. Point i is for a window of 2^i:
 * the fraction of the rows that it touches, and the fraction of all lookups that go to other rows.
 * The classes' rates are those in `lookups` lookups. */
void as_che_curve(const struct as_rate_classes *classes, double lookups, double rows,
                  struct as_miss_curve *curve);

#endif
