/* Computes the devices' shares, and the balancers' stopping tests. */
#include "graph/placer/memory_shares.h"

#include "core/sort.h"

void as_memory_shares_init(struct as_memory_shares *shares, const struct as_devices *devices)
{
    const double largest = (double)as_largest_limit(devices);
    *shares = (struct as_memory_shares){.count = devices->count, .are_equal = true};
    for (int32_t d = 0; d < devices->count; d++) {
        shares->of[d] = (double)as_device_limit(devices, d) / largest;
        shares->total += shares->of[d];
        shares->are_equal &= shares->of[d] == 1;
    }
}

double as_peaks_total(const struct as_memory_shares *shares, const int64_t *peaks)
{
    double total = 0;
    for (int32_t d = 0; d < shares->count; d++)
        total += (double)peaks[d];
    return total;
}

bool as_peaks_are_balanced(const struct as_memory_shares *shares, const int64_t *peaks,
                           double tolerance)
{
    const double total = as_peaks_total(shares, peaks);
    for (int32_t d = 0; d < shares->count; d++) {
        const double target = as_memory_share(shares, d, total);
        if (fabs((double)peaks[d] - target) > tolerance * target)
            return false;
    }
    return true;
}

static void sort_by_share(const struct as_memory_shares *shares, const int64_t *peaks,
                          double *sorted)
{
    for (int32_t d = 0; d < shares->count; d++)
        sorted[d] = (double)peaks[d] / shares->of[d];
    as_sort_reals(sorted, (size_t)shares->count);
}

bool as_peaks_are_stable(const struct as_memory_shares *shares, const int64_t *before,
                         const int64_t *now)
{
    double earlier[AS_MAX_GRAPH_DEVICES], later[AS_MAX_GRAPH_DEVICES];
    sort_by_share(shares, before, earlier);
    sort_by_share(shares, now, later);
    for (int32_t d = 0; d < shares->count; d++)
        if (10 * fabs(later[d] - earlier[d]) > later[d])
            return false;
    return true;
}
