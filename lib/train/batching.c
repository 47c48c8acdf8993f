/* Resolves the options that depend on the data and the world size: the batch sizes and the length
 * of the run. */
#include "train/options.h"

enum { DLRM_BATCH = 4, DLRM_ITERATIONS = 10000, NCF_BATCH = 1 << 20, NCF_EPOCHS = 30 };

static bool choose_batch(const struct as_run_options *o, int64_t samples, int ranks,
                         struct as_batching *batching, const struct as_observer *observer,
                         struct as_error *err)
{
    const int64_t per_microbatch = o->batch_size > 0 ? o->batch_size * ranks
                                   : o->model == AS_DLRM
                                       ? (int64_t)DLRM_BATCH * ranks
                                       : (int64_t)NCF_BATCH * (o->weak_scaling ? ranks : 1);
    batching->sums_grads = o->grads_accumulated > 0;
    batching->microbatches = AS_MAX(AS_MAX(o->accumulation_steps, o->grads_accumulated), 1);
    batching->global_batch =
        o->global_batch_size > 0 ? o->global_batch_size : per_microbatch * batching->microbatches;
    if (batching->global_batch % batching->microbatches != 0)
        return as_fail(err, AS_USAGE,
                       "a global batch of %" PRId64 " does not divide into %" PRId64
                       " micro-batches",
                       batching->global_batch, batching->microbatches);
    if (o->model == AS_NCF && batching->global_batch > samples) {
        if (batching->microbatches > samples)
            return as_fail(err, AS_USAGE,
                           "an epoch's %" PRId64 " samples are too few for %" PRId64
                           " micro-batches",
                           samples, batching->microbatches);
        const int64_t reduced = samples - samples % batching->microbatches;
        if (o->mode != AS_INFERENCE)
            as_warn(observer,
                    "the global batch of %" PRId64 " is reduced to %" PRId64 ", a whole epoch",
                    batching->global_batch, reduced);
        batching->global_batch = reduced;
    }
    return batching->global_batch <= AS_MAX_BATCH ||
           as_fail(err, AS_USAGE, "a global batch of %" PRId64 " exceeds the limit of %d",
                   batching->global_batch, AS_MAX_BATCH);
}

bool as_batching_init(struct as_run_options *o, int64_t samples, int ranks,
                      struct as_batching *batching, const struct as_observer *observer,
                      struct as_error *err)
{
    if (!choose_batch(o, samples, ranks, batching, observer, err))
        return false;
    batching->microbatch_size = batching->global_batch / batching->microbatches;
    /* NCF drops an epoch's last incomplete batch, like PyTorch's drop_last. */
    batching->epoch_samples = samples - (o->model == AS_NCF ? samples % batching->global_batch : 0);
    if (o->mode == AS_INFERENCE) {
        o->train_iters = 0;
        o->epochs = -1;
    } else if (o->train_iters < 0 && o->epochs < 0 && o->model == AS_NCF) {
        o->epochs = NCF_EPOCHS;
    } else if (o->train_iters < 0 && o->epochs < 0) {
        if (!o->dry_run && !o->describe)
            as_warn(observer, "with neither --train-iters nor --epochs, this runs %d iterations",
                    DLRM_ITERATIONS);
        o->train_iters = DLRM_ITERATIONS;
    }
    o->global_batch_size = batching->global_batch;
    return true;
}

void as_batching_finish(struct as_run_options *o, struct as_batching *batching, int ranks,
                        int64_t done, int64_t consumed)
{
    const int64_t left = AS_MAX(o->epochs * batching->epoch_samples - consumed, 0);
    if (o->epochs >= 0)
        o->train_iters = done + AS_CEIL_DIV(left, batching->global_batch);
    batching->iterations = o->train_iters;
    o->batch_size = AS_CEIL_DIV(batching->microbatch_size, ranks);
    o->accumulation_steps = batching->sums_grads ? 1 : batching->microbatches;
    o->grads_accumulated = batching->sums_grads ? batching->microbatches : 1;
    o->decay_iters = AS_MAX(o->decay_iters >= 0 ? o->decay_iters : batching->iterations, 1);
    if (o->eval_interval < 0)
        o->eval_interval = AS_CEIL_DIV(batching->epoch_samples, batching->global_batch);
    if (o->table_lr < 0)
        o->table_lr = o->lr;
}
