/* Accumulates gradients over an iteration's micro-batches, and applies or skips the step. */
#include "train/iteration.h"

#include "core/random.h"
#include "kernels/optimizer.h"

#include <math.h>

/* Sample numbers run on across epochs, so one batch may span several epochs. */
static bool fill_batch(const struct as_train_config *config, const struct as_train_progress *s,
                       struct as_range samples, struct as_batch *batch, struct as_error *err)
{
    struct as_source *source = config->source;
    const int64_t length = config->batching.epoch_samples;
    as_batch_reset(batch, source);
    for (int64_t at = samples.first, count; at < samples.end; at += count) {
        const struct as_epoch epoch = {
            .number = at / length, .order_seed = s->order_seed, .draw_seed = s->rng_state};
        count = AS_MIN(samples.end - at, length - at % length);
        if (!source->ops->train(source, epoch,
                                (struct as_range){.first = at % length, .end = at % length + count},
                                batch, err))
            return false;
    }
    return true;
}

static bool run_microbatch(struct as_worker *w, const struct as_train_progress *s, int64_t number,
                           uint64_t key, struct as_phase_timer *timer, struct as_error *err)
{
    const struct as_train_config *config = w->config;
    const struct as_batching *batching = &config->batching;
    struct as_microbatch *micro = &w->training;
    const int64_t first = number * micro->samples + micro->local.first;
    const struct as_range samples = {.first = s->position + first,
                                     .end = s->position + first + as_range_size(micro->local)};
    const struct as_dropout_seed seed = {.key = key, .first_sample = (uint32_t)first};
    const double scale = s->loss_scale.scale /
                         (double)(batching->sums_grads ? micro->samples : batching->global_batch);

    if (number > 0 && !as_phase_timer_enter(timer, AS_PHASE_DATA, err))
        return false;
    if (!fill_batch(config, s, samples, &micro->batch, err) ||
        (config->options->save_batches && !as_batch_save(w, s->iteration + 1, number, err)))
        return false;
    if (!as_phase_timer_enter(timer, AS_PHASE_FORWARD, err) ||
        !as_microbatch_forward(micro, number, &seed, err) ||
        !as_phase_timer_enter(timer, AS_PHASE_LOSS, err))
        return false;
    config->dense->ops->log_loss(config->dense, micro->network.logits, micro->device_batch.labels,
                                 (float)scale, micro->network.logit_gradient, w->totals);
    return as_phase_timer_enter(timer, AS_PHASE_BACKWARD, err) &&
           as_microbatch_backward(micro, number, &seed, err);
}

static bool optimizer_step(struct as_worker *w, struct as_train_progress *s,
                           const struct as_iteration_result *result, uint64_t key,
                           struct as_error *err)
{
    const struct as_run_options *o = w->config->options;
    const double factor = as_lr_factor(o, ++s->updates, s->is_finetuning);
    const double clipped = as_clipping_factor(result->grad_norm, o->clip_grad);
    const struct as_step_hyperparams hyper = {
        .rates = as_hparams_at(++s->optimizer_steps, result->lr, o->eps, o->beta[0], o->beta[1]),
        .table_lr = (float)(o->table_lr * factor),
        .scale = (float)(clipped / s->loss_scale.scale),
        .decay = (float)o->weight_decay,
        .key = as_hash_string(key, "rounding"),
    };
    return as_zero_step(&w->state, &hyper, err);
}

bool as_train_iteration(struct as_worker *w, struct as_train_progress *s,
                        struct as_phase_timer *timer, struct as_requests requests,
                        struct as_iteration_result *result, struct as_error *err)
{
    const struct as_train_config *config = w->config;
    struct as_backend *backend = config->dense->backend;
    const uint64_t key = as_hash(s->rng_state, (uint64_t)s->iteration);
    enum { STOP = AS_TOTALS, SAVE }; /* the requests ride on the all-reduce of the totals */
    double totals[] = {[STOP] = requests.stop, [SAVE] = requests.save};
    double *squares = &w->totals[AS_TOTAL_SQUARES];
    const size_t bytes = AS_TOTALS * sizeof *totals;

    as_phase_timer_begin(timer, s->iteration);
    if (!backend->ops->upload(backend, w->totals, totals, bytes, err))
        return false;
    for (int64_t i = 0; i < config->batching.microbatches; i++)
        if (!run_microbatch(w, s, i, key, timer, err))
            return false;
    if (!as_phase_timer_enter(timer, AS_PHASE_OPTIMIZER, err) ||
        !as_grad_compressor_reduce(&w->compressor, s->loss_scale.scale, key, squares, err))
        return false;
    as_phase_timer_add_coding(timer, as_grad_compressor_seconds(&w->compressor));
    as_zero_add_grad_squares(&w->state, squares);
    if (!backend->ops->download(backend, totals, w->totals, bytes, err) ||
        !as_comm_sum(config->comm, totals, AS_COUNT(totals), err))
        return false;

    s->loss = totals[AS_TOTAL_LOSS] / (double)config->batching.global_batch;
    *result = (struct as_iteration_result){
        .lr = config->options->lr * as_lr_factor(config->options, s->updates + 1, s->is_finetuning),
        .grad_norm = sqrt(totals[AS_TOTAL_SQUARES]) / s->loss_scale.scale,
        .requested = {.stop = totals[STOP] > 0, .save = totals[SAVE] > 0}};
    const bool skipped = !isfinite(s->loss) || !isfinite(result->grad_norm);
    if (skipped)
        as_zero_clear_grads(&w->state);
    else if (!optimizer_step(w, s, result, key, err))
        return false;
    if (config->dtype == AS_FP16 && isfinite(s->loss)) /* no loss scale can repair the loss */
        as_loss_scale_update(&s->loss_scale, skipped);

    if (w->compressor.bytes > 0) {
        s->exchanges++;
        s->volume_sum += (double)w->compressor.bytes / (double)w->compressor.dense_bytes;
    }
    s->position += config->batching.global_batch;
    s->consumed += config->batching.global_batch;
    s->interval.iterations++;
    s->interval.skipped += skipped;
    s->interval.loss += s->loss;
    s->interval.accuracy += totals[AS_TOTAL_CORRECT] / (double)config->batching.global_batch;
    return as_phase_timer_end(timer, s->iteration++, err);
}
