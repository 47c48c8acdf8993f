/* Sources of ids, and exact LRU miss rates to judge predictions by. The benchmarks use them too. */
#ifndef AS_TESTS_UNIT_SHARDING_LRU_REFERENCE_H
#define AS_TESTS_UNIT_SHARDING_LRU_REFERENCE_H

#include "core/random.h"
#include "sharding/dataset/trace.h"

#include <math.h>
#include <stdlib.h>

/* A range of rows that gets a share of the lookups. Its row of rank r, from 1, has a probability
 * that is close to proportional to (r + shift)^-exponent. */
struct row_group {
    double share, rows, exponent, shift; /* `rows` is a fraction of the table */
    double drift; /* the rows by which the range moves on with each of its lookups */
};

struct id_source {
    const char *name;
    struct row_group groups[3]; /* one after the other */
    double burst;               /* the chance that a lookup repeats one of the last 16 */
    bool is_ordered;            /* otherwise the rows are scattered over the table */
};

static inline bool is_independent(const struct id_source *source)
{
    double dependence = source->burst;
    for (size_t g = 0; g < AS_COUNT(source->groups); g++)
        dependence += source->groups[g].drift;
    return dependence == 0;
}

static inline double group_rows(const struct row_group *g, int64_t rows)
{
    return fmax(floor(g->rows * (double)rows), 1);
}

/* The integral of the group's density over its first ranks, and the inverse of that. */
static inline double mass_below(const struct row_group *g, double ranks)
{
    const double x = log1p(ranks / (g->shift + 0.5)), power = 1 - g->exponent;
    return power == 0 ? x : expm1(power * x) / power;
}

static inline double ranks_below(const struct row_group *g, double mass)
{
    const double power = 1 - g->exponent;
    return (g->shift + 0.5) *
           (power == 1 ? mass : expm1(power == 0 ? mass : log1p(power * mass) / power));
}

static inline void draw_lookups(const struct id_source *source, int64_t rows, uint64_t seed,
                                struct as_ids *ids)
{
    struct as_random random = as_random_stream(seed, "lookups");
    const uint64_t offset = as_random_below(&random, (uint64_t)rows), prime = 2654435761U;
    double first[AS_COUNT(source->groups) + 1] = {0}, mass[AS_COUNT(source->groups)];
    for (size_t g = 0; g < AS_COUNT(mass); g++) {
        first[g + 1] = first[g] + group_rows(&source->groups[g], rows);
        mass[g] = mass_below(&source->groups[g], group_rows(&source->groups[g], rows));
    }
    for (uint32_t i = 0; i < ids->count; i++) {
        double u = as_random_real(&random);
        size_t g = 0;
        for (; g + 1 < AS_COUNT(mass) && u >= source->groups[g].share; g++)
            u -= source->groups[g].share;
        if (source->burst > 0 && i >= 16 && as_random_real(&random) < source->burst) {
            ids->ids[i] = ids->ids[i - 1 - as_random_below(&random, 16)];
            continue;
        }
        const uint64_t row =
            (uint64_t)first[g] +
            (uint64_t)ranks_below(&source->groups[g], mass[g] * as_random_real(&random));
        ids->ids[i] =
            (uint32_t)((source->is_ordered ? row : row * prime + offset) % (uint64_t)rows);
        first[g] += source->groups[g].drift;
    }
    for (uint32_t s = 0; s <= ids->samples; s++)
        ids->offsets[s] = (uint32_t)((uint64_t)ids->count * s / ids->samples);
}

/* Runs an LRU cache of each size over the lookups. A cache holds the rows whose latest lookup is no
 * older than its `oldest`. Misses count once it is full, but not in the first quarter of the run.
 * The miss rate is NaN if it is not full before the last tenth. */
static inline bool simulate_lru(const struct as_ids *ids, int64_t rows,
                                struct as_miss_rate_point *points, size_t count,
                                struct as_error *why)
{
    uint32_t *latest = NULL, *previous = NULL, *next = NULL; /* times of lookups, from 1 */
    const bool ok = AS_NEW(latest, rows, why) && AS_NEW(previous, ids->count + 1, why) &&
                    AS_NEW(next, ids->count + 1, why);
    for (uint32_t now = 1; ok && now <= ids->count; now++) {
        previous[now] = latest[ids->ids[now - 1]];
        latest[ids->ids[now - 1]] = next[previous[now]] = now;
    }
    for (struct as_miss_rate_point *p = points; ok && p < points + count; p++) {
        int64_t free_lines = AS_MAX(llround(p->load_factor * (double)rows), 1), counted = 0,
                misses = 0;
        for (uint32_t now = 1, oldest = 1; now <= ids->count; now++) {
            const bool is_miss = previous[now] < oldest,
                       is_warm = free_lines == 0 && now > ids->count / 4;
            counted += is_warm;
            misses += is_warm && is_miss;
            if (is_miss && free_lines > 0) {
                free_lines--;
            } else if (is_miss) {
                while (next[oldest] > 0 && next[oldest] < now)
                    oldest++;
                oldest++;
            }
        }
        p->miss_rate = counted > ids->count / 10 ? (double)misses / (double)counted : NAN;
    }
    free(latest);
    free(previous);
    free(next);
    return ok;
}

/* For independent lookups, draws the state of LRU after an endless run: the time since
 * each row's latest lookup is exponential, and a cache holds the rows with the shortest. */
static inline void add_steady_state(const struct id_source *source, int64_t rows, uint64_t seed,
                                    double weight, struct as_miss_rate_point *points, size_t count)
{
    enum { AGES = 1 << 14 }; /* a float's exponent and 6 bits */
    static double rows_of_age[AGES], share_of_age[AGES];
    struct as_random random = as_random_stream(seed, "ages");
    for (int age = 0; age < AGES; age++)
        rows_of_age[age] = share_of_age[age] = 0;
    for (const struct row_group *g = source->groups;
         g < source->groups + AS_COUNT(source->groups) && g->share > 0; g++) {
        const int64_t end = (int64_t)group_rows(g, rows);
        for (int64_t rank = 0, run; rank < end; rank += run) {
            run = AS_MIN(1 + rank / 1000, end - rank);
            const double share =
                g->share * (mass_below(g, (double)(rank + run)) - mass_below(g, (double)rank)) /
                mass_below(g, (double)end) / (double)run;
            for (int64_t i = 0; i < run; i++) {
                const union {
                    float real;
                    uint32_t bits;
                } age = {fabsf(logf((float)as_random_real(&random))) / (float)share};
                rows_of_age[age.bits >> 17]++;
                share_of_age[age.bits >> 17] += share;
            }
        }
    }
    for (struct as_miss_rate_point *p = points; p < points + count; p++) {
        double lines = p->load_factor * (double)rows;
        for (int age = 0; age < AGES; age++) {
            const double held = fmin(lines, rows_of_age[age]);
            p->miss_rate += held < rows_of_age[age]
                                ? weight * share_of_age[age] * (1 - held / rows_of_age[age])
                                : 0;
            lines -= held;
        }
    }
}

/* A small cache's state varies, so a small table's miss rates are the mean of several draws. */
static inline void draw_steady_state(const struct id_source *source, int64_t rows,
                                     struct as_miss_rate_point *points, size_t count)
{
    const int64_t draws = AS_CEIL_DIV(2000000, rows);
    for (size_t i = 0; i < count; i++)
        points[i].miss_rate = 0;
    for (int64_t d = 0; d < draws; d++)
        add_steady_state(source, rows, (uint64_t)d, 1 / (double)draws, points, count);
}

/* Writes a folder's trace, with a table for each feature. */
static inline bool save_trace(const char *folder, const struct as_ids *features, size_t count,
                              struct as_error *why)
{
    char path[PATH_MAX];
    struct as_file file = {0};
    struct as_trace_writer writer;
    bool ok = as_make_folders(folder, why) && as_path_join(path, folder, AS_TRACE_FILE, why) &&
              as_file_create(&file, path, why);
    as_trace_writer_begin(&writer, &file, (int64_t)count);
    for (size_t f = 0; ok && f < count; f++)
        ok = as_trace_writer_add(&writer, &features[f], why);
    ok = ok && as_trace_writer_finish(&writer, why) && as_file_commit(&file, why);
    as_trace_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}

#endif
