/* A training run, from start to end. */
#include "sharding/rl/train.h"

#include "core/emit.h"
#include "core/machine.h"
#include "sharding/rl/checkpoint.h"
#include "sharding/rl/actor_pool.h"
#include "sharding/rl/run_dir.h"
#include "sharding/plan/latency.h"

#include <math.h>
#include <stdlib.h>

struct run {
    const struct as_train_options *options;
    const struct as_observer *observer;
    FILE *out;
    struct as_dense dense;
    struct as_run_dir journal;
    struct as_task_set course;
    struct as_reward_source *judge;
    struct as_policy policy;
    struct as_learner learner;
    struct as_actor_pool *crew;

    struct as_policy_checkpoint state;
    double started, saved; /* on the clock; the first as if the run had never been broken */
    int64_t next_history;
};

/* The mean load counts as 10, so that the policy sees the same numbers on any device. */
static bool find_unit(struct run *r, double *unit_ms, struct as_error *err)
{
    const struct as_plan *plan = &r->course.exercises[0]->yardstick;
    struct as_plan_reward verdict;
    if (!AS_NEW(verdict.ms, plan->ndevices, err))
        return false;
    as_reward_source_lock_shared(r->judge);
    bool ok = as_reward_source_evaluate(r->judge, 0, 0, plan, &verdict, err);
    as_reward_source_unlock_shared(r->judge);
    *unit_ms = fmax(as_latencies_spread(verdict.ms, plan->ndevices).mean / 10, 1e-9);
    free(verdict.ms);
    return ok;
}

static bool make_policy(struct run *r, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    struct as_policy *p = &r->policy;
    struct as_random random = as_random_stream(o->seed, "policy");
    double unit_ms = 0;
    if (!as_policy_create(p, &r->dense, err))
        return false;
    p->uses_cost = !o->disable_cost_model;
    if (!(o->resume ? as_policy_checkpoint_read_policy(r->journal.model, p, err)
                    : as_params_init_uniform(&p->params, &random, err) &&
                          as_task_set_feature_stats(&r->course, &p->scale, err)) ||
        !find_unit(r, o->resume ? &unit_ms : &p->unit_ms, err))
        return false;
    if (o->resume && fabs(log2(unit_ms / p->unit_ms)) > 1)
        as_notice(r->observer,
                  "loads now take %.3g times as long as when this run began, and its ring "
                  "still holds the old times",
                  unit_ms / p->unit_ms);
    as_conditions_warn(&p->conditions, as_reward_source_conditions(r->judge), r->journal.model,
                       r->observer);
    p->conditions = *as_reward_source_conditions(r->judge);
    return p->uses_cost != o->disable_cost_model ||
           as_fail(err, AS_USAGE,
                   p->uses_cost
                       ? "%s reads its cost head, so it cannot go on with --disable-cost-model"
                       : "%s was trained with --disable-cost-model, and cannot go on without it",
                   r->journal.model);
}

static bool prepare(struct run *r, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    if (!as_train_check(o, r->observer, err) || !as_run_dir_locate(&r->journal, o, err) ||
        !as_dense_open_cpu(&r->dense, err) || !as_task_set_read(&r->course, o, r->observer, err) ||
        !(r->judge = as_reward_source_open(o, &r->course, &r->dense, r->observer, err)) ||
        !as_run_dir_lock(&r->journal, err) || !make_policy(r, err) ||
        !as_learner_create(&r->learner, o, &r->policy, &r->course.rows, err) ||
        !(r->crew = as_actor_pool_create(o, &r->policy, &r->course, r->judge, err)))
        return false;
    r->state = (struct as_policy_checkpoint){&r->learner, &r->course, as_actor_pool_single_actor(r->crew)};
    if (o->resume && !as_policy_checkpoint_resume(r->journal.model, &r->state, err))
        return false;
    if (!r->state.soloist)
        as_actor_pool_reseed(r->crew, r->learner.steps);
    if (o->resume && r->learner.steps >= o->total_steps)
        as_notice(r->observer, "%s has had its %" PRId64 " steps; raise --total-steps to go on",
                  r->journal.model, r->learner.steps);
    r->saved = as_now();
    r->started = r->saved - r->state.seconds;
    return true;
}

/* Records */

static void emit_rounded(struct as_text *out, const char *key, double value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    as_emit_real(out, key, strtod(digits, NULL));
}

static void emit_heading(const struct run *r, const char *event, struct as_text *out)
{
    as_emit_int(out, "format", AS_RECORD_FORMAT);
    as_emit_string(out, "kind", "train");
    as_emit_string(out, "event", event);
    as_emit_string(out, "xpid", r->options->xpid);
    as_emit_string(out, "reward", as_reward_source_name(r->judge));
    if (r->course.is_sample)
        as_emit_string(out, "source", "sample");
    as_emit_int(out, "step", r->learner.steps);
    as_emit_int(out, "update", r->learner.updates);
    as_emit_int(out, "episodes", r->learner.episodes);
    emit_rounded(out, "seconds", as_now() - r->started);
}

/* Takes the record away. */
static bool tell(struct run *r, struct as_record *record, struct as_error *err)
{
    bool ok = as_run_dir_append_progress(&r->journal, record, err) && as_record_write(record, r->out, err);
    as_record_free(record);
    return ok;
}

static bool tell_start(struct run *r, struct as_error *err)
{
    struct as_record record = {0};
    emit_heading(r, r->options->resume ? "resume" : "start", &record.text);
    as_emit_int(&record.text, "total_steps", r->options->total_steps);
    as_emit_int(&record.text, "tasks", (int64_t)r->course.count);
    as_emit_int(&record.text, "actors", as_reward_source_num_actors(r->judge));
    as_conditions_emit(&r->policy.conditions, &record.text);
    bool ok = as_text_ok(&record.text, err) &&
              as_run_dir_start(&r->journal, r->options, &record.text, r->observer, err) &&
              tell(r, &record, err);
    as_record_free(&record);
    return ok;
}

static bool tell_update(struct run *r, const struct as_update *u, struct as_error *err)
{
    const double ended = u->tally.episodes, timed = ended - u->tally.overflows;
    struct as_record record = {0};
    struct as_text *out = &record.text;
    emit_heading(r, "update", out);
    emit_rounded(out, "mean_episode_return", ended > 0 ? u->tally.returns / ended : NAN);
    emit_rounded(out, "balance", timed > 0 ? u->tally.balance / timed : NAN);
    emit_rounded(out, "max_ms", timed > 0 ? u->tally.slowest_ms / timed : NAN);
    as_emit_real(out, "over_cap", u->tally.overflows);
    emit_rounded(out, "total_loss", u->losses.policy + u->losses.baseline + u->losses.entropy);
    emit_rounded(out, "pg_loss", u->losses.policy);
    emit_rounded(out, "baseline_loss", u->losses.baseline);
    emit_rounded(out, "entropy_loss", u->losses.entropy);
    emit_rounded(out, "cost_loss", u->cost_loss);
    emit_rounded(out, "learning_rate", u->learning_rate);
    as_emit_int(out, "ring", (int64_t)r->learner.ring.count);
    return tell(r, &record, err);
}

static bool tell_end(struct run *r, struct as_error *err)
{
    const bool is_done = r->learner.steps >= r->options->total_steps;
    struct as_record record = {0};
    emit_heading(r, is_done ? "end" : "stop", &record.text);
    emit_rounded(&record.text, "steps_per_second",
                 (double)r->learner.steps / (as_now() - r->started));
    if (!r->options->disable_checkpoint) {
        as_emit_string(&record.text, "checkpoint", r->journal.model);
        as_notice(r->observer, "saved %s after %" PRId64 " steps%s", r->journal.model,
                  r->learner.steps, is_done ? "" : "; --resume goes on from there");
    }
    return tell(r, &record, err);
}

/* Training */

static bool save(struct run *r, bool must, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    r->state.seconds = as_now() - r->started;
    if (o->history && r->learner.steps >= r->next_history) {
        char name[64], path[PATH_MAX];
        snprintf(name, sizeof name, "model_%" PRId64 ".safetensors", r->learner.steps);
        r->next_history = r->learner.steps + o->history_every;
        if (!as_path_join(path, r->journal.folder, name, err) ||
            !as_policy_checkpoint_save(path, &r->state, err))
            return false;
    }
    if (o->disable_checkpoint || (!must && as_now() - r->saved < o->checkpoint_seconds))
        return true;
    r->saved = as_now();
    return as_policy_checkpoint_save(r->journal.model, &r->state, err);
}

/* After any failure but the learner's own, what has been learnt is still worth saving. */
static bool learn(struct run *r, struct as_error *err)
{
    const int64_t total = r->options->total_steps;
    enum as_next next = AS_NEXT_ITEM;
    struct as_unroll *batch;
    struct as_update update;
    struct as_error unsaved;
    bool ok = true, is_sound = true;
    while (ok && r->learner.steps < total &&
           (next = as_actor_pool_collect(r->crew, &batch, err)) == AS_NEXT_ITEM) {
        as_reward_source_lock_shared(r->judge);
        ok = (is_sound = as_learner_update(&r->learner, batch, &update, err)) &&
             tell_update(r, &update, err) && save(r, false, err);
        as_reward_source_unlock_shared(r->judge);
        as_progress(r->observer, "training", fmin((double)r->learner.steps / (double)total, 0.99));
    }
    as_progress(r->observer, "training", 1);
    ok = ok && next != AS_NEXT_FAILED;
    if (is_sound && !save(r, true, &unsaved) && (ok || err->code == AS_CLOSED)) {
        *err = unsaved;
        return false;
    }
    return ok;
}

bool as_train(const struct as_train_options *options, FILE *out, const struct as_observer *observer,
              int64_t *failures, struct as_error *err)
{
    struct run r = {options, observer, out};
    bool ok = prepare(&r, err);
    if (ok && options->on_start)
        options->on_start();
    ok = ok && tell_start(&r, err) && save(&r, true, err) && learn(&r, err) && tell_end(&r, err);
    *failures = r.course.failures;
    as_actor_pool_free(r.crew);
    as_learner_free(&r.learner);
    as_policy_free(&r.policy);
    as_reward_source_close(r.judge);
    as_task_set_free(&r.course);
    as_run_dir_close(&r.journal);
    as_dense_close(&r.dense);
    return ok;
}
