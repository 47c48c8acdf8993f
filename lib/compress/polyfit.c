/* The polyfit and polyfit_cpu value codecs, which fit the sorted values with piecewise
 * polynomials.
 *
 * polyfit derives the segments from the numbers of positive and other values, so the decoder can
 * repeat that. polyfit_cpu searches for the knees of the curve, and sends them as knots.
 *
 * The basis is the Gram polynomials, which are orthogonal over a segment's evenly spaced points.
 * Least squares is therefore a projection, with no linear system to solve. */
#include "compress/value_codecs.h"

#define MAX_DEGREE 31
#define MIN_SEGMENT 31
#define MAX_KNOTS 5 /* for each sign */
#define MIN_POINTS_ABOVE_KNOT 100

static const uint32_t segment_divisors[] = {100000, 30000, 10000, 3000, 1000, 300, 100, 30, 10, 5};

/* No segment is empty. */
struct polyfit_segments {
    uint32_t count, ends[2 * AS_COUNT(segment_divisors) + 2];
};

static uint32_t segments_end(const struct polyfit_segments *segments)
{
    return segments->count > 0 ? segments->ends[segments->count - 1] : 0;
}

static void end_segment(struct polyfit_segments *segments, uint32_t end)
{
    if (end > segments_end(segments))
        segments->ends[segments->count++] = end;
}

/* Uses short segments at both ends of the curve, where it is steep. */
static struct polyfit_segments split_by_ratios(uint32_t positives, uint32_t count)
{
    struct polyfit_segments segments = {0};
    for (size_t i = 0; i < AS_COUNT(segment_divisors); i++)
        if (positives / segment_divisors[i] >= MIN_SEGMENT)
            end_segment(&segments, segments_end(&segments) + positives / segment_divisors[i]);
    end_segment(&segments, positives);

    uint32_t starts[AS_COUNT(segment_divisors)], nstarts = 0, start = count;
    for (size_t i = 0; i < AS_COUNT(segment_divisors); i++) {
        const uint32_t length = (count - positives) / segment_divisors[i];
        if (length >= MIN_SEGMENT)
            starts[nstarts++] = start -= length;
    }
    while (nstarts > 0)
        end_segment(&segments, starts[--nstarts]);
    end_segment(&segments, count);
    return segments;
}

/* Finds knots among `count` values of one sign, which start at the smallest magnitude and are
 * `stride` apart. A knot is the point farthest from the chord, and the search then continues
 * above it. Knots are offsets from `smallest`. Returns their number. */
static uint32_t find_knots(const float *smallest, ptrdiff_t stride, uint32_t count, uint32_t *knots)
{
    uint32_t found = 0;
    for (uint32_t first = 0; found < MAX_KNOTS && count - first > MIN_POINTS_ABOVE_KNOT;) {
        const double start = smallest[first * stride];
        const double slope = (smallest[(count - 1) * stride] - start) / (count - 1 - first);
        uint32_t knot = first;
        double farthest = 0;
        for (uint32_t i = first + 1; i < count - 1; i++) {
            const double distance = fabs(smallest[i * stride] - (start + slope * (i - first)));
            if (distance > farthest) {
                farthest = distance;
                knot = i;
            }
        }
        if (knot == first || count - 1 - knot < MIN_POINTS_ABOVE_KNOT)
            break;
        knots[found++] = first = knot;
    }
    return found;
}

static struct polyfit_segments split_at_knots(const float *values, uint32_t positives,
                                              uint32_t count)
{
    struct polyfit_segments segments = {0};
    uint32_t knots[MAX_KNOTS];
    if (positives > 0)
        for (uint32_t i = find_knots(values + positives - 1, -1, positives, knots); i-- > 0;)
            end_segment(&segments, positives - knots[i]);
    end_segment(&segments, positives);
    const uint32_t found = find_knots(values + positives, 1, count - positives, knots);
    for (uint32_t i = 0; i < found; i++)
        end_segment(&segments, positives + knots[i]);
    end_segment(&segments, count);
    return segments;
}

static uint32_t count_positives(const float *values, uint32_t count)
{
    uint32_t positives = 0;
    while (positives < count && values[positives] > 0)
        positives++;
    return positives;
}

/* The Gram polynomials for points spread over (-1, 1): P[0] = 1, and P[k+1] = x P[k] - beta[k]
 * P[k-1]. */
struct gram_basis {
    uint32_t points, terms;
    double beta[MAX_DEGREE + 1];
};

static struct gram_basis gram_basis_of(uint32_t points, uint32_t degree)
{
    struct gram_basis basis = {.points = points, .terms = AS_MIN(degree + 1, points)};
    for (uint32_t k = 1; k < basis.terms; k++) {
        const double squared = k * k;
        basis.beta[k] = squared * (1 - squared / ((double)points * points)) / (4 * squared - 1);
    }
    return basis;
}

static inline void gram_terms(const struct gram_basis *basis, uint32_t point, double *terms)
{
    const double x = (2.0 * point + 1) / basis->points - 1;
    double previous = 0, current = 1;
    for (uint32_t k = 0; k < basis->terms; k++) {
        terms[k] = current;
        current = x * current - basis->beta[k] * previous;
        previous = terms[k];
    }
}

static void project(const struct gram_basis *basis, const float *values, double *weights)
{
    double terms[MAX_DEGREE + 1], sums[MAX_DEGREE + 1] = {0}, squares[MAX_DEGREE + 1] = {0};
    for (uint32_t i = 0; i < basis->points; i++) {
        gram_terms(basis, i, terms);
        for (uint32_t k = 0; k < basis->terms; k++) {
            sums[k] += terms[k] * values[i];
            squares[k] += terms[k] * terms[k];
        }
    }
    for (uint32_t k = 0; k < basis->terms; k++)
        weights[k] = sums[k] / squares[k];
}

static void evaluate_polynomial(const struct gram_basis *basis, const double *weights,
                                float *values)
{
    double terms[MAX_DEGREE + 1];
    for (uint32_t i = 0; i < basis->points; i++) {
        gram_terms(basis, i, terms);
        double sum = 0;
        for (uint32_t k = 0; k < basis->terms; k++)
            sum += weights[k] * terms[k];
        values[i] = as_saturate(sum);
    }
}

static bool put_polynomials(const struct polyfit_segments *segments, int64_t degree,
                            const float *values, struct as_bit_writer *w, float *decoded,
                            struct as_error *err)
{
    if (degree < 0 || degree > MAX_DEGREE)
        return as_fail(err, AS_USAGE, "polyfit takes a degree of 0 to %d, not %" PRId64, MAX_DEGREE,
                       degree);
    as_put_bits(w, (uint32_t)degree, 8);
    for (uint32_t i = 0, first = 0; i < segments->count; first = segments->ends[i++]) {
        const struct gram_basis basis = gram_basis_of(segments->ends[i] - first, (uint32_t)degree);
        double weights[MAX_DEGREE + 1];
        project(&basis, values + first, weights);
        as_put_bytes(w, weights, basis.terms * sizeof *weights);
        evaluate_polynomial(&basis, weights, decoded + first);
    }
    return true;
}

static bool get_polynomials(const struct polyfit_segments *segments, struct as_bit_reader *r,
                            float *values, struct as_error *err)
{
    const uint32_t degree = as_get_bits(r, 8);
    if (degree > MAX_DEGREE)
        return as_fail(err, AS_BAD_INPUT, "polyfit: the degree is %" PRIu32 "; the maximum is %d",
                       degree, MAX_DEGREE);
    for (uint32_t i = 0, first = 0; i < segments->count; first = segments->ends[i++]) {
        const struct gram_basis basis = gram_basis_of(segments->ends[i] - first, degree);
        double weights[MAX_DEGREE + 1];
        as_get_bytes(r, weights, basis.terms * sizeof *weights);
        evaluate_polynomial(&basis, weights, values + first);
    }
    return true;
}

bool as_polyfit_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                       uint64_t seed, struct as_bit_writer *w, float *decoded,
                       struct as_mem_arena *arena, struct as_error *err)
{
    (void)seed, (void)arena;
    if (count == 0)
        return true;
    const uint32_t positives = count_positives(values, count);
    const struct polyfit_segments segments = split_by_ratios(positives, count);
    as_put_varint(w, positives);
    return put_polynomials(&segments, grace->degree, values, w, decoded, err);
}

bool as_polyfit_decode(struct as_bit_reader *r, uint32_t count, float *values,
                       struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    if (count == 0)
        return true;
    const uint64_t positives = as_get_varint(r);
    if (positives > count)
        return as_fail(err, AS_BAD_INPUT,
                       "polyfit: %" PRIu64 " values of %" PRIu32 " cannot be positive", positives,
                       count);
    const struct polyfit_segments segments = split_by_ratios((uint32_t)positives, count);
    return get_polynomials(&segments, r, values, err);
}

bool as_polyfit_knots_encode(const struct as_grace_config *grace, const float *values,
                             uint32_t count, uint64_t seed, struct as_bit_writer *w, float *decoded,
                             struct as_mem_arena *arena, struct as_error *err)
{
    (void)seed, (void)arena;
    if (count == 0)
        return true;
    const struct polyfit_segments segments =
        split_at_knots(values, count_positives(values, count), count);
    as_put_bits(w, segments.count - 1, 8);
    for (uint32_t i = 0; i + 1 < segments.count; i++)
        as_put_bits(w, segments.ends[i], 32);
    return put_polynomials(&segments, grace->degree, values, w, decoded, err);
}

bool as_polyfit_knots_decode(struct as_bit_reader *r, uint32_t count, float *values,
                             struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    if (count == 0)
        return true;
    const uint32_t boundaries = as_get_bits(r, 8);
    if (boundaries > 2 * MAX_KNOTS + 1)
        return as_fail(err, AS_BAD_INPUT,
                       "polyfit_cpu: there are %" PRIu32 " boundaries; the maximum is %d",
                       boundaries, 2 * MAX_KNOTS + 1);
    struct polyfit_segments segments = {0};
    for (uint32_t i = 0; i < boundaries; i++) {
        const uint32_t end = as_get_bits(r, 32);
        if (end <= segments_end(&segments) || end >= count)
            return as_fail(err, AS_BAD_INPUT,
                           "polyfit_cpu: the boundary %" PRIu32 " is not between %" PRIu32
                           " and %" PRIu32,
                           end, segments_end(&segments), count);
        end_segment(&segments, end);
    }
    end_segment(&segments, count);
    return get_polynomials(&segments, r, values, err);
}
