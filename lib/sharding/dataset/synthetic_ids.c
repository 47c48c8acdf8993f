/* Generates ids by popularity rank, and scatters the ranks over the rows. */
#include "sharding/dataset/synthetic_ids.h"

#include "core/random.h"
#include "sharding/dataset/popularity.h"
#include "sharding/dataset/reuse.h"

#include <math.h>

/* A keyed permutation of [0, rows), from popularity ranks to rows. It permutes the next power of
 * two, and is applied again while the result is out of range (cycle walking). */
struct row_permutation {
    uint64_t rows, mask, key;
    int shift;
};

static struct row_permutation make_permutation(int64_t rows, uint64_t key)
{
    int bits = 1;
    while ((int64_t)1 << bits < rows)
        bits++;
    return (struct row_permutation){
        .rows = (uint64_t)rows,
        .mask = ((uint64_t)1 << bits) - 1,
        .key = key,
        .shift = (bits + 1) / 2,
    };
}

static uint32_t permute(const struct row_permutation *s, uint64_t x)
{
    do {
        for (int round = 0; round < 3; round++) {
            x = (x * 0x9e3779b1U + (s->key >> (16 * round))) & s->mask;
            x ^= x >> s->shift;
        }
    } while (x >= s->rows);
    return (uint32_t)x;
}

/* Gives each bin its exact number of distinct ids and lookups, and then shuffles the batch. */
static void fill_from_bins(const struct as_feature *feature, const struct row_permutation *rows,
                           struct as_random *random, struct as_ids *ids)
{
    struct as_reuse reuse = as_reuse_fit(feature->bins, (int64_t)rows->rows, ids->count);
    uint32_t *next = ids->ids;
    uint64_t rank = 0;
    for (int k = AS_BINS - 1; k >= 0; k--) {
        for (int64_t i = 0, distinct = reuse.distinct[k]; i < distinct; i++) {
            uint32_t row = permute(rows, rank++);
            for (int64_t uses = (reuse.lookups[k] + i) / distinct; uses > 0; uses--)
                *next++ = row;
        }
    }
    as_random_sample(random, ids->ids, ids->count, ids->count);
}

/* Each class gets its share of the lookups, and each lookup picks a uniform row of its class. */
static void fill_from_popularity(const struct as_feature *feature,
                                 const struct row_permutation *rows, struct as_random *random,
                                 struct as_ids *ids)
{
    struct as_popularity popularity;
    as_popularity_fit(&popularity, feature, (int64_t)rows->rows);
    double cumulative = as_random_real(random);
    uint64_t first_rank = 0;
    uint32_t at = 0;
    for (size_t c = 0; c < popularity.nclasses; c++) {
        const struct as_popularity_class *class = &popularity.classes[c];
        cumulative += class->share * ids->count;
        uint32_t end =
            c + 1 < popularity.nclasses ? (uint32_t)fmin(cumulative, ids->count) : ids->count;
        for (; at < end; at++)
            ids->ids[at] =
                permute(rows, first_rank + as_random_below(random, (uint64_t) class->rows));
        first_rank += (uint64_t) class->rows;
    }
    if (popularity.nclasses > 1)
        as_random_sample(random, ids->ids, ids->count, ids->count);
}

/* Divides the ids evenly among the samples. A random subset of the samples gets one more. */
static void fill_offsets(struct as_random *random, struct as_ids *ids)
{
    uint32_t longer = ids->count % ids->samples;
    for (uint32_t s = 0; s < ids->samples; s++) {
        bool is_longer = as_random_below(random, ids->samples - s) < longer;
        longer -= is_longer;
        ids->offsets[s + 1] = ids->offsets[s] + ids->count / ids->samples + is_longer;
    }
}

bool as_generate_ids(const struct as_feature *feature, size_t position, int64_t rows,
                     int64_t samples, uint64_t seed, struct as_ids *ids, struct as_error *err)
{
    int64_t count = rows > 0 ? llround(feature->pooling_factor * (double)samples) : 0;
    if (!as_ids_allocate(ids, samples, count, err))
        return false;
    if (count == 0)
        return true;
    if (rows > AS_BAGS_MAX_ROWS)
        return as_fail(err, AS_TOO_LARGE,
                       "it has %" PRId64 " rows, and ids can be made for up to %" PRId64, rows,
                       AS_BAGS_MAX_ROWS);

    seed = feature->id < 0 && feature->name
               ? as_hash_string(seed, feature->name)
               : as_hash(seed, feature->id >= 0 ? (uint64_t)feature->id : ~(uint64_t)position);
    struct as_random random = as_random_stream(seed, "ids");
    struct row_permutation permutation = make_permutation(rows, as_random_next(&random));
    if (samples == feature->bins_batch_size && as_bins_total(feature->bins) > 0)
        fill_from_bins(feature, &permutation, &random, ids);
    else
        fill_from_popularity(feature, &permutation, &random, ids);
    fill_offsets(&random, ids);

    /* Rename the largest id to the last row, which leaves the bins unchanged. */
    uint32_t largest = (uint32_t)(as_ids_rows_needed(ids) - 1);
    for (uint32_t i = 0; i < ids->count; i++)
        ids->ids[i] = ids->ids[i] == largest ? (uint32_t)(rows - 1) : ids->ids[i];
    return true;
}
