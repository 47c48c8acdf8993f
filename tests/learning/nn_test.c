/* Checks the MLP, the LSTM and Adam against double-precision references. */
#include "nn/adam.h"
#include "tests/learning/reference.h"

/* An MLP or an LSTM, with a loss that is a fixed weighted sum of its outputs. */
struct network_fixture {
    struct as_params params;
    struct as_buffer memory;
    struct as_mlp mlp;
    struct as_mlp_activations act;
    struct as_lstm lstm;
    struct as_lstm_activations sequence;
    int steps, rows;
    double *input, *loss_weights, *state;
};

static void free_fixture(struct network_fixture *s)
{
    as_buffer_free(dense.backend, &s->memory);
    as_params_free(&s->params);
}

static void alloc_mlp(void *context, struct as_bump_allocator *allocator)
{
    struct network_fixture *s = context;
    s->act = as_mlp_alloc_activations(&s->mlp, s->rows, AS_GRAD_INPUT, allocator);
}

static double mlp_loss(struct reference_weights w, const void *context)
{
    const struct network_fixture *s = context;
    const int in = s->mlp.widths[0], out = s->mlp.widths[s->mlp.nlayers];
    double loss = 0, y[MAX_WIDTH];
    for (int r = 0; r < s->rows; r++) {
        reference_mlp(w, &s->mlp, s->input + r * in, y);
        for (int i = 0; i < out; i++)
            loss += y[i] * s->loss_weights[r * out + i];
    }
    return loss;
}

static double weighted_sum(const float *outputs, const double *loss_weights, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += outputs[i] * loss_weights[i];
    return sum;
}

TEST(mlp_outputs_and_gradients_match_the_reference)
{
    for (int trial = 0; trial < 30; trial++) {
        struct network_fixture s = {.params = {.dense = &dense}, .rows = (int)random_in(1, 6)};
        int widths[5] = {0};
        for (int l = (int)random_in(1, 3); l >= 0; l--)
            widths[l] = (int)random_in(1, 19);
        as_mlp_declare(&s.mlp, &s.params, "net", widths,
                       trial % 2 ? AS_OUTPUT_RELU : AS_OUTPUT_LINEAR);
        CHECK_OK(as_params_allocate(&s.params, &err) &&
                 as_params_init_uniform(&s.params, &rng, &err) &&
                 as_dense_carve_buffer(&dense, &s.memory, alloc_mlp, &s, &err));
        const size_t inputs = (size_t)s.rows * (size_t)widths[0];
        const size_t outputs = (size_t)s.rows * (size_t)widths[s.mlp.nlayers];
        const struct reference_weights w = weights_of(&s.params);
        memset(s.memory.data, 0xff, s.memory.bytes); /* NaNs, which nothing may read */
        s.input = fill_normal(s.act.input, inputs);
        s.loss_weights = fill_normal(s.act.output_gradient, outputs);

        as_mlp_forward(&s.mlp, &s.params, &s.act);
        CHECK_NEAR(weighted_sum(s.act.output, s.loss_weights, outputs), mlp_loss(w, &s), 1e-4);
        as_mlp_backward(&s.mlp, &s.params, &s.act);
        check_gradients(w, mlp_loss, &s, SIZE_MAX);
        for (size_t i = 0; i < inputs; i++)
            CHECK_NEAR(s.act.input_gradient[i], central_difference(&s.input[i], mlp_loss, w, &s),
                       1e-4);
        free_fixture(&s);
    }
}

static void alloc_lstm(void *context, struct as_bump_allocator *allocator)
{
    struct network_fixture *s = context;
    s->sequence = as_lstm_alloc_activations(&s->lstm, s->steps, s->rows, AS_GRAD_INPUT, allocator);
}

static double lstm_loss(struct reference_weights w, const void *context)
{
    const struct network_fixture *s = context;
    const int n = s->lstm.hidden;
    double loss = 0;
    for (int r = 0; r < s->rows; r++) {
        double state[MAX_WIDTH] = {0};
        for (int i = 0; i < 2 * s->lstm.nlayers * n; i++)
            state[i] = s->state[(i / n * s->rows + r) * n + i % n];
        for (int at = r; at < s->steps * s->rows; at += s->rows) {
            if (s->sequence.keep[at] == 0)
                memset(state, 0, sizeof state);
            const double *h = reference_lstm(w, &s->lstm, s->input + at * s->lstm.in, state);
            for (int i = 0; i < n; i++)
                loss += h[i] * s->loss_weights[at * n + i];
        }
    }
    return loss;
}

TEST(lstm_outputs_and_gradients_match_the_reference_across_restarts)
{
    for (int trial = 0; trial < 20; trial++) {
        struct network_fixture s = {.params = {.dense = &dense},
                                    .steps = (int)random_in(2, 7),
                                    .rows = (int)random_in(1, 3)};
        as_lstm_declare(&s.lstm, &s.params, "core", (int)random_in(1, 5), (int)random_in(1, 5),
                        (int)random_in(1, 3));
        CHECK_OK(as_params_allocate(&s.params, &err) &&
                 as_params_init_uniform(&s.params, &rng, &err) &&
                 as_dense_carve_buffer(&dense, &s.memory, alloc_lstm, &s, &err));
        const size_t rows = (size_t)s.steps * (size_t)s.rows, inputs = rows * (size_t)s.lstm.in;
        const size_t outputs = rows * (size_t)s.lstm.hidden;
        const struct reference_weights w = weights_of(&s.params);
        memset(s.memory.data, 0xff, s.memory.bytes);
        s.input = fill_normal(s.sequence.input, inputs);
        s.loss_weights = fill_normal(s.sequence.output_gradient, outputs);
        s.state =
            fill_normal(s.sequence.state, 2 * (size_t)s.lstm.nlayers * outputs / (size_t)s.steps);
        for (size_t i = 0; i < rows; i++)
            s.sequence.keep[i] = i == 0 || random_in(0, 3) > 0;

        as_lstm_forward(&s.lstm, &s.params, &s.sequence);
        CHECK_NEAR(weighted_sum(s.sequence.output, s.loss_weights, outputs), lstm_loss(w, &s),
                   1e-4);
        as_lstm_backward(&s.lstm, &s.params, &s.sequence);
        CHECK_EQUAL(check_gradients(w, lstm_loss, &s, SIZE_MAX), s.params.count);
        for (size_t i = 0; i < inputs; i++)
            CHECK_NEAR(s.sequence.input_gradient[i],
                       central_difference(&s.input[i], lstm_loss, w, &s), 1e-4);
        free_fixture(&s);
    }
}

TEST(adam_clips_jointly_and_counts_steps_for_each_tensor)
{
    struct as_params params = {.dense = &dense};
    struct as_adam adam;
    double value[2] = {0}, first[2] = {0}, second[2] = {0}, steps[2] = {0};
    as_params_declare(&params, 1, 0, 0, "always");
    as_params_declare(&params, 1, 0, 0, "sometimes");
    CHECK_OK(as_params_allocate(&params, &err) && as_adam_create(&adam, &params, &err));
    for (int step = 0; step < 50; step++) {
        const size_t reached = step % 3 ? 1 : 2;
        double g[2] = {0};
        for (size_t p = 0; p < reached; p++)
            g[p] = *as_param_gradient(&params, p) = (float)(3 * as_random_normal(&rng));
        const double scale = fmin(1, 2 / (hypot(g[0], g[1]) + 1e-6));
        CHECK_OK(as_adam_step(&adam, 0.01, 2, &err));
        for (size_t p = 0; p < reached; p++) {
            first[p] = 0.9 * first[p] + 0.1 * g[p] * scale;
            second[p] = 0.999 * second[p] + 0.001 * g[p] * scale * g[p] * scale;
            steps[p]++;
            value[p] -= 0.01 * first[p] / (1 - pow(0.9, steps[p])) /
                        (sqrt(second[p] / (1 - pow(0.999, steps[p]))) + 1e-8);
        }
        for (size_t p = 0; p < 2; p++)
            CHECK_NEAR(*as_param_values(&params, p), value[p], 1e-5);
    }

    *as_param_gradient(&params, 0) = NAN;
    CHECK_FAILS(as_adam_step(&adam, 0.01, 2, &err), "diverged");
    CHECK_NEAR(*as_param_values(&params, 0), value[0], 1e-5);
    as_adam_free(&adam);
    as_params_free(&params);
}
