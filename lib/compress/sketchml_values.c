/* The value codecs of SKCompress, which replace each value with the midpoint of its quantile
 * bucket. The bucket numbers are Huffman-coded, either directly or as the cells of SketchML's
 * MinMaxSketch. */
#include "compress/index_codecs.h"
#include "compress/prefix_code.h"
#include "compress/value_codecs.h"
#include "core/random.h"

#define MAX_QUANTILES 256
#define MAX_BUCKETS (MAX_QUANTILES + 1) /* the sketch splits the one that straddles zero */

struct quantile_buckets {
    uint32_t count;
    float edges[MAX_BUCKETS + 1]; /* ascending; equal only if all values are */
};

static float midpoint(const struct quantile_buckets *buckets, uint32_t bucket)
{
    return (float)(((double)buckets->edges[bucket] + buckets->edges[bucket + 1]) / 2);
}

/* Finds, by binary search, the last bucket that starts at or below the value. */
static uint32_t bucket_of(const struct quantile_buckets *buckets, float value)
{
    uint32_t first = 0;
    for (uint32_t left = buckets->count; left > 1; left -= left / 2)
        first += buckets->edges[first + left / 2] <= value ? left / 2 : 0;
    return first;
}

/* One radix-sort digit of an unsigned key that has the same order as the floats. */
static inline uint32_t float_digit(float value, unsigned shift)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 31 ? ~bits : bits | 0x80000000) >> shift & 0xff;
}

static float *radix_sort_floats(const float *values, uint32_t count, struct as_mem_arena *arena,
                                struct as_error *err)
{
    float *copies[2];
    if (!AS_ARENA_NEW(arena, copies[0], count, err) || !AS_ARENA_NEW(arena, copies[1], count, err))
        return NULL;
    for (unsigned pass = 0; pass < 4; values = copies[pass++ % 2]) {
        uint32_t starts[257] = {0};
        for (uint32_t i = 0; i < count; i++)
            starts[float_digit(values[i], 8 * pass) + 1]++;
        for (size_t digit = 1; digit < AS_COUNT(starts); digit++)
            starts[digit] += starts[digit - 1];
        for (uint32_t i = 0; i < count; i++)
            copies[pass % 2][starts[float_digit(values[i], 8 * pass)]++] = values[i];
    }
    return copies[1];
}

/* A quantile that falls between two values is interpolated. */
static bool find_buckets(struct quantile_buckets *buckets, int64_t quantiles, bool split_at_zero,
                         const float *values, uint32_t count, struct as_mem_arena *arena,
                         struct as_error *err)
{
    if (quantiles < 1 || quantiles > MAX_QUANTILES)
        return as_fail(err, AS_USAGE, "SKCompress takes 1 to %d quantiles, not %" PRId64,
                       MAX_QUANTILES, quantiles);
    const float *sorted = radix_sort_floats(values, count, arena, err);
    if (!sorted)
        return false;
    *buckets = (struct quantile_buckets){.edges = {sorted[0], sorted[0]}};
    for (int64_t i = 1; i <= quantiles; i++) {
        const int64_t scaled = i * (count - 1), below = scaled / quantiles,
                      part = scaled % quantiles;
        const double rise = part > 0 ? (double)sorted[below + 1] - sorted[below] : 0;
        const float edge = (float)(sorted[below] + rise * (double)part / (double)quantiles);
        const float last = buckets->edges[buckets->count];
        if (split_at_zero && last < 0 && edge > 0)
            buckets->edges[++buckets->count] = 0;
        if (edge > last)
            buckets->edges[++buckets->count] = edge;
    }
    buckets->count = AS_MAX(buckets->count, 1);
    return true;
}

static void put_buckets(const struct quantile_buckets *buckets, struct as_bit_writer *w)
{
    as_put_varint(w, buckets->count);
    as_put_bytes(w, buckets->edges, (buckets->count + 1) * sizeof *buckets->edges);
}

static bool get_buckets(struct quantile_buckets *buckets, struct as_bit_reader *r,
                        struct as_error *err)
{
    const uint64_t count = as_get_varint(r);
    if (count < 1 || count > MAX_BUCKETS)
        return as_fail(err, AS_BAD_INPUT, "SKCompress: there are %" PRIu64 " buckets, not 1 to %d",
                       count, MAX_BUCKETS);
    buckets->count = (uint32_t)count;
    as_get_bytes(r, buckets->edges, (count + 1) * sizeof *buckets->edges);
    return as_all_finite(buckets->edges, count + 1) ||
           as_fail(err, AS_BAD_INPUT, "SKCompress: a bucket's edge is not finite");
}

/* Writes a Huffman code, the numbers in that code, and padding. The numbers are below `bound`. */
static bool put_bucket_numbers(const uint16_t *numbers, size_t count, uint32_t bound,
                               struct as_bit_writer *w, struct as_mem_arena *arena,
                               struct as_error *err)
{
    uint64_t counts[MAX_BUCKETS] = {0};
    for (size_t i = 0; i < count; i++)
        counts[numbers[i]]++;
    struct as_prefix_code code;
    if (!as_prefix_build(&code, counts, bound, arena, err))
        return false;
    as_prefix_write(&code, w);
    for (size_t i = 0; i < count; i++)
        as_prefix_put(&code, w, numbers[i]);
    as_put_padding(w);
    return true;
}

static bool get_bucket_numbers(uint16_t *numbers, size_t count, uint32_t bound,
                               struct as_bit_reader *r, struct as_mem_arena *arena,
                               struct as_error *err)
{
    struct as_prefix_code code;
    if (!as_prefix_read(&code, bound, r, arena, err))
        return as_fail_at(err, "SKCompress");
    for (size_t i = 0; i < count; i++)
        if ((numbers[i] = (uint16_t)as_prefix_get(&code, r)) == bound)
            return as_fail(err, AS_BAD_INPUT, "SKCompress: entry %zu names no bucket", i);
    as_skip_padding(r);
    return true;
}

bool as_quantiles_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                         uint64_t seed, struct as_bit_writer *w, float *decoded,
                         struct as_mem_arena *arena, struct as_error *err)
{
    (void)seed;
    if (count == 0)
        return true;
    struct quantile_buckets buckets;
    uint16_t *numbers;
    if (!find_buckets(&buckets, grace->quantiles, false, values, count, arena, err) ||
        !AS_ARENA_NEW(arena, numbers, count, err))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        numbers[i] = (uint16_t)bucket_of(&buckets, values[i]);
        decoded[i] = midpoint(&buckets, numbers[i]);
    }
    put_buckets(&buckets, w);
    return put_bucket_numbers(numbers, count, buckets.count, w, arena, err);
}

bool as_quantiles_decode(struct as_bit_reader *r, uint32_t count, float *values,
                         struct as_mem_arena *arena, struct as_error *err)
{
    if (count == 0)
        return true;
    struct quantile_buckets buckets;
    uint16_t *numbers;
    if (!get_buckets(&buckets, r, err) || !AS_ARENA_NEW(arena, numbers, count, err) ||
        !get_bucket_numbers(numbers, count, buckets.count, r, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++)
        values[i] = midpoint(&buckets, numbers[i]);
    return true;
}

/* The MinMaxSketch maps a value's position to its bucket's rank within a group. Each cell keeps
 * the minimum rank inserted into it, and a query returns the maximum over the key's cells. A
 * collision can therefore only lower a rank, which moves the value towards zero. */

#define GROUPS 8
#define ROWS 2

/* Consecutive buckets of one sign, ranked from the one that is nearest zero. */
struct bucket_group {
    int32_t nearest, direction; /* the bucket nearest to zero, and a direction of 1 or -1 */
    uint32_t size;
};

/* The groups are divided between the signs in proportion to their buckets. A group may be empty. */
static struct bucket_group group_at(const struct quantile_buckets *buckets, uint32_t group)
{
    uint32_t negatives = 0;
    while (negatives < buckets->count && buckets->edges[negatives] < 0)
        negatives++;
    const uint32_t positives = buckets->count - negatives;
    uint32_t below = (GROUPS * negatives + buckets->count / 2) / AS_MAX(buckets->count, 1);
    below = AS_MIN(AS_MAX(below, negatives > 0), GROUPS - (uint32_t)(positives > 0));

    if (group < below) {
        const uint32_t first = negatives * group / below, end = negatives * (group + 1) / below;
        return (struct bucket_group){
            .nearest = (int32_t)end - 1, .direction = -1, .size = end - first};
    }
    const uint32_t first = positives * (group - below) / (GROUPS - below);
    const uint32_t end = positives * (group - below + 1) / (GROUPS - below);
    return (struct bucket_group){
        .nearest = (int32_t)(negatives + first), .direction = 1, .size = end - first};
}

/* Returns at least the group's size for a bucket of another group. */
static inline uint32_t rank_in(struct bucket_group group, uint32_t bucket)
{
    return (uint32_t)(((int32_t)bucket - group.nearest) * group.direction);
}

/* The sketch of one group at a time, with buffers that are large enough for any group. */
struct minmax_sketch {
    struct quantile_buckets buckets;
    struct bucket_group group;
    uint32_t nkeys, *keys;
    uint16_t *cells;
};

static size_t row_cells(uint32_t nkeys)
{
    return AS_CEIL_DIV((size_t)nkeys * 3, 10);
}

static inline uint16_t *cell_of(const struct minmax_sketch *s, uint32_t key, uint32_t row)
{
    const size_t width = row_cells(s->nkeys);
    return &s->cells[row * width + ((as_hash(row, key) >> 32) * width >> 32)];
}

static bool allocate_sketch(struct minmax_sketch *s, uint32_t count, struct as_mem_arena *arena,
                            struct as_error *err)
{
    return AS_ARENA_NEW(arena, s->keys, count, err) &&
           AS_ARENA_NEW(arena, s->cells, ROWS * row_cells(count), err);
}

static void fill_sketch(struct minmax_sketch *s, const uint16_t *numbers, uint32_t count)
{
    s->nkeys = 0;
    for (uint32_t key = 0; key < count; key++) {
        s->keys[s->nkeys] = key;
        s->nkeys += rank_in(s->group, numbers[key]) < s->group.size;
    }
    for (size_t i = 0; i < ROWS * row_cells(s->nkeys); i++)
        s->cells[i] = (uint16_t)(s->group.size - 1);
    for (uint32_t i = 0; i < s->nkeys; i++)
        for (uint32_t row = 0; row < ROWS; row++) {
            uint16_t *cell = cell_of(s, s->keys[i], row);
            *cell = (uint16_t)AS_MIN(*cell, rank_in(s->group, numbers[s->keys[i]]));
        }
}

static void query_sketch(const struct minmax_sketch *s, float *values)
{
    for (uint32_t i = 0; i < s->nkeys; i++) {
        int32_t rank = 0;
        for (uint32_t row = 0; row < ROWS; row++)
            rank = AS_MAX(rank, *cell_of(s, s->keys[i], row));
        values[s->keys[i]] =
            midpoint(&s->buckets, (uint32_t)(s->group.nearest + rank * s->group.direction));
    }
}

bool as_sketch_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                      uint64_t seed, struct as_bit_writer *w, float *decoded,
                      struct as_mem_arena *arena, struct as_error *err)
{
    (void)seed;
    if (count == 0)
        return true;
    struct minmax_sketch s;
    uint16_t *numbers;
    if (!find_buckets(&s.buckets, grace->quantiles, true, values, count, arena, err) ||
        !allocate_sketch(&s, count, arena, err) || !AS_ARENA_NEW(arena, numbers, count, err))
        return false;
    for (uint32_t i = 0; i < count; i++)
        numbers[i] = (uint16_t)bucket_of(&s.buckets, values[i]);
    put_buckets(&s.buckets, w);

    for (uint32_t group = 0; group < GROUPS; group++) {
        s.group = group_at(&s.buckets, group);
        fill_sketch(&s, numbers, count);
        query_sketch(&s, decoded);
        as_put_varint(w, s.nkeys);
        if (s.nkeys > 0 &&
            (!as_sketchml_indices.encode(s.keys, s.nkeys, count, w, arena, err) ||
             !put_bucket_numbers(s.cells, ROWS * row_cells(s.nkeys), s.group.size, w, arena, err)))
            return false;
    }
    as_put_padding(w);
    return true;
}

bool as_sketch_decode(struct as_bit_reader *r, uint32_t count, float *values,
                      struct as_mem_arena *arena, struct as_error *err)
{
    if (count == 0)
        return true;
    struct minmax_sketch s;
    if (!get_buckets(&s.buckets, r, err) || !allocate_sketch(&s, count, arena, err))
        return false;
    for (uint32_t i = 0; i < count; i++)
        values[i] = NAN; /* marks the values that no group has set yet */

    for (uint32_t group = 0, left = count; group < GROUPS; group++, left -= s.nkeys) {
        const uint64_t nkeys = as_get_varint(r);
        if (nkeys > left)
            return as_fail(err, AS_BAD_INPUT, "SKCompress: the groups have over %" PRIu32 " keys",
                           count);
        s.group = group_at(&s.buckets, group);
        s.nkeys = (uint32_t)nkeys;
        if (s.nkeys > 0 &&
            (!as_sketchml_indices.decode(r, s.nkeys, count, s.keys, arena, err) ||
             !get_bucket_numbers(s.cells, ROWS * row_cells(s.nkeys), s.group.size, r, arena, err)))
            return false;
        query_sketch(&s, values);
    }
    return as_all_finite(values, count) ||
           as_fail(err, AS_BAD_INPUT, "SKCompress: a value is in none of the groups");
}
