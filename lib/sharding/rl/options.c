/* as-train's options: defaults, validation, and those that --resume restores from the
 * checkpoint. */
#include "sharding/rl/train.h"

#include "core/machine.h"
#include "core/number.h"
#include "core/unused_options.h"
#include "sharding/rl/checkpoint.h"
#include "sharding/rl/run_dir.h"

const char *const as_reward_names[] = {"measured", "predicted", NULL};

struct as_train_options as_train_defaults(void)
{
    static const atomic_int never;
    return (struct as_train_options){
        .ndevices = 8,
        .max_memory = 7 * AS_GIB,
        .balance_weight = 0.5,
        .total_steps = 100000,
        .batch_size = 8,
        .unroll_length = 100,
        .learner_threads = 1,
        .loss = {.discounting = 1, .baseline_cost = 0.5, .entropy_cost = 0.001},
        .learning_rate = 0.001,
        .grad_norm_clipping = 40,
        .cost_updates = 20,
        .savedir = "logs",
        .xpid = "autoshard",
        .history_every = 2400,
        .checkpoint_seconds = 60,
        .stop = &never,
    };
}

bool as_train_restore_options(struct as_train_options *options, struct as_mem_arena *arena,
                              struct as_error *err)
{
    static const char *const restored[] = {"lookup_batch_size",
                                           "ndevices",
                                           "max_memory",
                                           "reward",
                                           "cost_model",
                                           "balance_weight",
                                           "total_steps",
                                           "batch_size",
                                           "unroll_length",
                                           "entropy_cost",
                                           "baseline_cost",
                                           "discounting",
                                           "reward_clipping",
                                           "learning_rate",
                                           "grad_norm_clipping",
                                           "num_cost_updates",
                                           "num_min_buf_size",
                                           "disable_cost_model",
                                           "seed",
                                           "checkpoint_history",
                                           "checkpoint_history_every",
                                           NULL};
    struct as_run_dir run_dir;
    if (!as_run_dir_locate(&run_dir, options, err))
        return false;
    if (!as_path_exists(run_dir.model))
        return as_fail(err, AS_IO, "--resume: there is no %s; check --savedir and --xpid",
                       run_dir.model);
    cJSON *stored = as_policy_checkpoint_read_options(run_dir.model, err);
    bool ok = stored && (as_options_restore(options->table, stored, restored, arena, err) ||
                         as_fail_at(err, "%s", run_dir.model));
    cJSON_Delete(stored);
    return ok;
}

static bool check_rewards(const struct as_train_options *o, const struct as_observer *observer,
                          struct as_error *err)
{
    if (o->reward == AS_REWARD_MEASURED) {
        as_warn_unused(observer, AS_NAMES("cost-model"), "without --reward predicted");
        return true;
    }
    as_warn_unused(
        observer,
        AS_NAMES("backend", "gpu-devices", "threads", "protocol", "rounds", "memory-limit"),
        "with --reward predicted, which measures nothing");
    return o->cost_model ||
           as_fail(err, AS_USAGE, "--reward predicted needs --cost-model, from as-costmodel fit");
}

bool as_train_check(const struct as_train_options *o, const struct as_observer *observer,
                    struct as_error *err)
{
    enum { BYTES_PER_LOGIT = 4500, BYTES_PER_STEP = 8000 }; /* of activations */
    const double steps = (double)o->batch_size * (double)o->unroll_length;
    const double bytes = steps * ((double)o->ndevices * BYTES_PER_LOGIT + BYTES_PER_STEP);
    if (o->input && o->data_dir)
        return as_fail(err, AS_USAGE, "give the tasks as records or with --data-dir, not both");
    if (o->resume && o->force)
        return as_fail(err, AS_USAGE, "give --resume or --force, not both");
    if (steps * (double)o->ndevices > 1e7 || bytes > (double)as_machine_free_bytes())
        return as_fail(err, AS_TOO_LARGE,
                       "one update would need about %s; lower --batch-size, --unroll-length or "
                       "--ndevices",
                       as_bytes(bytes).text);
    if (o->disable_cost_model)
        as_warn_unused(observer, AS_NAMES("num-cost-updates", "num-min-buf-size"),
                       "with --disable-cost-model");
    else if (o->cost_updates == 0 || o->min_buf_size >= AS_REPLAY_BUFFER_SIZE)
        as_warn(observer, "the cost head will never be trained, yet the policy reads it; "
                          "--disable-cost-model removes it");
    if (!o->history)
        as_warn_unused(observer, AS_NAMES("checkpoint-history-every"),
                       "without --checkpoint-history");
    if (o->disable_checkpoint)
        as_warn_unused(observer, AS_NAMES("checkpoint-seconds", "force"),
                       "with --disable-checkpoint");
    if (o->learner_threads > o->batch_size)
        as_warn(observer,
                "--num-learner-threads exceeds --batch-size, so only %" PRId64 " threads are used",
                o->batch_size);
    return check_rewards(o, observer, err);
}
