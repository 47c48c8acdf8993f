/* Defines balanced memory: each device's target is a share of all bytes, in proportion to its
 * limit. */
#ifndef AS_GRAPH_PLACER_MEMORY_SHARES_H
#define AS_GRAPH_PLACER_MEMORY_SHARES_H

#include "graph/sim/devices.h"

struct as_memory_shares {
    int32_t count;
    bool are_equal;
    double of[AS_MAX_GRAPH_DEVICES], total; /* scaled so that the largest share is 1 */
};
void as_memory_shares_init(struct as_memory_shares *shares, const struct as_devices *devices);

static inline double as_memory_share(const struct as_memory_shares *shares, int32_t device,
                                     double whole)
{
    return whole * shares->of[device] / shares->total;
}

double as_peaks_total(const struct as_memory_shares *shares, const int64_t *peaks);

/* Whether every peak is within the fraction `tolerance` of its share of their sum. */
bool as_peaks_are_balanced(const struct as_memory_shares *shares, const int64_t *peaks,
                           double tolerance);

/* Whether the peaks, divided by their shares and sorted, are all within 10% of the previous
 * ones. */
bool as_peaks_are_stable(const struct as_memory_shares *shares, const int64_t *before,
                         const int64_t *now);

#endif
