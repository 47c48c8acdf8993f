#include "cli.h"
#include "core/number.h"
#include "sharding/rl/train.h"
#include "harness_options.h"

int main(int argc, char **argv)
{
    struct as_train_options o = as_train_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_TEXT(0, "data-dir", &o.data_dir, "DIR", "train on its train.txt, not on records"),
        AS_OPT_INT(0, "lookup-batch-size", &o.lookup_batch_size, 1, AS_MAX_BATCH,
                   "samples in a task's batch (default: each task's own)"),
        AS_OPT_INT('d', "ndevices", &o.ndevices, 1, AS_MAX_DEVICES,
                   "devices to spread tables over"),
        AS_OPT_BYTES('m', "max-memory", &o.max_memory,
                     "of each device: GiB, or with a unit such as 400MB"),

        AS_OPT_CHOICE(0, "reward", &o.reward, as_reward_names, "where a plan's times come from"),
        AS_OPT_TEXT('c', "cost-model", &o.cost_model, "FILE", "for --reward predicted"),
        AS_OPT_REAL(0, "balance-weight", &o.balance_weight, 0, 1,
                    "the reward's share that is balance; the rest is the slowest device's speed"),
        AS_OPT_INT(0, "num-actors", &o.actors, 1, AS_MAX_THREADS, "actors on the CPU (default 1)"),
        AS_HARNESS_OPTIONS(&o.rig, "GPUs, each with one actor", "2"),

        AS_OPT_INT(0, "total-steps", &o.total_steps, 0, 1e15,
                   "tables to place, over which the learning rate falls to 0"),
        AS_OPT_INT('b', "batch-size", &o.batch_size, 1, 4096, "unrolls in an update"),
        AS_OPT_INT(0, "unroll-length", &o.unroll_length, 1, 1000000, "steps in an unroll"),
        AS_OPT_INT(0, "num-learner-threads", &o.learner_threads, 1, AS_MAX_THREADS,
                   "threads that share an update's unrolls"),
        AS_OPT_INT(0, "num-threads", &o.learner_threads, 1, AS_MAX_THREADS,
                   "another name for --num-learner-threads"),
        AS_OPT_REAL(0, "entropy-cost", &o.loss.entropy_cost, 0, 1e6, "the entropy loss's weight"),
        AS_OPT_REAL(0, "baseline-cost", &o.loss.baseline_cost, 0, 1e6, "the value loss's weight"),
        AS_OPT_REAL(0, "discounting", &o.loss.discounting, 0, 1, "of a reward, for each step"),
        AS_OPT_CHOICE(0, "reward-clipping", &o.loss.reward_clipping, as_reward_clipping_names,
                      "whether rewards are held within 1 of 0"),
        AS_OPT_REAL(0, "learning-rate", &o.learning_rate, 0, 1e6, "Adam's, at the start"),
        AS_OPT_REAL(0, "grad-norm-clipping", &o.grad_norm_clipping, 0, 1e30,
                    "the largest norm of a gradient; 0 for any"),
        AS_OPT_INT(0, "num-cost-updates", &o.cost_updates, 0, 1000000,
                   "steps of the cost head in each update"),
        AS_OPT_INT(0, "num-min-buf-size", &o.min_buf_size, 0, AS_MAX_EXACT,
                   "those wait until the ring holds more loads than this"),
        AS_OPT_FLAG(0, "disable-cost-model", &o.disable_cost_model,
                    "train a policy that neither learns nor reads costs"),
        AS_OPT_SEED(&o.seed, "for the first weights and all that is drawn"),

        AS_OPT_TEXT(0, "savedir", &o.savedir, "DIR", "the run's folder is SAVEDIR/XPID"),
        AS_OPT_TEXT(0, "xpid", &o.xpid, "NAME", "the run's name"),
        AS_OPT_FLAG(0, "resume", &o.resume, "go on from the run's checkpoint, with its options"),
        AS_OPT_REAL(0, "checkpoint-seconds", &o.checkpoint_seconds, 0, 1e9,
                    "between saves of model.safetensors"),
        AS_OPT_FLAG(0, "disable-checkpoint", &o.disable_checkpoint, "never save model.safetensors"),
        AS_OPT_FLAG(0, "checkpoint-history", &o.history, "also keep model_STEP.safetensors"),
        AS_OPT_INT(0, "checkpoint-history-every", &o.history_every, 1, 1e15, "steps between those"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        "as-train", "[OPTION...] [FILE]",
        "Train a policy that places tables, for as-plan --alg autoshard.", options, &operand};
    o.table = options;
    as_cli_parse(&command, argc, argv);

    struct as_pool pool = {0};
    struct as_error err;
    int64_t failures = 0;
    bool ok = !o.resume || as_train_restore_options(&o, &pool, &err);
    if (ok) {
        as_cli_parse(&command, argc, argv);
        if (operand || input || (!o.data_dir && as_cli_has_piped_input()))
            o.input = as_cli_input(operand, input);
        else if (as_cli_has_piped_input())
            as_notice(&as_cli_observer, "with --data-dir, standard input is not read");
        o.stop = &as_cli_interruption;
        o.on_start = as_cli_catch_interrupts;
        ok = as_train(&o, stdout, &as_cli_observer, &failures, &err);
    }
    as_pool_clear(&pool);
    return as_cli_finish(ok, failures, &err);
}
