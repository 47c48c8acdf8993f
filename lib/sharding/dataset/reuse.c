/* Recovers the number of distinct ids and of lookups in each bin. */
#include "sharding/dataset/reuse.h"

#include "sharding/dataset/ids.h"

#include <math.h>

enum { LAST_BIN = AS_BINS - 1 };

/* The fewest and the most lookups that given numbers of ids in each bin can account for. */
struct lookup_bounds {
    double min, max;
};

static struct lookup_bounds bounds_of(const double amounts[AS_BINS])
{
    struct lookup_bounds bounds = {0};
    for (int k = 0; k < AS_BINS; k++) {
        bounds.min += amounts[k] * (double)as_bin_min_count(k);
        bounds.max += amounts[k] * (double)as_bin_max_count(k);
    }
    return bounds;
}

/* Rounds the running totals, so that each amount changes by less than one and their sum is kept. */
static void round_all(const double amounts[AS_BINS], int64_t whole[AS_BINS])
{
    double total = 0;
    int64_t rounded = 0;
    for (int k = LAST_BIN; k >= 0; k--) {
        total += amounts[k];
        whole[k] = llround(total) - rounded;
        rounded += whole[k];
    }
}

/* Whether this many distinct ids gives every bin a whole number, and can account for the
 * lookups. */
static bool is_consistent(const double shares[AS_BINS], double distinct, double lookups)
{
    double ids[AS_BINS];
    for (int k = 0; k < AS_BINS; k++) {
        ids[k] = (double)(int64_t)(shares[k] * distinct + 0.5); /* much faster than round */
        if (fabs(ids[k] - shares[k] * distinct) > 1e-6)
            return false;
    }
    struct lookup_bounds bounds = bounds_of(ids);
    return bounds.min <= lookups && (lookups <= bounds.max || ids[LAST_BIN] > 0);
}

/* The bins determine the number of distinct ids only to within a factor of two. But counted shares
 * are fractions with that number as their denominator, so search outwards from an estimate for a
 * denominator that makes every bin whole. */
static double count_distinct(const double shares[AS_BINS], double rows, double lookups)
{
    enum { TRIES = 16384 };
    struct lookup_bounds bounds = bounds_of(shares);
    double guess = fmin(rows, lookups / (0.6 * bounds.min + 0.4 * bounds.max)), rarest = 1;
    for (int k = 0; k < AS_BINS; k++)
        if (shares[k] > 0)
            rarest = fmin(rarest, shares[k]);
    if (rarest < 1 && is_consistent(shares, rows, lookups))
        return rows; /* a small table is more likely to be fully used than almost so */
    for (int i = 0; i < TRIES; i++) {
        int step = i % 2 ? (i + 1) / 2 : -i / 2;
        double distinct = round((round(guess * rarest) + step) / rarest);
        if (distinct >= 1 && distinct <= rows && is_consistent(shares, distinct, lookups))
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

    /* Give every id the count min + depth * (max - min) of its bin, with one depth for all bins.
     * Any lookups that remain go to the last bin, which is unbounded. If that is empty, or there
     * are too many lookups, scale all counts. */
    struct lookup_bounds bounds = bounds_of(ids);
    double depth = bounds.max > bounds.min ? (total - bounds.min) / (bounds.max - bounds.min) : 0;
    double assigned = 0;
    for (int k = 0; k < AS_BINS; k++) {
        double width = (double)(as_bin_max_count(k) - as_bin_min_count(k));
        uses[k] = ids[k] * ((double)as_bin_min_count(k) + fmin(fmax(depth, 0), 1) * width);
        assigned += uses[k];
    }
    if (ids[LAST_BIN] > 0 && total > assigned)
        uses[LAST_BIN] += total - assigned;
    else
        for (int k = 0; k < AS_BINS; k++)
            uses[k] *= total / assigned;
    round_all(uses, reuse.lookups);
    for (int k = 0; k < AS_BINS; k++)
        reuse.distinct[k] = AS_MIN(reuse.distinct[k], reuse.lookups[k]);
    return reuse;
}
