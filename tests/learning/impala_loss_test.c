/* Checks the learner's gradient against finite differences of a reference IMPALA loss. */
#include "sharding/cost/workload.h"
#include "sharding/rl/impala_loss.h"
#include "tests/learning/reference.h"

#include <stdlib.h>

enum { T = 7, B = 2, D = 3, TABLES = 4, KINDS = 5 };

struct loss_fixture {
    struct as_policy policy;
    struct as_feature_matrix rows;
    struct as_unroll *unrolls;
    struct as_loss_settings settings;
    double targets[B][T], advantages[B][T]; /* constants of the loss */
};

struct policy_outputs {
    double values[T + 1], log_pi[T][D];
};

static void score_devices(struct reference_weights w, const struct as_policy *p,
                          const struct as_unroll *u, int t, const double *s,
                          double sums[D][AS_ENCODING_DIM], double log_pi[D])
{
    double zero_encoding[AS_ENCODING_DIM], total = 0;
    reference_mlp(w, &p->cost.encoder, (double[AS_FEATURES]){0}, zero_encoding);
    for (int d = 0; d < D; d++) {
        const float *device_inputs = u->inputs + (t * D + d) * AS_DEVICE_INPUTS;
        double scorer_input[AS_SCORER_INPUTS], *a = scorer_input + AS_CORE_WIDTH;
        reference_mlp(w, &p->device, (double[]){device_inputs[0], device_inputs[1]},
                      a + AS_ENCODING_DIM);
        for (int i = 0; i < AS_ENCODING_DIM; i++)
            a[i] = zero_encoding[i] + sums[d][i];
        for (int i = 0; i < AS_CORE_WIDTH; i++) {
            scorer_input[i] = s[i];
            scorer_input[2 * AS_CORE_WIDTH + i] = s[i] * a[i];
        }
        reference_mlp(w, &p->scorer, scorer_input, &log_pi[d]);
        log_pi[d] = isinf(u->logits[t * D + d]) ? -INFINITY : log_pi[d];
        total += exp(log_pi[d]);
    }
    for (int d = 0; d < D; d++)
        log_pi[d] -= log(total);
}

static struct policy_outputs run_unroll(struct reference_weights w,
                                        const struct loss_fixture *fixture,
                                        const struct as_unroll *u)
{
    const struct as_policy *p = &fixture->policy;
    struct policy_outputs out = {0};
    double state[AS_CORE_STATE], sums[D][AS_ENCODING_DIM] = {0}, x[AS_CORE_WIDTH];
    for (int i = 0; i < AS_CORE_STATE; i++)
        state[i] = u->state[i];
    for (int t = -(int)u->prefix_length; t <= T; t++) {
        const struct as_action *action = &u->actions[(int)u->prefix_length + t];
        reference_mlp(w, &p->cost.encoder, as_feature_row(&fixture->rows, action->row), x);
        reference_mlp(w, &p->progress, &(double){action->progress}, x + AS_ENCODING_DIM);
        if (t >= 0) {
            const double *s = reference_lstm(w, &p->core, x, state);
            reference_mlp(w, &p->critic, s, &out.values[t]);
            if (t < T)
                score_devices(w, p, u, t, s, sums, out.log_pi[t]);
        }
        for (int i = 0; i < AS_ENCODING_DIM; i++)
            sums[action->device][i] += x[i];
        if (action->done) {
            memset(state, 0, sizeof state);
            memset(sums, 0, sizeof sums);
        }
    }
    return out;
}

static void compute_targets(struct reference_weights w, struct loss_fixture *s, int b)
{
    const struct as_unroll *u = &s->unrolls[b];
    const struct policy_outputs out = run_unroll(w, s, u);
    double next = out.values[T];
    for (int t = T - 1; t >= 0; t--) {
        const struct as_action *action = &u->actions[u->prefix_length + (size_t)t];
        const float *mu = u->logits + t * D;
        const double log_mu = mu[action->device] - as_masked_logsumexp(mu, mu, D),
                     v = out.values[t];
        const double rho = fmin(1, exp(out.log_pi[t][action->device] - log_mu));
        const double gamma = action->done ? 0 : s->settings.discounting, after = out.values[t + 1];
        s->advantages[b][t] = rho * (action->reward + gamma * next - v);
        s->targets[b][t] = next =
            v + rho * (action->reward + gamma * after - v) + gamma * rho * (next - after);
    }
}

static double impala_loss(struct reference_weights w, const void *context)
{
    const struct loss_fixture *s = context;
    double loss = 0;
    for (int b = 0; b < B; b++) {
        const struct as_unroll *u = &s->unrolls[b];
        const struct policy_outputs out = run_unroll(w, s, u);
        for (int t = 0; t < T; t++) {
            loss -= s->advantages[b][t] *
                    out.log_pi[t][u->actions[u->prefix_length + (size_t)t].device];
            loss += s->settings.baseline_cost * pow(s->targets[b][t] - out.values[t], 2) / 2;
            for (int d = 0; d < D; d++)
                if (!isinf(out.log_pi[t][d]))
                    loss += s->settings.entropy_cost * exp(out.log_pi[t][d]) * out.log_pi[t][d];
        }
    }
    return loss;
}

static void random_unroll(struct as_unroll *u, size_t prefix_length)
{
    u->prefix_length = prefix_length;
    CHECK_OK(AS_NEW(u->actions, prefix_length + T + 1, &err));
    fill_normal(u->inputs, (size_t)T * D * AS_DEVICE_INPUTS);
    fill_normal(u->logits, (size_t)T * D);
    if (prefix_length > 0)
        fill_normal(u->state, AS_CORE_STATE);
    for (size_t m = 0; m <= prefix_length + T; m++) {
        const bool done = m % TABLES == TABLES - 1;
        u->actions[m] = (struct as_action){.row = (uint32_t)random_in(0, KINDS - 1),
                                           .device = (int)random_in(0, D - 1),
                                           .progress = (float)(m % TABLES) / TABLES,
                                           .reward = done ? 0.8F : 0,
                                           .done = done};
        if (m >= prefix_length && m < prefix_length + T && m % 2)
            u->logits[(m - prefix_length) * D + (size_t)(u->actions[m].device + 1) % D] = -INFINITY;
    }
}

TEST(the_impala_gradient_matches_finite_differences)
{
    struct loss_fixture s = {
        .rows = {.width = AS_FEATURES},
        .settings = {.discounting = 0.9, .baseline_cost = 0.5, .entropy_cost = 0.3}};
    struct as_impala_loss loss = {.policy = &s.policy, .tables = {.rows = &s.rows}};
    struct as_losses losses = {0};
    CHECK_OK(as_policy_create(&s.policy, &dense, &err) &&
             as_params_init_uniform(&s.policy.params, &rng, &err) &&
             (s.unrolls = as_unrolls_create(B, T, D, &err)));
    for (uint32_t number; s.rows.count < KINDS;)
        CHECK_OK(as_feature_matrix_add(&s.rows, fill_normal((float[AS_FEATURES]){0}, AS_FEATURES),
                                       &number, &err));
    for (size_t p = 0; p < s.policy.params.count; p++) /* so that the devices' logits differ */
        for (size_t i = 0; i < s.policy.params.items[p].count; i++)
            as_param_values(&s.policy.params, p)[i] *= 2;
    const struct reference_weights w = weights_of(&s.policy.params);
    for (int b = 0; b < B; b++) {
        random_unroll(&s.unrolls[b], 3 * (size_t)b);
        compute_targets(w, &s, b);
    }

    CHECK_OK(as_impala_loss_backward(&loss, s.unrolls, B, &s.settings, &losses, &err));
    CHECK_NEAR(losses.policy + losses.baseline + losses.entropy, impala_loss(w, &s), 1e-4);
    CHECK(check_gradients(w, impala_loss, &s, 8) >= 27); /* the cost head is no part of this loss */
    as_impala_loss_free(&loss);
    as_unrolls_free(s.unrolls, B);
    as_feature_matrix_free(&s.rows);
    as_policy_free(&s.policy);
}

TEST(the_replay_buffer_keeps_the_latest_loads_in_order)
{
    struct as_replay_buffer replay_buffer = {0}, other = {0};
    for (int i = 0; i < AS_REPLAY_BUFFER_SIZE + 7; i++)
        CHECK_OK(as_replay_buffer_add(
            &replay_buffer, (struct as_timed_load){.rows = malloc(4), .count = 1, .ms = (float)i},
            &err));
    CHECK_OK(as_replay_buffer_drain(&other, &replay_buffer, &err));
    CHECK(replay_buffer.count == 0 && other.count == AS_REPLAY_BUFFER_SIZE);
    for (size_t i = 0; i < other.count; i++)
        CHECK_EQUAL(as_replay_buffer_at(&other, i)->ms, i + 7);
    as_replay_buffer_free(&replay_buffer);
    as_replay_buffer_free(&other);
}
