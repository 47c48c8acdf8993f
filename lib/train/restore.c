#include "train/restore.h"

#include "core/number.h"

#include <string.h>

static bool saved_as(const cJSON *object, const char *key, const char *value)
{
    const char *saved = cJSON_GetStringValue(as_json_get(object, key));
    return saved && strcmp(saved, value) == 0;
}

static bool keeps_moments(const struct as_trainer_setup *s)
{
    return as_run_resumes(s->options) &&
           saved_as(as_json_get(s->checkpoint.state, "options"), "optimizer",
                    as_optimizer_names[s->options->optimizer]);
}

static bool read_standing(const struct as_trainer_setup *s, struct as_train_progress *standing,
                          struct as_error *err)
{
    const struct as_run_options *o = s->options;
    const cJSON *saved = s->checkpoint.state;
    const char *precision = as_precision_name(s->recipe.dtype);
    *standing = as_train_progress_init(o);
    if (!o->load)
        return true;
    if (!as_train_progress_restore(standing, saved, o, &s->recipe.pace, s->observer, err))
        return as_fail_at(err, "%s/state.json", s->checkpoint.folder);
    if (o->resume_data &&
        !saved_as(saved, "data_fingerprint", as_hex(s->recipe.source->fingerprint).text))
        as_notice(s->observer, "the data is not the checkpoint's; --no-resume-dataloader would "
                               "start it from its beginning");
    if (!as_run_resumes(o))
        return true;
    const double batch =
        cJSON_GetNumberValue(as_json_get(as_json_get(saved, "options"), "global_batch_size"));
    if (batch != (double)s->recipe.pace.samples)
        as_notice(s->observer,
                  "the global batch was %.0f and is now %" PRId64
                  "; --global-batch-size would keep it",
                  batch, s->recipe.pace.samples);
    if (!saved_as(saved, "precision", precision))
        as_notice(s->observer, "the run goes on in %s, which is not the checkpoint's precision",
                  precision);
    if (!keeps_moments(s)) {
        as_notice(s->observer, "the checkpoint is of another optimizer, so %s starts anew",
                  as_optimizer_names[o->optimizer]);
        standing->optimizer_steps = 0;
    }
    return true;
}

bool as_restore_progress(const struct as_trainer_setup *s, struct as_train_progress *standing,
                         struct as_error *err)
{
    return as_comm_agree(s->comm, read_standing(s, standing, err), err);
}

static bool check_complete(const struct as_trainer_setup *s, struct as_checkpoint_reader *stash, struct as_error *err)
{
    const bool infers = s->options->mode == AS_INFERENCE;
    struct as_text missing = {0}, surplus = {0};
    bool ok = true, has;
    for (const struct as_parameter *p = s->model.parameters;
         ok && p < s->model.parameters + s->model.nparameters; p++)
        if ((ok = as_checkpoint_reader_has(stash, p, AS_ROLE_WEIGHTS, &has, err)) && !has)
            as_text_printf(&missing, "%s%s", missing.length ? ", " : "", p->name);
    if (ok && as_checkpoint_reader_unexpected(stash, &surplus) > 0)
        as_notice(s->observer, "the model has no use for these loaded tensors: %.400s",
                  as_text_string(&surplus));
    if (ok && missing.length > 0 && (infers || !s->options->force_train))
        ok = as_fail(err, AS_BAD_INPUT, "it lacks %.400s%s", missing.data,
                     infers ? "" : "; --force-train would start those afresh");
    else if (ok && missing.length > 0)
        as_notice(s->observer, "these were not loaded, and start afresh: %.400s", missing.data);
    as_text_free(&missing);
    as_text_free(&surplus);
    return ok;
}

static bool load(const struct as_trainer_setup *s, struct as_worker *worker,
                 const struct as_observer *observer, struct as_checkpoint_reader *stash, struct as_error *err)
{
    const struct as_run_options *o = s->options;
    const char *from = s->checkpoint.state ? s->checkpoint.folder : o->first_weights;
    if (from && !(s->checkpoint.state
                      ? as_train_checkpoint_map(&s->checkpoint,
                                           (struct as_range){0, s->checkpoint.ranks}, stash, err)
                      : as_checkpoint_reader_add(stash, from, err)))
        return false;
    return ((!from || check_complete(s, stash, err)) &&
            as_weights_load(worker, stash, keeps_moments(s), (uint64_t)o->seed, observer, err)) ||
           (from && as_fail_at(err, "%s", from));
}

/* Each rank takes back its own. With more ranks or fewer, each takes the mean of them all, which
 * keeps what they will add to the mean gradient. */
static bool load_residuals(const struct as_trainer_setup *s, struct as_worker *worker,
                           const struct as_observer *observer, struct as_error *err)
{
    const int rank = worker->state.rank;
    const struct as_range ranks = s->checkpoint.ranks == s->plan.ndevices
                                      ? (struct as_range){rank, rank + 1}
                                      : (struct as_range){0, s->checkpoint.ranks};
    bool ok = true;
    if (!as_run_resumes(s->options) ||
        !as_json_get(as_json_get(s->checkpoint.state, "options"), "grace_config"))
        return true;
    for (int64_t r = ranks.first; ok && r < ranks.end; r++) {
        struct as_checkpoint_reader stash = {0};
        ok = as_train_checkpoint_map(&s->checkpoint, (struct as_range){r, r + 1}, &stash, err) &&
             as_residuals_load(worker, &stash, 1 / (float)as_range_size(ranks), observer, err);
        as_checkpoint_reader_free(&stash);
    }
    return ok;
}

bool as_restore_weights(const struct as_trainer_setup *s, struct as_worker *worker, struct as_error *err)
{
    struct as_checkpoint_reader stash = {0};
    struct as_vigil vigil;
    const struct as_observer *observer = as_vigil_start(&vigil, s->comm, s->observer);
    const bool ok =
        load(s, worker, observer, &stash, err) && load_residuals(s, worker, observer, err);
    as_checkpoint_reader_free(&stash);
    return as_vigil_end(&vigil, ok, err) && as_zero_gather_weights(&worker->state, err);
}
