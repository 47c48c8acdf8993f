/* The options of as-run. Each takes its value from the first of these that has one: the command
 * line, the checkpoint that is loaded, the model, and the general defaults. */
#ifndef AS_TRAIN_OPTIONS_H
#define AS_TRAIN_OPTIONS_H

#include "compress/config.h"
#include "core/observer.h"
#include "core/options.h"
#include "train/data/source.h"

enum as_model_kind { AS_DLRM, AS_NCF };
enum as_run_mode { AS_PRETRAIN, AS_FINETUNE, AS_INFERENCE };
enum as_lr_decay { AS_DECAY_CONSTANT, AS_DECAY_LINEAR, AS_DECAY_COSINE, AS_DECAY_EXPONENTIAL };
enum as_dist_backend { AS_DIST_NCCL, AS_DIST_GLOO, AS_DIST_MPI };
extern const char *const as_model_kind_names[],
    *const as_run_mode_names[], *const as_lr_decay_names[], *const as_dist_backend_names[];

struct as_run_options {
    int model, mode;
    const char *plan;
    struct as_source_options data; /* the model sets its last two widths */
    const char *bottom_mlp, *top_mlp, *layers;
    double dropout;

    int64_t train_iters, epochs, seed;
    int64_t batch_size, global_batch_size, accumulation_steps, grads_accumulated;
    bool weak_scaling;

    int optimizer, decay_style;
    const char *betas;
    double beta[2]; /* those, as numbers */
    double lr, table_lr, eps, clip_grad, weight_decay, warmup, decay_ratio;
    int64_t decay_iters;

    int64_t zero_stage, checkpoint_layers, checkpoint_skip;
    bool fp16, bf16, checkpoint_activations;

    const char *grace_config;
    struct as_grace_config grace; /* that, or the plain all-reduce */
    bool log_volume, log_time, micro_benchmark;

    const char *name, *save, *load, *first_weights;
    int64_t save_interval, exit_interval;
    bool force_train, no_save_rng, no_load_rng, resume_data, restart_data;

    int64_t log_interval, eval_interval, profiling;
    const char *summary_dir, *wandb_project, *tags, *save_batches;
    bool save_args, wandb, dry_run, describe;

    int backend, carrier;
    int64_t local_rank;
    double timeout;

    const struct as_option *table; /* that names all of the above */
};

/* Leaves every option in the table without a value. */
void as_run_options_unset(struct as_run_options *o, const struct as_option *table);

/* Refuses what cannot go together, and fills in all that does not depend on the data. `saved` is
 * the options of the checkpoint that is loaded, or NULL. */
bool as_run_options_resolve(struct as_run_options *o, const cJSON *saved, struct as_pool *pool,
                            const struct as_observer *observer, struct as_error *err);

static inline bool as_run_resumes(const struct as_run_options *o)
{
    return o->load && o->mode != AS_FINETUNE && o->mode != AS_INFERENCE;
}

static inline bool as_run_saves(const struct as_run_options *o)
{
    return o->save && o->mode != AS_INFERENCE && !o->dry_run;
}

static inline enum as_dtype as_run_dtype(const struct as_run_options *o)
{
    return o->fp16 ? AS_FP16 : o->bf16 ? AS_BF16 : AS_FP32;
}

const char *as_precision_name(enum as_dtype dtype);

/* How the data is cut up. An iteration is one step of the optimizer. */
struct as_batching {
    int64_t samples, passes; /* of an iteration, over all ranks; the passes are equal */
    int64_t epoch_samples;   /* that are used */
    int64_t iterations;      /* of the whole run */
    bool sums;               /* the passes' gradients are summed, not averaged */
};

/* Settles the batch and the length of the run. The options are then as a checkpoint keeps them. */
bool as_batching_init(struct as_run_options *o, int64_t samples, int ranks, struct as_batching *pace,
                         const struct as_observer *observer, struct as_error *err);
/* Fills in those that merely follow from others, and so should follow anew when a run resumes.
 * Epochs become iterations, given how many are `done` and the samples that those consumed. */
void as_batching_finish(struct as_run_options *o, struct as_batching *pace, int ranks,
                             int64_t done, int64_t consumed);

#endif
