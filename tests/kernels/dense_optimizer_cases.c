/* The dense optimizers, against a plain loop in double precision. */
#include "kernels/scalar.h"
#include "dense_fixture.h"

enum { MASTER = 1, LISTED = 2, LAZY = 4, CLEARS = 8, FORMS = 16 };
enum { MOST_ROWS = 64 };

/* Large rates and a large epsilon, so that a misplaced one shows. */
static const struct as_hparams rates = {0.25F, 0.01F, 0.8F, 0.9F, 1.5F, 2.5F};

struct trial {
    struct as_optimizer_step d;
    struct as_matrix master, first, second;
    uint32_t rows[MOST_ROWS], count;
};

static void make_trial(struct trial *t, enum as_optimizer optimizer, enum as_dtype dtype, int form,
                       int64_t rows, int64_t cols)
{
    const enum as_dtype gradient_dtype = random_in(0, 1) ? dtype : (enum as_dtype)random_in(0, 2);
    struct as_optimizer_step *d = &t->d;
    slate_clear();
    *t = (struct trial){{optimizer, rates, 0.5F, 0.125F, .is_lazy = form & LAZY,
                         .clears = form & CLEARS, .key = 7, .first_row = 100, .first_col = 3}};
    d->weights = slate_array(dtype, rows, cols, -1, 1);
    d->gradient = slate_array(gradient_dtype, rows, cols, -1, 1);
    if (form & MASTER)
        d->master = (t->master = slate_array(AS_FP32, rows, cols, -1, 1)).data;
    if (as_optimizers[optimizer].has_first_moment)
        d->first = (t->first = slate_array(AS_FP32, rows, cols, -1, 1)).data;
    if (as_optimizers[optimizer].second_moment != AS_NO_MOMENT)
        d->second =
            (t->second = slate_array(AS_FP32, rows, as_second_moments(optimizer, cols), 0.1, 1))
                .data;

    FOR_ELEMENTS (d->gradient, r, c)
        if (r % 4 == 1 || c / 16 == 1 || random_in(0, 3) == 0)
            set(d->gradient, r, c, 0);
    if (rows > 2 && cols > 0)
        set(d->gradient, 2, cols - 1, NAN);

    t->count = (uint32_t)(form & LISTED ? rows * 2 / 3 : rows);
    for (uint32_t i = 0; i < t->count; i++)
        t->rows[i] = form & LISTED ? (uint32_t)((i * 67 + 1) % rows) : i;
    if (form & LISTED) {
        d->rows = slate_bytes(t->rows, t->count * sizeof *t->rows);
        d->count = slate_bytes(&t->count, sizeof t->count);
    }
}

static void check_weight(const struct trial *t, int64_t row, int64_t c, double step)
{
    const struct as_matrix weights = t->d.weights;
    const double old = was(t->d.master ? t->master : weights, row, c);
    const double value = old * (1 - rates.learning_rate * t->d.decay) - rates.learning_rate * step;
    const double size = 1 + fabs(step);
    if (t->d.master)
        expect(t->master, row, c, value, size);
    if (t->d.master || weights.dtype == AS_FP32)
        expect(weights, row, c, value, size);
    else
        expect_within(weights, row, c, value, spacing(weights.dtype, value) + 2e-6 * size);
}

static void check_row(const struct trial *t, int64_t number)
{
    const struct as_optimizer_step *d = &t->d;
    const int64_t row = t->rows[number], cols = d->weights.cols;
    double row_state = 0;
    if (d->optimizer == AS_ROWWISE_ADAGRAD) {
        row_state = was(t->second, row, 0);
        for (int64_t c = 0; c < cols; c++)
            row_state += pow(d->scale * was(d->gradient, number, c), 2) / (double)cols;
        expect(t->second, row, 0, row_state, 1);
    }
    for (int64_t c = 0; c < cols; c++) {
        const double g = d->scale * was(d->gradient, number, c);
        double step = g;
        if (d->clears)
            expect_within(d->gradient, number, c, 0, 0);
        if (d->is_lazy && g == 0)
            continue;
        switch (d->optimizer) {
        case AS_SGD:
            break;
        case AS_ROWWISE_ADAGRAD:
            step = g / (sqrt(row_state) + rates.epsilon);
            break;
        case AS_ADAM: {
            const double m = rates.beta1 * was(t->first, row, c) + (1 - rates.beta1) * g;
            const double v = rates.beta2 * was(t->second, row, c) + (1 - rates.beta2) * g * g;
            expect(t->first, row, c, m, 1);
            expect(t->second, row, c, v, 1);
            step = m * rates.unbias1 / (sqrt(v * rates.unbias2) + rates.epsilon);
            break;
        }
        }
        check_weight(t, row, c, step);
    }
}

static void descend(const struct as_optimizer_step *descent)
{
    slate_send();
    dense.ops->descend(&dense, descent);
    slate_fetch();
}

static void check_optimizer(enum as_optimizer optimizer)
{
    static const int64_t shapes[][2] = {{0, 4},  {4, 0},   {1, 1},  {37, 1}, {64, 1},
                                        {22, 3}, {30, 16}, {6, 44}, {5, 133}};
    FOR_DTYPES (dtype) {
        for (int form = 0; form < FORMS; form++) {
            for (size_t s = 0; s < AS_COUNT(shapes); s++) {
                struct trial t;
                check_context("type %d, form %d", (int)dtype, form);
                make_trial(&t, optimizer, dtype, form, shapes[s][0], shapes[s][1]);
                descend(&t.d);
                for (int64_t number = 0; number < t.count; number++)
                    check_row(&t, number);
                slate_check_rest();
            }
        }
    }
}

TEST(dense_sgd_in_every_form)
{
    check_optimizer(AS_SGD);
}

TEST(dense_adagrad_in_every_form)
{
    check_optimizer(AS_ROWWISE_ADAGRAD);
}

TEST(dense_adam_in_every_form)
{
    check_optimizer(AS_ADAM);
}

/* Equal weights take a step that fp32 holds exactly, of a quarter of the way to their neighbour. */
static void check_rounding(enum as_dtype dtype, int64_t rows, int64_t cols, float weight, float gap)
{
    slate_clear();
    const struct as_optimizer_step d = {AS_SGD,
                                 {1},
                                 1,
                                 .weights = slate_array(dtype, rows, cols, weight, weight),
                                 .gradient = slate_array(AS_FP32, rows, cols, -gap / 4, -gap / 4),
                                 .key = 5,
                                 .first_row = 1000,
                                 .first_col = 30};
    double moved = 0;
    descend(&d);
    FOR_ELEMENTS (d.weights, r, c) {
        const uint32_t noise =
            as_element_hash(d.key, d.first_row + (uint32_t)r, d.first_col + (uint32_t)c);
        const double actual = now(d.weights, r, c);
        CHECK(actual == weight || actual == weight + gap);
        CHECK_EQUAL(actual, as_stochastic_round(weight + gap / 4, noise, dtype));
        moved += actual != weight;
    }
    CHECK_NEAR(moved / (double)(rows * cols), 0.25, 0.02); /* over four deviations */
}

TEST(dense_random_rounding_is_unbiased_and_depends_on_place_alone)
{
    static const int64_t shapes[][2] = {{8000, 1}, {400, 20}, {1143, 7}};
    for (size_t s = 0; s < AS_COUNT(shapes); s++) {
        const int64_t rows = shapes[s][0], cols = shapes[s][1];
        check_rounding(AS_FP16, rows, cols, 1, 0x1p-10F);
        check_rounding(AS_FP16, rows, cols, -1, 0x1p-11F);
        check_rounding(AS_FP16, rows, cols, 0x3p-24F, 0x1p-24F);
        check_rounding(AS_FP16, rows, cols, 0, -0x1p-24F);
        check_rounding(AS_BF16, rows, cols, -1, -0x1p-7F);
        check_rounding(AS_BF16, rows, cols, 0x1p-20F, 0x1p-27F);
    }
}

TEST(dense_random_rounding_overflows_and_keeps_nans)
{
    const float gradients[] = {-1e6F, INFINITY, as_bits_float(0x7fffffff), as_bits_float(~0U), 0};
    FOR_DTYPES (dtype) {
        slate_clear();
        const int64_t cols = AS_COUNT(gradients);
        const struct as_optimizer_step d = {
            AS_SGD,
            {1},
            1,
            .weights = slate_array(dtype, 1, cols, 0, 0),
            .gradient = as_matrix_at(slate_bytes(gradients, sizeof gradients), AS_FP32, 1, cols)};
        descend(&d);
        for (int64_t c = 0; c < cols; c++)
            expect_within(d.weights, 0, c, -gradients[c], fabsf(gradients[c]) * 0x1p-7);
    }
}

TEST(dense_moments_decay_without_becoming_subnormal_on_a_cpu)
{
    slate_clear();
    const struct as_matrix first = slate_array(AS_FP32, 1, 21, -1, 1),
                           second = slate_array(AS_FP32, 1, 21, 0.5, 1);
    const struct as_optimizer_step d = {AS_ADAM,
                                 {1e-3F, 1e-8F, 0.5F, 0.5F, 1, 1},
                                 1,
                                 .weights = slate_array(AS_FP32, 1, 21, -1, 1),
                                 .first = first.data,
                                 .second = second.data,
                                 .gradient = slate_array(AS_FP32, 1, 21, 0, 0)};
    slate_send();
    for (int step = 0; step < 130; step++)
        dense.ops->descend(&dense, &d);
    slate_fetch();
    FOR_ELEMENTS (first, r, c) {
        CHECK_NEAR(now(first, r, c), 0, as_backend_is_host(dense.backend) ? 0 : 0x1p-130);
        CHECK_NEAR(now(second, r, c), 0, as_backend_is_host(dense.backend) ? 0 : 0x1p-130);
    }
}
