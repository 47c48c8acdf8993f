/* Sorts the lookups by row to link each to its row's previous one, and then counts the rows between
 * the two with a Fenwick tree. Positions are among all lookups, and slots among the sampled ones.
 */
#include "sharding/cost/stack_distances.h"

#include "core/random.h"
#include "kernels/cpu/radix_sort.h"
#include "sharding/dataset/ids.h"

#include <math.h>
#include <stdlib.h>

static const double visit_length = 1.0 / 16; /* of the whole sequence */

struct sampled_lookups {
    uint32_t *positions, count;
    size_t capacity;
    uint32_t *previous; /* the slot of the row's previous lookup, plus 1; or 0 */
};

static bool sample_rows(const struct as_stack_distances *d, const uint32_t *ids,
                        struct sampled_lookups *s, struct as_error *err)
{
    enum { CHUNK = 4096 };
    const uint64_t threshold = (uint64_t)(d->sampling_rate * 0x1p32);
    for (uint32_t at = 0; at < d->lookups;) {
        uint32_t count = s->count;
        if (!AS_GROW(s->positions, s->capacity, (size_t)count + CHUNK, err))
            return false;
        for (const uint32_t end = at + AS_MIN(d->lookups - at, CHUNK); at < end; at++) {
            s->positions[count] = at;
            count += as_mix(ids[at] + AS_GOLDEN_GAMMA) >> 32 < threshold;
        }
        s->count = count;
    }
    return true;
}

/* Under independent draws, the time from a row's first visit to its k-th and last has a beta
 * distribution, once the visits' own lengths are taken out. These sum over the rows. */
struct visit_spans {
    double total, mean, variance;
};

static void add_span(struct visit_spans *spans, double k, double span)
{
    const double busy = (k - 1) * visit_length, mean = (k - 1) / (k + 1);
    spans->total += (span - busy) / (1 - busy);
    spans->mean += mean;
    spans->variance += 2 * mean / ((k + 1) * (k + 2));
}

static void follow_rows(struct as_stack_distances *d, const as_sort_entry *by_row,
                        struct sampled_lookups *s)
{
    const uint32_t length = (uint32_t)(visit_length * d->lookups);
    struct as_reuse *reuse = &d->visits.reuse;
    struct visit_spans spans = {0};
    double bursts = 0; /* rows with one visit of several lookups */
    for (uint32_t first = 0, end; first < s->count; first = end) {
        const uint32_t start = s->positions[(uint32_t)by_row[first]];
        uint32_t visits = 1, latest = start;
        for (end = first + 1;
             end < s->count && as_entry_row(by_row[end]) == as_entry_row(by_row[first]); end++) {
            const uint32_t slot = (uint32_t)by_row[end];
            const bool is_visit = s->positions[slot] - latest > length;
            s->previous[slot] = (uint32_t)by_row[end - 1] + 1;
            visits += is_visit;
            latest = is_visit ? s->positions[slot] : latest;
        }
        reuse->distinct[as_bin_of(visits)]++;
        reuse->lookups[as_bin_of(visits)] += end - first;
        bursts += visits == 1 && end - first > 1;
        if (visits >= 2 && visits <= 4)
            add_span(&spans, visits, (double)(latest - start) / d->lookups);
    }
    /* By chance, there are about 2 * visit_length bursts for each row with two visits. */
    const double chance = 3 * visit_length * (double)reuse->distinct[1] + 1;
    d->visits.dead_time = visit_length;
    d->has_bursts = bursts > chance + 3 * sqrt(chance);
    d->has_drift =
        fabs(spans.total - spans.mean) > 1 + 4 * sqrt(spans.variance) + 0.03 * spans.mean;
}

/* The tree counts the slots whose rows have been looked up again since. */
static void count_depths(struct as_stack_distances *d, const struct sampled_lookups *s,
                         uint32_t *tree)
{
    for (uint32_t slot = 0; slot < s->count; slot++) {
        uint32_t rows_up_to = s->previous[slot];
        if (s->previous[slot] == 0) {
            d->first_lookups[d->distinct++] = s->positions[slot];
            continue;
        }
        for (uint32_t i = s->previous[slot]; i > 0; i &= i - 1)
            rows_up_to -= tree[i];
        for (uint32_t i = s->previous[slot]; i <= s->count; i += i & -i)
            tree[i]++;
        d->deeper_than[d->distinct - rows_up_to]++;
    }
    for (uint32_t depth = d->distinct; depth > 0; depth--)
        d->deeper_than[depth - 1] += d->deeper_than[depth];
}

bool as_stack_distances_count(struct as_stack_distances *d, const uint32_t *ids, int64_t rows,
                              struct as_error *err)
{
    struct sampled_lookups s = {0};
    as_sort_entry *entries = NULL;
    uint32_t *tree = NULL;
    const bool ok = sample_rows(d, ids, &s, err) && AS_NEW(entries, 2 * (size_t)s.count, err) &&
                    AS_NEW(tree, s.count + 1, err) && AS_NEW(s.previous, s.count, err) &&
                    AS_ARENA_NEW(&d->arena, d->first_lookups, s.count, err) &&
                    AS_ARENA_NEW(&d->arena, d->deeper_than, s.count + 1, err);
    if (ok) {
        for (uint32_t slot = 0; slot < s.count; slot++)
            entries[slot] = as_make_entry(ids[s.positions[slot]], slot);
        follow_rows(d,
                    as_sort_entries(entries, entries + s.count, s.count, 0,
                                    (uint32_t)AS_MIN(rows, UINT32_MAX)),
                    &s);
        count_depths(d, &s, tree);
    }
    free(s.positions);
    free(s.previous);
    free(entries);
    free(tree);
    return ok;
}
