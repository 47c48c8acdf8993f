/* Computes relative errors and rank correlation, and fits the linear baseline. */
#include "sharding/cost/score.h"

#include "core/json_writer.h"

#include <math.h>
#include <stdlib.h>

struct indexed_value {
    double value;
    size_t index;
};

static int by_value(const void *left, const void *right)
{
    const struct indexed_value *a = left, *b = right;
    return AS_COMPARE(a->value, b->value);
}

static void sort(const double *values, size_t count, struct indexed_value *entries)
{
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct indexed_value){.value = values[i], .index = i};
    qsort(entries, count, sizeof *entries, by_value);
}

/* Computes ranks that are centred on 0. Ties get their mean rank. */
static void rank(const double *values, size_t count, struct indexed_value *entries, double *ranks)
{
    sort(values, count, entries);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && entries[end].value == entries[first].value)
            end++;
        for (size_t i = first; i < end; i++)
            ranks[entries[i].index] = ((double)(first + end) - (double)count) / 2;
    }
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

bool as_score(const double *predicted, const double *measured, size_t count, struct as_score *score,
              struct as_error *err)
{
    struct as_mem_arena arena = {0};
    struct indexed_value *entries;
    double *a, *b;
    bool ok = AS_ARENA_NEW(&arena, entries, count, err) && AS_ARENA_NEW(&arena, a, count, err) &&
              AS_ARENA_NEW(&arena, b, count, err);
    if (ok) {
        *score = (struct as_score){.loads = count, .error_within_groups = NAN};
        for (size_t i = 0; i < count; i++) {
            a[i] = fabs(predicted[i] / measured[i] - 1);
            score->mean_error += a[i] / (double)count;
        }
        sort(a, count, entries);
        score->median_error = (entries[(count - 1) / 2].value + entries[count / 2].value) / 2;
        score->p90_error = entries[AS_CEIL_DIV(9 * count, 10) - 1].value;

        rank(predicted, count, entries, a);
        rank(measured, count, entries, b);
        const double norms = sqrt(dot(a, a, count) * dot(b, b, count));
        score->rank_correlation = norms > 0 ? dot(a, b, count) / norms : NAN;
    }
    as_mem_arena_clear(&arena);
    return ok;
}

/* Only consecutive loads count as one group. A group's common factor is the geometric mean of
 * measured / predicted. */
static double error_within_groups(const struct as_measured_load *loads, const double *predicted,
                                  size_t count)
{
    enum { MIN_GROUP_LOADS = 8 };
    double errors = 0, counted = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        double log_factor = 0;
        for (; end < count && loads[end].group == loads[first].group; end++)
            log_factor += log(loads[end].ms / fmax(predicted[end], loads[end].ms / 100));
        if (!loads[first].group || end - first < MIN_GROUP_LOADS)
            continue;
        for (size_t i = first; i < end; i++)
            errors +=
                fabs(predicted[i] * exp(log_factor / (double)(end - first)) / loads[i].ms - 1);
        counted += (double)(end - first);
    }
    return counted > 0 ? errors / counted : NAN;
}

bool as_score_model(struct as_cost_model *model, const struct as_feature_matrix *rows,
                    const struct as_measured_load *loads, size_t count, struct as_score *score,
                    struct as_error *err)
{
    struct as_load_batch batch = {.rows = rows};
    double *ms;
    if (!AS_NEW(ms, 2 * count, err)) /* the measured times, and then the predicted ones */
        return false;
    bool ok = as_measured_loads_collate(loads, count, &batch, ms, err) &&
              as_cost_forward(model, &batch, ms + count, err) &&
              as_score(ms + count, ms, count, score, err);
    if (ok)
        score->error_within_groups = error_within_groups(loads, ms + count, count);
    free(ms);
    as_load_batch_free(&batch);
    return ok;
}

void as_score_emit(const struct as_score *score, struct as_strbuf *out)
{
    as_json_put_int(out, "loads", (int64_t)score->loads);
    as_json_put_real(out, "mean_error", round(score->mean_error * 1e5) / 1e5);
    as_json_put_real(out, "median_error", round(score->median_error * 1e5) / 1e5);
    as_json_put_real(out, "p90_error", round(score->p90_error * 1e5) / 1e5);
    if (!isnan(score->error_within_groups))
        as_json_put_real(out, "error_within_groups", round(score->error_within_groups * 1e5) / 1e5);
    as_json_put_real(out, "rank_correlation", round(score->rank_correlation * 1e5) / 1e5);
}

/* Iteratively reweighted least squares: weighting each point by the inverse of its last error makes
 * the fit minimise absolute rather than squared errors. */
struct as_line as_line_fit(const double *x, const double *ms, size_t count)
{
    struct as_line line = {0};
    for (int round = 0; round < 200; round++) {
        double total = 0, mean_x = 0, mean_ms = 0, xx = 0, xy = 0;
        for (size_t i = 0; i < count; i++) {
            const double error = fabs((line.intercept + line.slope * x[i]) / ms[i] - 1);
            const double weight = 1 / (ms[i] * ms[i] * fmax(error, 1e-7)), dx = x[i] - mean_x;
            total += weight;
            mean_x += dx * (weight / total);
            mean_ms += (ms[i] - mean_ms) * (weight / total);
            xx += weight * dx * (x[i] - mean_x);
            xy += weight * dx * (ms[i] - mean_ms);
        }
        line.slope = xx > 0 ? xy / xx : 0;
        line.intercept = mean_ms - line.slope * mean_x;
    }
    return line;
}
