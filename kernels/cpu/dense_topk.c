/* Selecting the elements of the largest magnitude. Compiled once for each instruction set.
 *
 * All the work is in vector passes that compare every key with a few bounds. A sample only suggests
 * which bounds to try, and the passes' counts confirm them, so the result is exact. Where a sample
 * misleads, bisection finds the cut in at most 31 passes. */
#include "kernels/cpu/dense_simd.h"
#include "kernels/dense_topk.h"

enum { FEW = 4096 }; /* elements: no more than this are quicker to bisect than to sample */
enum { MOST_SAMPLES = 2048 };

/* Vectors */

typedef uint32_t vec_indices __attribute__((vector_size(sizeof(vec))));

INLINE vec_indices indices_from(size_t at)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_indices)load_f32((const float *)numbers, LANES) + (uint32_t)at;
}

/* As as_magnitude_key gives them, but for NaNs, whose keys no cut parts. Missing lanes get -1. */
INLINE vec_mask load_keys(const float *x, size_t lanes)
{
    const vec_mask keys = (vec_mask)load_f32(x, lanes) & INT32_MAX;
    return IS_WHOLE(lanes) ? keys : keys | ((vec_mask)indices_from(0) >= (int32_t)lanes);
}

/* A true lane of a mask is -1, so tallies are kept by subtracting masks. */
INLINE size_t total_of(vec_mask tally)
{
    uint32_t total = 0;
    for (size_t i = 0; i < LANES; i++)
        total += (uint32_t)tally[i];
    return total;
}

/* Lists */

/* Elements, with their indices if these are not their positions. */
struct list {
    float *values;
    uint32_t *indices;
    size_t count, room;
};

INLINE void put(struct list *to, vec values, vec indices, size_t lanes, const bool is_indexed)
{
    store_f32(to->values + to->count, values, lanes);
    if (is_indexed)
        store_f32((float *)to->indices + to->count, indices, lanes);
}

/* Appends the chosen lanes, as far as there is room. The room after them may be overwritten. */
INLINE void append(struct list *to, vec values, vec indices, unsigned chosen, const bool is_indexed)
{
    size_t added = count_lanes(chosen);
    values = vec_pack(values, chosen), indices = vec_pack(indices, chosen);
    if (__builtin_expect(to->count + LANES <= to->room, true))
        put(to, values, indices, LANES, is_indexed);
    else if ((added = AS_MIN(added, to->room - to->count)) > 0)
        put(to, values, indices, added, is_indexed);
    to->count += added;
}

INLINE void keep_vector(struct list *to, struct list from, struct as_cutoff *cut, size_t at,
                        size_t lanes)
{
    const vec_mask keys = load_keys(from.values + at, lanes);
    unsigned chosen = lanes_of(keys > cut->ceiling);
    if (cut->ties > 0) {
        unsigned tied = lanes_of(keys > cut->floor) & ~chosen;
        for (unsigned last = 1U << (LANES - 1); count_lanes(tied) > cut->ties; last /= 2)
            tied &= ~last;
        cut->ties -= count_lanes(tied);
        chosen |= tied;
    }
    append(to, load_f32(from.values + at, lanes),
           from.indices ? load_f32((float *)from.indices + at, lanes) : (vec)indices_from(at),
           chosen, true);
}

/* Fills `to` with what the cut keeps, or with the first that fit, and returns how many they are.
 * Which vectors have anything to keep is noted first: a branch on that could not be predicted. */
static size_t keep(struct list to, struct list from, struct as_cutoff cut)
{
    enum { RUN = 256 }; /* vectors */
    const size_t whole = from.count - from.count % LANES;
    for (size_t start = 0; start < whole && to.count < to.room; start += (size_t)RUN * LANES) {
        const size_t end = AS_MIN(start + (size_t)RUN * LANES, whole);
        const int32_t bound = cut.ties > 0 ? cut.floor : cut.ceiling;
        size_t places[RUN], noted = 0;
        for (size_t at = start; at < end; at += LANES) {
            places[noted] = at;
            noted += vec_any(load_keys(from.values + at, LANES) > bound);
        }
        for (size_t i = 0; i < noted; i++)
            keep_vector(&to, from, &cut, places[i], LANES);
    }
    if (whole < from.count)
        keep_vector(&to, from, &cut, whole, from.count - whole);
    return to.count;
}

/* Finding the cut */

/* For the cut that keeps `most` of some values, whose keys are all in (floor, ceiling]. */
struct search {
    const float *x;
    size_t count, most;
    int32_t floor, ceiling;
};

static size_t count_above(const float *x, size_t count, int32_t bound)
{
    vec_mask tally = {0};
    FOR_VECTORS(count, tally -= load_keys(x + at, lanes) > bound);
    return total_of(tally);
}

static struct as_cutoff bisect(struct search s)
{
    struct as_cutoff cut = {s.floor, s.ceiling, (uint32_t)s.most};
    for (int32_t width; (width = AS_MIN(cut.ceiling, AS_NAN_KEY) - cut.floor) > 1;) {
        const int32_t middle = cut.floor + width / 2;
        const size_t above = count_above(s.x, s.count, middle);
        if (above == s.most)
            return as_cutoff_above(middle);
        if (above > s.most)
            cut.floor = middle;
        else
            cut.ceiling = middle, cut.ties = (uint32_t)(s.most - above);
    }
    return cut;
}

/* The same search on a sample. One value is drawn from each of some equal stretches: a fixed stride
 * could meet only one column of a matrix. */
static struct search draw_sample(struct search s, float sample[static MOST_SAMPLES])
{
    const size_t count = AS_MIN(s.count / 8, MOST_SAMPLES);
    const uint64_t stretch = ((uint64_t)s.count << 16) / count; /* in 65536ths */
    for (uint32_t i = 0; i < count; i++)
        sample[i] = s.x[(i * stretch + (stretch * (as_fmix32(i) >> 16) >> 16)) >> 16];
    return (struct search){sample, count, s.most * count / s.count, s.floor, s.ceiling};
}

/* Cuts of a sample that almost surely keep too few of the whole, or too many: they stand four
 * standard deviations from where the true one is expected. */
static struct as_cutoff guess(struct search sample, bool keeps_more)
{
    const size_t variance = sample.most * (sample.count - sample.most) / sample.count;
    const size_t margin = (size_t)(4 * sqrtf((float)variance + 1)) + 4;
    if (!keeps_more && sample.most <= margin)
        return as_cutoff_above(sample.ceiling);
    sample.most = keeps_more ? sample.most + margin : sample.most - margin;
    return bisect(sample);
}

/* For what a sample's guesses leave of `count` values. From FEW up it is under a third of them, so
 * all later rounds together need less than the first. */
static size_t room_for(size_t count)
{
    return count / 6 + FEW / 8;
}

/* What lies between two cuts, without their ties, which may be most of the values. */
struct band {
    struct as_cutoff upper, lower;
    struct list inside;
    vec_mask above_upper, down_to_upper, down_to_lower; /* tallies */
};

INLINE void sift_vector(struct band *band, const float *x, size_t lanes)
{
    const vec_mask keys = load_keys(x, lanes), is_high = keys > band->upper.floor;
    band->above_upper -= keys > band->upper.ceiling;
    band->down_to_upper -= is_high;
    band->down_to_lower -= keys > band->lower.floor;
    append(&band->inside, (vec)keys, vec_of(0), lanes_of((keys > band->lower.ceiling) & ~is_high),
           false);
}

/* After Floyd and Rivest: a round narrows the search to the band between two guesses. */
static struct as_cutoff find_cut(struct search s, float *space)
{
    while (s.count > FEW) {
        float values[MOST_SAMPLES];
        const struct search sample = draw_sample(s, values);
        struct band band = {guess(sample, false), guess(sample, true),
                            .inside = {space, .room = room_for(s.count)}};
        FOR_VECTORS(s.count, sift_vector(&band, s.x + at, lanes));

        const size_t above = total_of(band.above_upper), high = total_of(band.down_to_upper);
        const size_t inside = band.inside.count;
        if (s.most < above || s.most > total_of(band.down_to_lower) || inside == band.inside.room)
            break;
        if (s.most <= high)
            return (struct as_cutoff){band.upper.floor, band.upper.ceiling,
                                   (uint32_t)(s.most - above)};
        if (s.most > high + inside)
            return (struct as_cutoff){band.lower.floor, band.lower.ceiling,
                                   (uint32_t)(s.most - high - inside)};
        s = (struct search){space, inside, s.most - high, band.lower.ceiling, band.upper.floor};
        space += inside;
    }
    return bisect(s);
}

/* Selecting */

static struct search search_of(struct list list, size_t most)
{
    return (struct search){list.values, list.count, most, -1, INT32_MAX};
}

static void keep_largest(struct list to, struct list from, float *space)
{
    keep(to, from, find_cut(search_of(from, to.room), space));
}

/* To keep a small share, one pass over the whole is enough: it collects the candidates above a
 * generous guess. False if the guess has missed. */
static bool keep_few(struct list to, struct list from, float *space)
{
    float values[MOST_SAMPLES];
    const size_t room = room_for(from.count);
    struct as_cutoff cut = guess(draw_sample(search_of(from, to.room), values), true);
    struct list candidates = {space, (uint32_t *)space + room, .room = room};

    candidates.count = keep(candidates, from, as_cutoff_above(cut.ceiling));
    if (candidates.count == room)
        return false;
    if (candidates.count < to.room) { /* the rest may tie with the guess, as zeros often do */
        cut.ties = (uint32_t)(to.room - candidates.count);
        return keep(to, from, cut) == to.room;
    }
    keep_largest(to, candidates, space + 2 * room);
    return true;
}

static int32_t largest_key(struct list list)
{
    int32_t largest = 0;
    for (size_t i = 0; i < list.count; i++)
        largest = AS_MAX(largest, as_magnitude_key(list.values[i]));
    return largest;
}

static size_t keep_reaching(struct list to, struct list from, float threshold)
{
    const size_t found = keep(to, from, as_cutoff_for_threshold(threshold, AS_NAN_KEY));
    return found ? found : keep(to, from, as_cutoff_for_threshold(threshold, largest_key(from)));
}

size_t ISA(as_cpu_topk_scratch_bytes)(const struct as_dense *dense, uint32_t count)
{
    (void)dense;
    return 3 * room_for(count) * sizeof(float); /* candidates, their indices, and bands */
}

void ISA(as_cpu_topk)(const struct as_dense *dense, const struct as_topk *s)
{
    const struct list from = {(float *)s->x, .count = s->count};
    const struct list to = {s->values, s->indices, .room = s->count};
    const struct list best = {s->values, s->indices, .room = s->most};
    (void)dense;
    if (s->most == 0) {
        *s->found = (uint32_t)keep_reaching(to, from, s->threshold);
    } else if (s->most >= s->count) {
        *s->found = (uint32_t)keep(to, from, as_cutoff_above(-1));
    } else {
        if (s->count <= FEW || s->most > s->count / 9 || !keep_few(best, from, s->scratch))
            keep_largest(best, from, s->scratch);
        *s->found = s->most;
    }
}
