/* The learning curves of a sharding policy, from as-train's progress records. */
#ifndef AS_REPORT_SHARDING_LEARNING_CURVES_H
#define AS_REPORT_SHARDING_LEARNING_CURVES_H

#include "core/alloc.h"
#include "core/json.h"

enum { AS_CURVE_RETURN, AS_CURVE_BALANCE, AS_CURVE_SLOWEST, AS_CURVE_LOSS, AS_CURVE_METRICS };
extern const char *const as_curve_keys[AS_CURVE_METRICS];

struct as_curve_point {
    double step, seconds;
    double metrics[AS_CURVE_METRICS]; /* NaN where the record has none */
};

struct as_curve {
    const char *name, *reward; /* the run's name, and the source of its rewards */
    bool is_sample;
    struct as_curve_point *points; /* in order of step */
    size_t count, capacity;
};

/* A zeroed list is empty. */
struct as_curves {
    struct as_curve *items;
    size_t count, capacity;
    struct as_mem_arena arena;
};

bool as_is_policy_progress(const cJSON *record);
/* A start record begins a new curve. A resumed run drops the points after its checkpoint. */
bool as_curves_add(struct as_curves *curves, const cJSON *record, struct as_error *err);
void as_curves_free(struct as_curves *curves);

/* The mean of a metric over the points whose steps lie in (low, high], or NaN if there are none. */
double as_curve_mean(const struct as_curve *curve, int metric, double low, double high);

#endif
