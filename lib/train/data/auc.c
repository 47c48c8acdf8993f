#include "train/data/source_impl.h"

#include "core/order.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

const char *const as_auc_names[] = {"auc", NULL};

double as_log_loss(float logit, bool label)
{
    double against = label ? -logit : logit;
    return isnan(logit) ? INFINITY : fmax(against, 0) + log1p(exp(-fabs(against)));
}

/* The infinities are kept for NaNs, which then lose to every number. */
static double score_of(float logit, bool label)
{
    if (isnan(logit))
        return label ? -INFINITY : INFINITY;
    return fmin(fmax(logit, -DBL_MAX), DBL_MAX);
}

/* The share of all pairs that the click wins. Both lists rise. */
static double share_won(const double *clicks, size_t nclicks, const double *others, size_t nothers)
{
    double halves = 0;
    size_t below = 0, not_above = 0;
    for (size_t i = 0; i < nclicks; i++) {
        while (below < nothers && others[below] < clicks[i])
            below++;
        while (not_above < nothers && others[not_above] <= clicks[i])
            not_above++;
        halves += (double)(below + not_above);
    }
    return nclicks && nothers ? halves / (2 * (double)nclicks * (double)nothers) : NAN;
}

bool as_evaluate_auc(const float *logits, const char *labels, int64_t count,
                     struct as_evaluation *verdict, struct as_error *err)
{
    double *scores, loss = 0;
    size_t nclicks = 0, nothers = 0;
    if (!AS_NEW(scores, count, err))
        return false;
    for (int64_t i = 0; i < count; i++) {
        scores[labels[i] ? nclicks++ : (size_t)count - ++nothers] = score_of(logits[i], labels[i]);
        loss += as_log_loss(logits[i], labels[i]);
    }
    as_sort_reals(scores, nclicks);
    as_sort_reals(scores + nclicks, nothers);
    *verdict = (struct as_evaluation){loss / (double)count,
                                      {share_won(scores, nclicks, scores + nclicks, nothers), NAN}};
    free(scores);
    return true;
}
