/* Fits a distribution over rows to a feature's bins, and predicts bins from a distribution. */
#include "sharding/dataset/popularity.h"

#include "sharding/dataset/ids.h"
#include "sharding/dataset/reuse.h"

#include <math.h>

/* From FIRST_HOT_BIN up, an id's count is close to its expected rate. Below it, sampling noise
 * matters, and the rates are fitted by expectation-maximization (EM). */
enum { FIRST_HOT_BIN = 7, MAX_RATES = 100, EM_ROUNDS = 500 };

/* The probability that a row with a Poisson(rate) number of lookups falls in each bin. */
static void poisson_bins(double rate, double probability[AS_BINS])
{
    for (int k = 0; k < AS_BINS; k++)
        probability[k] = 0;
    if (rate < 200) {
        double term = exp(-rate);
        for (int count = 1; count < 2 * rate + 30; count++) {
            term *= rate / count;
            probability[as_bin_of(count)] += term;
        }
        return;
    }
    double previous_cdf = 0; /* the normal approximation */
    for (int k = 0; k < AS_BINS; k++) {
        double edge = (double)as_bin_max_count(k) + 0.5;
        double cdf = k == AS_BINS - 1 ? 1 : 0.5 * erfc((rate - edge) / sqrt(2 * rate));
        probability[k] = cdf - previous_cdf;
        previous_cdf = cdf;
    }
}

void as_popularity_expected_bins(const struct as_popularity *popularity, double lookups,
                                 double distinct[AS_BINS])
{
    for (int k = 0; k < AS_BINS; k++)
        distinct[k] = 0;
    for (size_t c = 0; c < popularity->nclasses; c++) {
        double probability[AS_BINS], rows = (double)popularity->classes[c].rows;
        poisson_bins(lookups * popularity->classes[c].share / rows, probability);
        for (int k = 0; k < AS_BINS; k++)
            distinct[k] += rows * probability[k];
    }
}

/* Appends classes whose sizes may be fractional. A fraction of a row carries over to the next
 * class, and any weight for which the table has no rows left goes to the last class. */
struct popularity_builder {
    struct as_popularity *popularity;
    int64_t rows_left;
    double rows, weight, total;
};

static void add_class(struct popularity_builder *b, double rows, double weight)
{
    struct as_popularity *p = b->popularity;
    b->rows += rows;
    b->weight += weight;
    b->total += weight;
    int64_t whole = AS_MIN(llround(b->rows), b->rows_left);
    if (whole < 1 || b->weight <= 0)
        return;
    p->classes[p->nclasses++] = (struct as_popularity_class){.rows = whole, .share = b->weight};
    b->rows_left -= whole;
    b->rows -= (double)whole;
    b->weight = 0;
}

static void finish_classes(struct popularity_builder *b)
{
    struct as_popularity *p = b->popularity;
    if (p->nclasses == 0)
        p->classes[p->nclasses++] = (struct as_popularity_class){.rows = 1};
    p->classes[p->nclasses - 1].share += b->weight;
    for (size_t c = 0; c < p->nclasses; c++)
        p->classes[c].share /= b->total;
}

void as_popularity_zipf(struct as_popularity *popularity, int64_t rows, double exponent,
                        double shift)
{
    struct popularity_builder b = {.popularity = popularity, .rows_left = rows};
    popularity->nclasses = 0;
    for (int64_t first = 0, size; first < rows; first += size) {
        size = AS_MIN(first / 4 + 1, rows - first);
        double middle = (double)first + (double)(size + 1) / 2;
        add_class(&b, (double)size, (double)size * pow(middle + shift, -exponent));
    }
    finish_classes(&b);
}

/* Models the ids that were seen only a few times as a mixture of Poisson rates, on a grid with
 * steps of sqrt(2). EM finds how many of the seen ids each rate accounts for, and a rate then also
 * implies how many of its rows went unseen. The lowest rate is the one that would spread the ids
 * seen once over all otherwise unused rows. Rates that the bins cannot distinguish keep their equal
 * initial weights, which gives the tail of Zipf's law. */
static void add_rare_classes(struct popularity_builder *b, const struct as_reuse *reuse)
{
    double seen = 0, lookups = 0;
    for (int k = 0; k < FIRST_HOT_BIN; k++) {
        seen += (double)reuse->distinct[k];
        lookups += (double)reuse->lookups[k];
    }
    if (seen == 0)
        return;

    double once = fmax((double)reuse->distinct[0], 1),
           lowest = once / ((double)b->rows_left - seen + once);
    double rate[MAX_RATES], weight[MAX_RATES], probability[MAX_RATES][AS_BINS];
    int rates = 0;
    for (; rates < MAX_RATES && (rate[rates] = lowest * exp2(rates / 2.0)) <= 64; rates++) {
        poisson_bins(rate[rates], probability[rates]);
        for (int k = 0; k < FIRST_HOT_BIN; k++)
            probability[rates][k] /= -expm1(-rate[rates]); /* given that the row was seen */
        weight[rates] = 1;
    }
    for (int round = 0; round < EM_ROUNDS; round++) {
        double expected[FIRST_HOT_BIN], ratio[FIRST_HOT_BIN];
        for (int k = 0; k < FIRST_HOT_BIN; k++)
            expected[k] = 1e-300;
        for (int r = 0; r < rates; r++)
#pragma GCC unroll 8 /* which keeps the sums in registers */
            for (int k = 0; k < FIRST_HOT_BIN; k++)
                expected[k] += weight[r] * probability[r][k];
        for (int k = 0; k < FIRST_HOT_BIN; k++)
            ratio[k] = (double)reuse->distinct[k] / expected[k];
        for (int r = 0; r < rates; r++) {
            double factor = 0;
#pragma GCC unroll 8
            for (int k = 0; k < FIRST_HOT_BIN; k++)
                factor += probability[r][k] * ratio[k];
            weight[r] = AS_MAX(weight[r] * factor, 1e-30); /* avoids slow subnormal numbers */
        }
    }

    double implied = 0;
    for (int r = 0; r < rates; r++) {
        weight[r] /= -expm1(-rate[r]); /* now counts unseen rows too */
        implied += weight[r] * rate[r];
    }
    for (int r = rates - 1; r >= 0; r--)
        add_class(b, weight[r], weight[r] * rate[r] * lookups / implied);
}

void as_popularity_fit(struct as_popularity *popularity, const struct as_feature *feature,
                       int64_t rows)
{
    struct popularity_builder b = {.popularity = popularity, .rows_left = rows};
    int64_t lookups = llround(feature->pooling_factor * (double)feature->bins_batch_size);
    popularity->nclasses = 0;
    if (lookups == 0 || as_bins_total(feature->bins) == 0) {
        add_class(&b, (double)rows, 1);
    } else {
        struct as_reuse reuse = as_reuse_fit(feature->bins, rows, lookups);
        for (int k = AS_BINS - 1; k >= FIRST_HOT_BIN; k--)
            add_class(&b, (double)reuse.distinct[k], (double)reuse.lookups[k]);
        add_rare_classes(&b, &reuse);
    }
    finish_classes(&b);
}
