/* as-costmodel fit: trains a cost model on measured loads, with Adam and early stopping. */
#include "sharding/cost/costmodel.h"

#include "core/json_writer.h"
#include "core/overwrite.h"
#include "nn/adam.h"
#include "sharding/cost/score.h"

#include <math.h>
#include <string.h>

const char *const as_cost_loss_names[] = {"relative", "squared", NULL};

enum { TRAINING, VALIDATION, TEST, SPLITS };
enum { BATCH_SIZE = 64, MIN_STEPS = 32, MIN_LOADS = 10, MIN_TASKS = 20 };

struct cost_fit {
    const struct as_costmodel_options *options;
    struct as_cost_model model;
    struct as_params best; /* the weights with the lowest validation loss */
    struct as_adam adam;
    struct as_random random;

    struct as_measured_loads loads;
    struct as_measured_load *splits[SPLITS];
    size_t counts[SPLITS];
    bool by_task; /* whole tasks are held out, rather than single loads */
    double mean_ms;

    struct as_load_batch batch;
    double *measured, *predicted, *d_ms;
    int64_t epochs, best_epoch;
    struct as_mem_arena arena;
};

struct as_costmodel_options as_costmodel_defaults(void)
{
    return (struct as_costmodel_options){
        .input = "-",
        .plans = 2,
        .max_tables = 24,
        .max_memory = 4 * AS_GIB,
        .dims = "4,8,16,32,64,128",
        .redraw_fraction = 0.4,
        .split_fraction = 0.1,
        .epochs = 1000,
        .patience = 20,
        .learning_rate = 0.002,
        .declared = {.dtype = AS_UNSET},
    };
}

/* Numbers the groups of loads that must stay in one split: those of one task, or else identical
 * loads. */
static bool number_groups(const struct cost_fit *f, uint32_t *groups, size_t *count,
                          struct as_error *err)
{
    struct as_hash_index index = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < f->loads.count; i++) {
        const struct as_measured_load *s = &f->loads.items[i];
        ok = as_hash_index_put(
            &index, f->by_task ? s->task : as_hash_bytes(s->rows, s->count * sizeof *s->rows),
            &groups[i], err);
    }
    *count = index.count;
    as_hash_index_free(&index);
    return ok;
}

/* Holds out 10% of the groups for validation and 10% for the test. */
static bool split_loads(struct cost_fit *f, struct as_error *err)
{
    const size_t count = f->loads.count;
    uint32_t *groups, *shuffled;
    size_t ngroups;
    f->by_task = true;
    if (!AS_ARENA_NEW(&f->arena, groups, count, err) ||
        !AS_ARENA_NEW(&f->arena, shuffled, count, err) || !number_groups(f, groups, &ngroups, err))
        return false;
    f->by_task = ngroups >= MIN_TASKS;
    if (!f->by_task && !number_groups(f, groups, &ngroups, err))
        return false;
    if (ngroups < MIN_LOADS)
        return as_fail(
            err, AS_BAD_INPUT,
            "there %s only %zu distinct load%s; a fit needs %d, and a good one about a thousand",
            ngroups == 1 ? "is" : "are", ngroups, AS_PLURAL(ngroups), MIN_LOADS);

    for (size_t g = 0; g < ngroups; g++)
        shuffled[g] = (uint32_t)g;
    as_random_sample(&f->random, shuffled, ngroups, ngroups);
    for (int split = 0; split < SPLITS; split++)
        if (!AS_ARENA_NEW(&f->arena, f->splits[split], count, err))
            return false;
    for (size_t i = 0; i < count; i++) {
        const size_t decile = shuffled[groups[i]] / (ngroups / 10);
        const int split = decile == 0 ? TEST : decile == 1 ? VALIDATION : TRAINING;
        f->splits[split][f->counts[split]++] = f->loads.items[i];
    }
    return true;
}

/* Computes the mean loss over the loads, and leaves its gradient in f->d_ms. The relative loss is
 * sqrt(error^2 + smoothing^2), an absolute value that is differentiable at 0. */
static bool compute_loss(struct cost_fit *f, const struct as_measured_load *loads, size_t count,
                         double *loss, struct as_error *err)
{
    const double smoothing = 0.02;
    const bool relative = f->options->loss == AS_LOSS_RELATIVE;
    if (!as_measured_loads_collate(loads, count, &f->batch, f->measured, err) ||
        !f->model.architecture->forward(&f->model, &f->batch, f->predicted, err))
        return false;
    *loss = 0;
    for (size_t i = 0; i < count; i++) {
        const double unit = relative ? f->measured[i] : f->mean_ms;
        const double error = (f->predicted[i] - f->measured[i]) / unit;
        const double value = relative ? hypot(error, smoothing) : error * error;
        *loss += value / (double)count;
        f->d_ms[i] = (relative ? error / value : 2 * error) / unit / (double)count;
    }
    return true;
}

/* Shuffles the training loads, and takes one Adam step for each mini-batch. */
static bool run_minibatches(struct cost_fit *f, double learning_rate, struct as_error *err)
{
    struct as_measured_load *loads = f->splits[TRAINING];
    const size_t count = f->counts[TRAINING], nbatches = AS_CEIL_DIV(count, BATCH_SIZE);
    for (size_t i = count - 1; i > 0; i--) {
        struct as_measured_load *other = &loads[as_random_below(&f->random, i + 1)],
                                swapped = loads[i];
        loads[i] = *other;
        *other = swapped;
    }
    for (size_t b = 0; b < nbatches; b++) {
        const size_t first = b * count / nbatches, end = (b + 1) * count / nbatches;
        double loss;
        if (!compute_loss(f, loads + first, end - first, &loss, err))
            return false;
        f->model.architecture->backward(&f->model, &f->batch, f->d_ms);
        if (!as_adam_step(&f->adam, learning_rate, 1, err))
            return false;
    }
    return true;
}

/* Repeats the training set until the epoch has at least MIN_STEPS steps, so that a small set makes
 * progress too. */
static bool run_epoch(struct cost_fit *f, double learning_rate, struct as_error *err)
{
    for (size_t steps = 0; steps < MIN_STEPS; steps += AS_CEIL_DIV(f->counts[TRAINING], BATCH_SIZE))
        if (!run_minibatches(f, learning_rate, err))
            return false;
    return true;
}

/* When the validation loss has not improved for `patience` epochs, training restores the best
 * weights and divides the learning rate by 3. It stops at the fourth such plateau. */
static bool train(struct cost_fit *f, const struct as_observer *observer, struct as_error *err)
{
    enum { MAX_PLATEAUS = 4 };
    const struct as_costmodel_options *o = f->options;
    double best_loss = INFINITY, loss;
    for (int64_t plateaus = 0, bad_epochs = 0; plateaus < MAX_PLATEAUS && f->epochs < o->epochs;) {
        if (!run_epoch(f, o->learning_rate / pow(3, (double)plateaus), err) ||
            !compute_loss(f, f->splits[VALIDATION], f->counts[VALIDATION], &loss, err))
            return false;
        f->epochs++;
        if (loss < best_loss) {
            best_loss = loss;
            bad_epochs = 0;
            f->best_epoch = f->epochs;
            as_params_copy(&f->best, &f->model.params);
        } else if (++bad_epochs == o->patience) {
            bad_epochs = 0;
            plateaus++;
            as_params_copy(&f->model.params, &f->best);
        }
        as_progress(observer, "fitting", fmin((double)plateaus / MAX_PLATEAUS, 0.99));
    }
    as_progress(observer, "fitting", 1);
    as_params_copy(&f->model.params, &f->best);
    return isfinite(best_loss) ||
           as_fail(err, AS_BAD_INPUT, "the fit has diverged; lower --learning-rate");
}

/* Early stopping also favours the epoch whose overall scale suits the few validation groups,
 * including the machine's drift while they were timed. To undo that, the output is rescaled by the
 * median of measured / predicted over the training loads, found by bisection. */
static bool recalibrate(struct cost_fit *f, struct as_error *err)
{
    const size_t count = f->counts[TRAINING];
    double loss, low = 0.5, high = 2;
    if (!compute_loss(f, f->splits[TRAINING], count, &loss, err))
        return false;
    for (int halving = 0; halving < 20; halving++) {
        const double factor = sqrt(low * high);
        size_t above = 0;
        for (size_t i = 0; i < count; i++)
            above += f->measured[i] > factor * f->predicted[i];
        *(2 * above > count ? &low : &high) = factor;
    }
    f->model.unit_ms *= f->options->loss == AS_LOSS_RELATIVE ? low : 1;
    return true;
}

static bool init_training(struct cost_fit *f, struct as_error *err)
{
    const size_t count = f->loads.count;
    for (size_t i = 0; i < f->counts[TRAINING]; i++)
        f->mean_ms += f->splits[TRAINING][i].ms / (double)f->counts[TRAINING];
    f->batch.rows = &f->loads.rows;
    if (!AS_ARENA_NEW(&f->arena, f->measured, count, err) ||
        !AS_ARENA_NEW(&f->arena, f->predicted, count, err) ||
        !AS_ARENA_NEW(&f->arena, f->d_ms, count, err))
        return false;
    if (!as_params_init_uniform(&f->model.params, &f->random, err) ||
        !as_measured_loads_collate(f->splits[TRAINING], f->counts[TRAINING], &f->batch, f->measured,
                                   err) ||
        !f->model.architecture->calibrate(&f->model, &f->batch, f->measured, err))
        return false;
    return as_params_clone(&f->best, &f->model.params, err) &&
           as_adam_create(&f->adam, &f->model.params, err);
}

static bool write_summary(struct cost_fit *f, FILE *out, const struct as_observer *observer,
                          struct as_error *err)
{
    static const char *const names[SPLITS] = {"training", "validation", "test"};
    const struct as_costmodel_options *o = f->options;
    struct as_record record = {0};
    struct as_strbuf *text = &record.text;
    struct as_score score = {0};
    bool ok = true;
    as_json_put_int(text, "format", AS_RECORD_FORMAT);
    as_json_put_string(text, "kind", "cost_fit");
    as_json_put_string(text, "cost_model", o->out);
    as_json_put_string(text, "model", as_cost_kind_names[o->kind]);
    as_provenance_emit(&f->model.provenance, text);
    as_json_put_int(text, "epochs", f->epochs);
    as_json_put_int(text, "best_epoch", f->best_epoch);
    as_json_put_string(text, "held_out", f->by_task ? "tasks" : "loads");
    for (int split = 0; ok && split < SPLITS; split++) {
        ok = as_score_model(&f->model, &f->loads.rows, f->splits[split], f->counts[split], &score,
                            err);
        as_json_begin(text, names[split], '{');
        as_score_emit(&score, text);
        as_json_end(text, '}');
    }
    if (ok)
        as_warn(observer, "wrote %s: its mean error is %.1f%% on %zu held-out load%s of %zu",
                o->out, 100 * score.mean_error, score.loads, AS_PLURAL(score.loads),
                f->loads.count);
    ok = ok && as_record_write(&record, out, err);
    as_record_free(&record);
    return ok;
}

/* AutoShard's features do not include these. */
static void warn_of_unseen_conditions(const struct as_provenance *fitted,
                                      const struct as_observer *observer)
{
    if (strchr(fitted->values[AS_PROVENANCE_BATCH], ','))
        as_warn(
            observer,
            "the records have several batch sizes, but --model autoshard ignores the batch size");
    for (enum as_provenance_field f = AS_PROVENANCE_LOOKUPS; f <= AS_PROVENANCE_MODE; f++)
        if (strchr(fitted->values[f], ','))
            as_warn(observer, "the records mix %s, which --model autoshard cannot tell apart",
                    f == AS_PROVENANCE_MODE ? "training and inference"
                                            : "pooled and unpooled tables");
}

static bool read_loads(struct cost_fit *f, struct as_dense *dense,
                       const struct as_observer *observer, struct as_error *err)
{
    const struct as_costmodel_options *o = f->options;
    if (!as_dense_open_cpu(dense, err) ||
        !as_cost_model_create(&f->model, dense, (enum as_cost_kind)o->kind, err) ||
        !as_measured_loads_read(&f->loads, &f->model, o->input, &o->declared, observer, err))
        return false;
    if (o->kind == AS_COST_AUTOSHARD)
        warn_of_unseen_conditions(&f->model.provenance, observer);
    return true;
}

/* The timings behind the earlier model may be gone, and this input may have been cut short. */
static bool save_model(struct cost_fit *f, struct as_file *file, const struct as_observer *observer,
                       struct as_error *err)
{
    f->model.loads = (int64_t)f->loads.count;
    return as_cost_model_save(&f->model, file, err) &&
           (!as_cost_file_may_have_more_loads(file->path, f->model.loads) ||
            as_keep_previous(file->path, "may be fitted to more loads", observer, err)) &&
           as_file_commit(file, err);
}

bool as_costmodel_fit(const struct as_costmodel_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    struct cost_fit f = {.options = options, .random = as_random_stream(options->seed, "fit")};
    struct as_dense dense = {0};
    struct as_file file = {0};
    if (!options->out || strcmp(options->out, "-") == 0)
        return as_fail(err, AS_USAGE, "--out is required: the model file to write");
    if (as_cost_is_foreign_file(options->out))
        return as_fail(err, AS_USAGE, "--out %s would overwrite a file that is not a cost model",
                       options->out);

    /* Create the file first, so that a bad path is reported before a long measurement upstream. */
    bool ok = as_file_create(&file, options->out, err) && read_loads(&f, &dense, observer, err) &&
              split_loads(&f, err) && init_training(&f, err);
    ok = ok && train(&f, observer, err) && recalibrate(&f, err);
    ok = ok && save_model(&f, &file, observer, err) && write_summary(&f, out, observer, err);

    *failures = f.loads.failures;
    as_file_discard(&file);
    as_mem_arena_clear(&f.arena);
    as_load_batch_free(&f.batch);
    as_measured_loads_free(&f.loads);
    as_adam_free(&f.adam);
    as_params_free(&f.best);
    as_cost_model_free(&f.model);
    as_dense_close(&dense);
    return ok;
}
