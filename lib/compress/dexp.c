/* The dexp value codec, which fits ascending magnitudes with y = a e^(ux) + c e^(vx), for x in
 * [0, 1).
 *
 * Such a curve satisfies y = A J + B I + C x + D, where I is the integral of y and J is the
 * integral of I. The rates u and v are the roots of t^2 = B t + A. So one linear regression
 * finds the rates, and a second one finds a and c. Each exponential is sent as a geometric
 * series, so that the decoder need not call exp, whose rounding differs between machines. */
#include "compress/value_codecs.h"

#define MAX_COLUMNS 4
#define MAX_RATE 500 /* keeps a series well inside a double's range */

struct geometric_series {
    double first, ratio;
};

struct dexp_curve {
    struct geometric_series terms[2];
};

struct dexp_regression {
    const float *y;
    uint32_t count;
    double *columns[MAX_COLUMNS + 1]; /* the first unused column is scratch space */
};

static double inner_product(const double *a, const double *b, uint32_t count)
{
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Solves least squares by modified Gram-Schmidt, overwriting the columns. A column that depends
 * linearly on the earlier ones gets a weight of 0. */
static void regress(const struct dexp_regression *r, int ncolumns, double *weights)
{
    double *const *columns = r->columns;
    double norms[MAX_COLUMNS], projections[MAX_COLUMNS][MAX_COLUMNS + 1] = {0};
    for (uint32_t i = 0; i < r->count; i++)
        columns[ncolumns][i] = r->y[i];
    for (int j = 0; j < ncolumns; j++)
        norms[j] = inner_product(columns[j], columns[j], r->count);

    for (int j = 0; j < ncolumns; j++) {
        const double residual_norm = inner_product(columns[j], columns[j], r->count);
        if (residual_norm <= 1e-20 * norms[j])
            continue;
        for (int k = j + 1; k <= ncolumns; k++) {
            projections[j][k] = inner_product(columns[j], columns[k], r->count) / residual_norm;
            for (uint32_t i = 0; i < r->count; i++)
                columns[k][i] -= projections[j][k] * columns[j][i];
        }
    }
    for (int j = ncolumns; j-- > 0;) {
        weights[j] = projections[j][ncolumns];
        for (int k = j + 1; k < ncolumns; k++)
            weights[j] -= projections[j][k] * weights[k];
    }
}

/* Returns false if the rates are complex or exceed MAX_RATE. */
static bool find_rates(const struct dexp_regression *r, double *u, double *v)
{
    double *ones = r->columns[0], *x = r->columns[1], *integral = r->columns[2],
           *double_integral = r->columns[3];
    const double dx = 1.0 / r->count;
    for (uint32_t i = 0; i < r->count; i++) {
        ones[i] = 1;
        x[i] = i * dx;
        integral[i] = i > 0 ? integral[i - 1] + ((double)r->y[i - 1] + r->y[i]) * dx / 2 : 0;
        double_integral[i] =
            i > 0 ? double_integral[i - 1] + (integral[i - 1] + integral[i]) * dx / 2 : 0;
    }
    double weights[MAX_COLUMNS];
    regress(r, MAX_COLUMNS, weights);
    const double a = weights[3], b = weights[2], root = sqrt(b * b + 4 * a);
    *u = (b + root) / 2;
    *v = (b - root) / 2;
    return *u <= MAX_RATE && *v >= -MAX_RATE; /* false for NaN */
}

static struct dexp_curve fit_at_rates(const struct dexp_regression *r, double u, double v)
{
    /* Each column is scaled to a maximum of 1, so that its squares do not overflow. */
    struct dexp_curve curve = {.terms = {
                                   {.first = exp(-fmax(v, 0)), .ratio = exp(v / r->count)},
                                   {.first = exp(-fmax(u, 0)), .ratio = exp(u / r->count)},
                               }};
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

static void evaluate_curve(struct dexp_curve curve, uint32_t count, float *magnitudes)
{
    struct geometric_series a = curve.terms[0], b = curve.terms[1];
    for (uint32_t i = 0; i < count; i++) {
        const double sum = a.first + b.first;
        magnitudes[i] = sum > 0 ? as_saturate(sum) : 0;
        a.first *= a.ratio;
        b.first *= b.ratio;
    }
}

static double squared_error(const struct dexp_regression *r, struct dexp_curve curve,
                            float *scratch)
{
    evaluate_curve(curve, r->count, scratch);
    double sum = 0;
    for (uint32_t i = 0; i < r->count; i++) {
        const double error = (double)scratch[i] - r->y[i];
        sum += error * error;
    }
    return sum;
}

/* If no real rates are found, or they fit worse than the mean, this falls back to a constant
 * plus one exponential, with the best of a few fixed rates. */
static struct dexp_curve fit_curve(const struct dexp_regression *r, float *scratch)
{
    static const double fallback_rates[] = {-64, -16, -4, -1, 0.001, 1,   2,       4,
                                            8,   16,  32, 64, 128,   256, MAX_RATE};
    double sum = 0, u, v;
    for (uint32_t i = 0; i < r->count; i++)
        sum += r->y[i];
    struct dexp_curve best = {.terms[0] = {.first = sum / r->count, .ratio = 1}};
    double best_error = squared_error(r, best, scratch);

    if (find_rates(r, &u, &v)) {
        const struct dexp_curve curve = fit_at_rates(r, u, v);
        if (squared_error(r, curve, scratch) < best_error)
            return curve;
    }
    for (size_t i = 0; i < AS_COUNT(fallback_rates) && best_error > 0; i++) {
        const struct dexp_curve curve = fit_at_rates(r, fallback_rates[i], 0);
        const double error = squared_error(r, curve, scratch);
        if (error < best_error) {
            best_error = error;
            best = curve;
        }
    }
    return best;
}

bool as_dexp_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                    uint64_t seed, struct as_bit_writer *w, float *decoded,
                    struct as_mem_arena *arena, struct as_error *err)
{
    (void)grace, (void)seed;
    if (count == 0)
        return true;
    struct dexp_regression r = {.y = values, .count = count};
    for (size_t j = 0; j < AS_COUNT(r.columns); j++)
        if (!AS_ARENA_NEW(arena, r.columns[j], count, err))
            return false;
    const struct dexp_curve curve = fit_curve(&r, decoded);
    as_put_bytes(w, &curve, sizeof curve);
    evaluate_curve(curve, count, decoded);
    return true;
}

bool as_dexp_decode(struct as_bit_reader *r, uint32_t count, float *values,
                    struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena, (void)err;
    if (count == 0)
        return true;
    struct dexp_curve curve;
    as_get_bytes(r, &curve, sizeof curve);
    evaluate_curve(curve, count, values);
    return true;
}
