/* as-costmodel eval */
#include "sharding/cost/costmodel.h"

#include "core/emit.h"
#include "sharding/cost/score.h"

#include <math.h>
#include <stdlib.h>

static const char *const rule_names[AS_COST_PROXIES] = {"dim", "size", "lookup"};

/* The line is fitted to the very loads that it is scored on, which flatters it. */
static bool score_line(const struct as_measured_loads *samples, int rule, struct as_score *score,
                       struct as_text *out, struct as_error *err)
{
    const size_t count = samples->count;
    double *x;
    if (!AS_NEW(x, 2 * count, err))
        return false;
    double *ms = x + count;
    for (size_t i = 0; i < count; i++) {
        x[i] = samples->items[i].weights[rule];
        ms[i] = samples->items[i].ms;
    }
    const struct as_line line = as_line_fit(x, ms, count);
    for (size_t i = 0; i < count; i++)
        x[i] = line.intercept + line.slope * x[i];
    bool ok = as_score(x, ms, count, score, err);
    free(x);
    if (ok) {
        as_emit_open(out, rule_names[rule], '{');
        as_score_emit(score, out);
        as_emit_real(out, "intercept_ms", line.intercept);
        as_emit_real(out, "slope", line.slope);
        as_emit_close(out, '}');
    }
    return ok;
}

static bool compare(struct as_cost_model *model, const struct as_measured_loads *samples,
                    const struct as_observer *observer, struct as_text *out, struct as_error *err)
{
    struct as_score own, lines[AS_COST_PROXIES];
    int best = 0;
    if (!as_score_model(model, &samples->rows, samples->items, samples->count, &own, err))
        return false;
    as_emit_int(out, "format", AS_RECORD_FORMAT);
    as_emit_string(out, "kind", "cost_eval");
    as_emit_string(out, "cost_model", model->path);
    as_score_emit(&own, out);
    as_emit_open(out, "lines", '{');
    for (int rule = 0; rule < AS_COST_PROXIES; rule++) {
        if (!score_line(samples, rule, &lines[rule], out, err))
            return false;
        best = lines[rule].mean_error < lines[best].mean_error ? rule : best;
    }
    as_emit_close(out, '}');
    as_emit_string(out, "best_line", rule_names[best]);
    as_notice(observer,
              "on %zu measured load%s the model is off by %.1f%% on average, and the best straight "
              "line (on %s) by %.1f%%",
              own.loads, AS_PLURAL(own.loads), 100 * own.mean_error,
              best == AS_PROXY_LOOKUP ? "dim x pooling factor" : rule_names[best],
              100 * lines[best].mean_error);
    if (own.error_within_groups < own.mean_error / 2)
        as_notice(observer,
                  "within each measuring group it is off by only %.1f%%, so the machine may "
                  "not be running at the speed that the model was fitted at",
                  100 * own.error_within_groups);
    return true;
}

bool as_costmodel_eval(const struct as_costmodel_options *options, FILE *out,
                       const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    struct as_dense dense = {0};
    struct as_cost_model model = {0};
    struct as_measured_loads samples = {0};
    struct as_record record = {0};
    if (!options->cost_model)
        return as_fail(err, AS_USAGE, "--cost-model is required: a file from as-costmodel fit");
    bool ok = as_dense_open_cpu(&dense, err) &&
              as_cost_model_load(&model, &dense, options->cost_model, err) &&
              as_measured_loads_read(&samples, &model, options->input, &options->claims, observer, err) &&
              compare(&model, &samples, observer, &record.text, err) &&
              as_record_write(&record, out, err);
    *failures = samples.failures;
    as_record_free(&record);
    as_measured_loads_free(&samples);
    as_cost_model_free(&model);
    as_dense_close(&dense);
    return ok;
}
