/* Reads a stream of records into one list for each kind, and prepares the comparisons. */
#include "report/results.h"

#include "core/stage.h"

static void reject(struct as_results *results, struct as_stage *stage, struct as_record *record,
                   const struct as_error *why)
{
    as_stage_fail(stage, record, why, NULL);
    results->unattributed++;
}

/* A bad record is reported and counted. Only a failure that ends the stream returns false. */
static bool add_record(struct as_results *results, struct as_stage *stage, struct as_record *record,
                       struct as_error *err)
{
    const cJSON *json = record->json;
    const bool has_error = as_json_get(json, "error") != NULL;
    struct as_error why;
    if (as_is_policy_progress(json)) {
        if (!as_curves_add(&results->curves, json, &why))
            reject(results, stage, record, &why);
        return true;
    }
    if (as_is_run_record(json) && !has_error) {
        if (!as_runs_add(&results->runs, json, &why))
            reject(results, stage, record, &why);
        return true;
    }
    if (as_is_reduction_record(json)) {
        as_stage_claim(stage, record); /* counts the record's own error, if it has one */
        if (as_reductions_add(&results->reductions, json, &why))
            return true;
        if (has_error)
            results->unattributed++;
        else
            reject(results, stage, record, &why);
        return true;
    }
    if (as_record_is_graph(json))
        return as_placements_add(&results->placements, stage, record, &results->unattributed, err);
    return as_plan_results_add(&results->plans, stage, record, &results->unattributed, err);
}

bool as_results_read(struct as_results *results, const char *path, bool with_charts,
                     const struct as_observer *observer, struct as_error *err)
{
    struct as_stage stage = {.name = "report", .observer = observer};
    struct as_record record;
    enum as_next next = AS_NEXT_FAILED;
    *results = (struct as_results){0};
    if (with_charts) {
        results->placements.timelines_left = AS_MAX_TIMELINES;
        results->plans.budget = (struct as_chart_budget){.phase_charts = AS_MAX_PHASE_CHARTS,
                                                         .device_charts = AS_MAX_DEVICE_CHARTS,
                                                         .device_rows = AS_MAX_DEVICE_ROWS};
    }
    bool ok = as_stage_open(&stage, path, err);
    while (ok && (next = as_stage_read(&stage, &record, err)) == AS_NEXT_ITEM) {
        ok = add_record(results, &stage, &record, err);
        as_record_free(&record);
    }
    as_reductions_sort(&results->reductions);
    results->records = stage.records;
    results->failures = stage.failures;
    as_stage_close(&stage);
    if (!ok || next != AS_NEXT_END || !as_runs_relabel(&results->runs, err))
        return false;
    return stage.records > 0 || as_fail(err, AS_BAD_INPUT, "%s holds no records", stage.input.name);
}

static bool has_baseline(const struct as_results *results)
{
    for (size_t i = 0; i < results->summary.nsections; i++)
        if (results->summary.sections[i].baseline)
            return true;
    for (size_t i = 0; i < results->placements.nfamilies; i++)
        if (results->placements.baselines[i])
            return true;
    return false;
}

/* The message lists the labels of the first section of plans and the first of placements. */
static bool fail_unknown_baseline(const struct as_results *results, const char *baseline,
                                  struct as_error *err)
{
    const struct as_plan_summary *summary = &results->summary;
    const struct as_placement_list *list = &results->placements;
    struct as_strbuf labels = {0};
    for (size_t i = 0; summary->nsections > 0 && i < summary->sections->nrows; i++)
        as_strbuf_printf(&labels, "%s%s", i ? ", " : "", summary->sections->rows[i].label);
    for (size_t i = 0; i < list->count && list->items[i].section == list->items->section; i++)
        as_strbuf_printf(&labels, "%s%s", labels.length ? ", " : "", list->items[i].label);
    as_error_set(err, AS_USAGE, "--baseline is \"%.60s\", but the records have only %s", baseline,
                 as_strbuf_cstr(&labels));
    as_strbuf_free(&labels);
    return false;
}

bool as_results_compare(struct as_results *results, const char *baseline, struct as_error *err)
{
    if (!as_placements_group(&results->placements, baseline, err) ||
        !as_plan_summary_build(&results->summary, &results->plans, baseline, err))
        return false;
    const bool has_labels = results->summary.nsections + results->placements.count > 0;
    if (baseline && has_labels && !has_baseline(results))
        return fail_unknown_baseline(results, baseline, err);
    return true;
}

void as_results_notes(const struct as_results *results, struct as_strbuf *out)
{
    const int64_t unattributed = results->unattributed;
    size_t limited = 0;
    for (size_t i = 0; i < results->summary.nsections; i++)
        limited += results->summary.sections[i].setting.memory_hash != 0;
    if (limited > 0 && limited < results->summary.nsections)
        as_strbuf_puts(out,
                       "To compare a plan that has no memory limit with the others, give it their "
                       "capacity_bytes and reserve_bytes.\n");
    if (unattributed > 0)
        as_strbuf_printf(out, "%" PRId64 " record%s %s.\n", unattributed, AS_PLURAL(unattributed),
                         results->runs.count + results->reductions.count > 0
                             ? "could not be used"
                             : "failed before reaching any algorithm");
}

void as_results_free(struct as_results *results)
{
    as_plan_summary_free(&results->summary);
    as_plan_results_free(&results->plans);
    as_curves_free(&results->curves);
    as_runs_free(&results->runs);
    as_reductions_free(&results->reductions);
    as_placements_free(&results->placements);
    *results = (struct as_results){0};
}
