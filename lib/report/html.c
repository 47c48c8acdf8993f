/* The report as one HTML page, which needs no script and fetches nothing. */
#include "report/compression.h"
#include "report/graphs.h"
#include "report/render.h"

#include <math.h>

enum { MOST_TASKS_DRAWN = 100, MOST_FAILURES_LISTED = 50 };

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

static const char steps_style[] =
    "rect.comm{fill:#e0a030}rect.wait{fill:var(--rule)}\n"
    "span.compute,span.comm,span.wait{padding-left:.3rem;border-left:.9rem solid var(--bar)}\n"
    "span.comm{border-color:#e0a030}span.wait{border-color:var(--rule)}\n"
    ".task line{stroke:var(--ink);stroke-dasharray:4 3;vector-effect:non-scaling-stroke}\n"
    ".task svg{overflow:visible}\n";

static void add_tables(const struct as_section *section, struct as_text *out)
{
    struct as_grid grid = {0};
    const char *caption;
    for (int number = 0; as_section_grid(section, number, &caption, &grid); number++) {
        if (caption)
            as_text_printf(out, "<p>%s:</p>\n", caption);
        as_grid_html(&grid, out);
    }
}

static double height_of(double ms, double scale)
{
    return scale > 0 ? 100 * ms / scale : 0;
}

static void add_load(const struct as_result *result, int device, double scale, struct as_text *out)
{
    const double ms = result->latencies_ms[device], height = height_of(ms, scale);
    as_text_printf(out,
                   "<rect%s x=\"%d\" y=\"%.1f\" width=\"8\" height=\"%.1f\"><title>device %d: %s "
                   "ms</title></rect>",
                   ms == result->spread.max ? " class=\"slowest\"" : "", 10 * device + 1,
                   100 - height, height, device, as_figure(ms).text);
}

static void add_stack(const struct as_result *result, int rank, double scale, struct as_text *out)
{
    const struct {
        const char *class, *name;
        double ms;
    } parts[] = {
        {"compute", "compute", result->latencies_ms[rank]},
        {"comm", "communication", result->together.comm_ms[rank]},
        {"wait", "waiting", result->together.wait_ms[rank]},
    };
    double top = 100;
    for (size_t i = 0; i < AS_COUNT(parts); i++) {
        const double height = height_of(parts[i].ms, scale);
        top -= height;
        as_text_printf(out,
                       "<rect class=\"%s\" x=\"%d\" y=\"%.1f\" width=\"8\" height=\"%.1f\"><title>"
                       "rank %d: %s ms of %s</title></rect>",
                       parts[i].class, 10 * rank + 1, top, height, rank,
                       as_figure(parts[i].ms).text, parts[i].name);
    }
}

static void add_bars(const struct as_result *result, double scale, struct as_text *out)
{
    const int ndevices = result->setting.ndevices;
    const bool is_distributed = result->setting.fabric.is_distributed;
    const double predicted_ms = result->together.predicted_ms;
    as_text_printf(out,
                   "<figure><svg viewBox=\"0 0 %d 100\" preserveAspectRatio=\"none\" role=\"img\" "
                   "aria-label=\"%s\">",
                   10 * ndevices,
                   is_distributed ? "The step of each rank" : "Latency of each device");
    for (int d = 0; d < ndevices; d++)
        (is_distributed ? add_stack : add_load)(result, d, scale, out);
    if (predicted_ms > 0) {
        const double y = 100 - height_of(predicted_ms, scale);
        as_text_printf(
            out, "<line x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"><title>predicted: %s ms</title></line>",
            10 * ndevices, y, y, as_figure(predicted_ms).text);
    }
    as_text_puts(out, "</svg><figcaption><span>");
    as_add_escaped(out, result->label);
    as_text_printf(out, "</span><b>%s ms</b></figcaption></figure>\n", as_figure(result->ms).text);
}

/* Draws a task's results to one scale, or with no `out` only finds that scale. */
static double visit_task(const struct as_section *section, uint64_t content, double scale,
                         struct as_text *out)
{
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_result *result = row->results[i];
            if (result->content != content || !result->latencies_ms)
                continue;
            scale = fmax(scale, fmax(result->ms, result->together.predicted_ms));
            if (out)
                add_bars(result, scale, out);
        }
    }
    return scale;
}

/* The earliest measured result of a task that has not been drawn. */
static const struct as_result *next_task(const struct as_section *section, const uint64_t *drawn,
                                         size_t ndrawn)
{
    const struct as_result *next = NULL;
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_result *result = row->results[i];
            bool is_new = result->latencies_ms && (!next || result < next);
            for (size_t d = 0; is_new && d < ndrawn; d++)
                is_new = drawn[d] != result->content;
            next = is_new ? result : next;
        }
    }
    return next;
}

static void add_tasks(const struct as_section *section, struct as_text *out)
{
    uint64_t drawn[MOST_TASKS_DRAWN];
    const struct as_result *next;
    if (section->setting.fabric.is_distributed)
        as_text_printf(
            out,
            "<h3>Each rank&#39;s step</h3>\n<p>One bar for each rank, from rank 0 on the "
            "left, to one scale within a task: measured <span class=\"compute\">compute"
            "</span>, <span class=\"comm\">communication</span> and <span "
            "class=\"wait\">waiting</span>.%s</p>\n",
            section->has_forecast ? " A dashed line is the predicted step." : "");
    else if (section->measured > 0)
        as_text_puts(
            out, "<h3>Each device&#39;s latency</h3>\n<p>One bar for each device, from device 0 "
                 "on the left, to one scale within a task. The slowest sets the step time, "
                 "and is marked.</p>\n");
    for (size_t count = 0; (next = next_task(section, drawn, count)); count++) {
        if (count == MOST_TASKS_DRAWN) {
            as_text_printf(out, "<p>Only the first %d tasks are drawn.</p>\n", MOST_TASKS_DRAWN);
            break;
        }
        drawn[count] = next->content;
        as_text_printf(out, "<h4>Task %" PRId64 "</h4>\n<div class=\"task\">\n",
                       next->task >= 0 ? next->task : (int64_t)count);
        visit_task(section, next->content, visit_task(section, next->content, 0, NULL), out);
        as_text_puts(out, "</div>\n");
    }
}

static void add_failures(const struct as_results *results, struct as_text *out)
{
    size_t listed = 0;
    for (size_t i = 0; i < results->count; i++) {
        const struct as_result *result = &results->items[i];
        struct as_text words = {0};
        if (!result->failure || listed++ >= MOST_FAILURES_LISTED)
            continue;
        as_text_puts(out, listed == 1 ? "<h2>Failures</h2>\n<ul>\n" : "");
        if (result->task >= 0)
            as_text_printf(&words, "Task %" PRId64 ", ", result->task);
        as_text_printf(&words, "%s: %s", result->label, result->failure);
        as_add_element(out, "li", &words);
    }
    if (listed > MOST_FAILURES_LISTED)
        as_text_printf(out, "<li>and %zu more</li>\n", listed - MOST_FAILURES_LISTED);
    as_text_puts(out, listed > 0 ? "</ul>\n" : "");
}

static void add_curve(const struct as_curve *curve, struct as_text *out)
{
    struct as_text words = {0};
    as_curve_title(curve, &words);
    as_add_element(out, "h2", &words);
    if (curve->count > 0)
        as_plot_svg(curve, out);
    as_curve_notes(curve, &words);
    as_add_element(out, "p", &words);
}

void as_render_html(const struct as_summary *summary, struct as_text *out)
{
    struct as_text words = {0};
    as_text_printf(out, "%s%s%s%s%s</style>\n<h1>autoshard report</h1>\n", head,
                   summary->has_distributed ? steps_style : "",
                   summary->results->runs.count > 0 ? as_runs_style : "",
                   as_any_compressed(&summary->results->runs) ||
                           summary->results->reductions.count > 0
                       ? as_scatter_style
                       : "",
                   summary->results->placements.count > 0 ? as_timeline_style : "");
    as_summary_notes(summary, &words);
    as_add_element(out, "p", &words);
    for (size_t i = 0; i < summary->results->curves.count; i++)
        add_curve(&summary->results->curves.items[i], out);
    as_render_runs_html(&summary->results->runs, out);
    as_render_reductions(&summary->results->reductions, (struct as_sheet){out, .is_page = true});
    as_render_graphs(&summary->results->placements, (struct as_sheet){out, .is_page = true});
    for (const struct as_section *s = summary->sections; s < summary->sections + summary->nsections;
         s++) {
        as_section_title(s, &words);
        as_add_element(out, "h2", &words);
        as_section_source(s, &words);
        as_add_element(out, "p", &words);
        add_tables(s, out);
        as_section_notes(s, &words);
        as_add_element(out, "p", &words);
        add_tasks(s, out);
    }
    add_failures(summary->results, out);
    as_text_puts(out, "</html>\n");
}
