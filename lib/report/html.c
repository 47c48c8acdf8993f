/* The report as one self-contained HTML page, with no script and no external resources. */
#include "report/formats.h"

#include "core/embed.h"
#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/render/escape.h"
#include "report/sharding/sharding.h"
#include "report/train/train.h"

enum { MAX_FAILURES_LISTED = 50 };

AS_EMBED(as_page_css, "lib/report/css/page.css");
AS_EMBED(as_plans_css, "lib/report/css/plans.css");
AS_EMBED(as_steps_css, "lib/report/css/steps.css");
AS_EMBED(as_runs_css, "lib/report/css/runs.css");
AS_EMBED(as_scatter_css, "lib/report/css/scatter.css");
AS_EMBED(as_timeline_css, "lib/report/css/timeline.css");

/* Only the style sheets of the page's own figures, since some of them also restyle the tables. */
static void add_head(const struct as_results *results, struct as_strbuf *out)
{
    const struct as_plan_summary *summary = &results->summary;
    as_strbuf_puts(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                        "<title>autoshard report</title>\n<style>\n");
    as_strbuf_puts(out, as_page_css);
    if (summary->nsections > 0)
        as_strbuf_puts(out, as_plans_css);
    if (summary->has_distributed)
        as_strbuf_puts(out, as_steps_css);
    if (results->runs.count > 0)
        as_strbuf_puts(out, as_runs_css);
    if (as_any_compressed(&results->runs) || results->reductions.count > 0)
        as_strbuf_puts(out, as_scatter_css);
    if (results->placements.count > 0)
        as_strbuf_puts(out, as_timeline_css);
    as_strbuf_puts(out, "</style>\n");
}

static void add_failures(const struct as_plan_results *results, struct as_strbuf *out)
{
    size_t listed = 0;
    for (size_t i = 0; i < results->count; i++) {
        const struct as_plan_result *result = &results->items[i];
        struct as_strbuf text = {0};
        if (!result->failure || listed++ >= MAX_FAILURES_LISTED)
            continue;
        as_strbuf_puts(out, listed == 1 ? "<h2>Failures</h2>\n<ul>\n" : "");
        if (result->task >= 0)
            as_strbuf_printf(&text, "Task %" PRId64 ", ", result->task);
        as_strbuf_printf(&text, "%s: %s", result->label, result->failure);
        as_html_element(out, "li", &text);
    }
    if (listed > MAX_FAILURES_LISTED)
        as_strbuf_printf(out, "<li>and %zu more</li>\n", listed - MAX_FAILURES_LISTED);
    as_strbuf_puts(out, listed > 0 ? "</ul>\n" : "");
}

void as_render_html(const struct as_results *results, struct as_strbuf *out)
{
    const struct as_plan_summary *summary = &results->summary;
    const struct as_document doc = {.out = out, .is_html = true};
    struct as_strbuf text = {0};
    add_head(results, out);
    as_strbuf_puts(out, "<h1>autoshard report</h1>\n");
    as_results_notes(results, &text);
    as_html_element(out, "p", &text);
    for (size_t i = 0; i < results->curves.count; i++)
        as_render_curve(&results->curves.items[i], doc);
    as_render_runs_html(&results->runs, out);
    as_render_reductions(&results->reductions, doc);
    as_render_graphs(&results->placements, doc);
    for (size_t i = 0; i < summary->nsections; i++) {
        as_render_plan_section(&summary->sections[i], doc);
        as_render_phase_charts(&summary->sections[i], out);
        as_render_latency_charts(&summary->sections[i], out);
    }
    add_failures(&results->plans, out);
    as_strbuf_puts(out, "</html>\n");
}
