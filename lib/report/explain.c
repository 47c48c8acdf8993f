/* as-report --explain: explains each plan or placed graph of a stream by itself. */
#include "report/report.h"

#include "core/stage.h"
#include "core/unused_options.h"
#include "report/graph/graph.h"
#include "report/render/escape.h"
#include "report/sharding/sharding.h"
#include "report/train/records.h"

struct explain_context {
    struct as_stream_estimator costs;
    struct as_strbuf text;
};

static bool explain_record(struct explain_context *e, const struct as_stage *stage,
                           const struct as_record *record, struct as_error *err)
{
    if (as_record_is_graph(record->json)) {
        as_warn_unused(stage->observer, AS_NAMES("cost-model"),
                       "on a graph, which has its own costs");
        return as_explain_graph(stage, record, &e->text, err);
    }
    if (as_is_run_record(record->json))
        return as_fail(err, AS_BAD_INPUT,
                       "--explain is for plans and placed graphs, but this is a record of as-run; "
                       "report it without --explain");
    return as_explain_plan(&e->costs, record, stage->observer, &e->text, err);
}

static bool explain_or_fail(struct as_stage *stage, struct as_record *record, void *context,
                            FILE *out, struct as_error *err)
{
    struct explain_context *e = context;
    struct as_error why;
    const size_t before = e->text.length;
    (void)out;
    as_strbuf_puts(&e->text, before ? "\n" : "");
    if (!explain_record(e, stage, record, &why)) {
        as_strbuf_truncate(&e->text, before);
        as_stage_fail(stage, record, &why, NULL);
    }
    return as_strbuf_ok(&e->text, err);
}

bool as_explain(const struct as_report_options *options, const struct as_observer *observer,
                struct as_strbuf *out, int64_t *failures, struct as_error *err)
{
    struct as_stage stage = {.name = "report", .observer = observer};
    struct explain_context e = {.costs.cost_model = options->cost_model};
    /* Opening the estimator now reveals a bad cost model before any record is read. */
    bool ok = !options->cost_model ||
              as_stream_estimator_select(&e.costs, AS_DEFAULT_HARDWARE, false, NULL, err);
    ok = ok && as_stage_run(&stage, options->input, explain_or_fail, &e, NULL, err);
    if (ok && stage.records == 0)
        ok = as_fail(err, AS_BAD_INPUT, "%s holds no records", stage.input.name);
    as_put_sanitized(out, as_strbuf_cstr(&e.text), "\n");
    *failures = stage.failures;
    as_strbuf_free(&e.text);
    as_stream_estimator_close(&e.costs);
    return ok;
}
