#include "sharding/dataset/popularity.h"

#include "sharding/dataset/ids.h"
#include "sharding/dataset/reuse.h"

#include <math.h>

/* In bins from here up, an id's count is close to its true rate. Below, chance matters. */
enum { FIRST_SURE_BIN = 7, MOST_RATES = 100, EM_ROUNDS = 500 };

/* The chance that a row which expects `rate` lookups lands in each bin. */
static void poisson_bins(double rate, double chance[AS_BINS])
{
    for (int k = 0; k < AS_BINS; k++)
        chance[k] = 0;
    if (rate < 200) {
        double term = exp(-rate);
        for (int count = 1; count < 2 * rate + 30; count++) {
            term *= rate / count;
            chance[as_bin_of(count)] += term;
        }
        return;
    }
    double below = 0; /* the normal approximation */
    for (int k = 0; k < AS_BINS; k++) {
        double edge = (double)as_bin_max_count(k) + 0.5;
        double through = k == AS_BINS - 1 ? 1 : 0.5 * erfc((rate - edge) / sqrt(2 * rate));
        chance[k] = through - below;
        below = through;
    }
}

void as_popularity_expected_bins(const struct as_popularity *popularity, double lookups,
                          double distinct[AS_BINS])
{
    for (int k = 0; k < AS_BINS; k++)
        distinct[k] = 0;
    for (size_t c = 0; c < popularity->nclasses; c++) {
        double chance[AS_BINS], rows = (double)popularity->classes[c].rows;
        poisson_bins(lookups * popularity->classes[c].share / rows, chance);
        for (int k = 0; k < AS_BINS; k++)
            distinct[k] += rows * chance[k];
    }
}

/* Appends classes of fractional size. A part of a row waits for the next class, and what the table
 * has no rows left for joins the last. */
struct builder {
    struct as_popularity *popularity;
    int64_t rows_left;
    double rows, weight, total;
};

static void add_class(struct builder *b, double rows, double weight)
{
    struct as_popularity *p = b->popularity;
    b->rows += rows;
    b->weight += weight;
    b->total += weight;
    int64_t whole = AS_MIN(llround(b->rows), b->rows_left);
    if (whole < 1 || b->weight <= 0)
        return;
    p->classes[p->nclasses++] = (struct as_popularity_class){whole, b->weight};
    b->rows_left -= whole;
    b->rows -= (double)whole;
    b->weight = 0;
}

static void finish_classes(struct builder *b)
{
    struct as_popularity *p = b->popularity;
    if (p->nclasses == 0)
        p->classes[p->nclasses++] = (struct as_popularity_class){.rows = 1};
    p->classes[p->nclasses - 1].share += b->weight;
    for (size_t c = 0; c < p->nclasses; c++)
        p->classes[c].share /= b->total;
}

void as_popularity_zipf(struct as_popularity *popularity, int64_t rows, double exponent,
                        double flat)
{
    struct builder b = {popularity, rows};
    popularity->nclasses = 0;
    for (int64_t first = 0, size; first < rows; first += size) {
        size = AS_MIN(first / 4 + 1, rows - first);
        double middle = (double)first + (double)(size + 1) / 2;
        add_class(&b, (double)size, (double)size * pow(middle + flat, -exponent));
    }
    finish_classes(&b);
}

/* The ids seen a few times are a mixture of Poisson rates, on a grid that steps by sqrt(2). EM
 * finds what share of them each rate accounts for, and each rate then implies its unseen rows too.
 * The grid starts where the ids seen once would be spread over all rows that are otherwise unused.
 * Rates that the bins cannot tell apart keep their equal start, which is the tail of Zipf's law. */
static void add_rare_classes(struct builder *b, const struct as_reuse *reuse)
{
    double seen = 0, lookups = 0;
    for (int k = 0; k < FIRST_SURE_BIN; k++) {
        seen += (double)reuse->distinct[k];
        lookups += (double)reuse->lookups[k];
    }
    if (seen == 0)
        return;

    double once = fmax((double)reuse->distinct[0], 1),
           lowest = once / ((double)b->rows_left - seen + once);
    double rate[MOST_RATES], weight[MOST_RATES], chance[MOST_RATES][AS_BINS];
    int rates = 0;
    for (; rates < MOST_RATES && (rate[rates] = lowest * exp2(rates / 2.0)) <= 64; rates++) {
        poisson_bins(rate[rates], chance[rates]);
        for (int k = 0; k < FIRST_SURE_BIN; k++)
            chance[rates][k] /= -expm1(-rate[rates]); /* given that the row was seen */
        weight[rates] = 1;
    }
    for (int round = 0; round < EM_ROUNDS; round++) {
        double expected[FIRST_SURE_BIN], surprise[FIRST_SURE_BIN];
        for (int k = 0; k < FIRST_SURE_BIN; k++)
            expected[k] = 1e-300;
        for (int r = 0; r < rates; r++)
#pragma GCC unroll 8 /* which keeps the sums in registers */
            for (int k = 0; k < FIRST_SURE_BIN; k++)
                expected[k] += weight[r] * chance[r][k];
        for (int k = 0; k < FIRST_SURE_BIN; k++)
            surprise[k] = (double)reuse->distinct[k] / expected[k];
        for (int r = 0; r < rates; r++) {
            double factor = 0;
#pragma GCC unroll 8
            for (int k = 0; k < FIRST_SURE_BIN; k++)
                factor += chance[r][k] * surprise[k];
            weight[r] = AS_MAX(weight[r] * factor, 1e-30); /* clear of slow subnormal numbers */
        }
    }

    double implied = 0;
    for (int r = 0; r < rates; r++) {
        weight[r] /= -expm1(-rate[r]); /* now rows, seen or not */
        implied += weight[r] * rate[r];
    }
    for (int r = rates - 1; r >= 0; r--)
        add_class(b, weight[r], weight[r] * rate[r] * lookups / implied);
}

void as_popularity_fit(struct as_popularity *popularity, const struct as_feature *feature,
                       int64_t rows)
{
    struct builder b = {popularity, rows};
    int64_t lookups = llround(feature->pooling_factor * (double)feature->bins_batch_size);
    popularity->nclasses = 0;
    if (lookups == 0 || as_bins_total(feature->bins) == 0) {
        add_class(&b, (double)rows, 1);
    } else {
        struct as_reuse reuse = as_reuse_fit(feature->bins, rows, lookups);
        for (int k = AS_BINS - 1; k >= FIRST_SURE_BIN; k--)
            add_class(&b, (double)reuse.distinct[k], (double)reuse.lookups[k]);
        add_rare_classes(&b, &reuse);
    }
    finish_classes(&b);
}
