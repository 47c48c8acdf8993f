/* The options that depend on the data and the ranks: the batch, and the length of the run. */
#include "train/options.h"

enum { USUAL_BATCH = 4, USUAL_ITERATIONS = 10000, NCF_BATCH = 1 << 20, NCF_EPOCHS = 30 };

static bool settle_batch(const struct as_run_options *o, int64_t samples, int ranks,
                         struct as_batching *pace, const struct as_observer *observer,
                         struct as_error *err)
{
    const int64_t per_pass = o->batch_size > 0 ? o->batch_size * ranks
                             : o->model == AS_DLRM
                                 ? (int64_t)USUAL_BATCH * ranks
                                 : (int64_t)NCF_BATCH * (o->weak_scaling ? ranks : 1);
    pace->sums = o->grads_accumulated > 0;
    pace->passes = AS_MAX(AS_MAX(o->accumulation_steps, o->grads_accumulated), 1);
    pace->samples = o->global_batch_size > 0 ? o->global_batch_size : per_pass * pace->passes;
    if (pace->samples % pace->passes != 0)
        return as_fail(err, AS_USAGE,
                       "a global batch of %" PRId64 " does not divide into %" PRId64 " passes",
                       pace->samples, pace->passes);
    if (o->model == AS_NCF && pace->samples > samples) {
        if (pace->passes > samples)
            return as_fail(err, AS_USAGE,
                           "an epoch's %" PRId64 " samples do not make %" PRId64 " passes", samples,
                           pace->passes);
        const int64_t cut = samples - samples % pace->passes;
        if (o->mode != AS_INFERENCE)
            as_notice(observer,
                      "the global batch of %" PRId64 " is cut to %" PRId64 ", a whole epoch",
                      pace->samples, cut);
        pace->samples = cut;
    }
    return pace->samples <= AS_MAX_BATCH ||
           as_fail(err, AS_USAGE, "a global batch of %" PRId64 " passes the limit of %d",
                   pace->samples, AS_MAX_BATCH);
}

bool as_batching_init(struct as_run_options *o, int64_t samples, int ranks, struct as_batching *pace,
                         const struct as_observer *observer, struct as_error *err)
{
    if (!settle_batch(o, samples, ranks, pace, observer, err))
        return false;
    /* NCF leaves out the samples at the end of an epoch that do not fill an iteration. */
    pace->epoch_samples = samples - (o->model == AS_NCF ? samples % pace->samples : 0);
    if (o->mode == AS_INFERENCE) {
        o->train_iters = 0;
        o->epochs = -1;
    } else if (o->train_iters < 0 && o->epochs < 0 && o->model == AS_NCF) {
        o->epochs = NCF_EPOCHS;
    } else if (o->train_iters < 0 && o->epochs < 0) {
        if (!o->dry_run && !o->describe)
            as_notice(observer, "with neither --train-iters nor --epochs, this runs %d iterations",
                      USUAL_ITERATIONS);
        o->train_iters = USUAL_ITERATIONS;
    }
    o->global_batch_size = pace->samples;
    return true;
}

void as_batching_finish(struct as_run_options *o, struct as_batching *pace, int ranks,
                             int64_t done, int64_t consumed)
{
    const int64_t left = AS_MAX(o->epochs * pace->epoch_samples - consumed, 0);
    if (o->epochs >= 0)
        o->train_iters = done + AS_CEIL_DIV(left, pace->samples);
    pace->iterations = o->train_iters;
    o->batch_size = AS_CEIL_DIV(pace->samples / pace->passes, ranks);
    o->accumulation_steps = pace->sums ? 1 : pace->passes;
    o->grads_accumulated = pace->sums ? pace->passes : 1;
    o->decay_iters = AS_MAX(o->decay_iters >= 0 ? o->decay_iters : pace->iterations, 1);
    if (o->eval_interval < 0)
        o->eval_interval = AS_CEIL_DIV(pace->epoch_samples, pace->samples);
    if (o->table_lr < 0)
        o->table_lr = o->lr;
}
