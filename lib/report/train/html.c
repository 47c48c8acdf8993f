/* Training runs on the HTML page: the charts that all runs share, and then each run's own
 * tables. */
#include "report/train/train.h"

#include "report/compress/compress.h"
#include "report/render/escape.h"
#include "report/render/numbers.h"
#include "report/render/svg.h"
#include "report/train/metric_chart.h"

#include <math.h>
#include <string.h>

enum { REST_COLOUR = AS_CHART_COLOURS }; /* grey, for the time outside all phases */

static const char *data_suffix(const struct as_run *run)
{
    return strcmp(run->setup.source, "synthetic") == 0 ? " (synthetic data)" : "";
}

static void add_metric_charts(const struct as_run_list *runs, struct as_strbuf *out)
{
    static const enum as_run_metric metrics[] = {
        AS_METRIC_LOSS, AS_METRIC_VALID_LOSS, AS_METRIC_HR10,     AS_METRIC_NDCG10,
        AS_METRIC_AUC,  AS_METRIC_TOP1,       AS_METRIC_ACCURACY, AS_METRIC_LR};
    size_t legend_items = 0;
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const struct as_run *run = &runs->items[i];
        if (run->count == 0)
            continue;
        as_strbuf_puts(out,
                       legend_items++ ? "" : "<h3>Curves, by iteration</h3>\n<div class=\"key\">");
        as_svg_legend_item(out, as_stroke_class(i % AS_CHART_COLOURS, i / AS_CHART_COLOURS).text, 3,
                           run->label, data_suffix(run));
    }
    if (legend_items == 0)
        return;
    as_strbuf_puts(out, "</div>\n<div class=\"charts\">\n");
    for (size_t i = 0; i < AS_COUNT(metrics); i++)
        as_render_metric_chart(runs, metrics[i], out);
    as_strbuf_puts(out, "</div>\n");
}

static double total_ms(const struct as_iteration_times *times)
{
    double ms = times->other_ms;
    for (size_t name_id = 0; name_id < AS_MAX_INTERNED_NAMES; name_id++)
        ms += fmax(times->phases_ms[name_id], 0);
    return ms;
}

static void add_phase_bar(const struct as_run_list *runs, const struct as_run *run,
                          const struct as_iteration_times *times, double scale,
                          struct as_strbuf *out)
{
    double x = 0;
    as_strbuf_puts(out, "<figure class=\"phases\"><figcaption><span>");
    as_html_escape(out, run->label);
    as_strbuf_printf(out, "%s</span><b>%s ms</b></figcaption>",
                     run->setup.shares_cores ? ", on shared cores" : "",
                     as_format_brief(times->ms).text);
    as_svg_open_stretched(out, 1000, 10, "Time by phase");
    for (size_t name_id = 0; name_id <= runs->store.phases.count; name_id++) {
        const bool is_rest = name_id == runs->store.phases.count;
        const double ms = is_rest ? times->other_ms : times->phases_ms[name_id];
        if (!(ms > 0))
            continue;
        const struct as_numstr class =
            as_stroke_class(is_rest ? REST_COLOUR : name_id % AS_CHART_COLOURS, 0);
        const char *name = is_rest ? "the rest" : runs->store.phases.names[name_id];
        as_svg_bar(out, (struct as_time_bar){.class = class.text,
                                             .name = name,
                                             .ms = ms,
                                             .corner = as_xy(1000 * x / scale, 0),
                                             .width = 1000 * ms / scale,
                                             .height = 10});
        x += ms;
    }
    as_svg_close(out);
    as_strbuf_puts(out, "</figure>\n");
}

/* Draws a bar of phases for each run with this kind of timing, all to one scale. */
static void add_phases(const struct as_run_list *runs, enum as_timing_kind timing,
                       struct as_strbuf *out)
{
    struct as_iteration_times times[AS_MAX_RUNS_DRAWN];
    bool is_used[AS_MAX_INTERNED_NAMES] = {0};
    bool has_rest = false;
    double scale = 0;
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const struct as_run *run = &runs->items[i];
        times[i] = as_run_iteration_times(run, 0, as_run_timing(run) == timing ? run->count : 0);
        if (times[i].has_phases)
            scale = fmax(scale, total_ms(&times[i]));
        has_rest |= times[i].has_phases && times[i].other_ms > 0;
        for (size_t name_id = 0; name_id < runs->store.phases.count; name_id++)
            is_used[name_id] |= times[i].phases_ms[name_id] > 0;
    }
    if (scale == 0)
        return;
    as_strbuf_printf(out, "<h3>Iteration time by phase, %s</h3>\n<div class=\"key\">",
                     timing == AS_MEASURED ? "as measured" : "simulated and not measured");
    for (size_t name_id = 0; name_id < runs->store.phases.count; name_id++)
        if (is_used[name_id])
            as_svg_legend_item(out, as_stroke_class(name_id % AS_CHART_COLOURS, 0).text, 10,
                               runs->store.phases.names[name_id], "");
    if (has_rest)
        as_svg_legend_item(out, as_stroke_class(REST_COLOUR, 0).text, 10, "the rest", "");
    as_strbuf_puts(out, "</div>\n");
    for (size_t i = 0; i < as_runs_drawn(runs); i++)
        if (times[i].has_phases)
            add_phase_bar(runs, &runs->items[i], &times[i], scale, out);
}

static void add_all_charts(const struct as_run_list *runs, struct as_strbuf *out)
{
    add_metric_charts(runs, out);
    add_phases(runs, AS_MEASURED, out);
    add_phases(runs, AS_SIMULATED, out);
    if (runs->count > AS_MAX_RUNS_DRAWN)
        as_strbuf_printf(out, "<p>Only the first %d runs are drawn.</p>\n", AS_MAX_RUNS_DRAWN);
}

void as_render_runs_html(const struct as_run_list *runs, struct as_strbuf *out)
{
    const struct as_document doc = {.out = out, .is_html = true};
    as_render_tradeoffs(runs, doc);
    if (runs->count > 1) {
        as_render_run_comparison(runs, doc);
        add_all_charts(runs, out);
    }
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        as_render_run_setup(run, doc);
        if (runs->count == 1)
            add_all_charts(runs, out);
        as_strbuf_puts(out, "<div class=\"tables\">\n");
        as_render_run_tables(runs, run, doc);
        as_strbuf_puts(out, "</div>\n");
        as_render_run_outcome(run, doc);
    }
}
