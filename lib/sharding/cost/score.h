/* How well predictions match measured times. */
#ifndef AS_SHARDING_COST_SCORE_H
#define AS_SHARDING_COST_SCORE_H

#include "sharding/cost/measured_loads.h"

/* An error is |predicted - measured| / measured. */
struct as_score {
    size_t loads;
    double mean_error, median_error, p90_error;
    /* The mean error once each measuring group's common factor is taken out, which leaves what
     * matters to a plan and drops the machine's drift. NaN with no group of 8 loads. */
    double error_within_groups;
    double rank_correlation; /* Spearman's; NaN where either side is constant */
};

/* There must be at least one load. */
bool as_score(const double *predicted, const double *measured, size_t count, struct as_score *score,
              struct as_error *err);
bool as_score_model(struct as_cost_model *model, const struct as_feature_matrix *rows,
                    const struct as_measured_load *samples, size_t count, struct as_score *score,
                    struct as_error *err);
void as_score_emit(const struct as_score *score, struct as_text *out); /* as members */

struct as_line {
    double intercept, slope;
};

/* The straight line through (x, ms) with the least mean error. */
struct as_line as_line_fit(const double *x, const double *ms, size_t count);

#endif
