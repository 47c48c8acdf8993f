#include "train/logger.h"

#include "core/emit.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"
#include "train/run_name.h"

#include <math.h>

static bool leads(const struct as_logger *book)
{
    return as_comm_place(book->recipe->comm)->rank == 0;
}

static bool agree(const struct as_logger *book, bool ok, struct as_error *err)
{
    return as_comm_agree(book->recipe->comm, ok, err);
}

static bool save_args(const struct as_logger *book, struct as_error *err)
{
    struct as_text text = {0}, path = {0};
    as_options_list(book->recipe->options->table, &text);
    as_text_printf(&path, "%s.txt", book->folder);
    const bool ok = as_text_ok(&path, err) && as_file_save(path.data, &text, err);
    as_text_free(&text);
    as_text_free(&path);
    return ok;
}

static bool open_wandb(struct as_logger *book, struct as_error *err)
{
    struct as_text command = {0};
    book->wandb = as_wandb_open(book->folder, book->recipe->options, &command, err);
    const bool ok = book->wandb && as_text_ok(&command, err);
    if (ok)
        as_notice(book->observer, "nothing is sent to Weights & Biases; to upload the run: %s",
                  command.data);
    as_text_free(&command);
    return ok;
}

bool as_logger_open(struct as_logger *book, struct as_error *err)
{
    const struct as_run_options *o = book->recipe->options;
    const int64_t done = book->standing->iteration;
    const bool ok =
        as_summary_folder(book->folder, o, o->name, err) &&
        (!leads(book) ||
         ((book->board = as_tensorboard_open(book->folder, done + (done > 0), err)) &&
          (!o->save_args || save_args(book, err)) && (!o->wandb || open_wandb(book, err))));
    return agree(book, ok, err);
}

void as_logger_close(struct as_logger *book, bool succeeded)
{
    as_tensorboard_close(book->board);
    as_wandb_close(book->wandb, !succeeded);
}

bool as_logger_write(struct as_logger *book, const char *event, struct as_text *members,
                      struct as_error *err)
{
    struct as_record record = {.text.failed = members->failed};
    as_emit_int(&record.text, "format", AS_RECORD_FORMAT);
    as_emit_string(&record.text, "kind", "run");
    as_emit_string(&record.text, "event", event);
    as_emit_string(&record.text, "name", book->recipe->options->name);
    as_emit_raw(&record.text, NULL, as_text_string(members), members->length);
    const bool ok = !leads(book) || (members->length == 0 && !members->failed) ||
                    as_record_write(&record, book->out, err);
    as_record_free(&record);
    as_text_free(members);
    return agree(book, ok, err);
}

static bool plot(const struct as_logger *book, const struct as_scalar *scalars, size_t count,
                 struct as_error *err)
{
    const int64_t step = book->standing->iteration;
    return agree(book,
                 (!book->board || as_tensorboard_write(book->board, step, scalars, count, err)) &&
                     (!book->wandb || as_wandb_write(book->wandb, step, scalars, count, err)),
                 err);
}

bool as_logger_start(struct as_logger *book, struct as_error *err)
{
    const struct as_train_config *recipe = book->recipe;
    const struct as_run_options *o = recipe->options;
    const struct as_source *source = recipe->source;
    const struct as_backend *backend = recipe->dense->backend;
    struct as_text out = {0}, options = {0};
    as_emit_string(&out, "model", as_model_kind_names[o->model]);
    as_emit_string(&out, "mode", as_run_mode_names[o->mode]);
    as_emit_bool(&out, "resumed", as_run_resumes(o));
    as_emit_int(&out, "ranks", recipe->plan->ndevices);
    as_emit_bool(&out, "shared_cores", as_comm_place(recipe->comm)->shares_cores);
    as_emit_string(&out, "backend", backend->name);
    as_emit_string(&out, "hardware", backend->hardware);
    as_emit_string(&out, "kernels", backend->kernels);
    as_emit_string(&out, "carrier", as_comm_carrier(recipe->comm));
    as_emit_string(&out, "precision", as_precision_name(recipe->dtype));
    as_emit_string(&out, "source", source->is_synthetic ? "synthetic" : "file");
    as_emit_open(&out, "data", '{');
    as_emit_int(&out, "samples", source->samples);
    as_emit_int(&out, "held_out", source->held_out);
    if (source->facts.length > 0)
        as_emit_raw(&out, NULL, source->facts.data, source->facts.length);
    as_emit_close(&out, '}');
    as_emit_int(&out, "parameters", as_model_numel(recipe->model));
    as_emit_int(&out, "iteration", book->standing->iteration);
    as_emit_int(&out, "iterations", recipe->pace.iterations);
    as_emit_int(&out, "global_batch_size", recipe->pace.samples);
    if (o->grace_config) {
        as_emit_open(&out, "compression", '{');
        as_grace_describe(&o->grace, &out);
        as_emit_close(&out, '}');
    }
    as_options_emit(o->table, &options);
    as_emit_raw(&out, "options", as_text_string(&options), options.length);
    out.failed |= options.failed;
    as_text_free(&options);
    return as_logger_write(book, "start", &out, err);
}

static void emit_position(const struct as_logger *book, struct as_text *out)
{
    as_emit_int(out, "iteration", book->standing->iteration);
    as_emit_real(
        out, "epoch",
        round(1e6 * (double)book->standing->position / (double)book->recipe->pace.epoch_samples) /
            1e6);
}

/* Rank 0's own, without evaluation and saving. */
static void emit_times(const struct as_logger *book, const struct as_phase_seconds *times,
                       struct as_text *out)
{
    const double count = (double)times->iterations;
    const double speed = count * (double)book->recipe->pace.samples / times->seconds;
    as_emit_open(out, as_timings_key(book->recipe->dense->backend), '{');
    as_emit_int(out, "iterations", times->iterations);
    as_emit_real(out, "seconds", as_round_ms(times->seconds));
    as_emit_real(out, "ms_per_iteration", as_round_ms(1e3 * times->seconds / count));
    as_emit_real(out, "samples_per_second", round(speed * 10) / 10);
    as_emit_real(out, "samples_per_minute_per_rank",
                 round(speed * 60 / book->recipe->plan->ndevices));
    as_emit_open(out, "phases_ms", '{');
    for (int phase = 0; phase < AS_PHASES - !book->recipe->options->grace_config; phase++)
        as_emit_real(out, as_phase_names[phase],
                     as_round_ms(1e3 * fmax(times->phases[phase], 0) / count));
    as_emit_close(out, '}');
    as_emit_close(out, '}');
}

bool as_logger_train(struct as_logger *book, const struct as_iteration_result *latest,
                      const struct as_phase_seconds *times, struct as_error *err)
{
    const struct as_train_progress *s = book->standing;
    const double count = (double)s->interval.iterations;
    const double loss = s->interval.loss / count, accuracy = s->interval.accuracy / count;
    const bool scales = book->recipe->dtype == AS_FP16;
    const struct as_scalar scalars[] = {
        {"Train/lr", latest->rate},
        {"Train/train_loss", loss},
        {"Train/elapsed_time", 1e3 * times->seconds / (double)times->iterations},
        {"Train/accuracy", accuracy},
        {"Train/grad_norm", latest->grad_norm},
        {"Train/loss_scale", s->loss_scale.scale},
    };
    struct as_text out = {0};
    emit_position(book, &out);
    as_emit_int(&out, "iterations", book->recipe->pace.iterations);
    as_emit_real(&out, "loss", loss);
    as_emit_real(&out, "accuracy", accuracy);
    as_emit_real(&out, "lr", latest->rate);
    as_emit_real(&out, "grad_norm", latest->grad_norm);
    as_emit_int(&out, "skipped", s->interval.skipped);
    if (scales)
        as_emit_real(&out, "loss_scale", s->loss_scale.scale);
    emit_times(book, times, &out);
    return as_logger_write(book, "train", &out, err) &&
           plot(book, scalars, AS_COUNT(scalars) - !scales, err);
}

static void emit_verdict(const struct as_logger *book, const struct as_evaluation *verdict,
                         struct as_text *out)
{
    const char *const *names = book->recipe->source->metric_names;
    as_emit_real(out, "valid_loss", verdict->loss);
    as_emit_real(out, "valid_ppl", exp(verdict->loss));
    for (size_t i = 0; names[i]; i++)
        as_emit_real(out, names[i], verdict->metrics[i]);
}

bool as_logger_eval(struct as_logger *book, const struct as_evaluation *verdict,
                     struct as_error *err)
{
    const char *const *names = book->recipe->source->metric_names;
    struct as_scalar scalars[2 + AS_MAX_METRICS] = {{"Train/valid_loss", verdict->loss},
                                                     {"Train/valid_ppl", exp(verdict->loss)}};
    char tags[AS_MAX_METRICS][32];
    struct as_text out = {0};
    size_t count = 2;
    for (size_t i = 0; i < AS_MAX_METRICS && names[i]; i++) {
        snprintf(tags[i], sizeof tags[i], "Train/%s", names[i]);
        scalars[count++] = (struct as_scalar){tags[i], verdict->metrics[i]};
    }
    emit_position(book, &out);
    emit_verdict(book, verdict, &out);
    return as_logger_write(book, "eval", &out, err) && plot(book, scalars, count, err);
}

bool as_logger_save(struct as_logger *book, const char *folder, struct as_error *err)
{
    struct as_text out = {0};
    as_emit_int(&out, "iteration", book->standing->iteration);
    as_emit_string(&out, "path", folder);
    return as_logger_write(book, "save", &out, err);
}

bool as_logger_end(struct as_logger *book, const char *reason, bool replicas_are_identical,
                    const struct as_evaluation *verdict, const struct as_phase_seconds *times,
                    struct as_error *err)
{
    const struct as_train_progress *s = book->standing;
    const char *const *names = book->recipe->source->metric_names;
    struct as_text out = {0};
    emit_position(book, &out);
    as_emit_string(&out, "reason", reason);
    as_emit_bool(&out, "identical_weights", replicas_are_identical);
    as_emit_real(&out, "loss", s->iteration > 0 ? s->loss : verdict->loss);
    emit_verdict(book, verdict, &out);
    for (size_t i = 0; names[i]; i++) {
        char key[32];
        snprintf(key, sizeof key, "best_%s", names[i]);
        as_emit_real(&out, key, s->best[i]);
    }
    if (book->recipe->options->grace_config)
        as_emit_real(&out, "relative_volume", s->volumes / (double)s->exchanges);
    if (times->iterations > 0)
        emit_times(book, times, &out);
    return as_logger_write(book, "end", &out, err);
}
