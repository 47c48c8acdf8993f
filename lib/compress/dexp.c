/* Ascending magnitudes as the sum of two exponentials, a e^(ux) + c e^(vx).
 *
 * Such a curve solves y = A J + B I + C x + D, where I is its integral and J the integral of that,
 * and u and v are the roots of t^2 = B t + A. So two linear regressions fit it. Here x runs from 0
 * to 1. Each exponential is sent as a geometric series, which is decoded without calling exp. */
#include "compress/value_codecs.h"

#define MAX_COLUMNS 4
#define MAX_RATE 500 /* a series then stays well inside a double's range */

struct series {
    double first, ratio;
};

struct two_series {
    struct series terms[2];
};

struct regression {
    const float *y;
    uint32_t count;
    double *columns[MAX_COLUMNS + 1]; /* the one after those in use is scratch */
};

static double inner_product(const double *a, const double *b, uint32_t count)
{
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Least squares by modified Gram-Schmidt, which spoils the columns. One that adds nothing to those
 * before it gets no weight. */
static void regress(const struct regression *r, int ncolumns, double *weights)
{
    double *const *columns = r->columns;
    double whole[MAX_COLUMNS], share[MAX_COLUMNS][MAX_COLUMNS + 1] = {0};
    for (uint32_t i = 0; i < r->count; i++)
        columns[ncolumns][i] = r->y[i];
    for (int j = 0; j < ncolumns; j++)
        whole[j] = inner_product(columns[j], columns[j], r->count);

    for (int j = 0; j < ncolumns; j++) {
        const double left = inner_product(columns[j], columns[j], r->count);
        if (left <= 1e-20 * whole[j])
            continue;
        for (int k = j + 1; k <= ncolumns; k++) {
            share[j][k] = inner_product(columns[j], columns[k], r->count) / left;
            for (uint32_t i = 0; i < r->count; i++)
                columns[k][i] -= share[j][k] * columns[j][i];
        }
    }
    for (int j = ncolumns; j-- > 0;) {
        weights[j] = share[j][ncolumns];
        for (int k = j + 1; k < ncolumns; k++)
            weights[j] -= share[j][k] * weights[k];
    }
}

/* False if they are complex or too steep. */
static bool find_rates(const struct regression *r, double *u, double *v)
{
    double *ones = r->columns[0], *x = r->columns[1], *once = r->columns[2], *twice = r->columns[3];
    const double dx = 1.0 / r->count;
    for (uint32_t i = 0; i < r->count; i++) {
        ones[i] = 1;
        x[i] = i * dx;
        once[i] = i > 0 ? once[i - 1] + ((double)r->y[i - 1] + r->y[i]) * dx / 2 : 0;
        twice[i] = i > 0 ? twice[i - 1] + (once[i - 1] + once[i]) * dx / 2 : 0;
    }
    double weights[MAX_COLUMNS];
    regress(r, MAX_COLUMNS, weights);
    const double a = weights[3], b = weights[2], root = sqrt(b * b + 4 * a);
    *u = (b + root) / 2;
    *v = (b - root) / 2;
    return *u <= MAX_RATE && *v >= -MAX_RATE; /* which a NaN fails */
}

static struct two_series fit_at_rates(const struct regression *r, double u, double v)
{
    /* Each column peaks at 1, so that its squares stay in range. */
    struct two_series curve = {
        {{exp(-fmax(v, 0)), exp(v / r->count)}, {exp(-fmax(u, 0)), exp(u / r->count)}}};
    for (int j = 0; j < 2; j++) {
        double term = curve.terms[j].first;
        for (uint32_t i = 0; i < r->count; i++) {
            r->columns[j][i] = term;
            term *= curve.terms[j].ratio;
        }
    }
    double weights[2];
    regress(r, 2, weights);
    for (int j = 0; j < 2; j++)
        curve.terms[j].first *= weights[j];
    return curve;
}

static void trace_series(struct two_series curve, uint32_t count, float *magnitudes)
{
    struct series a = curve.terms[0], b = curve.terms[1];
    for (uint32_t i = 0; i < count; i++) {
        const double sum = a.first + b.first;
        magnitudes[i] = sum > 0 ? as_saturate(sum) : 0;
        a.first *= a.ratio;
        b.first *= b.ratio;
    }
}

static double squared_misfit(const struct regression *r, struct two_series curve, float *scratch)
{
    trace_series(curve, r->count, scratch);
    double sum = 0;
    for (uint32_t i = 0; i < r->count; i++) {
        const double error = (double)scratch[i] - r->y[i];
        sum += error * error;
    }
    return sum;
}

/* Where the rates cannot be found, or fit worse than the mean does, the curve is the best of a few
 * that add one exponential to a constant. */
static struct two_series fit_series(const struct regression *r, float *scratch)
{
    static const double fallback_rates[] = {-64, -16, -4, -1, 0.001, 1,   2,       4,
                                            8,   16,  32, 64, 128,   256, MAX_RATE};
    double sum = 0, u, v;
    for (uint32_t i = 0; i < r->count; i++)
        sum += r->y[i];
    struct two_series best = {{{sum / r->count, 1}}};
    double least = squared_misfit(r, best, scratch);

    if (find_rates(r, &u, &v)) {
        const struct two_series curve = fit_at_rates(r, u, v);
        if (squared_misfit(r, curve, scratch) < least)
            return curve;
    }
    for (size_t i = 0; i < AS_COUNT(fallback_rates) && least > 0; i++) {
        const struct two_series curve = fit_at_rates(r, fallback_rates[i], 0);
        const double misfit = squared_misfit(r, curve, scratch);
        if (misfit < least)
            least = misfit, best = curve;
    }
    return best;
}

bool as_dexp_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                    uint64_t seed, struct as_bit_writer *w, float *decoded, struct as_pool *pool,
                    struct as_error *err)
{
    (void)grace, (void)seed;
    if (count == 0)
        return true;
    struct regression r = {values, count};
    for (size_t j = 0; j < AS_COUNT(r.columns); j++)
        if (!AS_POOL_NEW(pool, r.columns[j], count, err))
            return false;
    const struct two_series curve = fit_series(&r, decoded);
    as_put_bytes(w, &curve, sizeof curve);
    trace_series(curve, count, decoded);
    return true;
}

bool as_dexp_decode(struct as_bit_reader *r, uint32_t count, float *values, struct as_pool *pool,
                    struct as_error *err)
{
    (void)pool, (void)err;
    if (count == 0)
        return true;
    struct two_series curve;
    as_get_bytes(r, &curve, sizeof curve);
    trace_series(curve, count, values);
    return true;
}
