/* What even memory means. Each device is due a share of the bytes, in proportion to its limit. */
#ifndef AS_GRAPH_PLACER_MEMORY_SHARES_H
#define AS_GRAPH_PLACER_MEMORY_SHARES_H

#include "graph/sim/devices.h"

struct as_memory_shares {
    int32_t count;
    bool are_equal;
    double of[AS_MAX_GRAPH_DEVICES], total; /* the largest is 1 */
};
void as_memory_shares_init(struct as_memory_shares *shares, const struct as_devices *devices);

static inline double as_memory_share(const struct as_memory_shares *shares, int32_t device, double whole)
{
    return whole * shares->of[device] / shares->total;
}

double as_peaks_total(const struct as_memory_shares *shares, const int64_t *peaks);

/* Every peak is within `tolerance`, a fraction, of its share of them all. */
bool as_peaks_are_balanced(const struct as_memory_shares *shares, const int64_t *peaks, double tolerance);

/* Divided by their shares and sorted, the peaks are all within a tenth of those before. */
bool as_peaks_are_stable(const struct as_memory_shares *shares, const int64_t *before, const int64_t *now);

#endif
