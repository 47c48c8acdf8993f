/* The metrics of click prediction: log loss and the area under the ROC curve. */
#include "train/data/source_impl.h"

#include "core/sort.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

const char *const as_auc_names[] = {"auc", NULL};

double as_log_loss(float logit, bool label)
{
    double margin = label ? -logit : logit;
    return isnan(logit) ? INFINITY : fmax(margin, 0) + log1p(exp(-fabs(margin)));
}

/* The infinities are reserved for NaNs, so that a NaN ranks worse than any number. */
static double score_of(float logit, bool label)
{
    if (isnan(logit))
        return label ? -INFINITY : INFINITY;
    return fmin(fmax(logit, -DBL_MAX), DBL_MAX);
}

/* The AUC is the fraction of (positive, negative) pairs in which the positive scores higher. Both
 * lists are in ascending order, so one merge counts the pairs. */
static double auc_of_sorted(const double *positives, size_t npositives, const double *negatives,
                            size_t nnegatives)
{
    double halves = 0;
    size_t below = 0, not_above = 0;
    for (size_t i = 0; i < npositives; i++) {
        while (below < nnegatives && negatives[below] < positives[i])
            below++;
        while (not_above < nnegatives && negatives[not_above] <= positives[i])
            not_above++;
        halves += (double)(below + not_above);
    }
    return npositives && nnegatives ? halves / (2 * (double)npositives * (double)nnegatives) : NAN;
}

bool as_evaluate_auc(const float *logits, const char *labels, int64_t count,
                     struct as_evaluation *evaluation, struct as_error *err)
{
    double *scores, loss = 0;
    size_t npositives = 0, nnegatives = 0;
    if (!AS_NEW(scores, count, err))
        return false;
    for (int64_t i = 0; i < count; i++) {
        scores[labels[i] ? npositives++ : (size_t)count - ++nnegatives] =
            score_of(logits[i], labels[i]);
        loss += as_log_loss(logits[i], labels[i]);
    }
    as_sort_reals(scores, npositives);
    as_sort_reals(scores + npositives, nnegatives);
    *evaluation = (struct as_evaluation){
        .loss = loss / (double)count,
        .metrics = {auc_of_sorted(scores, npositives, scores + npositives, nnegatives), NAN}};
    free(scores);
    return true;
}
