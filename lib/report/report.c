#include "report/report.h"

#include "core/outlet.h"
#include "report/graph/graph.h"
#include "report/formats.h"

#include <string.h>
#include <strings.h>

const char *const as_report_format_names[] = {"table", "csv", "html", "steptime_memories", NULL};

static bool ends_with(const char *path, const char *ending)
{
    const size_t length = strlen(path), wanted = strlen(ending);
    return length >= wanted && strcasecmp(path + length - wanted, ending) == 0;
}

static int choose_format(const struct as_report_options *options)
{
    const char *ending = options->path ? strrchr(options->path, '.') : NULL;
    if (options->format >= 0)
        return options->format;
    if (ending && ends_with(options->path, "steptime_memories.csv"))
        return AS_REPORT_STEPTIME_MEMORIES;
    if (ending && strcasecmp(ending, ".htm") == 0)
        return AS_REPORT_HTML;
    for (int format = 0; ending && as_report_format_names[format]; format++)
        if (strcasecmp(ending + 1, as_report_format_names[format]) == 0)
            return format;
    return AS_REPORT_TABLE;
}

/* What the one table of a CSV leaves out. */
static void notice_omissions(const struct as_plan_summary *summary, const struct as_observer *observer)
{
    const struct as_results *results = summary->results;
    const enum as_csv_table table = as_csv_table_for(summary);
    bool has_dry_run = false;
    for (size_t i = 0; i < results->runs.count; i++)
        has_dry_run |= results->runs.items[i].setup.is_dry;
    if (results->strays > 0)
        as_notice(observer, "%" PRId64 " failed records belong to no algorithm, and so to no row",
                  results->strays);
    if (table < AS_CSV_CURVES && results->curves.count > 0)
        as_notice(observer,
                  "a CSV holds one table; for the learning curve, give the progress alone");
    if (table < AS_CSV_RUNS && results->runs.count > 0)
        as_notice(observer, "a CSV holds one table; for as-run's records, give them alone");
    if (table < AS_CSV_REDUCTIONS && results->reductions.count > 0)
        as_notice(observer, "a CSV holds one table; for as-reduce's records, give them alone");
    if (table < AS_CSV_GRAPHS && results->placements.ngraphs > 0)
        as_notice(observer, "a CSV holds one table; for the graphs, give them alone");
    if (table == AS_CSV_RUNS && has_dry_run)
        as_notice(observer, "a CSV holds one table; for the memory, give the dry runs alone");
}

/* It has a row only for a step, or for the lack of memory for one. */
static bool render_wainscot(const struct as_results *results, const struct as_observer *observer,
                            struct as_text *out, struct as_error *err)
{
    const struct as_placement_list *list = &results->placements;
    int64_t unlisted = results->strays;
    if (list->count == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "steptime_memories is for placed graphs, and there is none; see as-place");
    for (size_t i = 0; i < list->count; i++)
        unlisted += list->items[i].failure && !list->items[i].found_no_fit;
    if (unlisted > 0)
        as_notice(observer, "there is no row for %" PRId64 " failed record%s", unlisted,
                  AS_PLURAL(unlisted));
    if (results->count + results->curves.count + results->runs.count + results->reductions.count >
        0)
        as_notice(observer, "steptime_memories leaves out the records that are not graphs");
    as_render_steptime_memories(list, out);
    return true;
}

static bool compare(const struct as_report_options *options, int format,
                    const struct as_observer *observer, struct as_text *out, int64_t *failures,
                    struct as_error *err)
{
    static void (*const render[])(const struct as_plan_summary *, struct as_text *) = {
        [AS_REPORT_TABLE] = as_render_table,
        [AS_REPORT_CSV] = as_render_csv,
        [AS_REPORT_HTML] = as_render_html,
    };
    struct as_results results = {0};
    struct as_plan_summary summary = {0};
    bool ok = as_results_read(&results, options->input, format == AS_REPORT_HTML, observer, err) &&
              as_placements_group(&results.placements, options->baseline, err) &&
              as_plan_summary_build(&summary, &results, options->baseline, err);
    if (ok && format == AS_REPORT_STEPTIME_MEMORIES)
        ok = render_wainscot(&results, observer, out, err);
    else if (ok)
        render[format](&summary, out);
    if (ok && format == AS_REPORT_CSV)
        notice_omissions(&summary, observer);
    *failures = results.failures;
    as_plan_summary_free(&summary);
    as_results_free(&results);
    return ok;
}

static bool save(struct as_outlet *outlet, const struct as_text *text, struct as_error *err)
{
    return as_text_write(text, outlet->stream, err) ? as_outlet_commit(outlet, err)
                                                    : as_fail_at(err, "%s", outlet->file.path);
}

bool as_report(const struct as_report_options *options, FILE *out,
               const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    const bool to_file = options->path && strcmp(options->path, "-") != 0;
    const int format = choose_format(options);
    struct as_text text = {0};
    struct as_outlet outlet = {0};
    if (to_file && as_path_same(options->path, options->input))
        return as_fail(err, AS_USAGE, "--out %s would overwrite the records", options->path);
    if (options->explain && (format != AS_REPORT_TABLE || options->baseline))
        return as_fail(err, AS_USAGE, "--explain writes plain text, and has no baseline");
    if (options->baseline && format == AS_REPORT_STEPTIME_MEMORIES)
        return as_fail(err, AS_USAGE, "steptime_memories has no speed-ups, and so no baseline");
    if (options->cost_model && !options->explain)
        return as_fail(err, AS_USAGE, "--cost-model applies only to --explain");

    /* The file is created first: a bad path should not wait for the end of a long pipeline. */
    bool ok = (!to_file || as_outlet_open(&outlet, options->path, AS_OUTLET_WHOLE, err)) &&
              (options->explain ? as_explain(options, observer, &text, failures, err)
                                : compare(options, format, observer, &text, failures, err)) &&
              (to_file ? save(&outlet, &text, err) : as_text_write(&text, out, err));
    as_outlet_close(&outlet);
    as_text_free(&text);
    return ok;
}
