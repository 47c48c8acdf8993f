/* The dense operations but for the optimizers, each against a plain loop in double precision. */
#include "kernels/scalar.h"
#include "dense_fixture.h"

static const struct shape {
    int64_t rows, cols;
} shapes[] = {{0, 5},   {3, 0},   {1, 1},  {37, 1},  {1, 1030}, {7, 3},
              {40, 16}, {19, 32}, {9, 44}, {5, 129}, {3, 1100}};

#define FOR_SHAPES(s) for (const struct shape *(s) = shapes; (s) < shapes + AS_COUNT(shapes); (s)++)

/* What every operation must carry through. */
static void spoil(struct as_matrix m)
{
    static const float values[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; m.rows * m.cols > 100 && i < AS_COUNT(values); i++)
        set(m, random_in(0, m.rows - 1), random_in(0, m.cols - 1), values[i]);
}

/* Moves */

enum move_kind { COPY, ADD, SCALE, SCALE_AND_ADD, ZERO, ADD_NOTHING, SCALE_IN_PLACE, MOVE_KINDS };

static struct as_matrix_copy make_move(enum move_kind kind, struct as_matrix to, enum as_dtype from)
{
    struct as_matrix_copy move = {to, .adds = kind == ADD || kind == SCALE_AND_ADD || kind == ADD_NOTHING};
    if (kind != ZERO && kind != ADD_NOTHING) {
        move.from = kind == SCALE_IN_PLACE ? to : slate_matrix(from, to.rows, to.cols);
        spoil(move.from);
    }
    if (kind == SCALE || kind == SCALE_AND_ADD || kind == SCALE_IN_PLACE)
        move.factors = slate_array(AS_FP32, to.rows, 1, -2, 2).data;
    return move;
}

static void check_moves(const struct as_matrix_copy *moves, size_t count)
{
    slate_send();
    dense.ops->move(&dense, moves, count);
    slate_fetch();
    for (const struct as_matrix_copy *m = moves; m < moves + count; m++) {
        const struct as_matrix factors = as_matrix_at(m->factors, AS_FP32, m->to.rows, 1);
        FOR_ELEMENTS (m->to, r, c) {
            const double term =
                (m->from.data ? was(m->from, r, c) : 0) * (m->factors ? was(factors, r, 0) : 1);
            expect(m->to, r, c, term + (m->adds ? was(m->to, r, c) : 0), fabs(term));
        }
    }
    slate_check_rest();
}

TEST(dense_moves_of_every_kind_in_one_call)
{
    FOR_DTYPES (to) {
        FOR_DTYPES (from) {
            struct as_matrix_copy moves[AS_COUNT(shapes) * MOVE_KINDS];
            size_t count = 0;
            slate_clear();
            FOR_SHAPES (s)
                for (enum move_kind kind = COPY; kind < MOVE_KINDS; kind++)
                    moves[count++] = make_move(kind, slate_matrix(to, s->rows, s->cols), from);
            check_moves(moves, count);
        }
    }
    check_moves(NULL, 0);
}

TEST(dense_moves_shuffle_blocks_of_columns)
{
    enum { BLOCKS = 70, WIDTH = 16, ROWS = 37 };
    FOR_DTYPES (dtype) {
        struct as_matrix_copy moves[BLOCKS];
        slate_clear();
        const struct as_matrix to = slate_array(dtype, ROWS, BLOCKS * WIDTH, 0, 1);
        const struct as_matrix from = slate_array(AS_FP32, ROWS, BLOCKS * WIDTH, 0, 1);
        for (int64_t b = 0; b < BLOCKS; b++)
            moves[b] =
                (struct as_matrix_copy){as_submatrix(to, 0, b * WIDTH, ROWS, WIDTH),
                                 as_submatrix(from, 0, b * 3 % BLOCKS * WIDTH, ROWS, WIDTH)};
        check_moves(moves, BLOCKS);
    }
}

TEST(dense_copies_keep_every_bit)
{
    enum { WORDS = 512 };
    uint32_t words[WORDS];
    for (uint32_t i = 0; i < WORDS; i++) /* subnormals, and signalling NaNs of every type */
        words[i] = i % 3 == 0 ? i : i % 3 == 1 ? 0x7f800000 + i : 0x7c017f81;
    FOR_DTYPES (dtype) {
        const int64_t size = (int64_t)as_dtype_bytes(dtype);
        for (int64_t cols = 1; cols <= WORDS; cols *= 2) {
            slate_clear();
            const int64_t rows = (int64_t)sizeof words / size / cols;
            const struct as_matrix to = slate_matrix(dtype, rows, cols);
            const void *from = slate_bytes(words, sizeof words);
            slate_send();
            as_dense_copy(&dense, to, as_matrix_at(from, dtype, rows, cols));
            slate_fetch();
            for (int64_t r = 0; r < rows; r++) {
                const size_t bytes = (size_t)(cols * size);
                const void *row = slate_take(as_submatrix(to, r, 0, 1, cols).data, bytes);
                CHECK(memcmp(row, (const char *)words + r * cols * size, bytes) == 0);
            }
            slate_check_rest();
        }
    }
}

TEST(dense_narrowing_rounds_to_even_and_overflows_to_infinity)
{
    const float values[] = {65504,
                            65519,
                            65520,
                            -1e5F,
                            3.4e38F,
                            1 + 0x1p-11F,
                            1 + 0x3p-11F,
                            1 + 0x1p-8F,
                            1 + 0x3p-8F,
                            0x3p-25F,
                            as_bits_float(0x7f800001),
                            as_bits_float(0xffffffff)};
    const float halves[] = {65504,       65504,       INFINITY,    -INFINITY, INFINITY, 1,
                            1 + 0x1p-9F, 1 + 0x1p-8F, 1 + 0x3p-8F, 0x1p-23F,  NAN,      NAN};
    const float brains[] = {65536, 65536, 65536,       -99840,   INFINITY, 1,
                            1,     1,     1 + 0x1p-6F, 0x3p-25F, NAN,      NAN};
    slate_clear();
    const struct as_matrix from =
        as_matrix_at(slate_bytes(values, sizeof values), AS_FP32, 1, AS_COUNT(values));
    const struct as_matrix fp16 = slate_matrix(AS_FP16, 1, from.cols),
                           bf16 = slate_matrix(AS_BF16, 1, from.cols);
    slate_send();
    as_dense_copy(&dense, fp16, from);
    as_dense_copy(&dense, bf16, from);
    slate_fetch();
    for (int64_t c = 0; c < from.cols; c++) {
        expect_within(fp16, 0, c, halves[c], 0);
        expect_within(bf16, 0, c, brains[c], 0);
    }
}

TEST(dense_sparse_rows_are_added)
{
    FOR_DTYPES (dtype) {
        FOR_SHAPES (s) {
            uint32_t rows[64], count = 0;
            for (uint32_t r = 0; r < s->rows; r++)
                rows[r] = (uint32_t)s->rows - 1 - r, count += r % 3 < 2;
            slate_clear();
            const struct as_matrix to = slate_matrix(dtype, s->rows, s->cols),
                                   whole = slate_matrix(dtype, s->rows, s->cols);
            const struct as_matrix values = slate_array(AS_FP32, s->rows, s->cols, -1, 1);
            const struct as_row_gradient sparse = {
                values.data, slate_bytes(rows, (size_t)s->rows * sizeof *rows),
                slate_bytes(&count, sizeof count), s->rows};
            spoil(values);
            slate_send();
            dense.ops->add_rows(&dense, to, &sparse);
            dense.ops->add_rows(&dense, whole, &(struct as_row_gradient){values.data});
            slate_fetch();
            FOR_ELEMENTS (values, r, c) {
                if (r < count)
                    expect(to, rows[r], c, was(to, rows[r], c) + was(values, r, c), 1);
                expect(whole, r, c, was(whole, r, c) + was(values, r, c), 1);
            }
            slate_check_rest();
        }
    }
}

/* Products */

static struct as_gemm make_product(enum as_dtype dtype, int64_t m, int64_t n, int64_t k,
                                      int form)
{
    struct as_gemm p = {slate_matrix(dtype, m, n), .a_transposed = form & 1,
                           .b_transposed = form & 2, .adds = form & 4};
    p.a = p.a_transposed ? slate_matrix(dtype, k, m) : slate_matrix(dtype, m, k);
    p.b = p.b_transposed ? slate_matrix(dtype, n, k) : slate_matrix(dtype, k, n);
    return p;
}

static void check_product(const struct as_dense *table, const struct as_gemm *p)
{
    slate_send();
    table->ops->multiply(table, p);
    slate_fetch();
    FOR_ELEMENTS (p->c, r, c) {
        double sum = p->adds ? was(p->c, r, c) : 0, size = fabs(sum);
        for (int64_t k = 0; k < as_gemm_k(p); k++) {
            const double term = (p->a_transposed ? was(p->a, k, r) : was(p->a, r, k)) *
                                (p->b_transposed ? was(p->b, c, k) : was(p->b, k, c));
            sum += term;
            size += fabs(term);
        }
        expect(p->c, r, c, sum, size);
    }
    slate_check_rest();
}

static void check_every_form(const struct as_dense *table)
{
    static const int64_t sizes[][3] = {
        {0, 3, 4},   {3, 0, 4},   {3, 4, 0},    {1, 1, 1},   {1, 1, 9},   {1, 21, 9}, {21, 1, 9},
        {13, 21, 1}, {17, 9, 33}, {16, 32, 24}, {260, 2, 3}, {2, 257, 3}, {3, 2, 600}};
    FOR_DTYPES (dtype) {
        for (size_t i = 0; i < AS_COUNT(sizes); i++) {
            for (int form = 0; form < 8; form++) {
                check_context("depth %d, form %d", (int)sizes[i][2], form);
                slate_clear();
                const struct as_gemm p =
                    make_product(dtype, sizes[i][0], sizes[i][1], sizes[i][2], form);
                spoil(p.c);
                if (p.a.rows * p.a.cols > 100)
                    set(p.a, 0, 0, NAN);
                check_product(table, &p);
            }
        }
    }
}

TEST(dense_products_in_every_form)
{
    check_every_form(&dense);
}

TEST(dense_products_need_no_library_on_a_plain_table)
{
    struct as_dense plain;
    slate_clear();
    if (!as_backend_is_host(dense.backend))
        check_skip("only a CPU has a plain table");
    CHECK_OK(as_dense_open_naive(&plain, &err));
    check_every_form(&plain);
    as_dense_close(&plain);
}

TEST(dense_products_overflow_only_at_the_end)
{
    enum { DEPTH = 1024 };
    slate_clear();
    const struct as_gemm p = make_product(AS_FP16, 2, 2, DEPTH, 0);
    for (int64_t k = 0; k < DEPTH; k++) {
        set(p.a, 0, k, k < DEPTH / 2 ? 1000 : -999);
        set(p.a, 1, k, 1000);
        set(p.b, k, 0, 1);
    }
    check_product(&dense, &p);
    CHECK(now(p.c, 0, 0) == DEPTH / 2.0 && now(p.c, 1, 0) == INFINITY);
}

/* With one row, any stride is sound. A backend may refuse it, but must not wrap it round. */
TEST(dense_products_take_or_refuse_strides_beyond_an_int)
{
    slate_clear();
    struct as_gemm p = make_product(AS_FP32, 5, 6, 1, 1);
    p.a.stride = ((int64_t)1 << 32) + 1;
    if (!as_backend_is_host(dense.backend)) {
        dense.ops->multiply(&dense, &p);
        CHECK_FAILS(dense.ops->wait(&dense, &err), "4294967297");
        p.a.stride = p.a.cols;
    }
    check_product(&dense, &p);
}

TEST(dense_hadamard_products)
{
    FOR_DTYPES (dtype) {
        FOR_SHAPES (s) {
            slate_clear();
            const struct as_matrix to = slate_matrix(dtype, s->rows, s->cols);
            const struct as_matrix a = slate_matrix(dtype, s->rows, s->cols);
            const struct as_matrix b = slate_matrix(dtype, s->rows, s->cols);
            spoil(a);
            slate_send();
            dense.ops->hadamard(&dense, to, a, b);
            slate_fetch();
            FOR_ELEMENTS (to, r, c)
                expect(to, r, c, was(a, r, c) * was(b, r, c), 0);
            slate_check_rest();
        }
    }
}

static void check_interaction(enum as_dtype dtype, int64_t rows, int vectors, int64_t dim)
{
    const int64_t pairs = vectors * (vectors - 1) / 2;
    check_context("%d vectors of %d", vectors, (int)dim);
    slate_clear();
    const struct as_matrix x = slate_matrix(dtype, rows, vectors * dim),
                           y = slate_matrix(dtype, rows, pairs);
    const struct as_matrix dx = slate_matrix(dtype, rows, x.cols),
                           dy = slate_matrix(dtype, rows, pairs);
    if (x.rows * x.cols > 100)
        set(x, 0, x.cols / 2, NAN);
    slate_send();
    dense.ops->interact(&dense, y, x, vectors);
    dense.ops->interact_backward(&dense, dx, dy, x, vectors);
    slate_fetch();
    for (int64_t r = 0; r < rows; r++) {
        double *gradient = check_alloc((size_t)x.cols, sizeof *gradient);
        for (int64_t i = 1, pair = 0; i < vectors; i++) {
            for (int64_t j = 0; j < i; j++, pair++) {
                double dot = 0;
                for (int64_t k = 0; k < dim; k++) {
                    dot += was(x, r, i * dim + k) * was(x, r, j * dim + k);
                    gradient[i * dim + k] += was(dy, r, pair) * was(x, r, j * dim + k);
                    gradient[j * dim + k] += was(dy, r, pair) * was(x, r, i * dim + k);
                }
                expect(y, r, pair, dot, (double)dim / 4);
            }
        }
        for (int64_t c = 0; c < x.cols; c++)
            expect(dx, r, c, gradient[c], vectors / 4.0);
    }
    slate_check_rest();
}

TEST(dense_interactions_and_their_gradients)
{
    static const int cases[][3] = {{0, 3, 4},   {2, 3, 0},    {3, 1, 8},   {70, 2, 1},  {4, 5, 7},
                                   {3, 27, 16}, {2, 27, 128}, {2, 6, 244}, {2, 4, 253}, {2, 50, 3}};
    FOR_DTYPES (dtype)
        for (size_t i = 0; i < AS_COUNT(cases); i++)
            check_interaction(dtype, cases[i][0], cases[i][1], cases[i][2]);
}

/* Layers */

static void check_activation(enum as_dtype dtype, struct shape s, bool relu, float share)
{
    const struct as_dropout dropout = {share, (uint32_t)as_random_next(&rng), UINT32_MAX - 2};
    slate_clear();
    const struct as_matrix y = slate_matrix(dtype, s.rows, s.cols),
                           bias = slate_matrix(dtype, 1, s.cols);
    spoil(y);
    slate_send();
    dense.ops->activate(&dense, y, bias.data, relu, dropout);
    slate_fetch();
    FOR_ELEMENTS (y, r, c) {
        const double sum = was(y, r, c) + was(bias, 0, c), value = relu && sum < 0 ? 0 : sum;
        const uint32_t noise = as_element_hash(dropout.key, dropout.first_row + (uint32_t)r, (uint32_t)c);
        expect(y, r, c, value * !as_is_dropped(share, noise) / (1 - share), fabs(value));
    }
    slate_check_rest();
}

TEST(dense_activations)
{
    FOR_DTYPES (dtype)
        FOR_SHAPES (s)
            for (int form = 0; form < 4; form++)
                check_activation(dtype, *s, form & 1, form & 2 ? 0.3F : 0);
}

TEST(dense_dropout_takes_its_share_however_rows_are_cut)
{
    enum { ROWS = 200, COLS = 100, CUT = 77 };
    struct as_matrix y[3];
    slate_clear();
    for (size_t i = 0; i < AS_COUNT(y); i++)
        y[i] = slate_array(AS_FP32, ROWS, COLS, 1, 1);
    const void *bias = slate_array(AS_FP32, 1, COLS, 0, 0).data;
    slate_send();
    dense.ops->activate(&dense, y[0], bias, true, (struct as_dropout){0.25F, 0});
    dense.ops->activate(&dense, y[1], bias, true, (struct as_dropout){0.25F, 1});
    dense.ops->activate(&dense, as_submatrix(y[2], 0, 0, CUT, COLS), bias, true,
                        (struct as_dropout){0.25F, 0});
    dense.ops->activate(&dense, as_submatrix(y[2], CUT, 0, ROWS - CUT, COLS), bias, true,
                        (struct as_dropout){0.25F, 0, CUT});
    slate_fetch();
    double dropped = 0, with_next_key = 0, with_next_row = 0, with_next_col = 0;
    FOR_ELEMENTS (y[0], r, c) {
        CHECK_EQUAL(now(y[2], r, c), now(y[0], r, c));
        if (now(y[0], r, c) != 0)
            continue;
        dropped++;
        with_next_key += now(y[1], r, c) == 0;
        with_next_row += now(y[0], (r + 1) % ROWS, c) == 0;
        with_next_col += now(y[0], r, (c + 1) % COLS) == 0;
    }
    CHECK_NEAR(dropped / (ROWS * COLS), 0.25, 0.01); /* each is over three deviations */
    CHECK_NEAR(with_next_key / dropped, 0.25, 0.02);
    CHECK_NEAR(with_next_row / dropped, 0.25, 0.02);
    CHECK_NEAR(with_next_col / dropped, 0.25, 0.02);
}

static void check_activation_gradient(enum as_dtype dtype, struct shape s, bool is_gated)
{
    const float gain = 1.25F;
    slate_clear();
    const struct as_matrix dy = slate_matrix(dtype, s.rows, s.cols),
                           y = slate_matrix(dtype, s.rows, s.cols);
    const struct as_matrix dbias = slate_matrix(dtype, 1, s.cols);
    FOR_ELEMENTS (y, r, c)
        set(y, r, c, fmax(was(y, r, c), 0));
    if (s.cols > 1)
        spoil(dy);
    slate_send();
    dense.ops->activate_backward(&dense, dy, is_gated ? y : (struct as_matrix){0}, gain,
                                 dbias.data);
    slate_fetch();
    for (int64_t c = 0; c < s.cols; c++) {
        double sum = was(dbias, 0, c);
        for (int64_t r = 0; r < s.rows; r++) {
            const double gradient = was(dy, r, c) * (!is_gated ? 1 : was(y, r, c) == 0 ? 0 : gain);
            sum += gradient;
            if (is_gated)
                expect(dy, r, c, gradient, 0);
        }
        expect(dbias, 0, c, sum, (double)s.rows);
    }
    slate_check_rest();
}

TEST(dense_activation_gradients)
{
    FOR_DTYPES (dtype) {
        for (int is_gated = 0; is_gated < 2; is_gated++) {
            FOR_SHAPES (s)
                check_activation_gradient(dtype, *s, is_gated);
            check_activation_gradient(dtype, (struct shape){9000, 1}, is_gated);
            check_activation_gradient(dtype, (struct shape){1100, 12}, is_gated);
        }
    }
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static void check_cell(int rows, int n)
{
    struct as_matrix c_before, c, h, dh, dc, *const all[] = {&c_before, &c, &h, &dh, &dc};
    slate_clear();
    for (size_t i = 0; i < AS_COUNT(all); i++)
        *all[i] = slate_array(AS_FP32, rows, n, -1, 1);
    const struct as_matrix gates = slate_array(AS_FP32, rows, 4 * n, -4, 4);
    const struct as_lstm_cell cell = {rows, n, gates.data, c_before.data, c.data, h.data};
    slate_send();
    dense.ops->cell(&dense, &cell);
    dense.ops->cell_backward(&dense, &cell, dh.data, dc.data);
    slate_fetch();
    FOR_ELEMENTS (c, r, k) {
        const double i = sigmoid(was(gates, r, k)), f = sigmoid(was(gates, r, n + k));
        const double g = tanh(was(gates, r, 2 * n + k)), o = sigmoid(was(gates, r, 3 * n + k));
        const double state = f * was(c_before, r, k) + i * g;
        const double total = was(dc, r, k) + was(dh, r, k) * o / (cosh(state) * cosh(state));
        expect(c, r, k, state, 1);
        expect(h, r, k, o * tanh(state), 1);
        expect(gates, r, k, total * g * i * (1 - i), 1);
        expect(gates, r, n + k, total * was(c_before, r, k) * f * (1 - f), 1);
        expect(gates, r, 2 * n + k, total * i * (1 - g * g), 1);
        expect(gates, r, 3 * n + k, was(dh, r, k) * tanh(state) * o * (1 - o), 1);
        expect(dc, r, k, total * f, 1);
    }
    slate_check_rest();
}

TEST(dense_cells_and_their_gradients)
{
    FOR_SHAPES (s)
        check_cell((int)s->rows, (int)s->cols);
}

/* Sums */

static void check_log_loss(enum as_dtype dtype, int64_t rows, double first_logit)
{
    const double start[2] = {3, 5};
    double loss = start[0], right = start[1];
    slate_clear();
    const struct as_matrix logits = slate_matrix(dtype, rows, 1),
                           gradient = slate_matrix(dtype, rows, 1);
    const struct as_matrix labels = slate_array(AS_FP32, rows, 1, 0, 0);
    double *totals = slate_bytes(start, sizeof start);
    FOR_ELEMENTS (logits, r, c) {
        set(logits, r, c, r == 0 ? first_logit : 8 * was(logits, r, c));
        set(labels, r, c, (double)(r % 2));
    }
    slate_send();
    dense.ops->log_loss(&dense, logits, labels.data, 512, gradient, totals);
    slate_fetch();
    FOR_ELEMENTS (logits, r, c) {
        const double x = was(logits, r, c), label = was(labels, r, c), wrong = label > 0 ? -x : x;
        loss += wrong > 50 ? wrong : log1p(exp(wrong));
        right += (x > 0) == (label > 0);
        expect(gradient, r, c, isfinite(x) ? 512 * (sigmoid(x) - label) : NAN, 512);
    }
    const double *actual = slate_take(totals, sizeof start);
    if (isfinite(first_logit))
        CHECK_NEAR(actual[0], loss, 1e-6 * loss);
    else
        CHECK(!isfinite(actual[0]));
    CHECK_EQUAL(actual[1], right);
    slate_check_rest();
}

TEST(dense_log_loss_counts_and_never_overflows)
{
    static const double firsts[] = {0, 200, -200, INFINITY, -INFINITY, NAN};
    FOR_DTYPES (dtype) {
        check_log_loss(dtype, 0, 0);
        check_log_loss(dtype, 9001, 0);
        for (size_t i = 0; i < AS_COUNT(firsts); i++)
            check_log_loss(dtype, 35, firsts[i]);
    }
}

/* With `last` as the last element that is read. */
static void check_square_sum(enum as_dtype dtype, struct shape s, bool is_counted, double last)
{
    const uint32_t count = (uint32_t)(is_counted ? s.rows / 2 : s.rows);
    double sum = 7;
    slate_clear();
    const struct as_matrix x = slate_matrix(dtype, s.rows, s.cols);
    const struct as_matrix read = as_submatrix(x, 0, 0, count, s.cols);
    const uint32_t *counted = slate_bytes(&count, sizeof count);
    double *total = slate_bytes(&sum, sizeof sum);
    if (!as_matrix_is_empty(read))
        set(x, count - 1, s.cols - 1, last);
    slate_send();
    dense.ops->square_sum(&dense, x, is_counted ? counted : NULL, total);
    slate_fetch();
    FOR_ELEMENTS (read, r, c)
        sum += was(x, r, c) * was(x, r, c);
    const double actual = *(const double *)slate_take(total, sizeof sum);
    if (isfinite(sum))
        CHECK_NEAR(actual, sum, 1e-10 * sum);
    else
        CHECK(!isfinite(actual));
    slate_check_rest();
}

TEST(dense_square_sums_are_finite_if_their_terms_are)
{
    static const double lasts[] = {0.5, 3e38, -INFINITY, NAN};
    FOR_DTYPES (dtype)
        FOR_SHAPES (s)
            for (size_t i = 0; i < 2 * AS_COUNT(lasts); i++)
                check_square_sum(dtype, *s, i % 2, lasts[i / 2]);
    check_square_sum(AS_FP32, (struct shape){601, 999}, false, 0.5);
}

TEST(dense_marks_and_profiling_change_nothing)
{
    slate_clear();
    slate_send();
    dense.ops->profile(&dense, true);
    dense.ops->mark(&dense, "a range");
    dense.ops->mark(&dense, NULL);
    dense.ops->profile(&dense, false);
    slate_fetch();
    slate_check_rest();
}
