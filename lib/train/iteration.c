#include "train/iteration.h"

#include "core/random.h"
#include "kernels/optimizer.h"
#include "train/batch_file.h"

#include <math.h>

/* Samples are counted through all the epochs. */
static bool fill_batch(const struct as_train_config *recipe, const struct as_train_progress *s,
                       struct as_range samples, struct as_batch *batch, struct as_error *err)
{
    struct as_source *source = recipe->source;
    const int64_t length = recipe->pace.epoch_samples;
    as_batch_reset(batch, source);
    for (int64_t at = samples.first, count; at < samples.end; at += count) {
        const struct as_epoch epoch = {at / length, s->order_seed, s->generator};
        count = AS_MIN(samples.end - at, length - at % length);
        if (!source->ops->train(source, epoch, (struct as_range){at % length, at % length + count},
                                batch, err))
            return false;
    }
    return true;
}

static bool run_pass(struct as_worker *w, const struct as_train_progress *s, int64_t number, uint64_t key,
                     struct as_phase_timer *clock, struct as_error *err)
{
    const struct as_train_config *recipe = w->recipe;
    const struct as_batching *pace = &recipe->pace;
    struct as_microbatch *pass = &w->training;
    const int64_t first = number * pass->samples + pass->share.first;
    const struct as_range samples = {s->position + first,
                                     s->position + first + as_range_size(pass->share)};
    const struct as_dropout_seed chance = {key, (uint32_t)first};
    const double scale = s->loss_scale.scale / (double)(pace->sums ? pass->samples : pace->samples);

    if ((number > 0 && !as_phase_timer_enter(clock, AS_PHASE_DATA, err)) ||
        !fill_batch(recipe, s, samples, &pass->batch, err) ||
        (recipe->options->save_batches && !as_batch_save(w, s->iteration + 1, number, err)) ||
        !as_phase_timer_enter(clock, AS_PHASE_FORWARD, err) ||
        !as_microbatch_forward(pass, number, &chance, err) || !as_phase_timer_enter(clock, AS_PHASE_LOSS, err))
        return false;
    recipe->dense->ops->log_loss(recipe->dense, pass->network.logits, pass->mirror.labels,
                                 (float)scale, pass->network.logit_gradient, w->totals);
    return as_phase_timer_enter(clock, AS_PHASE_BACKWARD, err) &&
           as_microbatch_backward(pass, number, &chance, err);
}

static bool update(struct as_worker *w, struct as_train_progress *s, const struct as_iteration_result *outcome,
                   uint64_t key, struct as_error *err)
{
    const struct as_run_options *o = w->recipe->options;
    const double share = as_lr_factor(o, ++s->updates, s->is_finetuning);
    const double clipped = as_clipping_factor(outcome->grad_norm, o->clip_grad);
    const struct as_step_hyperparams how = {
        as_rates_at(++s->optimizer_steps, outcome->rate, o->eps, o->beta[0], o->beta[1]),
        .table_rate = (float)(o->table_lr * share),
        .scale = (float)(clipped / s->loss_scale.scale),
        .decay = (float)o->weight_decay,
        .key = as_hash_string(key, "rounding"),
    };
    return as_zero_step(&w->state, &how, err);
}

bool as_train_iteration(struct as_worker *w, struct as_train_progress *s, struct as_phase_timer *clock,
                bool asks_to_stop, struct as_iteration_result *outcome, struct as_error *err)
{
    const struct as_train_config *recipe = w->recipe;
    struct as_backend *backend = recipe->dense->backend;
    const uint64_t key = as_hash(s->generator, (uint64_t)s->iteration);
    double totals[AS_TOTALS + 1] = {[AS_TOTALS] = asks_to_stop};
    double *squares = &w->totals[AS_TOTAL_SQUARES];
    const size_t bytes = AS_TOTALS * sizeof *totals;

    as_phase_timer_begin(clock, s->iteration);
    if (!backend->ops->upload(backend, w->totals, totals, bytes, err))
        return false;
    for (int64_t pass = 0; pass < recipe->pace.passes; pass++)
        if (!run_pass(w, s, pass, key, clock, err))
            return false;
    if (!as_phase_timer_enter(clock, AS_PHASE_OPTIMIZER, err) ||
        !as_grad_compressor_reduce(&w->squeeze, s->loss_scale.scale, key, squares, err))
        return false;
    as_phase_timer_add_coding(clock, as_grad_compressor_seconds(&w->squeeze));
    as_zero_add_grad_squares(&w->state, squares);
    if (!backend->ops->download(backend, totals, w->totals, bytes, err) ||
        !as_comm_sum(recipe->comm, totals, AS_COUNT(totals), err))
        return false;

    s->loss = totals[AS_TOTAL_LOSS] / (double)recipe->pace.samples;
    *outcome = (struct as_iteration_result){
        recipe->options->lr * as_lr_factor(recipe->options, s->updates + 1, s->is_finetuning),
        sqrt(totals[AS_TOTAL_SQUARES]) / s->loss_scale.scale, totals[AS_TOTALS] > 0};
    const bool skips = !isfinite(s->loss) || !isfinite(outcome->grad_norm);
    if (skips)
        as_zero_clear_grads(&w->state);
    else if (!update(w, s, outcome, key, err))
        return false;
    if (recipe->dtype == AS_FP16 && isfinite(s->loss)) /* no scale would mend the loss itself */
        as_loss_scale_update(&s->loss_scale, skips);

    if (w->squeeze.bytes > 0) {
        s->exchanges++;
        s->volumes += (double)w->squeeze.bytes / (double)w->squeeze.dense_bytes;
    }
    s->position += recipe->pace.samples;
    s->consumed += recipe->pace.samples;
    s->interval.iterations++;
    s->interval.skipped += skips;
    s->interval.loss += s->loss;
    s->interval.accuracy += totals[AS_TOTAL_CORRECT] / (double)recipe->pace.samples;
    return as_phase_timer_end(clock, s->iteration++, err);
}
