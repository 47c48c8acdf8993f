/* What the kernels should compute, as plainly as it can be said, in double precision. A sum may be
 * off by ROUNDING times the size of its terms, and results by what follows from that. */
#include "kernels/scalar.h"
#include "embedding_fixture.h"
#include "dense_fixture.h"

#include <stdlib.h>

#define ROUNDING 4e-6

struct sum {
    double value, size;
};

static void add(struct sum *sum, double term)
{
    sum->value += term;
    sum->size += fabs(term);
}

static const void *earlier(const struct scene *scene, const void *data)
{
    return scene->before + ((const char *)data - scene->slab);
}

static double weight_at(const void *weights, enum as_dtype dtype, size_t at)
{
    return as_load_element(weights, at, dtype);
}

static double scale_of(const struct as_bag_lookup *lookup, size_t sample, size_t at)
{
    double scale = lookup->id_weights ? lookup->id_weights[at] : 1;
    return lookup->pooling == AS_MEAN
               ? scale / (lookup->offsets[sample + 1] - lookup->offsets[sample])
               : scale;
}

void check_forward(struct scene *scene)
{
    for (size_t i = 0; i < scene->host.nlookups; i++) {
        const struct as_bag_lookup *lookup = &scene->host.lookups[i];
        const struct as_bag_table *table = &scene->host.tables[lookup->table];
        const size_t dim = (size_t)table->dim, first_row = (size_t)scene->first_row[lookup->table];
        for (size_t s = 0; s < lookup->samples; s++) {
            const float *output = lookup->output + s * (size_t)lookup->stride;
            for (size_t c = 0; c < dim; c++) {
                struct sum sum = {0};
                for (size_t at = lookup->offsets[s]; at < lookup->offsets[s + 1]; at++)
                    add(&sum, scale_of(lookup, s, at) *
                                  weight_at(earlier(scene, table->weights), table->dtype,
                                            (lookup->ids[at] - first_row) * dim + c));
                CHECK_NEAR(output[c], sum.value, ROUNDING * sum.size);
            }
            scene_allow(scene, output, dim * sizeof *output);
        }
    }
}

/* A table's dense gradient, and which of its rows an id names. */
struct gradient {
    struct sum *sums;
    bool *touched;
};

static struct gradient find_gradient(const struct scene *scene, size_t t, struct as_pool *memory)
{
    const size_t rows = (size_t)scene->host.tables[t].rows, dim = (size_t)scene->host.tables[t].dim;
    struct gradient g;
    CHECK_OK(AS_POOL_NEW(memory, g.sums, rows * dim, &err) &&
             AS_POOL_NEW(memory, g.touched, rows, &err));
    for (size_t i = 0; i < scene->host.nlookups; i++) {
        const struct as_bag_lookup *lookup = &scene->host.lookups[i];
        for (size_t s = 0; (size_t)lookup->table == t && s < lookup->samples; s++) {
            for (size_t at = lookup->offsets[s]; at < lookup->offsets[s + 1]; at++) {
                size_t row = lookup->ids[at] - (size_t)scene->first_row[t];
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

void check_gradients(struct scene *scene)
{
    for (size_t t = 0; t < scene->host.ntables; t++) {
        const struct as_bag_table *table = &scene->host.tables[t];
        const struct as_row_gradient *actual = &table->gradient;
        const size_t dim = (size_t)table->dim, capacity = (size_t)actual->capacity;
        struct as_pool memory = {0};
        struct gradient g = find_gradient(scene, t, &memory);
        size_t count = 0;
        for (size_t row = 0; row < (size_t)table->rows; row++) {
            if (actual->rows && !g.touched[row])
                continue;
            if (actual->rows)
                CHECK_EQUAL(actual->rows[count], row + (size_t)scene->first_row[t]);
            for (size_t c = 0; c < dim; c++)
                CHECK_NEAR(actual->values[count * dim + c], g.sums[row * dim + c].value,
                           ROUNDING * g.sums[row * dim + c].size);
            count++;
        }
        scene_allow(scene, actual->values, (actual->rows ? capacity : count) * dim * sizeof(float));
        if (actual->rows) {
            CHECK_EQUAL(*actual->count, count);
            scene_allow(scene, actual->rows, capacity * sizeof *actual->rows);
            scene_allow(scene, actual->count, sizeof *actual->count);
        }
        as_pool_clear(&memory);
    }
}

static double moment_before(const struct scene *scene, const float *moment)
{
    return *(const float *)earlier(scene, moment);
}

static void check_moment(struct scene *scene, const float *moment, double expected, double slack)
{
    CHECK_NEAR(*moment, expected,
               slack + ROUNDING * (fabs(expected) + fabs(moment_before(scene, moment))));
    scene_allow(scene, moment, sizeof *moment);
}

static void check_row(struct scene *scene, const struct as_bag_table *table, size_t row,
                      const struct sum *sums, const struct as_step_config *step)
{
    const size_t dim = (size_t)table->dim, size = as_dtype_bytes(table->dtype);
    const double b1 = step->beta1, b2 = step->beta2, t = (double)step->number;
    double row_state = 0, row_slack = 0;
    if (table->optimizer == AS_ROWWISE_ADAGRAD) {
        row_state = moment_before(scene, &table->second_moment[row]);
        for (size_t c = 0; c < dim; c++) {
            row_state += sums[c].value * sums[c].value / (double)dim;
            row_slack += 3 * fabs(sums[c].value) * ROUNDING * sums[c].size / (double)dim;
        }
        check_moment(scene, &table->second_moment[row], row_state, row_slack);
    }
    for (size_t c = 0, at = row * dim; c < dim; c++, at++) {
        const double g = sums[c].value, slack = ROUNDING * sums[c].size;
        double move = g, move_slack = slack;
        switch (table->optimizer) {
        case AS_SGD:
            break;
        case AS_ROWWISE_ADAGRAD:
            move = g / (sqrt(row_state) + step->epsilon);
            move_slack = slack / sqrt(row_state) + fabs(move) * row_slack / row_state;
            break;
        case AS_ADAM: {
            double m = b1 * moment_before(scene, &table->first_moment[at]) + (1 - b1) * g;
            double v = b2 * moment_before(scene, &table->second_moment[at]) + (1 - b2) * g * g;
            check_moment(scene, &table->first_moment[at], m, slack);
            check_moment(scene, &table->second_moment[at], v, fabs(g) * slack);
            move = m / (1 - pow(b1, t)) / (sqrt(v / (1 - pow(b2, t))) + step->epsilon);
            move_slack = (slack + ROUNDING) / sqrt(v) + fabs(move * g) * slack / v;
            break;
        }
        }
        double old = weight_at(earlier(scene, table->weights), table->dtype, at);
        double expected = old - step->learning_rate * move;
        double stored = spacing(table->dtype, expected) / 2;
        CHECK_NEAR(weight_at(table->weights, table->dtype, at), expected,
                   step->learning_rate * move_slack + ROUNDING * (fabs(old) + fabs(expected)) +
                       stored);
    }
    scene_allow(scene, (const char *)table->weights + row * dim * size, dim * size);
}

void check_update(struct scene *scene, const struct as_step_config *step)
{
    for (size_t t = 0; t < scene->host.ntables; t++) {
        const struct as_bag_table *table = &scene->host.tables[t];
        const bool is_dense = table->gradient.values && !table->gradient.rows;
        struct as_pool memory = {0};
        struct gradient g = find_gradient(scene, t, &memory);
        for (size_t row = 0; row < (size_t)table->rows; row++)
            if (is_dense || g.touched[row])
                check_row(scene, table, row, g.sums + row * (size_t)table->dim, step);
        as_pool_clear(&memory);
    }
}
