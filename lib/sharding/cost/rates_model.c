/* The default cost model: amounts of work, times learnt rates.
 *
 * A shard's cost is a sum over kinds of work (bags, lookups, bytes gathered, rows updated...) of
 * its amount times a rate. A small network sets each rate from the shard's shape, and sees that
 * shape clamped to the range that it was fitted on. So beyond that range the rates stand still and
 * the cost grows with the work, which is what keeps it sane there. A load takes
 *
 *     launch + sum x (1 + crowding x footprint / (footprint + cache)) + tail x largest
 *
 * where crowding is what shards lose by sharing a cache, and tail is for a device that cannot
 * spread one large shard over all its cores. */
#include "nn/mlp.h"
#include "sharding/cost/model.h"
#include "sharding/plan/memory.h"

#include <math.h>
#include <string.h>

enum { FEATURES, BAGS, OUTPUT_BYTES, LOOKUPS, GATHERED_BYTES, ROWS, ROW_BYTES, DENSE_BYTES, KINDS };

/* Nanoseconds on one CPU core, roughly. They are where fitting starts, and where it stays for work
 * that it never meets. Model files are relative to them, so a change needs a new version. */
static const double first_rates[KINDS] = {4500, 4.5, 0.04, 5.5, 0.025, 25, 0.17, 0.1};

/* A row: the shape, each kind's cost at its first rate, and the bytes touched. */
enum { SHAPE = 20, FOOTPRINT = SHAPE + KINDS, WIDTH };

enum { LAUNCH, CROWDING, CACHE, TAIL, TERMS };
static const double first_terms[TERMS] = {0.01, 0.1, 32 * AS_MIB, 0.05};

#define TERM_PACE 4 /* a term is its first value x exp(pace x weight) */
#define RATE_SPAN 6 /* a rate is its first value x exp(span x tanh(output / span)) */

struct network {
    struct as_mlp mlp;
    size_t terms;

    int rows;
    struct as_mlp_activations pass;
    double *parts, *costs, *slopes; /* for each row: by kind, in all, and the loss's by that */
    struct as_buffer memory;
};

/* Each kind's milliseconds, at its first rate. */
static void price_work(const struct as_workload *w, double ms[KINDS])
{
    const double floats = w->cols * sizeof(float);
    const double row_bytes = as_row_bytes(w->table, (int64_t)w->cols);
    const double amounts[KINDS] = {
        [FEATURES] = (double)w->table->nfeatures,
        [BAGS] = w->bags,
        [OUTPUT_BYTES] = 2 * w->output.values * sizeof(float),
        [LOOKUPS] = w->lookups,
        [GATHERED_BYTES] =
            w->lookups * (w->cols * (double)as_dtype_bytes(w->table->dtype) + floats),
        [ROWS] = w->distinct,
        [ROW_BYTES] = 2 * w->distinct * row_bytes,
        [DENSE_BYTES] = w->is_replica * w->rows * 2 * (row_bytes + floats),
    };
    for (int k = 0; k < KINDS; k++)
        ms[k] = amounts[k] * first_rates[k] / 1e6;
}

static bool describe(struct as_reuse_profiler *profiler, const struct as_task *task,
                     const struct as_plan *plan, const struct as_shard *shard, double *row,
                     struct as_error *err)
{
    struct as_workload w;
    if (!as_shard_workload(profiler, task, plan, shard, &w, err))
        return false;
    const struct as_table *t = w.table;
    const double weight_bytes = w.cols * (double)as_dtype_bytes(t->dtype);
    const double touched = w.distinct * as_row_bytes(t, (int64_t)w.cols);
    const double per_bag = w.lookups / w.bags;
    const double shape[SHAPE] = {
        log(w.cols),
        log1p(w.rows),
        log1p(w.rows * weight_bytes),
        log1p(w.lookups),
        log1p(w.distinct),
        log1p(touched),
        log1p(per_bag),
        fmin(per_bag, 1),
        log((w.lookups + 1) / (w.distinct + 1)),
        log1p(w.lookups / (w.rows + 1)),
        w.distinct / (w.rows + 1),
        w.once,
        w.hot,
        (int64_t)w.cols % 8 != 0,
        t->dtype == AS_FP32,
        as_optimizers[t->optimizer].second_moment == AS_PER_ROW,
        as_optimizers[t->optimizer].second_moment == AS_PER_WEIGHT,
        t->weighted,
        t->pooling == AS_MEAN,
        w.is_replica,
    };
    memcpy(row, shape, sizeof shape);
    price_work(&w, row + SHAPE);
    row[FOOTPRINT] = touched + 2 * w.output.values * sizeof(float);
    return true;
}

static void declare(struct as_cost_model *model)
{
    struct network *n = model->network;
    as_mlp_declare(&n->mlp, &model->params, "rates", (int[]){SHAPE, 48, 32, KINDS, 0},
                   AS_OUTPUT_LINEAR);
    n->terms = as_params_declare(&model->params, TERMS, 0, 0, "terms");
    for (size_t p = n->terms - 2; !model->params.failed && p < n->terms; p++)
        model->params.items[p].bound = 0; /* the last layer starts at the first rates */
}

static void release(struct as_cost_model *model)
{
    struct network *n = model->network;
    as_buffer_free(model->params.dense->backend, &n->memory);
}

static void carve(void *context, struct as_carver *carver)
{
    struct network *n = context;
    n->pass = as_mlp_alloc_activations(&n->mlp, n->rows, AS_GRAD_PARAMS, carver);
    n->parts = as_carve(carver, (size_t)n->rows * KINDS, sizeof(double));
    n->costs = as_carve(carver, (size_t)n->rows, sizeof(double));
    n->slopes = as_carve(carver, (size_t)n->rows, sizeof(double));
}

static void find_terms(const struct as_cost_model *model, double terms[TERMS])
{
    const struct network *n = model->network;
    for (int t = 0; t < TERMS; t++)
        terms[t] =
            first_terms[t] * exp(TERM_PACE * (double)as_param_values(&model->params, n->terms)[t]);
}

struct totals {
    double sum, largest;
    double fullness;   /* footprint / (footprint + cache) */
    uint32_t heaviest; /* the largest's row */
};

static struct totals add_up(const struct network *n, const struct as_load_batch *batch, size_t load,
                            double cache)
{
    struct totals totals = {0};
    double footprint = 0;
    for (size_t m = as_load_batch_start(batch, load); m < batch->ends[load]; m++) {
        const uint32_t row = batch->members[m];
        totals.sum += n->costs[row];
        footprint += as_feature_row(batch->rows, batch->distinct[row])[FOOTPRINT];
        if (n->costs[row] > totals.largest) {
            totals.largest = n->costs[row];
            totals.heaviest = row;
        }
    }
    totals.fullness = footprint / (footprint + cache);
    return totals;
}

static bool forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                    struct as_error *err)
{
    struct network *n = model->network;
    double terms[TERMS];
    n->rows = (int)batch->ndistinct;
    if (!as_dense_lay_out(model->params.dense, &n->memory, carve, n, err))
        return false;
    as_normalizer_apply(&model->scale, batch, n->pass.input);
    as_mlp_forward(&n->mlp, &model->params, &n->pass);
    for (size_t r = 0, at = 0; r < batch->ndistinct; r++) {
        const double *at_first_rates = as_feature_row(batch->rows, batch->distinct[r]) + SHAPE;
        n->costs[r] = 0;
        for (int k = 0; k < KINDS; k++, at++) {
            n->pass.output[at] = tanhf(n->pass.output[at] / RATE_SPAN); /* kept for backward */
            n->parts[at] = at_first_rates[k] * expf(RATE_SPAN * n->pass.output[at]);
            n->costs[r] += n->parts[at];
        }
    }

    find_terms(model, terms);
    for (size_t load = 0; load < batch->nloads; load++) {
        const struct totals t = add_up(n, batch, load, terms[CACHE]);
        ms[load] = model->unit_ms * (terms[LAUNCH] + t.sum * (1 + terms[CROWDING] * t.fullness) +
                                     terms[TAIL] * t.largest);
    }
    return true;
}

static void backward(struct as_cost_model *model, const struct as_load_batch *batch,
                     const double *slopes)
{
    struct network *n = model->network;
    double terms[TERMS], by_log[TERMS] = {0};
    find_terms(model, terms);
    memset(n->slopes, 0, batch->ndistinct * sizeof *n->slopes);
    for (size_t load = 0; load < batch->nloads; load++) {
        const struct totals t = add_up(n, batch, load, terms[CACHE]);
        const double slope = slopes[load] * model->unit_ms, crowded = terms[CROWDING] * t.fullness;
        for (size_t m = as_load_batch_start(batch, load); m < batch->ends[load]; m++)
            n->slopes[batch->members[m]] += slope * (1 + crowded);
        n->slopes[t.heaviest] += slope * terms[TAIL];
        by_log[LAUNCH] += slope * terms[LAUNCH];
        by_log[CROWDING] += slope * t.sum * crowded;
        by_log[CACHE] -= slope * t.sum * crowded * (1 - t.fullness);
        by_log[TAIL] += slope * terms[TAIL] * t.largest;
    }
    for (int t = 0; t < TERMS; t++)
        as_param_gradient(&model->params, n->terms)[t] += (float)(TERM_PACE * by_log[t]);
    for (size_t at = 0; at < batch->ndistinct * KINDS; at++) {
        const double squashed = n->pass.output[at];
        n->pass.output_gradient[at] =
            (float)(n->slopes[at / KINDS] * n->parts[at] * (1 - squashed * squashed));
    }
    as_mlp_backward(&n->mlp, &model->params, &n->pass);
}

/* The unit makes the first rates right for the typical load, on a device of any speed. */
static bool calibrate(struct as_cost_model *model, const struct as_load_batch *batch,
                      const double *ms, struct as_error *err)
{
    struct as_pool pool = {0};
    double *guesses, mean_log = 0;
    as_normalizer_fit_moments(&model->scale, batch, SHAPE);
    as_normalizer_fit_bounds(&model->scale, batch);
    model->unit_ms = 1;
    bool ok =
        AS_POOL_NEW(&pool, guesses, batch->nloads, err) && forward(model, batch, guesses, err);
    for (size_t load = 0; ok && load < batch->nloads; load++)
        mean_log += log(ms[load] / guesses[load]) / (double)batch->nloads;
    model->unit_ms = exp(mean_log);
    as_pool_clear(&pool);
    return ok;
}

const struct as_cost_architecture as_rates_architecture = {
    WIDTH, SHAPE, sizeof(struct network), describe, declare, release, calibrate, forward, backward,
};
