/* as-costmodel predict: adds a cost model's prediction to each planned record. */
#include "sharding/cost/costmodel.h"

#include "core/stage.h"
#include "sharding/cost/estimator.h"

static bool add_prediction(struct as_cost_estimator *estimator, const struct as_observer *observer,
                           struct as_record *record, struct as_error *err)
{
    struct as_task task;
    struct as_plan plan = {0};
    struct as_provenance machine = {0};
    struct as_prediction prediction = {0};
    struct as_strbuf text = {0};
    bool ok = as_task_read(&task, record->json, observer, err) &&
              as_plan_read(&plan, &task, record->json, err) &&
              as_plan_refresh(&plan, &task, record, err);
    if (ok && !as_provenance_read(&machine, as_json_get(record->json, "measured"), err))
        ok = as_fail_at(err, "measured");
    ok = ok && as_cost_estimator_set_task(estimator, &task, observer, err) &&
         as_estimate_plan(estimator, &plan, &plan.arena, &prediction, err);
    if (ok) {
        as_provenance_warn(&estimator->model.provenance, &machine, estimator->model.path, observer);
        as_cost_estimator_emit(estimator, &plan, &prediction, &text);
        as_record_set_members(record, "predicted", &text);
    }
    as_strbuf_free(&text);
    as_plan_free(&plan);
    as_task_free(&task);
    return ok;
}

struct cost_predictor {
    const struct as_declared_setup *declared;
    struct as_cost_estimator estimator;
};

static bool predict_record(struct as_stage *stage, struct as_record *record, void *context,
                           FILE *out, struct as_error *err)
{
    struct cost_predictor *p = context;
    struct as_error why;
    as_declared_setup_apply(p->declared, record->json);
    if (!add_prediction(&p->estimator, stage->observer, record, &why))
        as_stage_fail(stage, record, &why, NULL);
    return as_record_write(record, out, err);
}

bool as_costmodel_predict(const struct as_costmodel_options *options, FILE *out,
                          const struct as_observer *observer, int64_t *failures,
                          struct as_error *err)
{
    static const char *const clears[] = {"predicted", NULL}, *const redoes[] = {"predict", NULL};
    struct as_stage stage = {
        .name = "predict", .clears = clears, .redoes = redoes, .observer = observer};
    struct cost_predictor p = {.declared = &options->declared};
    const struct as_cost_estimator_options costs = {.cost_model = options->cost_model};
    if (!options->cost_model)
        return as_fail(err, AS_USAGE, "--cost-model is required: a file from as-costmodel fit");
    bool ok = as_cost_estimator_open(&p.estimator, costs, err) &&
              as_stage_run(&stage, options->input, predict_record, &p, out, err);
    *failures = stage.failures;
    as_cost_estimator_close(&p.estimator);
    return ok;
}
