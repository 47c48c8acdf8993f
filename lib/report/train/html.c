/* Training runs on the page: charts that all runs share, and then each run's own tables. */
#include "report/train/metric_chart.h"
#include "report/compress/compress.h"
#include "report/formats.h"
#include "report/train/train.h"
#include "report/render/svg.h"

#include <math.h>
#include <string.h>

enum { REST_COLOUR = AS_CHART_COLOURS }; /* grey, for the time that no phase has */

const char as_runs_style[] =
    ".c0{color:#3572b8}.c1{color:#d9622b}.c2{color:#2f9467}.c3{color:#9a5cc0}.c4{color:#c79a12}"
    ".c5{color:#d4508b}.c6{color:#2aa5b8}.c7{color:#8c6d52}.c8{color:var(--rule)}\n"
    ".d1{stroke-dasharray:7 3}.d2{stroke-dasharray:2 3}\n"
    ".key{display:flex;flex-wrap:wrap;gap:.1rem 1.2rem;font-size:.85rem;margin:.6rem 0}\n"
    ".key svg{display:inline;width:1.6rem;height:.7rem;border:0;margin-right:.35rem}\n"
    ".key path{stroke:currentColor}\n"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(26rem,100%),1fr));"
    "gap:1rem 2rem}\n"
    ".charts figcaption{font-size:.9rem;font-weight:600}.charts .curve{margin:.2rem 0}\n"
    ".charts polyline{stroke:currentColor;stroke-width:1.6}.charts circle{fill:currentColor}\n"
    ".charts line{stroke:var(--soft);stroke-dasharray:4 4}\n"
    ".tables{display:flex;flex-wrap:wrap;gap:0 3rem;align-items:start}.tables .wide{flex:auto}\n"
    ".tables tbody th{font-weight:400}\n"
    ".phases{margin:.5rem 0}.phases svg{height:1.3rem;border:0}.phases rect{fill:currentColor}\n";

static const char *data_remark(const struct as_run *run)
{
    return strcmp(run->setup.source, "synthetic") == 0 ? " (synthetic data)" : "";
}

static void add_charts(const struct as_run_list *runs, struct as_text *out)
{
    static const enum as_run_metric scores[] = {
        AS_METRIC_LOSS, AS_METRIC_VALID_LOSS, AS_METRIC_HR10,     AS_METRIC_NDCG10,
        AS_METRIC_AUC,  AS_METRIC_TOP1,       AS_METRIC_ACCURACY, AS_METRIC_LR};
    size_t keys = 0;
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const struct as_run *run = &runs->items[i];
        if (run->count == 0)
            continue;
        as_text_puts(out, keys++ ? "" : "<h3>Curves, by iteration</h3>\n<div class=\"key\">");
        as_svg_legend_item(out, as_stroke_class(i % AS_CHART_COLOURS, i / AS_CHART_COLOURS).text, 3, run->label,
                   data_remark(run));
    }
    if (keys == 0)
        return;
    as_text_puts(out, "</div>\n<div class=\"charts\">\n");
    for (size_t i = 0; i < AS_COUNT(scores); i++)
        as_render_metric_chart(runs, scores[i], out);
    as_text_puts(out, "</div>\n");
}

static double length_of(const struct as_iteration_times *whole)
{
    double ms = whole->other_ms;
    for (size_t term = 0; term < AS_MAX_INTERNED_NAMES; term++)
        ms += fmax(whole->phases_ms[term], 0);
    return ms;
}

static void add_phase_bar(const struct as_run_list *runs, const struct as_run *run,
                          const struct as_iteration_times *whole, double scale, struct as_text *out)
{
    double x = 0;
    as_text_puts(out, "<figure class=\"phases\"><figcaption><span>");
    as_html_escape(out, run->label);
    as_text_printf(out, "%s</span><b>%s ms</b></figcaption>",
                   run->setup.shares_cores ? ", on shared cores" : "", as_format_brief(whole->ms).text);
    as_svg_open_stretched(out, 1000, 10, "Time by phase");
    for (size_t term = 0; term <= runs->store.phases.count; term++) {
        const bool is_rest = term == runs->store.phases.count;
        const double ms = is_rest ? whole->other_ms : whole->phases_ms[term];
        if (!(ms > 0))
            continue;
        const struct as_numeral class =
            as_stroke_class(is_rest ? REST_COLOUR : term % AS_CHART_COLOURS, 0);
        const char *name = is_rest ? "the rest" : runs->store.phases.names[term];
        as_svg_bar(out, (struct as_time_bar){class.text, name, ms, .corner = {1000 * x / scale},
                                             1000 * ms / scale, 10});
        x += ms;
    }
    as_svg_close(out);
    as_text_puts(out, "</figure>\n");
}

/* The runs with one kind of times, to one scale. */
static void add_phases(const struct as_run_list *runs, enum as_run_timing timing,
                       struct as_text *out)
{
    struct as_iteration_times wholes[AS_MAX_RUNS_DRAWN];
    bool is_used[AS_MAX_INTERNED_NAMES] = {0};
    bool has_rest = false;
    double scale = 0;
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const struct as_run *run = &runs->items[i];
        wholes[i] = as_run_iteration_times(run, 0, as_run_timing(run) == timing ? run->count : 0);
        if (wholes[i].has_phases)
            scale = fmax(scale, length_of(&wholes[i]));
        has_rest |= wholes[i].has_phases && wholes[i].other_ms > 0;
        for (size_t term = 0; term < runs->store.phases.count; term++)
            is_used[term] |= wholes[i].phases_ms[term] > 0;
    }
    if (scale == 0)
        return;
    as_text_printf(out, "<h3>An iteration&#39;s time by phase, %s</h3>\n<div class=\"key\">",
                   timing == AS_MEASURED ? "as measured" : "simulated and not measured");
    for (size_t term = 0; term < runs->store.phases.count; term++)
        if (is_used[term])
            as_svg_legend_item(out, as_stroke_class(term % AS_CHART_COLOURS, 0).text, 10,
                       runs->store.phases.names[term], "");
    if (has_rest)
        as_svg_legend_item(out, as_stroke_class(REST_COLOUR, 0).text, 10, "the rest", "");
    as_text_puts(out, "</div>\n");
    for (size_t i = 0; i < as_runs_drawn(runs); i++)
        if (wholes[i].has_phases)
            add_phase_bar(runs, &runs->items[i], &wholes[i], scale, out);
}

static void add_drawings(const struct as_run_list *runs, struct as_text *out)
{
    add_charts(runs, out);
    add_phases(runs, AS_MEASURED, out);
    add_phases(runs, AS_SIMULATED, out);
    if (runs->count > AS_MAX_RUNS_DRAWN)
        as_text_printf(out, "<p>Only the first %d runs are drawn.</p>\n", AS_MAX_RUNS_DRAWN);
}

void as_render_runs_html(const struct as_run_list *runs, struct as_text *out)
{
    const struct as_document sheet = {out, .is_page = true};
    as_render_tradeoffs(runs, sheet);
    if (runs->count > 1) {
        as_render_run_comparison(runs, sheet);
        add_drawings(runs, out);
    }
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        as_render_run_setup(run, sheet);
        if (runs->count == 1)
            add_drawings(runs, out);
        as_text_puts(out, "<div class=\"tables\">\n");
        as_render_run_tables(runs, run, sheet);
        as_text_puts(out, "</div>\n");
        as_render_run_outcome(run, sheet);
    }
}
