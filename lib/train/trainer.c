#include "train/trainer.h"

#include "comm/station.h"
#include "train/compression_log.h"
#include "train/footprint.h"
#include "train/run_name.h"
#include "train/restore.h"

#include <math.h>
#include <stdlib.h>

struct run {
    struct as_trainer_setup setup;
    const struct as_trainer_hooks *hooks;
    struct as_text name;
    struct as_train_progress standing;
    struct as_worker worker;
    struct as_checkpoint_writer saver;
    struct as_logger logbook;
    struct as_phase_timer clock;

    struct as_footprint footprint;
    bool has_reported;
    struct as_iteration_result outcome;
    struct as_evaluation verdict; /* the latest, */
    int64_t evaluated;            /* and its iteration */
};

/* Starting */

/* Rank 0's clock names the run. */
static bool take_name(struct run *r, struct as_error *err)
{
    struct as_run_options *o = r->setup.options;
    struct as_comm *comm = r->setup.comm;
    if (!as_comm_agree(comm, as_comm_place(comm)->rank > 0 || as_run_name(o, &r->name, err), err) ||
        !as_comm_announce(comm, &r->name, false, err))
        return false;
    o->name = r->name.data;
    r->saver = (struct as_checkpoint_writer){&r->setup.kept_options, r->setup.observer};
    if (as_run_saves(o) && !as_checkpoint_writer_open(&r->saver, o, comm, err))
        return false;
    if (as_run_saves(o) && as_run_resumes(o) && as_path_same(o->load, r->saver.folder))
        r->saver.saved = r->standing.iteration;
    return true;
}

static bool equip(struct run *r, struct as_error *err)
{
    struct as_trainer_setup *s = &r->setup;
    struct as_worker *w = &r->worker;
    if (!as_comm_agree(s->comm, as_worker_create(w, &s->recipe, as_comm_place(s->comm)->rank, err),
                       err))
        return false;
    r->footprint = as_footprint_predict(w);
    return as_comm_agree(s->comm,
                         as_footprint_check_limit(&r->footprint, &s->recipe, w->state.rank, err),
                         err) &&
           as_station_check_room(&s->dense, s->comm, as_worker_device_bytes(w),
                                 r->footprint.host_buffers, err) &&
           as_comm_agree(s->comm, as_worker_allocate(w, err), err) && as_restore_weights(s, w, err);
}

/* What falls due between iterations */

static bool is_due(int64_t iteration, int64_t interval)
{
    return interval > 0 && iteration % interval == 0;
}

/* The peak is told after the first report, and again at the end. */
static bool report(struct run *r, struct as_error *err)
{
    const bool tells_memory =
        !r->has_reported && r->standing.iteration < r->setup.recipe.pace.iterations;
    const bool ok = as_logger_train(&r->logbook, &r->outcome, &r->clock.interval, err) &&
                    (!tells_memory || as_footprint_log_measured(&r->logbook, r->footprint, err));
    r->has_reported = true;
    r->standing.interval = (struct as_interval_sums){0};
    r->clock.interval = (struct as_phase_seconds){0};
    return ok;
}

static bool evaluate(struct run *r, struct as_error *err)
{
    if (r->evaluated == r->standing.iteration)
        return true;
    if (!as_worker_evaluate(&r->worker, &r->verdict, err))
        return false;
    r->evaluated = r->standing.iteration;
    for (int i = 0; i < AS_MAX_METRICS; i++)
        r->standing.best[i] = fmax(r->standing.best[i], r->verdict.metrics[i]);
    return as_logger_eval(&r->logbook, &r->verdict, err);
}

static bool save(struct run *r, struct as_error *err)
{
    return !as_run_saves(r->setup.options) || r->saver.saved == r->standing.iteration ||
           (as_checkpoint_writer_save(&r->saver, &r->worker, &r->standing, err) &&
            as_logger_save(&r->logbook, r->saver.folder, err));
}

static bool start_profile(struct run *r, struct as_error *err)
{
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "trace-%" PRId64 "-rank%d.json", r->standing.iteration,
             r->worker.state.rank);
    return as_comm_agree(r->setup.comm,
                         as_path_join(path, r->logbook.folder, name, err) &&
                             as_make_folders(r->logbook.folder, err),
                         err) &&
           as_phase_timer_start_trace(&r->clock, path, err);
}

/* The checkpoint comes last, so that it knows of the report and the evaluation. */
static bool iterate(struct run *r, struct as_error *err)
{
    const struct as_run_options *o = r->setup.options;
    const struct as_train_progress *s = &r->standing;
    if ((o->profiling >= 0 && s->iteration >= o->profiling && !r->clock.is_profiling &&
         !start_profile(r, err)) ||
        !as_train_iteration(&r->worker, &r->standing, &r->clock, r->hooks->stop && *r->hooks->stop,
                    &r->outcome, err))
        return false;
    if (!isfinite(s->loss))
        as_notice(r->setup.observer,
                  "the loss is not finite, so updates are being skipped; try a lower --lr");
    if (!as_log_compression(&r->logbook, &r->worker.squeeze, &r->clock.latest, err))
        return false;
    const bool is_last = s->iteration == r->setup.recipe.pace.iterations;
    return (!(is_last || is_due(s->iteration, o->log_interval)) || report(r, err)) &&
           (!(is_last || is_due(s->iteration, o->eval_interval)) || evaluate(r, err)) &&
           (!is_due(s->iteration, o->save_interval) || save(r, err));
}

/* Replicas never meet again after the start, so nothing else would show that they drifted apart. */
static bool compare_replicas(const struct run *r, bool *are_identical, struct as_error *err)
{
    uint64_t fingerprint;
    int other;
    if (!as_weights_fingerprint(&r->worker, &fingerprint, err) ||
        !as_comm_find_other(r->setup.comm, fingerprint, &other, err))
        return false;
    if (!(*are_identical = other == 0))
        as_notice(r->setup.observer,
                  "rank %d's weights are not rank 0's; unlike processors may round differently",
                  other);
    return true;
}

static bool train(struct run *r, struct as_error *err)
{
    const struct as_run_options *o = r->setup.options;
    const int64_t total = r->setup.recipe.pace.iterations;
    bool exits = false, are_identical;
    if (r->setup.recipe.trains && o->profiling >= total)
        as_notice(r->setup.observer, "the run ends before --profiling would start");
    if (r->hooks->on_start)
        r->hooks->on_start();
    while (r->standing.iteration < total && !exits && !r->outcome.stops) {
        if (!iterate(r, err))
            return false;
        exits = is_due(r->standing.iteration, o->exit_interval);
        as_progress(r->setup.observer, "training", (double)r->standing.iteration / (double)total);
    }
    as_progress(r->setup.observer, "training", 1);
    const char *reason = r->outcome.stops ? "interrupted" : exits ? "exit_interval" : "done";
    return as_comm_agree(r->setup.comm, as_phase_timer_stop_trace(&r->clock, err), err) &&
           (exits || r->outcome.stops || evaluate(r, err)) &&
           ((exits && !r->outcome.stops) || save(r, err)) &&
           as_footprint_log_measured(&r->logbook, r->footprint, err) &&
           compare_replicas(r, &are_identical, err) &&
           as_logger_end(&r->logbook, reason, are_identical, &r->verdict, &r->clock.whole, err);
}

static bool describe(const struct run *r, struct as_error *err)
{
    struct as_record record = {0};
    as_train_config_emit_task(&r->setup.recipe, &record.text);
    const bool ok =
        as_comm_place(r->setup.comm)->rank > 0 || as_record_write(&record, r->logbook.out, err);
    as_record_free(&record);
    return as_comm_agree(r->setup.comm, ok, err);
}

static bool act(struct run *r, struct as_error *err)
{
    const struct as_run_options *o = r->setup.options;
    if (o->describe)
        return describe(r, err);
    if (!as_wandb_check_options(o, err) || !as_restore_progress(&r->setup, &r->standing, err))
        return false;
    as_batching_finish(r->setup.options, &r->setup.recipe.pace, r->setup.plan.ndevices,
                            r->standing.iteration, r->standing.consumed);
    if (o->dry_run)
        return take_name(r, err) && as_logger_start(&r->logbook, err) &&
               as_footprint_log_predicted(&r->logbook, err);
    return equip(r, err) && take_name(r, err) && as_logger_open(&r->logbook, err) &&
           as_logger_start(&r->logbook, err) && train(r, err);
}

bool as_run(struct as_run_options *options, struct as_comm *comm, FILE *out,
            const struct as_trainer_hooks *hooks, struct as_error *err)
{
    struct run *r;
    if (!AS_NEW(r, 1, err))
        return false;
    r->setup = (struct as_trainer_setup){options, comm, hooks->observer};
    r->hooks = hooks;
    r->logbook = (struct as_logger){&r->setup.recipe, &r->standing, hooks->observer, out};
    r->clock.recipe = &r->setup.recipe;
    r->verdict = (struct as_evaluation){NAN, {NAN, NAN}};
    r->evaluated = -1;

    const bool ok = as_trainer_setup_open(&r->setup, err) && act(r, err);
    as_phase_timer_stop_trace(&r->clock, &(struct as_error){0});
    as_logger_close(&r->logbook, ok);
    as_checkpoint_writer_close(&r->saver);
    as_worker_free(&r->worker);
    as_trainer_setup_close(&r->setup);
    as_text_free(&r->name);
    free(r);
    return ok;
}
