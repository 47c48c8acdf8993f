/* as-costmodel eval: scores a cost model on measured loads, against linear baselines. */
#include "sharding/cost/costmodel.h"

#include "core/json_writer.h"
#include "sharding/cost/score.h"

#include <math.h>
#include <stdlib.h>

static const char *const proxy_names[AS_COST_PROXIES] = {"dim", "size", "lookup"};

/* Scores the linear baseline for one cost proxy. It is fitted to the same loads that it is scored
 * on, which favours it. */
static bool score_line(const struct as_measured_loads *loads, int proxy, struct as_score *score,
                       struct as_strbuf *out, struct as_error *err)
{
    const size_t count = loads->count;
    double *x;
    if (!AS_NEW(x, 2 * count, err))
        return false;
    double *ms = x + count;
    for (size_t i = 0; i < count; i++) {
        x[i] = loads->items[i].proxies[proxy];
        ms[i] = loads->items[i].ms;
    }
    const struct as_line line = as_line_fit(x, ms, count);
    for (size_t i = 0; i < count; i++)
        x[i] = line.intercept + line.slope * x[i];
    bool ok = as_score(x, ms, count, score, err);
    free(x);
    if (ok) {
        as_json_begin(out, proxy_names[proxy], '{');
        as_score_emit(score, out);
        as_json_put_real(out, "intercept_ms", line.intercept);
        as_json_put_real(out, "slope", line.slope);
        as_json_end(out, '}');
    }
    return ok;
}

static bool compare_with_baselines(struct as_cost_model *model,
                                   const struct as_measured_loads *loads,
                                   const struct as_observer *observer, struct as_strbuf *out,
                                   struct as_error *err)
{
    struct as_score score, lines[AS_COST_PROXIES];
    int best = 0;
    if (!as_score_model(model, &loads->rows, loads->items, loads->count, &score, err))
        return false;
    as_json_put_int(out, "format", AS_RECORD_FORMAT);
    as_json_put_string(out, "kind", "cost_eval");
    as_json_put_string(out, "cost_model", model->path);
    as_score_emit(&score, out);
    as_json_begin(out, "lines", '{');
    for (int proxy = 0; proxy < AS_COST_PROXIES; proxy++) {
        if (!score_line(loads, proxy, &lines[proxy], out, err))
            return false;
        best = lines[proxy].mean_error < lines[best].mean_error ? proxy : best;
    }
    as_json_end(out, '}');
    as_json_put_string(out, "best_line", proxy_names[best]);
    as_warn(observer,
            "on %zu measured load%s the model's mean error is %.1f%%, and that of the best "
            "linear baseline (on %s) is %.1f%%",
            score.loads, AS_PLURAL(score.loads), 100 * score.mean_error,
            best == AS_PROXY_LOOKUP ? "dim x pooling factor" : proxy_names[best],
            100 * lines[best].mean_error);
    if (score.error_within_groups < score.mean_error / 2)
        as_warn(observer,
                "the error within measurement groups is only %.1f%%, so the machine may not be "
                "running at the speed that the model was fitted at",
                100 * score.error_within_groups);
    return true;
}

bool as_costmodel_eval(const struct as_costmodel_options *options, FILE *out,
                       const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    struct as_dense dense = {0};
    struct as_cost_model model = {0};
    struct as_measured_loads loads = {0};
    struct as_record record = {0};
    if (!options->cost_model)
        return as_fail(err, AS_USAGE, "--cost-model is required: a file from as-costmodel fit");
    bool ok =
        as_dense_open_cpu(&dense, err) &&
        as_cost_model_load(&model, &dense, options->cost_model, err) &&
        as_measured_loads_read(&loads, &model, options->input, &options->declared, observer, err);
    ok = ok && compare_with_baselines(&model, &loads, observer, &record.text, err) &&
         as_record_write(&record, out, err);
    *failures = loads.failures;
    as_record_free(&record);
    as_measured_loads_free(&loads);
    as_cost_model_free(&model);
    as_dense_close(&dense);
    return ok;
}
