/* Exact top-k by magnitude without sorting, compiled once for each instruction set.
 *
 * It first finds the cutoff, and then compacts the elements above it. Both steps are SIMD passes,
 * with lanes on consecutive elements, that compare every key with a few bounds. A sample only
 * suggests which bounds to try, and the counts of a full pass confirm them, so the result is exact.
 * If the sample misleads, bisection on the keys' bits finds the cutoff in at most 31 passes. */
#include "kernels/dense_topk.h"
#include "kernels/cpu/dense_simd.h"

enum { MIN_SAMPLED = 4096 }; /* up to this many elements, bisecting is quicker than sampling */
enum { MAX_SAMPLES = 2048 };

/* Vectors */

typedef uint32_t vec_indices __attribute__((vector_size(sizeof(vec))));

INLINE vec_indices indices_from(size_t at)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_indices)load_f32((const float *)numbers, LANES) + (uint32_t)at;
}

/* The keys of as_magnitude_key, except that NaNs are not made equal: no cutoff separates them
 * anyway. Lanes past the end get -1. */
INLINE vec_mask load_keys(const float *x, size_t lanes)
{
    const vec_mask keys = (vec_mask)load_f32(x, lanes) & INT32_MAX;
    return IS_WHOLE(lanes) ? keys : keys | ((vec_mask)indices_from(0) >= (int32_t)lanes);
}

/* Sums the lanes. A true lane of a mask is -1, so the callers count by subtracting masks. */
INLINE size_t sum_lanes(vec_mask counts)
{
    uint32_t total = 0;
    for (size_t i = 0; i < LANES; i++)
        total += (uint32_t)counts[i];
    return total;
}

/* Stream compaction */

/* Values and their indices. With `indices` NULL, a value's index is its position. */
struct sparse_list {
    float *values;
    uint32_t *indices;
    size_t count, capacity;
};

INLINE void store_at_end(struct sparse_list *to, vec values, vec indices, size_t lanes,
                         const bool is_indexed)
{
    store_f32(to->values + to->count, values, lanes);
    if (is_indexed)
        store_f32((float *)to->indices + to->count, indices, lanes);
}

/* Appends the chosen lanes, up to the capacity. It may overwrite the unused elements after them. */
INLINE void append(struct sparse_list *to, vec values, vec indices, unsigned chosen,
                   const bool is_indexed)
{
    size_t added = count_lanes(chosen);
    values = vec_compress(values, chosen), indices = vec_compress(indices, chosen);
    if (__builtin_expect(to->count + LANES <= to->capacity, true))
        store_at_end(to, values, indices, LANES, is_indexed);
    else if ((added = AS_MIN(added, to->capacity - to->count)) > 0)
        store_at_end(to, values, indices, added, is_indexed);
    to->count += added;
}

INLINE void compact_vector(struct sparse_list *to, struct sparse_list from,
                           struct as_cutoff *cutoff, size_t at, size_t lanes)
{
    const vec_mask keys = load_keys(from.values + at, lanes);
    unsigned chosen = vec_movemask(keys > cutoff->ceiling);
    if (cutoff->ties > 0) {
        unsigned tied = vec_movemask(keys > cutoff->floor) & ~chosen;
        for (unsigned last = 1U << (LANES - 1); count_lanes(tied) > cutoff->ties; last /= 2)
            tied &= ~last;
        cutoff->ties -= count_lanes(tied);
        chosen |= tied;
    }
    append(to, load_f32(from.values + at, lanes),
           from.indices ? load_f32((float *)from.indices + at, lanes) : (vec)indices_from(at),
           chosen, true);
}

/* Fills `to` with the elements that the cutoff keeps, up to its capacity, and returns their number.
 * A first loop lists, without branching, the vectors that have anything to keep, since a branch on
 * that would be unpredictable. */
static size_t compact(struct sparse_list to, struct sparse_list from, struct as_cutoff cutoff)
{
    enum { CHUNK = 256 }; /* vectors */
    const size_t whole = from.count - from.count % LANES;
    for (size_t start = 0; start < whole && to.count < to.capacity;
         start += (size_t)CHUNK * LANES) {
        const size_t end = AS_MIN(start + (size_t)CHUNK * LANES, whole);
        const int32_t bound = cutoff.ties > 0 ? cutoff.floor : cutoff.ceiling;
        size_t offsets[CHUNK], listed = 0;
        for (size_t at = start; at < end; at += LANES) {
            offsets[listed] = at;
            listed += vec_any(load_keys(from.values + at, LANES) > bound);
        }
        for (size_t i = 0; i < listed; i++)
            compact_vector(&to, from, &cutoff, offsets[i], LANES);
    }
    if (whole < from.count)
        compact_vector(&to, from, &cutoff, whole, from.count - whole);
    return to.count;
}

/* Finding the cutoff */

/* The search for the cutoff that keeps k of x[count], whose keys are all in (floor, ceiling]. */
struct cutoff_search {
    const float *x;
    size_t count, k;
    int32_t floor, ceiling;
};

static size_t count_above(const float *x, size_t count, int32_t bound)
{
    vec_mask counts = {0};
    FOR_VECTORS(count, counts -= load_keys(x + at, lanes) > bound);
    return sum_lanes(counts);
}

static struct as_cutoff bisect(struct cutoff_search s)
{
    struct as_cutoff cutoff = {.floor = s.floor, .ceiling = s.ceiling, .ties = (uint32_t)s.k};
    for (int32_t width; (width = AS_MIN(cutoff.ceiling, AS_NAN_KEY) - cutoff.floor) > 1;) {
        const int32_t middle = cutoff.floor + width / 2;
        const size_t above = count_above(s.x, s.count, middle);
        if (above == s.k)
            return as_cutoff_above(middle);
        if (above > s.k)
            cutoff.floor = middle;
        else
            cutoff.ceiling = middle, cutoff.ties = (uint32_t)(s.k - above);
    }
    return cutoff;
}

/* The same search on a stratified sample, with one random value from each equal stratum. A fixed
 * stride could hit only one column of a matrix. */
static struct cutoff_search draw_sample(struct cutoff_search s, float sample[static MAX_SAMPLES])
{
    const size_t count = AS_MIN(s.count / 8, MAX_SAMPLES);
    const uint64_t stratum = ((uint64_t)s.count << 16) / count; /* in 65536ths */
    for (uint32_t i = 0; i < count; i++)
        sample[i] = s.x[(i * stratum + (stratum * (as_fmix32(i) >> 16) >> 16)) >> 16];
    return (struct cutoff_search){.x = sample,
                                  .count = count,
                                  .k = s.k * count / s.count,
                                  .floor = s.floor,
                                  .ceiling = s.ceiling};
}

/* A cutoff of the sample that almost surely keeps too few of all the values, or with `keeps_more`
 * too many. It lies four standard deviations from where the true cutoff is expected. */
static struct as_cutoff guess_cutoff(struct cutoff_search sample, bool keeps_more)
{
    const size_t variance = sample.k * (sample.count - sample.k) / sample.count;
    const size_t margin = (size_t)(4 * sqrtf((float)variance + 1)) + 4;
    if (!keeps_more && sample.k <= margin)
        return as_cutoff_above(sample.ceiling);
    sample.k = keeps_more ? sample.k + margin : sample.k - margin;
    return bisect(sample);
}

/* The capacity for the values that remain between two guesses. From MIN_SAMPLED up it is under a
 * third of `count`, so all later rounds together need less than the first. */
static size_t band_capacity(size_t count)
{
    return count / 6 + MIN_SAMPLED / 8;
}

/* The values between two cutoffs. Ties with the cutoffs are only counted, as they may be most
 * values. */
struct cutoff_band {
    struct as_cutoff upper, lower;
    struct sparse_list inside;
    vec_mask above_upper, down_to_upper, down_to_lower; /* counts, for each lane */
};

INLINE void classify_vector(struct cutoff_band *band, const float *x, size_t lanes)
{
    const vec_mask keys = load_keys(x, lanes), is_high = keys > band->upper.floor;
    band->above_upper -= keys > band->upper.ceiling;
    band->down_to_upper -= is_high;
    band->down_to_lower -= keys > band->lower.floor;
    append(&band->inside, (vec)keys, vec_splat(0),
           vec_movemask((keys > band->lower.ceiling) & ~is_high), false);
}

/* Floyd and Rivest's selection: each round narrows the search to the band between two guesses. */
static struct as_cutoff find_cutoff(struct cutoff_search s, float *space)
{
    while (s.count > MIN_SAMPLED) {
        float values[MAX_SAMPLES];
        const struct cutoff_search sample = draw_sample(s, values);
        struct cutoff_band band = {.upper = guess_cutoff(sample, false),
                                   .lower = guess_cutoff(sample, true),
                                   .inside = {.values = space, .capacity = band_capacity(s.count)}};
        FOR_VECTORS(s.count, classify_vector(&band, s.x + at, lanes));

        const size_t above = sum_lanes(band.above_upper), high = sum_lanes(band.down_to_upper);
        const size_t inside = band.inside.count;
        if (s.k < above || s.k > sum_lanes(band.down_to_lower) || inside == band.inside.capacity)
            break;
        if (s.k <= high)
            return (struct as_cutoff){.floor = band.upper.floor,
                                      .ceiling = band.upper.ceiling,
                                      .ties = (uint32_t)(s.k - above)};
        if (s.k > high + inside)
            return (struct as_cutoff){.floor = band.lower.floor,
                                      .ceiling = band.lower.ceiling,
                                      .ties = (uint32_t)(s.k - high - inside)};
        s = (struct cutoff_search){.x = space,
                                   .count = inside,
                                   .k = s.k - high,
                                   .floor = band.lower.ceiling,
                                   .ceiling = band.upper.floor};
        space += inside;
    }
    return bisect(s);
}

/* Top-k and thresholds */

static struct cutoff_search search_of(struct sparse_list list, size_t k)
{
    return (struct cutoff_search){
        .x = list.values, .count = list.count, .k = k, .floor = -1, .ceiling = INT32_MAX};
}

static void topk_by_search(struct sparse_list to, struct sparse_list from, float *space)
{
    compact(to, from, find_cutoff(search_of(from, to.capacity), space));
}

/* For a small k, one full pass is enough: it collects the candidates above a generous guess, and
 * the search continues among those. Returns false if the guess missed. */
static bool topk_by_candidates(struct sparse_list to, struct sparse_list from, float *space)
{
    float values[MAX_SAMPLES];
    const size_t capacity = band_capacity(from.count);
    struct as_cutoff cutoff = guess_cutoff(draw_sample(search_of(from, to.capacity), values), true);
    struct sparse_list candidates = {
        .values = space, .indices = (uint32_t *)space + capacity, .capacity = capacity};

    candidates.count = compact(candidates, from, as_cutoff_above(cutoff.ceiling));
    if (candidates.count == capacity)
        return false;
    if (candidates.count < to.capacity) { /* the rest may tie with the guess, as zeros often do */
        cutoff.ties = (uint32_t)(to.capacity - candidates.count);
        return compact(to, from, cutoff) == to.capacity;
    }
    topk_by_search(to, candidates, space + 2 * capacity);
    return true;
}

static int32_t largest_key(struct sparse_list list)
{
    int32_t largest = 0;
    for (size_t i = 0; i < list.count; i++)
        largest = AS_MAX(largest, as_magnitude_key(list.values[i]));
    return largest;
}

static size_t threshold_sparsify(struct sparse_list to, struct sparse_list from, float threshold)
{
    const size_t found = compact(to, from, as_cutoff_for_threshold(threshold, AS_NAN_KEY));
    return found ? found : compact(to, from, as_cutoff_for_threshold(threshold, largest_key(from)));
}

size_t ISA(as_cpu_topk_scratch_bytes)(const struct as_dense *dense, uint32_t count)
{
    (void)dense;
    return 3 * band_capacity(count) * sizeof(float); /* candidates, their indices, and bands */
}

void ISA(as_cpu_topk)(const struct as_dense *dense, const struct as_topk *s)
{
    const struct sparse_list from = {.values = (float *)s->x, .count = s->count};
    const struct sparse_list to = {
        .values = s->values, .indices = s->indices, .capacity = s->count};
    const struct sparse_list best = {.values = s->values, .indices = s->indices, .capacity = s->k};
    (void)dense;
    if (s->k == 0) {
        *s->found = (uint32_t)threshold_sparsify(to, from, s->threshold);
    } else if (s->k >= s->count) {
        *s->found = (uint32_t)compact(to, from, as_cutoff_above(-1));
    } else {
        if (s->count <= MIN_SAMPLED || s->k > s->count / 9 ||
            !topk_by_candidates(best, from, s->scratch))
            topk_by_search(best, from, s->scratch);
        *s->found = s->k;
    }
}
