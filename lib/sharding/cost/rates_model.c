/* The "rates" architecture, which is the default: amounts of work multiplied by learned rates.
 *
 * A shard's cost is the sum, over kinds of work (bags, lookups, bytes gathered, rows updated...),
 * of amount x rate. A small MLP predicts the rates from the shard's shape features, which are
 * clamped to their range in the training data. Outside that range the rates are constant and the
 * cost is linear in the work, so the model extrapolates safely. A load takes
 *
 *     launch + sum x (1 + contention x footprint / (footprint + cache)) + tail x largest
 *
 * where `sum` and `largest` are over its shards' costs. The contention term is the slowdown from
 * sharing a cache. The tail term models a device that cannot spread one large shard over all its
 * cores. */
#include "nn/mlp.h"
#include "sharding/cost/model.h"
#include "sharding/plan/memory.h"

#include <math.h>
#include <string.h>

enum { FEATURES, BAGS, OUTPUT_BYTES, LOOKUPS, GATHERED_BYTES, ROWS, ROW_BYTES, DENSE_BYTES, KINDS };

/* Approximate nanoseconds per unit of work on one CPU core. Fitting starts from these rates, and a
 * kind of work that the data lacks keeps its own. Model files are relative to them, so changing one
 * needs a new file version. */
static const double base_rates[KINDS] = {4500, 4.5, 0.04, 5.5, 0.025, 25, 0.17, 0.1};

/* A shard's feature row: SHAPE network inputs, the cost of each kind of work at its base rate, and
 * the bytes touched. */
enum { SHAPE = 20, FOOTPRINT = SHAPE + KINDS, WIDTH };

enum { LAUNCH, CONTENTION, CACHE, TAIL, TERMS };
static const double base_terms[TERMS] = {0.01, 0.1, 32 * AS_MIB, 0.05};

#define TERM_GAIN 4 /* term = base x exp(TERM_GAIN x parameter) */
#define RATE_SPAN 6 /* rate = base x exp(RATE_SPAN x tanh(output / RATE_SPAN)) */

struct rates_network {
    struct as_mlp mlp;
    size_t terms; /* the parameter that holds the TERMS load-level terms */

    int rows;
    struct as_mlp_activations acts;
    double *kind_costs;      /* [rows][KINDS] */
    double *costs, *d_costs; /* [rows]: the sum over kinds, and the loss's gradient */
    struct as_buffer memory;
};

/* A row's weights and optimizer state. A managed-collision map is not timed, so it is left out. */
static double timed_row_bytes(const struct as_workload *w)
{
    return as_row_bytes(w->table, (int64_t)w->cols) - w->table->extra_row_bytes;
}

/* The milliseconds that each kind of work takes at its base rate. Each id of an unpooled lookup
 * counts as a bag. */
static void base_costs(const struct as_workload *w, double ms[KINDS])
{
    const double trains = !w->table->is_inference;
    const double gradient_bytes = trains * w->cols * sizeof(float), row_bytes = timed_row_bytes(w);
    const double amounts[KINDS] = {
        [FEATURES] = (double)w->table->nfeatures,
        [BAGS] = w->output.vectors,
        [OUTPUT_BYTES] = (1 + trains) * w->output.values * sizeof(float),
        [LOOKUPS] = w->lookups,
        [GATHERED_BYTES] =
            w->lookups * (as_weight_row_bytes(w->table, (int64_t)w->cols) + gradient_bytes),
        [ROWS] = trains * w->distinct,
        [ROW_BYTES] = trains * 2 * w->distinct * row_bytes,
        [DENSE_BYTES] = trains * w->is_replica * w->rows * 2 * (row_bytes + gradient_bytes),
    };
    for (int k = 0; k < KINDS; k++)
        ms[k] = amounts[k] * base_rates[k] / 1e6;
}

/* Some inputs take three values. A model whose training data had only two clamps the third to the
 * nearer of them, so it prices an unpooled lookup as bags of one id, pooled by sum. */
static bool featurize(struct as_reuse_profiler *profiler, const struct as_task *task,
                      const struct as_plan *plan, const struct as_shard *shard, double *row,
                      struct as_error *err)
{
    struct as_workload w;
    if (!as_shard_workload(profiler, task, plan, shard, &w, err))
        return false;
    const struct as_table *t = w.table;
    const double weight_bytes = as_weight_row_bytes(t, (int64_t)w.cols);
    const double touched_bytes = w.distinct * timed_row_bytes(&w);
    const double per_bag = t->pooling == AS_UNPOOLED ? 1 : w.lookups / w.bags;
    const double shape[SHAPE] = {
        log(w.cols),
        log1p(w.rows),
        log1p(w.rows * weight_bytes),
        log1p(w.lookups),
        log1p(w.distinct),
        log1p(touched_bytes),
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
        as_weight_state_bytes(t, 1) / (2 * sizeof(float)), /* 1/2 for Adagrad, and 1 for Adam */
        t->weighted,
        t->pooling == AS_UNPOOLED ? -1 : t->pooling == AS_MEAN,
        t->is_inference ? -1 : w.is_replica,
    };
    memcpy(row, shape, sizeof shape);
    base_costs(&w, row + SHAPE);
    row[FOOTPRINT] = touched_bytes + (t->is_inference ? 1 : 2) * w.output.values * sizeof(float);
    return true;
}

static void declare(struct as_cost_model *model)
{
    struct rates_network *n = model->network;
    as_mlp_declare(&n->mlp, &model->params, "rates", (int[]){SHAPE, 48, 32, KINDS, 0},
                   AS_OUTPUT_LINEAR);
    n->terms = as_params_declare(&model->params, TERMS, 0, 0, "terms");
    for (size_t p = n->terms - 2; !model->params.failed && p < n->terms; p++)
        model->params.items[p].bound = 0; /* a zero last layer gives the base rates */
}

static void release(struct as_cost_model *model)
{
    struct rates_network *n = model->network;
    as_buffer_free(model->params.dense->backend, &n->memory);
}

static void alloc_buffers(void *context, struct as_bump_allocator *allocator)
{
    struct rates_network *n = context;
    n->acts = as_mlp_alloc_activations(&n->mlp, n->rows, AS_GRAD_PARAMS, allocator);
    n->kind_costs = as_bump_alloc(allocator, (size_t)n->rows * KINDS, sizeof(double));
    n->costs = as_bump_alloc(allocator, (size_t)n->rows, sizeof(double));
    n->d_costs = as_bump_alloc(allocator, (size_t)n->rows, sizeof(double));
}

static void compute_terms(const struct as_cost_model *model, double terms[TERMS])
{
    const struct rates_network *n = model->network;
    for (int t = 0; t < TERMS; t++)
        terms[t] =
            base_terms[t] * exp(TERM_GAIN * (double)as_param_values(&model->params, n->terms)[t]);
}

struct load_totals {
    double sum, largest;
    double cache_pressure; /* footprint / (footprint + cache) */
    uint32_t largest_row;  /* the row of the largest cost */
};

static struct load_totals sum_load(const struct rates_network *n, const struct as_load_batch *batch,
                                   size_t load, double cache)
{
    struct load_totals totals = {0};
    double footprint = 0;
    for (size_t m = as_load_batch_start(batch, load); m < batch->ends[load]; m++) {
        const uint32_t row = batch->members[m];
        totals.sum += n->costs[row];
        footprint += as_feature_row(batch->rows, batch->distinct[row])[FOOTPRINT];
        if (n->costs[row] > totals.largest) {
            totals.largest = n->costs[row];
            totals.largest_row = row;
        }
    }
    totals.cache_pressure = footprint / (footprint + cache);
    return totals;
}

static bool forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                    struct as_error *err)
{
    struct rates_network *n = model->network;
    double terms[TERMS];
    n->rows = (int)batch->ndistinct;
    if (!as_dense_carve_buffer(model->params.dense, &n->memory, alloc_buffers, n, err))
        return false;
    as_normalizer_apply(&model->normalizer, batch, n->acts.input);
    as_mlp_forward(&n->mlp, &model->params, &n->acts);
    for (size_t r = 0, at = 0; r < batch->ndistinct; r++) {
        const double *base_ms = as_feature_row(batch->rows, batch->distinct[r]) + SHAPE;
        n->costs[r] = 0;
        for (int k = 0; k < KINDS; k++, at++) {
            n->acts.output[at] = tanhf(n->acts.output[at] / RATE_SPAN); /* kept for backward */
            n->kind_costs[at] = base_ms[k] * expf(RATE_SPAN * n->acts.output[at]);
            n->costs[r] += n->kind_costs[at];
        }
    }

    compute_terms(model, terms);
    for (size_t load = 0; load < batch->nloads; load++) {
        const struct load_totals t = sum_load(n, batch, load, terms[CACHE]);
        ms[load] =
            model->unit_ms * (terms[LAUNCH] + t.sum * (1 + terms[CONTENTION] * t.cache_pressure) +
                              terms[TAIL] * t.largest);
    }
    return true;
}

static void backward(struct as_cost_model *model, const struct as_load_batch *batch,
                     const double *d_ms)
{
    struct rates_network *n = model->network;
    /* d_log_terms is the loss's gradient with respect to each term's logarithm. */
    double terms[TERMS], d_log_terms[TERMS] = {0};
    compute_terms(model, terms);
    memset(n->d_costs, 0, batch->ndistinct * sizeof *n->d_costs);
    for (size_t load = 0; load < batch->nloads; load++) {
        const struct load_totals t = sum_load(n, batch, load, terms[CACHE]);
        const double d_output = d_ms[load] * model->unit_ms,
                     slowdown = terms[CONTENTION] * t.cache_pressure;
        for (size_t m = as_load_batch_start(batch, load); m < batch->ends[load]; m++)
            n->d_costs[batch->members[m]] += d_output * (1 + slowdown);
        n->d_costs[t.largest_row] += d_output * terms[TAIL];
        d_log_terms[LAUNCH] += d_output * terms[LAUNCH];
        d_log_terms[CONTENTION] += d_output * t.sum * slowdown;
        d_log_terms[CACHE] -= d_output * t.sum * slowdown * (1 - t.cache_pressure);
        d_log_terms[TAIL] += d_output * terms[TAIL] * t.largest;
    }
    for (int t = 0; t < TERMS; t++)
        as_param_gradient(&model->params, n->terms)[t] += (float)(TERM_GAIN * d_log_terms[t]);
    for (size_t at = 0; at < batch->ndistinct * KINDS; at++) {
        const double tanh_output = n->acts.output[at];
        n->acts.output_gradient[at] =
            (float)(n->d_costs[at / KINDS] * n->kind_costs[at] * (1 - tanh_output * tanh_output));
    }
    as_mlp_backward(&n->mlp, &model->params, &n->acts);
}

/* Sets unit_ms to the geometric mean of measured / predicted, so that the base rates suit a device
 * of any speed. */
static bool calibrate(struct as_cost_model *model, const struct as_load_batch *batch,
                      const double *ms, struct as_error *err)
{
    struct as_mem_arena arena = {0};
    double *predicted, mean_log = 0;
    as_normalizer_fit_moments(&model->normalizer, batch, SHAPE);
    as_normalizer_fit_bounds(&model->normalizer, batch);
    model->unit_ms = 1;
    bool ok = AS_ARENA_NEW(&arena, predicted, batch->nloads, err) &&
              forward(model, batch, predicted, err);
    for (size_t load = 0; ok && load < batch->nloads; load++)
        mean_log += log(ms[load] / predicted[load]) / (double)batch->nloads;
    model->unit_ms = exp(mean_log);
    as_mem_arena_clear(&arena);
    return ok;
}

const struct as_cost_architecture as_rates_architecture = {
    .width = WIDTH,
    .inputs = SHAPE,
    .network_bytes = sizeof(struct rates_network),
    .featurize = featurize,
    .declare = declare,
    .release = release,
    .calibrate = calibrate,
    .forward = forward,
    .backward = backward,
};
