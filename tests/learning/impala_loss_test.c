/* The learner's whole gradient, against differences of the loss as its definition gives it. */
#include "sharding/cost/workload.h"
#include "sharding/rl/impala_loss.h"
#include "tests/learning/reference.h"

#include <stdlib.h>

enum { T = 7, B = 2, D = 3, TABLES = 4, KINDS = 5 };

struct scene {
    struct as_policy policy;
    struct as_rows rows;
    struct as_unroll *unrolls;
    struct as_loss_settings settings;
    double targets[B][T], advantages[B][T]; /* constants of the loss */
};

struct outputs {
    double values[T + 1], log_pi[T][D];
};

static void score_devices(struct weights w, const struct as_policy *p, const struct as_unroll *u,
                          int t, const double *s, double sums[D][AS_CODE], double log_pi[D])
{
    double blank[AS_CODE], total = 0;
    reference_mlp(w, &p->cost.encoder, (double[AS_FEATURES]){0}, blank);
    for (int d = 0; d < D; d++) {
        const float *told = u->inputs + (t * D + d) * AS_DEVICE_INPUTS;
        double pair[AS_SCORER_INPUTS], *a = pair + AS_CORE_WIDTH;
        reference_mlp(w, &p->device, (double[]){told[0], told[1]}, a + AS_CODE);
        for (int i = 0; i < AS_CODE; i++)
            a[i] = blank[i] + sums[d][i];
        for (int i = 0; i < AS_CORE_WIDTH; i++) {
            pair[i] = s[i];
            pair[2 * AS_CORE_WIDTH + i] = s[i] * a[i];
        }
        reference_mlp(w, &p->scorer, pair, &log_pi[d]);
        log_pi[d] = isinf(u->logits[t * D + d]) ? -INFINITY : log_pi[d];
        total += exp(log_pi[d]);
    }
    for (int d = 0; d < D; d++)
        log_pi[d] -= log(total);
}

static struct outputs run_unroll(struct weights w, const struct scene *scene,
                                 const struct as_unroll *u)
{
    const struct as_policy *p = &scene->policy;
    struct outputs out = {0};
    double state[AS_CORE_STATE], sums[D][AS_CODE] = {0}, x[AS_CORE_WIDTH];
    for (int i = 0; i < AS_CORE_STATE; i++)
        state[i] = u->state[i];
    for (int t = -(int)u->earlier; t <= T; t++) {
        const struct as_action *move = &u->moves[(int)u->earlier + t];
        reference_mlp(w, &p->cost.encoder, as_row(&scene->rows, move->row), x);
        reference_mlp(w, &p->progress, &(double){move->progress}, x + AS_CODE);
        if (t >= 0) {
            const double *s = reference_lstm(w, &p->core, x, state);
            reference_mlp(w, &p->critic, s, &out.values[t]);
            if (t < T)
                score_devices(w, p, u, t, s, sums, out.log_pi[t]);
        }
        for (int i = 0; i < AS_CODE; i++)
            sums[move->device][i] += x[i];
        if (move->ends) {
            memset(state, 0, sizeof state);
            memset(sums, 0, sizeof sums);
        }
    }
    return out;
}

static void find_constants(struct weights w, struct scene *s, int b)
{
    const struct as_unroll *u = &s->unrolls[b];
    const struct outputs out = run_unroll(w, s, u);
    double next = out.values[T];
    for (int t = T - 1; t >= 0; t--) {
        const struct as_action *move = &u->moves[u->earlier + (size_t)t];
        const float *mu = u->logits + t * D;
        const double log_mu = mu[move->device] - as_masked_logsumexp(mu, mu, D), v = out.values[t];
        const double rho = fmin(1, exp(out.log_pi[t][move->device] - log_mu));
        const double gamma = move->ends ? 0 : s->settings.discounting, after = out.values[t + 1];
        s->advantages[b][t] = rho * (move->reward + gamma * next - v);
        s->targets[b][t] = next =
            v + rho * (move->reward + gamma * after - v) + gamma * rho * (next - after);
    }
}

static double impala_loss(struct weights w, const void *context)
{
    const struct scene *s = context;
    double loss = 0;
    for (int b = 0; b < B; b++) {
        const struct as_unroll *u = &s->unrolls[b];
        const struct outputs out = run_unroll(w, s, u);
        for (int t = 0; t < T; t++) {
            loss -= s->advantages[b][t] * out.log_pi[t][u->moves[u->earlier + (size_t)t].device];
            loss += s->settings.baseline_cost * pow(s->targets[b][t] - out.values[t], 2) / 2;
            for (int d = 0; d < D; d++)
                if (!isinf(out.log_pi[t][d]))
                    loss += s->settings.entropy_cost * exp(out.log_pi[t][d]) * out.log_pi[t][d];
        }
    }
    return loss;
}

static void draw_unroll(struct as_unroll *u, size_t earlier)
{
    u->earlier = earlier;
    CHECK_OK(AS_NEW(u->moves, earlier + T + 1, &err));
    draw_both(u->inputs, (size_t)T * D * AS_DEVICE_INPUTS);
    draw_both(u->logits, (size_t)T * D);
    if (earlier > 0)
        draw_both(u->state, AS_CORE_STATE);
    for (size_t m = 0; m <= earlier + T; m++) {
        const bool ends = m % TABLES == TABLES - 1;
        u->moves[m] =
            (struct as_action){(uint32_t)random_in(0, KINDS - 1), (int)random_in(0, D - 1),
                               (float)(m % TABLES) / TABLES, ends ? 0.8F : 0, ends};
        if (m >= earlier && m < earlier + T && m % 2)
            u->logits[(m - earlier) * D + (size_t)(u->moves[m].device + 1) % D] = -INFINITY;
    }
}

TEST(the_learners_gradient_matches_differences_of_the_loss)
{
    struct scene s = {.rows = {AS_FEATURES}, .settings = {0.9, 0.5, 0.3}};
    struct as_impala_loss replay = {&s.policy, {&s.rows}};
    struct as_losses losses = {0};
    CHECK_OK(as_policy_create(&s.policy, &dense, &err) &&
             as_params_init_uniform(&s.policy.params, &rng, &err) &&
             (s.unrolls = as_unrolls_create(B, T, D, &err)));
    for (uint32_t number; s.rows.count < KINDS;)
        CHECK_OK(
            as_rows_add(&s.rows, draw_both((float[AS_FEATURES]){0}, AS_FEATURES), &number, &err));
    for (size_t p = 0; p < s.policy.params.count; p++) /* so that the devices' logits differ */
        for (size_t i = 0; i < s.policy.params.items[p].count; i++)
            as_param_values(&s.policy.params, p)[i] *= 2;
    const struct weights w = weights_of(&s.policy.params);
    for (int b = 0; b < B; b++) {
        draw_unroll(&s.unrolls[b], 3 * (size_t)b);
        find_constants(w, &s, b);
    }

    CHECK_OK(as_impala_loss(&replay, s.unrolls, B, &s.settings, &losses, &err));
    CHECK_NEAR(losses.policy + losses.baseline + losses.entropy, impala_loss(w, &s), 1e-4);
    CHECK(check_gradients(w, impala_loss, &s, 8) >= 27); /* the cost head is no part of this loss */
    as_impala_loss_free(&replay);
    as_unrolls_free(s.unrolls, B);
    as_rows_free(&s.rows);
    as_policy_free(&s.policy);
}

TEST(the_ring_keeps_the_latest_loads_in_order)
{
    struct as_replay_buffer ring = {0}, other = {0};
    for (int i = 0; i < AS_REPLAY_BUFFER_SIZE + 7; i++)
        CHECK_OK(as_replay_buffer_add(&ring, (struct as_timed_load){malloc(4), 1, (float)i}, &err));
    CHECK_OK(as_replay_buffer_drain(&other, &ring, &err));
    CHECK(ring.count == 0 && other.count == AS_REPLAY_BUFFER_SIZE);
    for (size_t i = 0; i < other.count; i++)
        CHECK_EQUAL(as_replay_buffer_at(&other, i)->ms, i + 7);
    as_replay_buffer_free(&ring);
    as_replay_buffer_free(&other);
}
