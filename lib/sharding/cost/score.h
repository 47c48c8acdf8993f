/* The accuracy of predicted times against measured ones, and the linear baseline. */
#ifndef AS_SHARDING_COST_SCORE_H
#define AS_SHARDING_COST_SCORE_H

#include "sharding/cost/measured_loads.h"

/* Errors are relative: |predicted - measured| / measured. */
struct as_score {
    size_t loads;
    double mean_error, median_error, p90_error;
    /* The mean error after dividing out each measurement group's common factor. That removes the
     * machine's drift and leaves the error that affects planning. NaN if no group has 8 loads. */
    double error_within_groups;
    double rank_correlation; /* Spearman's; NaN where either side is constant */
};

/* There must be at least one load. */
bool as_score(const double *predicted, const double *measured, size_t count, struct as_score *score,
              struct as_error *err);
bool as_score_model(struct as_cost_model *model, const struct as_feature_matrix *rows,
                    const struct as_measured_load *loads, size_t count, struct as_score *score,
                    struct as_error *err);
void as_score_emit(const struct as_score *score, struct as_strbuf *out); /* into an open object */

struct as_line {
    double intercept, slope;
};

/* Fits ms = intercept + slope * x, minimising the mean relative error. */
struct as_line as_line_fit(const double *x, const double *ms, size_t count);

#endif
