/* as-costmodel fit */
#include "sharding/cost/costmodel.h"

#include "core/emit.h"
#include "nn/adam.h"
#include "sharding/cost/score.h"

#include <math.h>
#include <string.h>

const char *const as_cost_loss_names[] = {"relative", "squared", NULL};

enum { TRAINING, VALIDATION, TEST, PARTS };
enum { BATCH = 64, LEAST_STEPS = 32, LEAST_LOADS = 10, LEAST_TASKS = 20 };

struct fitting {
    const struct as_costmodel_options *options;
    struct as_cost_model model;
    struct as_params best;
    struct as_adam adam;
    struct as_random random;

    struct as_measured_loads samples;
    struct as_measured_load *parts[PARTS];
    size_t counts[PARTS];
    bool by_task;
    double mean_ms;

    struct as_load_batch batch;
    double *measured, *predicted, *slopes;
    int64_t epochs, best_epoch;
    struct as_pool pool;
};

struct as_costmodel_options as_costmodel_defaults(void)
{
    return (struct as_costmodel_options){
        .input = "-",
        .plans = 2,
        .max_tables = 24,
        .max_memory = 4 * AS_GIB,
        .dims = "4,8,16,32,64,128",
        .other_widths = 0.4,
        .pieces = 0.1,
        .epochs = 1000,
        .patience = 20,
        .learning_rate = 0.002,
        .claims = {.dtype = AS_UNSTATED},
    };
}

/* Loads that go together get one number: those of a task, or else equal ones. */
static bool number_groups(const struct fitting *f, uint32_t *groups, size_t *count,
                          struct as_error *err)
{
    struct as_index index = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < f->samples.count; i++) {
        const struct as_measured_load *s = &f->samples.items[i];
        ok = as_index_put(&index,
                          f->by_task ? s->task : as_hash_bytes(s->rows, s->count * sizeof *s->rows),
                          &groups[i], err);
    }
    *count = index.count;
    as_index_free(&index);
    return ok;
}

/* A tenth of the groups says when to stop, and another tenth is kept for the final error. */
static bool split(struct fitting *f, struct as_error *err)
{
    const size_t count = f->samples.count;
    uint32_t *groups, *ranks;
    size_t ngroups;
    f->by_task = true;
    if (!AS_POOL_NEW(&f->pool, groups, count, err) || !AS_POOL_NEW(&f->pool, ranks, count, err) ||
        !number_groups(f, groups, &ngroups, err))
        return false;
    f->by_task = ngroups >= LEAST_TASKS;
    if (!f->by_task && !number_groups(f, groups, &ngroups, err))
        return false;
    if (ngroups < LEAST_LOADS)
        return as_fail(err, AS_BAD_INPUT,
                       "there %s only %zu different load%s; a fit needs %d, and a good one about a "
                       "thousand",
                       ngroups == 1 ? "is" : "are", ngroups, AS_PLURAL(ngroups), LEAST_LOADS);

    for (size_t g = 0; g < ngroups; g++)
        ranks[g] = (uint32_t)g;
    as_random_pick(&f->random, ranks, ngroups, ngroups);
    for (int part = 0; part < PARTS; part++)
        if (!AS_POOL_NEW(&f->pool, f->parts[part], count, err))
            return false;
    for (size_t i = 0; i < count; i++) {
        const size_t tenth = ranks[groups[i]] / (ngroups / 10);
        const int part = tenth == 0 ? TEST : tenth == 1 ? VALIDATION : TRAINING;
        f->parts[part][f->counts[part]++] = f->samples.items[i];
    }
    return true;
}

/* The mean loss over some loads. It leaves the slopes for a backward pass. */
static bool find_loss(struct fitting *f, const struct as_measured_load *samples, size_t count,
                      double *loss, struct as_error *err)
{
    const double rounding = 0.02; /* of the absolute value's corner */
    const bool relative = f->options->loss == AS_LOSS_RELATIVE;
    if (!as_measured_loads_collate(samples, count, &f->batch, f->measured, err) ||
        !f->model.architecture->forward(&f->model, &f->batch, f->predicted, err))
        return false;
    *loss = 0;
    for (size_t i = 0; i < count; i++) {
        const double unit = relative ? f->measured[i] : f->mean_ms;
        const double gap = (f->predicted[i] - f->measured[i]) / unit;
        const double value = relative ? hypot(gap, rounding) : gap * gap;
        *loss += value / (double)count;
        f->slopes[i] = (relative ? gap / value : 2 * gap) / unit / (double)count;
    }
    return true;
}

static bool run_pass(struct fitting *f, double learning_rate, struct as_error *err)
{
    struct as_measured_load *samples = f->parts[TRAINING];
    const size_t count = f->counts[TRAINING], nbatches = AS_CEIL_DIV(count, BATCH);
    for (size_t i = count - 1; i > 0; i--) {
        struct as_measured_load *other = &samples[as_random_below(&f->random, i + 1)], own = samples[i];
        samples[i] = *other;
        *other = own;
    }
    for (size_t b = 0; b < nbatches; b++) {
        const size_t first = b * count / nbatches, end = (b + 1) * count / nbatches;
        double loss;
        if (!find_loss(f, samples + first, end - first, &loss, err))
            return false;
        f->model.architecture->backward(&f->model, &f->batch, f->slopes);
        if (!as_adam_step(&f->adam, learning_rate, 1, err))
            return false;
    }
    return true;
}

/* One pass, or over few loads as many as make some headway. */
static bool run_epoch(struct fitting *f, double learning_rate, struct as_error *err)
{
    for (size_t steps = 0; steps < LEAST_STEPS; steps += AS_CEIL_DIV(f->counts[TRAINING], BATCH))
        if (!run_pass(f, learning_rate, err))
            return false;
    return true;
}

/* Whenever patience runs out, it goes back to the best weights and on at a third of the rate. */
static bool train(struct fitting *f, const struct as_observer *observer, struct as_error *err)
{
    enum { RATES = 4 };
    const struct as_costmodel_options *o = f->options;
    double least = INFINITY, loss;
    for (int64_t slowed = 0, waited = 0; slowed < RATES && f->epochs < o->epochs;) {
        if (!run_epoch(f, o->learning_rate / pow(3, (double)slowed), err) ||
            !find_loss(f, f->parts[VALIDATION], f->counts[VALIDATION], &loss, err))
            return false;
        f->epochs++;
        if (loss < least) {
            least = loss;
            waited = 0;
            f->best_epoch = f->epochs;
            as_params_copy(&f->best, &f->model.params);
        } else if (++waited == o->patience) {
            waited = 0;
            slowed++;
            as_params_copy(&f->model.params, &f->best);
        }
        as_progress(observer, "fitting", fmin((double)slowed / RATES, 0.99));
    }
    as_progress(observer, "fitting", 1);
    as_params_copy(&f->model.params, &f->best);
    return isfinite(least) ||
           as_fail(err, AS_BAD_INPUT, "the fit has diverged; lower --learning-rate");
}

/* The best epoch is also the one whose overall level best suits a few validation groups, and the
 * machine's drift in them. So the level is set again, to put as many loads above it as below. */
static bool level(struct fitting *f, struct as_error *err)
{
    const size_t count = f->counts[TRAINING];
    double loss, low = 0.5, high = 2;
    if (!find_loss(f, f->parts[TRAINING], count, &loss, err))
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

static bool prepare(struct fitting *f, struct as_error *err)
{
    const size_t count = f->samples.count;
    for (size_t i = 0; i < f->counts[TRAINING]; i++)
        f->mean_ms += f->parts[TRAINING][i].ms / (double)f->counts[TRAINING];
    f->batch.rows = &f->samples.rows;
    return AS_POOL_NEW(&f->pool, f->measured, count, err) &&
           AS_POOL_NEW(&f->pool, f->predicted, count, err) &&
           AS_POOL_NEW(&f->pool, f->slopes, count, err) &&
           as_params_init_uniform(&f->model.params, &f->random, err) &&
           as_measured_loads_collate(f->parts[TRAINING], f->counts[TRAINING], &f->batch, f->measured,
                             err) &&
           f->model.architecture->calibrate(&f->model, &f->batch, f->measured, err) &&
           as_params_clone(&f->best, &f->model.params, err) &&
           as_adam_create(&f->adam, &f->model.params, err);
}

static bool report(struct fitting *f, FILE *out, const struct as_observer *observer,
                   struct as_error *err)
{
    static const char *const names[PARTS] = {"training", "validation", "test"};
    const struct as_costmodel_options *o = f->options;
    struct as_record record = {0};
    struct as_text *text = &record.text;
    struct as_score score = {0};
    bool ok = true;
    as_emit_int(text, "format", AS_RECORD_FORMAT);
    as_emit_string(text, "kind", "cost_fit");
    as_emit_string(text, "cost_model", o->out);
    as_emit_string(text, "model", as_cost_kind_names[o->kind]);
    as_conditions_emit(&f->model.conditions, text);
    as_emit_int(text, "epochs", f->epochs);
    as_emit_int(text, "best_epoch", f->best_epoch);
    as_emit_string(text, "held_out", f->by_task ? "tasks" : "loads");
    for (int part = 0; ok && part < PARTS; part++) {
        ok = as_score_model(&f->model, &f->samples.rows, f->parts[part], f->counts[part], &score,
                            err);
        as_emit_open(text, names[part], '{');
        as_score_emit(&score, text);
        as_emit_close(text, '}');
    }
    if (ok)
        as_notice(observer, "wrote %s: its mean error is %.1f%% on %zu held-out load%s of %zu",
                  o->out, 100 * score.mean_error, score.loads, AS_PLURAL(score.loads),
                  f->samples.count);
    ok = ok && as_record_write(&record, out, err);
    as_record_free(&record);
    return ok;
}

bool as_costmodel_fit(const struct as_costmodel_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    struct fitting f = {options, .random = as_random_stream(options->seed, "fit")};
    struct as_dense dense = {0};
    struct as_file file = {0};
    if (!options->out || strcmp(options->out, "-") == 0)
        return as_fail(err, AS_USAGE, "--out is required: the model file to write");
    if (as_cost_is_foreign_file(options->out))
        return as_fail(err, AS_USAGE, "--out %s would overwrite a file that is no cost model",
                       options->out);

    /* The file is created first: a bad path should not wait for the end of a long measurement. */
    bool ok =
        as_file_create(&file, options->out, err) && as_dense_open_cpu(&dense, err) &&
        as_cost_model_create(&f.model, &dense, (enum as_cost_kind)options->kind, err) &&
        as_measured_loads_read(&f.samples, &f.model, options->input, &options->claims, observer, err);
    if (ok && options->kind == AS_COST_AUTOSHARD &&
        strchr(f.model.conditions.values[AS_ON_BATCH], ','))
        as_notice(observer, "the records have several batch sizes, which --model autoshard cannot "
                            "tell apart");
    ok = ok && split(&f, err) && prepare(&f, err) && train(&f, observer, err) && level(&f, err) &&
         as_cost_model_save(&f.model, &file, err) && as_file_commit(&file, err) &&
         report(&f, out, observer, err);

    *failures = f.samples.failures;
    as_file_discard(&file);
    as_pool_clear(&f.pool);
    as_load_batch_free(&f.batch);
    as_measured_loads_free(&f.samples);
    as_adam_free(&f.adam);
    as_params_free(&f.best);
    as_cost_model_free(&f.model);
    as_dense_close(&dense);
    return ok;
}
