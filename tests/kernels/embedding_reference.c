/* The reference for embedding bags: plain loops in double precision. A kernel's sum may differ by
 * ROUNDING times the sum of its terms' magnitudes, and that tolerance is propagated to the
 * results. */
#include "dense_fixture.h"
#include "embedding_fixture.h"
#include "kernels/scalar.h"

#include <stdlib.h>

#define ROUNDING 4e-6

struct reference_sum {
    double value, size;
};

static void add(struct reference_sum *sum, double term)
{
    sum->value += term;
    sum->size += fabs(term);
}

static const void *uploaded(const struct embedding_fixture *fixture, const void *data)
{
    return fixture->before + ((const char *)data - fixture->slab);
}

static double weight_at(const void *weights, enum as_dtype dtype, size_t at)
{
    return as_load_element(weights, at, dtype);
}

/* The ids that make up one output vector: a bag's, or a single one if there is no pooling. */
static size_t first_id(const struct as_bag_lookup *lookup, size_t vector)
{
    return lookup->pooling == AS_UNPOOLED ? vector : lookup->offsets[vector];
}

static double scale_of(const struct as_bag_lookup *lookup, size_t sample, size_t at)
{
    double scale = lookup->id_weights ? lookup->id_weights[at] : 1;
    return lookup->pooling == AS_MEAN
               ? scale / (lookup->offsets[sample + 1] - lookup->offsets[sample])
               : scale;
}

void check_forward(struct embedding_fixture *fixture)
{
    for (size_t i = 0; i < fixture->host.nlookups; i++) {
        const struct as_bag_lookup *lookup = &fixture->host.lookups[i];
        const struct as_bag_table *table = &fixture->host.tables[lookup->table];
        const size_t dim = (size_t)table->dim,
                     first_row = (size_t)fixture->first_row[lookup->table];
        for (size_t s = 0; s < as_lookup_vectors(lookup); s++) {
            const float *output = lookup->output + s * (size_t)lookup->stride;
            for (size_t c = 0; c < dim; c++) {
                struct reference_sum sum = {0};
                for (size_t at = first_id(lookup, s); at < first_id(lookup, s + 1); at++)
                    add(&sum, scale_of(lookup, s, at) *
                                  weight_at(uploaded(fixture, table->weights), table->dtype,
                                            (lookup->ids[at] - first_row) * dim + c));
                CHECK_NEAR(output[c], sum.value, ROUNDING * sum.size);
            }
            fixture_allow(fixture, output, dim * sizeof *output);
        }
    }
}

/* A table's dense gradient, and which of its rows were looked up. */
struct reference_gradient {
    struct reference_sum *sums;
    bool *touched;
};

static struct reference_gradient find_gradient(const struct embedding_fixture *fixture, size_t t,
                                               struct as_mem_arena *memory)
{
    const size_t rows = (size_t)fixture->host.tables[t].rows,
                 dim = (size_t)fixture->host.tables[t].dim;
    struct reference_gradient g;
    CHECK_OK(AS_ARENA_NEW(memory, g.sums, rows * dim, &err) &&
             AS_ARENA_NEW(memory, g.touched, rows, &err));
    for (size_t i = 0; i < fixture->host.nlookups; i++) {
        const struct as_bag_lookup *lookup = &fixture->host.lookups[i];
        for (size_t s = 0; (size_t)lookup->table == t && s < as_lookup_vectors(lookup); s++) {
            for (size_t at = first_id(lookup, s); at < first_id(lookup, s + 1); at++) {
                size_t row = lookup->ids[at] - (size_t)fixture->first_row[t];
                g.touched[row] = true;
                for (size_t c = 0; c < dim; c++)
                    add(&g.sums[row * dim + c],
                        scale_of(lookup, s, at) *
                            lookup->output_gradient[s * (size_t)lookup->stride + c]);
            }
        }
    }
    return g;
}

void check_gradients(struct embedding_fixture *fixture)
{
    for (size_t t = 0; t < fixture->host.ntables; t++) {
        const struct as_bag_table *table = &fixture->host.tables[t];
        const struct as_row_gradient *actual = &table->gradient;
        const size_t dim = (size_t)table->dim, capacity = (size_t)actual->capacity;
        struct as_mem_arena memory = {0};
        struct reference_gradient g = find_gradient(fixture, t, &memory);
        size_t count = 0;
        for (size_t row = 0; row < (size_t)table->rows; row++) {
            if (actual->rows && !g.touched[row])
                continue;
            if (actual->rows)
                CHECK_EQUAL(actual->rows[count], row + (size_t)fixture->first_row[t]);
            for (size_t c = 0; c < dim; c++)
                CHECK_NEAR(actual->values[count * dim + c], g.sums[row * dim + c].value,
                           ROUNDING * g.sums[row * dim + c].size);
            count++;
        }
        fixture_allow(fixture, actual->values,
                      (actual->rows ? capacity : count) * dim * sizeof(float));
        if (actual->rows) {
            CHECK_EQUAL(*actual->count, count);
            fixture_allow(fixture, actual->rows, capacity * sizeof *actual->rows);
            fixture_allow(fixture, actual->count, sizeof *actual->count);
        }
        as_mem_arena_clear(&memory);
    }
}

static double moment_before(const struct embedding_fixture *fixture, const float *moment)
{
    return *(const float *)uploaded(fixture, moment);
}

static void check_moment(struct embedding_fixture *fixture, const float *moment, double expected,
                         double tolerance)
{
    CHECK_NEAR(*moment, expected,
               tolerance + ROUNDING * (fabs(expected) + fabs(moment_before(fixture, moment))));
    fixture_allow(fixture, moment, sizeof *moment);
}

static void check_row(struct embedding_fixture *fixture, const struct as_bag_table *table,
                      size_t row, const struct reference_sum *sums,
                      const struct as_step_config *step)
{
    const size_t dim = (size_t)table->dim, size = as_dtype_bytes(table->dtype);
    const double b1 = step->beta1, b2 = step->beta2, t = (double)step->number;
    double row_state = 0, row_tolerance = 0;
    if (table->optimizer == AS_ROWWISE_ADAGRAD) {
        row_state = moment_before(fixture, &table->second_moment[row]);
        for (size_t c = 0; c < dim; c++) {
            row_state += sums[c].value * sums[c].value / (double)dim;
            row_tolerance += 3 * fabs(sums[c].value) * ROUNDING * sums[c].size / (double)dim;
        }
        check_moment(fixture, &table->second_moment[row], row_state, row_tolerance);
    }
    for (size_t c = 0, at = row * dim; c < dim; c++, at++) {
        const double g = sums[c].value, tolerance = ROUNDING * sums[c].size;
        double update = g, update_tolerance = tolerance;
        switch (table->optimizer) {
        case AS_SGD:
            break;
        case AS_ROWWISE_ADAGRAD:
            update = g / (sqrt(row_state) + step->epsilon);
            update_tolerance =
                tolerance / sqrt(row_state) + fabs(update) * row_tolerance / row_state;
            break;
        case AS_ADAGRAD: {
            const double v = moment_before(fixture, &table->second_moment[at]) + g * g;
            check_moment(fixture, &table->second_moment[at], v, 3 * fabs(g) * tolerance);
            update = g / (sqrt(v) + step->epsilon);
            update_tolerance = (tolerance + ROUNDING) / sqrt(v);
            break;
        }
        case AS_ADAM: {
            double m = b1 * moment_before(fixture, &table->first_moment[at]) + (1 - b1) * g;
            double v = b2 * moment_before(fixture, &table->second_moment[at]) + (1 - b2) * g * g;
            check_moment(fixture, &table->first_moment[at], m, tolerance);
            check_moment(fixture, &table->second_moment[at], v, fabs(g) * tolerance);
            update = m / (1 - pow(b1, t)) / (sqrt(v / (1 - pow(b2, t))) + step->epsilon);
            update_tolerance = (tolerance + ROUNDING) / sqrt(v) + fabs(update * g) * tolerance / v;
            break;
        }
        }
        double old = weight_at(uploaded(fixture, table->weights), table->dtype, at);
        double expected = old - step->learning_rate * update;
        double stored = ulp(table->dtype, expected) / 2;
        CHECK_NEAR(weight_at(table->weights, table->dtype, at), expected,
                   step->learning_rate * update_tolerance +
                       ROUNDING * (fabs(old) + fabs(expected)) + stored);
    }
    fixture_allow(fixture, (const char *)table->weights + row * dim * size, dim * size);
}

void check_update(struct embedding_fixture *fixture, const struct as_step_config *step)
{
    for (size_t t = 0; t < fixture->host.ntables; t++) {
        const struct as_bag_table *table = &fixture->host.tables[t];
        const bool is_dense = table->gradient.values && !table->gradient.rows;
        struct as_mem_arena memory = {0};
        struct reference_gradient g = find_gradient(fixture, t, &memory);
        for (size_t row = 0; row < (size_t)table->rows; row++)
            if (is_dense || g.touched[row])
                check_row(fixture, table, row, g.sums + row * (size_t)table->dim, step);
        as_mem_arena_clear(&memory);
    }
}
