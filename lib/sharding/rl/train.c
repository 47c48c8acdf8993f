/* A training run: setup, the update loop, progress records and checkpoints. */
#include "sharding/rl/train.h"

#include "core/json_writer.h"
#include "core/machine.h"
#include "sharding/plan/latency.h"
#include "sharding/rl/actor_pool.h"
#include "sharding/rl/checkpoint.h"
#include "sharding/rl/run_dir.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct policy_training {
    const struct as_train_options *options;
    const struct as_observer *observer;
    FILE *out;
    struct as_dense dense;
    struct as_run_dir run_dir;
    struct as_task_set task_set;
    struct as_reward_source *rewards;
    struct as_policy policy;
    struct as_learner learner;
    struct as_actor_pool *actor_pool;

    struct as_policy_checkpoint state;
    double started, saved; /* clock times; `started` is shifted back by the time before a resume */
    int64_t next_history;
};

/* Chooses the cost head's unit so that the mean load is 10 units. The policy then sees inputs of
 * the same scale on any hardware. */
static bool choose_unit_ms(struct policy_training *r, double *unit_ms, struct as_error *err)
{
    const struct as_plan *plan = &r->task_set.tasks[0]->reference_plan;
    struct as_plan_reward result;
    if (!AS_NEW(result.ms, plan->ndevices, err))
        return false;
    as_reward_source_lock_shared(r->rewards);
    bool ok = as_reward_source_evaluate(r->rewards, 0, 0, plan, &result, err);
    as_reward_source_unlock_shared(r->rewards);
    *unit_ms = fmax(as_latencies_summarize(result.ms, plan->ndevices).mean / 10, 1e-9);
    free(result.ms);
    return ok;
}

static bool init_policy(struct policy_training *r, struct as_error *err)
{
    struct as_policy *p = &r->policy;
    struct as_random random = as_random_stream(r->options->seed, "policy");
    return as_params_init_uniform(&p->params, &random, err) &&
           as_task_set_feature_stats(&r->task_set, &p->scale, err) &&
           choose_unit_ms(r, &p->unit_ms, err);
}

static bool fail_to_resume(struct as_error *err)
{
    const struct as_error cause = *err;
    return strstr(cause.message, "is damaged") &&
           as_fail(err, cause.code,
                   "%s; put a copy or a file of --checkpoint-history in its place, or start again "
                   "with --force",
                   cause.message);
}

static bool restore_policy(struct policy_training *r, struct as_error *err)
{
    struct as_policy *p = &r->policy;
    double unit_ms = 0;
    if (!as_policy_checkpoint_read_policy(r->run_dir.model, p, err))
        return fail_to_resume(err);
    if (!choose_unit_ms(r, &unit_ms, err))
        return false;
    if (fabs(log2(unit_ms / p->unit_ms)) > 1)
        as_warn(r->observer,
                "loads now take %.3g times as long as when this run began, but its replay "
                "buffer still holds the old times",
                unit_ms / p->unit_ms);
    return true;
}

static bool make_policy(struct policy_training *r, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    struct as_policy *p = &r->policy;
    if (!as_policy_create(p, &r->dense, err))
        return false;
    p->uses_cost = !o->disable_cost_model;
    if (!(o->resume ? restore_policy(r, err) : init_policy(r, err)))
        return false;
    as_provenance_warn(&p->provenance, as_reward_source_provenance(r->rewards), r->run_dir.model,
                       r->observer);
    p->provenance = *as_reward_source_provenance(r->rewards);
    return p->uses_cost != o->disable_cost_model ||
           as_fail(
               err, AS_USAGE,
               p->uses_cost
                   ? "%s uses its cost head, so it cannot be resumed with --disable-cost-model"
                   : "%s was trained with --disable-cost-model, and cannot be resumed without it",
               r->run_dir.model);
}

/* Reads and validates the inputs, before anything is written to the run's folder. */
static bool open_inputs(struct policy_training *r, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    if (!as_train_check(o, r->observer, err) || !as_run_dir_locate(&r->run_dir, o, err))
        return false;
    if (!as_dense_open_cpu(&r->dense, err) || !as_task_set_read(&r->task_set, o, r->observer, err))
        return false;
    r->rewards = as_reward_source_open(o, &r->task_set, &r->dense, r->observer, err);
    return r->rewards != NULL;
}

static bool prepare(struct policy_training *r, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    if (!open_inputs(r, err) || !as_run_dir_lock(&r->run_dir, o, err) || !make_policy(r, err))
        return false;
    if (!as_learner_create(&r->learner, o, &r->policy, &r->task_set.rows, err))
        return false;
    r->actor_pool = as_actor_pool_create(o, &r->policy, &r->task_set, r->rewards, err);
    if (!r->actor_pool)
        return false;
    r->state =
        (struct as_policy_checkpoint){.learner = &r->learner,
                                      .task_set = &r->task_set,
                                      .single_actor = as_actor_pool_single_actor(r->actor_pool)};
    if (o->resume && !as_policy_checkpoint_resume(r->run_dir.model, &r->state, err))
        return fail_to_resume(err);
    if (!r->state.single_actor)
        as_actor_pool_reseed(r->actor_pool, r->learner.steps);
    if (o->resume && r->learner.steps >= o->total_steps)
        as_warn(r->observer,
                "%s has already trained for %" PRId64 " steps; raise --total-steps to continue",
                r->run_dir.model, r->learner.steps);
    r->saved = as_now();
    r->started = r->saved - r->state.seconds;
    return true;
}

/* Records */

static void emit_rounded(struct as_strbuf *out, const char *key, double value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    as_json_put_real(out, key, strtod(digits, NULL));
}

static void emit_common_fields(const struct policy_training *r, const char *event,
                               struct as_strbuf *out)
{
    as_json_put_int(out, "format", AS_RECORD_FORMAT);
    as_json_put_string(out, "kind", "train");
    as_json_put_string(out, "event", event);
    as_json_put_string(out, "xpid", r->options->xpid);
    as_json_put_string(out, "reward", as_reward_source_name(r->rewards));
    if (r->task_set.is_sample)
        as_json_put_string(out, "source", "sample");
    as_json_put_int(out, "step", r->learner.steps);
    as_json_put_int(out, "update", r->learner.updates);
    as_json_put_int(out, "episodes", r->learner.episodes);
    emit_rounded(out, "seconds", as_now() - r->started);
}

/* Writes the record to progress.jsonl and to the output, and frees it. */
static bool log_record(struct policy_training *r, struct as_record *record, struct as_error *err)
{
    bool ok = (as_record_write(record, r->run_dir.progress.stream, err) ||
               as_fail_at(err, "%s", r->run_dir.progress_path)) &&
              as_record_write(record, r->out, err);
    as_record_free(record);
    return ok;
}

static bool log_start(struct policy_training *r, struct as_error *err)
{
    struct as_record record = {0};
    emit_common_fields(r, r->options->resume ? "resume" : "start", &record.text);
    as_json_put_int(&record.text, "total_steps", r->options->total_steps);
    as_json_put_int(&record.text, "tasks", (int64_t)r->task_set.count);
    as_json_put_int(&record.text, "actors", as_reward_source_num_actors(r->rewards));
    as_provenance_emit(&r->policy.provenance, &record.text);
    bool ok = as_strbuf_ok(&record.text, err) &&
              as_run_dir_start(&r->run_dir, r->options, &record.text, r->observer, err) &&
              log_record(r, &record, err);
    as_record_free(&record);
    return ok;
}

static bool log_update(struct policy_training *r, const struct as_learner_stats *u,
                       struct as_error *err)
{
    const double ended = u->stats.episodes, timed = ended - u->stats.over_limit;
    struct as_record record = {0};
    struct as_strbuf *out = &record.text;
    emit_common_fields(r, "update", out);
    emit_rounded(out, "mean_episode_return", ended > 0 ? u->stats.returns / ended : NAN);
    emit_rounded(out, "balance", timed > 0 ? u->stats.balance / timed : NAN);
    emit_rounded(out, "max_ms", timed > 0 ? u->stats.max_ms / timed : NAN);
    as_json_put_real(out, "over_cap", u->stats.over_limit);
    emit_rounded(out, "total_loss", u->losses.policy + u->losses.baseline + u->losses.entropy);
    emit_rounded(out, "pg_loss", u->losses.policy);
    emit_rounded(out, "baseline_loss", u->losses.baseline);
    emit_rounded(out, "entropy_loss", u->losses.entropy);
    emit_rounded(out, "cost_loss", u->cost_loss);
    emit_rounded(out, "learning_rate", u->learning_rate);
    as_json_put_int(out, "ring", (int64_t)r->learner.replay_buffer.count);
    return log_record(r, &record, err);
}

static bool log_end(struct policy_training *r, struct as_error *err)
{
    const bool is_done = r->learner.steps >= r->options->total_steps;
    struct as_record record = {0};
    emit_common_fields(r, is_done ? "end" : "stop", &record.text);
    emit_rounded(&record.text, "steps_per_second",
                 (double)r->learner.steps / (as_now() - r->started));
    if (!r->options->disable_checkpoint) {
        as_json_put_string(&record.text, "checkpoint", r->run_dir.model);
        as_warn(r->observer, "saved %s after %" PRId64 " steps%s", r->run_dir.model,
                r->learner.steps, is_done ? "" : "; --resume continues from there");
    }
    return log_record(r, &record, err);
}

/* Training */

static bool save(struct policy_training *r, bool force, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    r->state.seconds = as_now() - r->started;
    if (o->history && r->learner.steps >= r->next_history) {
        char name[64], path[PATH_MAX];
        snprintf(name, sizeof name, "model_%" PRId64 ".safetensors", r->learner.steps);
        r->next_history = r->learner.steps + o->history_every;
        if (!as_path_join(path, r->run_dir.folder, name, err) ||
            !as_policy_checkpoint_save(path, &r->state, err))
            return false;
    }
    if (o->disable_checkpoint || (!force && as_now() - r->saved < o->checkpoint_seconds))
        return true;
    r->saved = as_now();
    return as_policy_checkpoint_save(r->run_dir.model, &r->state, err);
}

/* The update loop. It saves a checkpoint on the way out, unless the learner itself failed, since
 * the weights may then be unusable. */
static bool run_updates(struct policy_training *r, struct as_error *err)
{
    const int64_t total = r->options->total_steps;
    enum as_next next = AS_NEXT_ITEM;
    struct as_unroll *batch;
    struct as_learner_stats update;
    struct as_error save_error;
    bool ok = true, learner_ok = true;
    while (ok && r->learner.steps < total &&
           (next = as_actor_pool_collect(r->actor_pool, &batch, err)) == AS_NEXT_ITEM) {
        as_reward_source_lock_shared(r->rewards);
        ok = (learner_ok = as_learner_update(&r->learner, batch, &update, err)) &&
             log_update(r, &update, err) && save(r, false, err);
        as_reward_source_unlock_shared(r->rewards);
        as_progress(r->observer, "training", fmin((double)r->learner.steps / (double)total, 0.99));
    }
    as_progress(r->observer, "training", 1);
    ok = ok && next != AS_NEXT_FAILED;
    if (!learner_ok || save(r, true, &save_error))
        return ok;
    if (ok || err->code == AS_CLOSED) /* an earlier error matters more, except a closed pipe */
        *err = save_error;
    return false;
}

bool as_train(const struct as_train_options *options, FILE *out, const struct as_observer *observer,
              int64_t *failures, struct as_error *err)
{
    struct policy_training r = {.options = options, .observer = observer, .out = out};
    bool ok = prepare(&r, err);
    if (ok && options->on_start)
        options->on_start();
    ok = ok && log_start(&r, err) && save(&r, true, err);
    ok = ok && run_updates(&r, err) && log_end(&r, err);
    *failures = r.task_set.failures;
    as_actor_pool_free(r.actor_pool);
    as_learner_free(&r.learner);
    as_policy_free(&r.policy);
    as_reward_source_close(r.rewards);
    as_task_set_free(&r.task_set);
    as_run_dir_close(&r.run_dir);
    as_dense_close(&r.dense);
    return ok;
}
