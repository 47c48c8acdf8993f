/* as-report --explain: each record of a stream by itself. */
#include "report/report.h"

#include "core/stage.h"
#include "report/graph/graph.h"
#include "report/render/escape.h"
#include "report/sharding/explain.h"
#include "report/train/records.h"

struct explaining {
    struct as_stream_estimator costs;
    struct as_text words;
};

static bool explain(struct explaining *e, const struct as_stage *stage,
                    const struct as_record *record, struct as_error *err)
{
    if (as_record_is_graph(record->json)) {
        if (e->costs.cost_model)
            as_notice(stage->observer,
                      "--cost-model is for tables; a graph is explained by its own costs");
        return as_explain_graph(stage, record, &e->words, err);
    }
    if (as_is_run_record(record->json))
        return as_fail(err, AS_BAD_INPUT, "--explain is for plans, and this is as-run's record");
    return as_explain_plan(&e->costs, record, stage->observer, &e->words, err);
}

static bool answer(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                   struct as_error *err)
{
    struct explaining *e = context;
    struct as_error why;
    const size_t before = e->words.length;
    (void)out;
    as_text_puts(&e->words, before ? "\n" : "");
    if (!explain(e, stage, record, &why)) {
        as_text_cut(&e->words, before);
        as_stage_fail(stage, record, &why, NULL);
    }
    return as_text_ok(&e->words, err);
}

bool as_explain(const struct as_report_options *options, const struct as_observer *observer,
                struct as_text *out, int64_t *failures, struct as_error *err)
{
    struct as_stage stage = {"report", .observer = observer};
    struct explaining e = {.costs.cost_model = options->cost_model};
    bool ok =
        (!options->cost_model || as_stream_estimator_open(&e.costs, err)) &&
        as_stage_run(&stage, options->input, answer, &e, NULL, err) &&
        (stage.records > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no records", stage.input.name));
    as_put_sanitized(out, as_text_string(&e.words), "\n");
    *failures = stage.failures;
    as_text_free(&e.words);
    as_stream_estimator_close(&e.costs);
    return ok;
}
