/* The report as one self-contained HTML page, with no script and no external resources. */
#include "report/formats.h"

#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/render/escape.h"
#include "report/sharding/sharding.h"
#include "report/train/train.h"

enum { MAX_FAILURES_LISTED = 50 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<title>autoshard report</title>\n<style>\n"
    ":root{color-scheme:light dark;--ink:#1b2430;--soft:#5a6675;--rule:#d8dde4;--paper:#fff;"
    "--bar:#86aedb;--slowest:#c2491d}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ee;--soft:#9aa6b5;--rule:#39424e;"
    "--paper:#14181e;--bar:#4a76a8;--slowest:#f08a5d}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:68rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}\n"
    "h1{font-size:1.5rem}h2{font-size:1.15rem;margin:2rem 0 .2rem}h3{font-size:1rem;margin:1.8rem "
    "0 .2rem}\n"
    "h4{font-size:.9rem;margin:1.1rem 0 .3rem}p,li{color:var(--soft);margin:.2rem "
    "0;white-space:pre-line}\n"
    ".wide{overflow-x:auto;margin:.8rem 0}table{border-collapse:collapse;width:100%;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{text-align:right;padding:.35rem .7rem;border-bottom:1px solid "
    "var(--rule);white-space:nowrap}\n"
    "thead th{color:var(--soft);font-weight:500}th:first-child{text-align:left;padding-left:0}\n"
    ".task{display:grid;grid-template-columns:repeat(auto-fill,minmax(11.5rem,1fr));gap:.8rem "
    "1.6rem}\n"
    "figure{margin:0}figcaption{font-size:.8rem;display:flex;justify-content:space-between;gap:."
    "5rem}\n"
    "figcaption b{white-space:nowrap}svg{display:block;width:100%;height:5rem;"
    "border-bottom:1px solid var(--soft)}\n"
    "rect{fill:var(--bar)}rect.slowest{fill:var(--slowest)}\n"
    ".curve{height:auto;max-width:48rem;border:0;font-size:11px;fill:var(--soft);margin:.6rem 0}\n"
    ".curve path{stroke:var(--rule)}polyline{fill:none;stroke-width:2;stroke-linejoin:round}\n"
    "polyline.return{stroke:var(--slowest)}text.return{fill:var(--slowest)}\n"
    "polyline.balance{stroke:var(--bar)}text.balance{fill:var(--bar)}\n";

static void add_failures(const struct as_plan_results *results, struct as_text *out)
{
    size_t listed = 0;
    for (size_t i = 0; i < results->count; i++) {
        const struct as_plan_result *result = &results->items[i];
        struct as_text text = {0};
        if (!result->failure || listed++ >= MAX_FAILURES_LISTED)
            continue;
        as_text_puts(out, listed == 1 ? "<h2>Failures</h2>\n<ul>\n" : "");
        if (result->task >= 0)
            as_text_printf(&text, "Task %" PRId64 ", ", result->task);
        as_text_printf(&text, "%s: %s", result->label, result->failure);
        as_html_element(out, "li", &text);
    }
    if (listed > MAX_FAILURES_LISTED)
        as_text_printf(out, "<li>and %zu more</li>\n", listed - MAX_FAILURES_LISTED);
    as_text_puts(out, listed > 0 ? "</ul>\n" : "");
}

void as_render_html(const struct as_results *results, struct as_text *out)
{
    const struct as_plan_summary *summary = &results->summary;
    const struct as_document doc = {.out = out, .is_html = true};
    struct as_text text = {0};
    as_text_printf(
        out, "%s%s%s%s%s%s</style>\n<h1>autoshard report</h1>\n", head,
        summary->nsections > 0 ? as_plan_figures_style : "",
        summary->has_distributed ? as_steps_style : "",
        results->runs.count > 0 ? as_runs_style : "",
        as_any_compressed(&results->runs) || results->reductions.count > 0 ? as_scatter_style : "",
        results->placements.count > 0 ? as_timeline_style : "");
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
    as_text_puts(out, "</html>\n");
}
