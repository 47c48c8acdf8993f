/* as-train: trains the table placement policy by reinforcement learning. */
#include "cli.h"
#include "core/number.h"
#include "harness_options.h"
#include "sharding/rl/train.h"

int main(int argc, char **argv)
{
    struct as_train_options o = as_train_defaults();
    const char *operand = NULL, *input = NULL;
    const struct as_option options[] = {
        AS_OPT_TEXT(0, "data-dir", &o.data_dir, "DIR",
                    "train on DIR/train.txt (default: the input records)"),
        AS_OPT_INT(0, "lookup-batch-size", &o.lookup_batch_size, 1, AS_MAX_BATCH,
                   "batch size of the tasks' lookups (default: each task's own)"),
        AS_OPT_INT('d', "ndevices", &o.ndevices, 1, AS_MAX_DEVICES,
                   "number of devices to place the tables on"),
        AS_OPT_BYTES('m', "max-memory", &o.max_memory,
                     "memory limit of each device, in GiB or with a unit such as 400MB"),

        AS_OPT_CHOICE(0, "reward", &o.reward, as_reward_names,
                      "source of the latencies that score a plan"),
        AS_OPT_TEXT('c', "cost-model", &o.cost_model, "FILE",
                    "cost model for --reward predicted (default: none)"),
        AS_OPT_REAL(0, "balance-weight", &o.balance_weight, 0, 1,
                    "weight of balance in the reward; the rest rewards the slowest device's speed"),
        AS_OPT_INT(0, "num-actors", &o.actors, 1, AS_MAX_THREADS,
                   "number of actors when no GPU is used (default 1)"),
        AS_HARNESS_OPTIONS(&o.harness, "GPUs to time plans on, with one actor each", "2"),

        AS_OPT_INT(
            0, "total-steps", &o.total_steps, 0, 1e15,
            "training steps, one table placement each; the learning rate decays to 0 over them"),
        AS_OPT_INT('b', "batch-size", &o.batch_size, 1, 4096, "unrolls in each learner update"),
        AS_OPT_INT(0, "unroll-length", &o.unroll_length, 1, 1000000, "steps in each unroll"),
        AS_OPT_INT(0, "num-learner-threads", &o.learner_threads, 1, AS_MAX_THREADS,
                   "threads that compute each update's gradient"),
        AS_OPT_INT(0, "num-threads", &o.learner_threads, 1, AS_MAX_THREADS,
                   "alias of --num-learner-threads"),
        AS_OPT_REAL(0, "entropy-cost", &o.loss.entropy_cost, 0, 1e6, "weight of the entropy loss"),
        AS_OPT_REAL(0, "baseline-cost", &o.loss.baseline_cost, 0, 1e6,
                    "weight of the value (baseline) loss"),
        AS_OPT_REAL(0, "discounting", &o.loss.discounting, 0, 1, "discount factor of the reward"),
        AS_OPT_CHOICE(0, "reward-clipping", &o.loss.reward_clipping, as_reward_clipping_names,
                      "reward clipping, where abs_one clips to [-1, 1]"),
        AS_OPT_REAL(0, "learning-rate", &o.learning_rate, 0, 1e6, "initial learning rate of Adam"),
        AS_OPT_REAL(0, "grad-norm-clipping", &o.grad_norm_clipping, 0, 1e30,
                    "maximum gradient norm; 0 disables clipping"),
        AS_OPT_INT(0, "num-cost-updates", &o.cost_updates, 0, 1000000,
                   "optimizer steps of the cost head in each update"),
        AS_OPT_INT(0, "num-min-buf-size", &o.min_buf_size, 0, AS_MAX_EXACT,
                   "train the cost head only when the replay buffer holds more than N loads"),
        AS_OPT_FLAG(0, "disable-cost-model", &o.disable_cost_model,
                    "train a policy that does not use a cost head"),
        AS_OPT_SEED(&o.seed, "random seed for the initial weights and all sampling"),

        AS_OPT_TEXT(0, "savedir", &o.savedir, "DIR", "parent of the run's folder, SAVEDIR/XPID"),
        AS_OPT_TEXT(0, "xpid", &o.xpid, "NAME", "name of the run and of its folder"),
        AS_OPT_FLAG(0, "resume", &o.resume,
                    "continue from the run's checkpoint, with its saved options"),
        AS_OPT_FLAG(0, "force", &o.force,
                    "start a new run in a folder that has a trained policy, which is renamed"),
        AS_OPT_REAL(0, "checkpoint-seconds", &o.checkpoint_seconds, 0, 1e9,
                    "seconds between saves of model.safetensors"),
        AS_OPT_FLAG(0, "disable-checkpoint", &o.disable_checkpoint, "never save model.safetensors"),
        AS_OPT_FLAG(0, "checkpoint-history", &o.history,
                    "also keep periodic checkpoints, as model_STEP.safetensors"),
        AS_OPT_INT(0, "checkpoint-history-every", &o.history_every, 1, 1e15,
                   "steps between the checkpoints of --checkpoint-history"),
        AS_OPT_INPUT(&input),
        AS_OPT_END,
    };
    const struct as_command command = {
        .name = "as-train",
        .synopsis = "[OPTION...] [FILE]",
        .summary = "Train a table placement policy for as-plan --alg autoshard.",
        .options = options,
        .operand = &operand};
    o.table = options;
    as_cli_parse(&command, argc, argv);

    struct as_mem_arena arena = {0};
    struct as_error err;
    int64_t failures = 0;
    bool ok = !o.resume || as_train_restore_options(&o, &arena, &err);
    if (ok) {
        as_cli_parse(&command, argc, argv);
        if (operand || input || (!o.data_dir && as_cli_has_piped_input()))
            o.input = as_cli_input(operand, input);
        else if (as_cli_has_piped_input())
            as_warn(&as_cli_observer, "with --data-dir, standard input is not read");
        o.stop = &as_cli_interruption;
        o.on_start = as_cli_catch_interrupts;
        ok = as_train(&o, stdout, &as_cli_observer, &failures, &err);
    }
    as_mem_arena_clear(&arena);
    return as_cli_finish(ok, failures, &err);
}
