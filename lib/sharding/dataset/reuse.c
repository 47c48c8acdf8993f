#include "sharding/dataset/reuse.h"

#include "sharding/dataset/ids.h"

#include <math.h>

enum { LAST = AS_BINS - 1 };

/* The fewest and the most lookups that these amounts of ids can stand for. */
struct span {
    double least, most;
};

static struct span span_of(const double amounts[AS_BINS])
{
    struct span span = {0};
    for (int k = 0; k < AS_BINS; k++) {
        span.least += amounts[k] * (double)as_bin_min_count(k);
        span.most += amounts[k] * (double)as_bin_max_count(k);
    }
    return span;
}

/* Rounds running totals, so that each amount moves by less than one and the whole is kept. */
static void round_all(const double amounts[AS_BINS], int64_t whole[AS_BINS])
{
    double total = 0;
    int64_t rounded = 0;
    for (int k = LAST; k >= 0; k--) {
        total += amounts[k];
        whole[k] = llround(total) - rounded;
        rounded += whole[k];
    }
}

static bool explains(const double shares[AS_BINS], double distinct, double lookups)
{
    double ids[AS_BINS];
    for (int k = 0; k < AS_BINS; k++) {
        ids[k] = round(shares[k] * distinct);
        if (fabs(ids[k] - shares[k] * distinct) > 1e-6)
            return false;
    }
    struct span span = span_of(ids);
    return span.least <= lookups && (lookups <= span.most || ids[LAST] > 0);
}

/* The bins leave the number of distinct ids open by up to a factor of two. But counted shares are
 * fractions over that very number, so look near a first guess for one that makes all whole. */
static double count_distinct(const double shares[AS_BINS], double rows, double lookups)
{
    enum { TRIES = 16384 };
    struct span span = span_of(shares);
    double guess = fmin(rows, lookups / (0.6 * span.least + 0.4 * span.most)), rarest = 1;
    for (int k = 0; k < AS_BINS; k++)
        if (shares[k] > 0)
            rarest = fmin(rarest, shares[k]);
    if (rarest < 1 && explains(shares, rows, lookups))
        return rows; /* a small table is likelier to be read whole than to just miss that */
    for (int i = 0; i < TRIES; i++) {
        int step = i % 2 ? (i + 1) / 2 : -i / 2;
        double distinct = round((round(guess * rarest) + step) / rarest);
        if (distinct >= 1 && distinct <= rows && explains(shares, distinct, lookups))
            return distinct;
    }
    return fmax(round(guess), 1);
}

struct as_reuse as_reuse_fit(const double bins[AS_BINS], int64_t rows, int64_t lookups)
{
    struct as_reuse reuse;
    double shares[AS_BINS], ids[AS_BINS], uses[AS_BINS], total = (double)lookups;
    for (int k = 0; k < AS_BINS; k++)
        shares[k] = bins[k] / as_bins_total(bins);
    double distinct = count_distinct(shares, (double)rows, total);
    for (int k = 0; k < AS_BINS; k++)
        ids[k] = shares[k] * distinct;
    round_all(ids, reuse.distinct);
    for (int k = 0; k < AS_BINS; k++)
        ids[k] = (double)reuse.distinct[k];

    /* Every id goes equally far into its bin. What is still over goes to the last bin, which has no
     * end; failing that, all counts are scaled. */
    struct span span = span_of(ids);
    double depth = span.most > span.least ? (total - span.least) / (span.most - span.least) : 0;
    double reached = 0;
    for (int k = 0; k < AS_BINS; k++) {
        double width = (double)(as_bin_max_count(k) - as_bin_min_count(k));
        uses[k] = ids[k] * ((double)as_bin_min_count(k) + fmin(fmax(depth, 0), 1) * width);
        reached += uses[k];
    }
    if (ids[LAST] > 0 && total > reached)
        uses[LAST] += total - reached;
    else
        for (int k = 0; k < AS_BINS; k++)
            uses[k] *= total / reached;
    round_all(uses, reuse.lookups);
    for (int k = 0; k < AS_BINS; k++)
        reuse.distinct[k] = AS_MIN(reuse.distinct[k], reuse.lookups[k]);
    return reuse;
}
