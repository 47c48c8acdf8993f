#include "cli.h"
#include "comm/station.h"
#include "core/number.h"
#include "train/trainer.h"

#define MANY 1e12

int main(int argc, char **argv)
{
    struct as_run_options o;
    const char *out = NULL;
    const struct as_option options[] = {
        AS_OPT_CHOICE(0, "model", &o.model, as_model_kind_names, "what to train"),
        AS_OPT_CHOICE(0, "mode", &o.mode, as_run_mode_names, "the first, unless given"),
        AS_OPT_TEXT(0, "data", &o.data.data, "FILE",
                    "a click log, or ratings (default: synthetic samples)"),
        AS_OPT_TEXT(0, "plan", &o.plan, "FILE",
                    "one plan from as-plan (default: every rank holds every table)"),
        AS_OPT_FLAG(0, "describe", &o.describe,
                    "only print the model's tables, as a task for as-plan"),
        AS_OPT_FLAG(0, "dry-run", &o.dry_run, "only print each rank's memory"),
        AS_OPT_TEXT('o', "out", &out, "FILE", "write the records here; a resumed run appends"),

        AS_OPT_TEXT(0, "bottom-mlp", &o.bottom_mlp, "A,B,...",
                    "dlrm: hidden widths for the dense inputs (default 512,256,64)"),
        AS_OPT_TEXT(0, "top-mlp", &o.top_mlp, "A,B,...",
                    "dlrm: hidden widths after the interaction (default 512,256)"),
        AS_OPT_INT(0, "dim", &o.data.dim, 1, AS_BAGS_MAX_DIM,
                   "dlrm: the tables' width, with no plan (default 16)"),
        AS_OPT_INT(0, "max-rows", &o.data.max_rows, 1, AS_BAGS_MAX_ROWS,
                   "dlrm: cap the tables' rows, with no plan"),
        AS_OPT_TEXT(0, "valid-data", &o.data.valid_data, "FILE",
                    "dlrm: the log to evaluate on (default: the end of --data)"),
        AS_OPT_TEXT(0, "columns", &o.data.columns, "A,B,...",
                    "dlrm: the categorical columns (default: Criteo's)"),
        AS_OPT_TEXT(0, "dense-columns", &o.data.dense_columns, "A,B,...",
                    "dlrm: the numeric ones, or none"),
        AS_OPT_TEXT(0, "label-column", &o.data.label_column, "NAME",
                    "dlrm: the one that says who clicked"),
        AS_OPT_TEXT(0, "value-separator", &o.data.value_separator, "C",
                    "dlrm: between the values of one cell, or none (default |)"),
        AS_OPT_FLAG(0, "no-header", &o.data.no_header, "dlrm: the columns are named 1, 2, ..."),
        AS_OPT_INT(0, "factors", &o.data.factors, 1, AS_BAGS_MAX_DIM,
                   "ncf: the width of the multiplied tables (default 64)"),
        AS_OPT_TEXT(0, "layers", &o.layers, "A,B,...",
                    "ncf: the MLP's widths, from its input (default 256,256,128,64)"),
        AS_OPT_REAL(0, "dropout", &o.dropout, 0, 1,
                    "the share of hidden units dropped (default 0; ncf 0.5)"),

        AS_OPT_INT(0, "train-iters", &o.train_iters, 0, MANY,
                   "optimizer steps, over all runs (default 10000)"),
        AS_OPT_INT('e', "epochs", &o.epochs, 0, 1e6,
                   "passes over the data, instead (ncf: default 30)"),
        AS_OPT_INT('b', "batch-size", &o.batch_size, 1, AS_MAX_BATCH,
                   "samples for each rank in a pass (default 4; ncf 2^20 over all ranks)"),
        AS_OPT_INT(0, "global-batch-size", &o.global_batch_size, 1, AS_MAX_BATCH,
                   "instead, samples in an iteration, over all ranks and passes"),
        AS_OPT_FLAG(0, "weak_scaling", &o.weak_scaling, "ncf: the default batch is for each rank"),
        AS_OPT_INT(0, "gradient-accumulation-steps", &o.accumulation_steps, 1, 1e5,
                   "passes in an iteration, whose gradients are averaged (default 1)"),
        AS_OPT_INT(0, "grads_accumulated", &o.grads_accumulated, 1, 1e5,
                   "the same, but they are summed"),
        AS_OPT_INT(
            0, "seed", &o.seed, 1, AS_MAX_EXACT,
            "for the first weights, the order of samples and all that is drawn (default 1234)"),

        AS_OPT_CHOICE(0, "optimizer", &o.optimizer, as_optimizer_names, "the last, unless given"),
        AS_OPT_REAL(0, "lr", &o.lr, 0, 1e30, "the peak learning rate (default 1e-4; ncf 0.0045)"),
        AS_OPT_REAL(0, "table-lr", &o.table_lr, 0, 1e30, "the same for the tables (default: --lr)"),
        AS_OPT_TEXT(0, "betas", &o.betas, "B1,B2", "Adam's (default 0.9,0.999; ncf 0.25,0.5)"),
        AS_OPT_REAL(0, "eps", &o.eps, 1e-30, 1,
                    "added to the root of Adam or Adagrad (default 1e-8)"),
        AS_OPT_REAL(0, "weight-decay", &o.weight_decay, 0, 1e6,
                    "decoupled, and not of biases (default 0.01; ncf 0)"),
        AS_OPT_REAL(0, "clip-grad", &o.clip_grad, 0, 1e30,
                    "the gradient's largest norm; 0 for any (default 0.1; ncf 0)"),
        AS_OPT_CHOICE(0, "lr-decay-style", &o.decay_style, as_lr_decay_names,
                      "linear unless given, but constant for ncf"),
        AS_OPT_INT(0, "lr-decay-iters", &o.decay_iters, 0, MANY,
                   "the schedule's length (default: the run's)"),
        AS_OPT_REAL(0, "lr-decay-ratio", &o.decay_ratio, 0, 1,
                    "where cosine and exponential end, as a share of the peak (default 0.1)"),
        AS_OPT_REAL(0, "warmup", &o.warmup, 0, 1,
                    "the share of the schedule in which the rate rises (default 0.01; ncf 0)"),

        AS_OPT_INT(0, "zero-stage", &o.zero_stage, 0, 3,
                   "split over the ranks: 1 the optimizer's state, 2 gradients too, 3 weights too "
                   "(default 0)"),
        AS_OPT_FLAG(0, "fp16", &o.fp16, "half precision, with a dynamic loss scale"),
        AS_OPT_FLAG(0, "bf16", &o.bf16, "bfloat16"),
        AS_OPT_FLAG(0, "checkpoint-activations", &o.checkpoint_activations,
                    "keep only each chunk's input, and run the chunk again in backward"),
        AS_OPT_INT(0, "checkpoint-num-layers", &o.checkpoint_layers, 1, 1e6,
                   "layers in a chunk (default 1)"),
        AS_OPT_INT(0, "checkpoint-skip-layers", &o.checkpoint_skip, 0, 1e6,
                   "last layers in which no chunk starts (default 0)"),

        AS_OPT_TEXT(0, "grace_config", &o.grace_config, "DICT",
                    "compress the gradients of replicated parameters, as in as-reduce"),
        AS_OPT_FLAG(0, "log_volume", &o.log_volume,
                    "report each iteration's bytes, beside the dense gradient's"),
        AS_OPT_FLAG(0, "log_time", &o.log_time,
                    "and its seconds of exchange, coding and computation"),
        AS_OPT_FLAG(0, "micro_benchmark", &o.micro_benchmark,
                    "and each coded tensor's volumes and times"),

        AS_OPT_TEXT(0, "experiment-name", &o.name, "NAME",
                    "gets the start time appended (default MyModel)"),
        AS_OPT_TEXT(0, "save", &o.save, "DIR", "keep checkpoints in DIR/NAME"),
        AS_OPT_INT(0, "save-interval", &o.save_interval, 0, MANY,
                   "iterations between them; 0 for the last alone (default 5000)"),
        AS_OPT_TEXT(0, "load", &o.load, "DIR",
                    "such a DIR/NAME: pretrain resumes it, and the other modes take its weights"),
        AS_OPT_TEXT(0, "load_checkpoint_path", &o.first_weights, "PATH",
                    "first weights: a .pth or safetensors state dict, or a checkpoint"),
        AS_OPT_FLAG(0, "force-train", &o.force_train, "start afresh the tensors that those lack"),
        AS_OPT_FLAG(0, "no-save-rng", &o.no_save_rng, "leave the generator out of checkpoints"),
        AS_OPT_FLAG(0, "no-load-rng", &o.no_load_rng, "restart the generator from --seed"),
        AS_OPT_FLAG(0, "resume-dataloader", &o.resume_data,
                    "go on from the checkpoint's place in the data, as pretrain does anyway"),
        AS_OPT_FLAG(0, "no-resume-dataloader", &o.restart_data,
                    "start the data from its beginning"),
        AS_OPT_INT(0, "exit-interval", &o.exit_interval, 1, MANY,
                   "stop at a multiple of this, with no last save or evaluation"),

        AS_OPT_INT(0, "log-interval", &o.log_interval, 1, MANY,
                   "iterations between reports (default 50)"),
        AS_OPT_INT(0, "eval-interval", &o.eval_interval, 0, MANY,
                   "and between evaluations; 0 for the last alone (default: an epoch)"),
        AS_OPT_(AS_OPTION_TEXT, 0, "summary-dir", "DIR",
                "TensorBoard's files go to DIR/runs/NAME (default: here)",
                .to.text = &o.summary_dir, .may_be_empty = true),
        AS_OPT_FLAG(0, "save-args", &o.save_args, "list every option in DIR/runs/NAME.txt"),
        AS_OPT_INT(
            0, "profiling", &o.profiling, -1, MANY,
            "after this many iterations, start a Chrome trace and NVTX ranges (default -1: never)"),
        AS_OPT_FLAG(0, "wandb", &o.wandb,
                    "prepare the run for wandb sync and print that command; nothing is sent"),
        AS_OPT_TEXT(0, "wandb-project-name", &o.wandb_project, "NAME",
                    "its project (default default_project)"),
        AS_OPT_TEXT(0, "extra_wandb_tags", &o.tags, "A,B,...",
                    "labels for the run, there and in its first record"),
        AS_OPT_TEXT(0, "save-batches", &o.save_batches, "DIR",
                    "keep every training batch, to replay it elsewhere"),

        AS_OPT_CHOICE(0, "backend", &o.backend, as_backend_names, "what computes"),
        AS_OPT_CHOICE(0, "distributed-backend", &o.carrier, as_dist_backend_names,
                      "NCCL on GPUs, or under either other name MPI on CPUs"),
        AS_OPT_INT(0, "local_rank", &o.local_rank, 0, 1023,
                   "the GPU (default: $LOCAL_RANK, or the rank's place on its host)"),
        AS_OPT_TIMEOUT(&o.timeout),
        AS_OPT_END,
    };
    const struct as_command command = {"as-run", "--model dlrm|ncf [OPTION...]",
                                       "Train a model, on one rank or on those that mpirun starts.",
                                       options};
    const struct as_trainer_hooks hooks = {&as_cli_observer, as_cli_catch_interrupts,
                                       &as_cli_interruption};
    as_run_options_unset(&o, options);
    as_cli_parse(&command, argc, argv);

    struct as_error err;
    const char *const inputs[] = {o.data.data, o.data.valid_data, o.plan, o.first_weights};
    struct as_comm *comm = as_cli_join(o.timeout, &err);
    const enum as_outlet_mode mode = as_run_resumes(&o) ? AS_OUTLET_RESUMED_LOG : AS_OUTLET_LOG;
    FILE *records = comm ? as_cli_output(out, mode, inputs, AS_COUNT(inputs), &err) : NULL;
    return as_cli_finish(records && as_run(&o, comm, records, &hooks, &err), 0, &err);
}
