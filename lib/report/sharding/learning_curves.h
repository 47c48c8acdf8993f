/* Learning curves, from as-train's progress records. */
#ifndef AS_REPORT_SHARDING_LEARNING_CURVES_H
#define AS_REPORT_SHARDING_LEARNING_CURVES_H

#include "core/alloc.h"
#include "core/json.h"

enum { AS_CURVE_RETURN, AS_CURVE_BALANCE, AS_CURVE_SLOWEST, AS_CURVE_LOSS, AS_CURVE_METRICS };
extern const char *const as_curve_keys[AS_CURVE_METRICS];

struct as_curve_point {
    double step, seconds;
    double figures[AS_CURVE_METRICS]; /* NaN where the record has none */
};

struct as_curve {
    const char *name, *reward; /* the run's, and where its times came from */
    bool is_sample;
    struct as_curve_point *points; /* by rising step */
    size_t count, capacity;
};

/* Zeroed, they are empty. */
struct as_curves {
    struct as_curve *items;
    size_t count, capacity;
    struct as_pool pool;
};

bool as_is_policy_progress(const cJSON *record);
/* A start begins a new curve. A resumed run takes back the points that its checkpoint had lost. */
bool as_curves_add(struct as_curves *curves, const cJSON *record, struct as_error *err);
void as_curves_free(struct as_curves *curves);

/* The mean of a figure over the points whose steps lie in (low, high]; NaN if there is none. */
double as_curve_mean(const struct as_curve *curve, int figure, double low, double high);

#endif
