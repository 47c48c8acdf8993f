/* Draws one metric of several training runs as SVG. */
#include "report/train/metric_chart.h"

#include "report/render/numbers.h"
#include "report/render/svg.h"
#include "report/train/stats.h"

#include <math.h>

enum { MAX_POINTS = 200, MAX_DOTS = 25 };

struct metric_chart {
    enum as_run_metric metric;
    struct as_canvas canvas;
};

/* A run's curve, downsampled. Each point is the mean over a bucket of log entries, and lies at the
 * last of them that has the metric. A NaN is a gap, where the loss was never finite. */
struct metric_line {
    double iterations[MAX_POINTS], values[MAX_POINTS];
    size_t count;
};

static bool reports(const struct as_run_entry *entry, enum as_run_metric metric)
{
    return !isnan(entry->metrics[metric]) || (metric == AS_METRIC_LOSS && entry->has_diverged);
}

static void downsample(const struct as_run *run, enum as_run_metric metric,
                       struct metric_line *line)
{
    const size_t buckets = AS_MIN(run->count, MAX_POINTS);
    line->count = 0;
    for (size_t i = 0; i < buckets; i++) {
        const size_t begin = run->count * i / buckets;
        size_t end = run->count * (i + 1) / buckets;
        while (end > begin && !reports(&run->entries[end - 1], metric))
            end--;
        if (end > begin) {
            line->iterations[line->count] = (double)run->entries[end - 1].iteration;
            line->values[line->count++] = as_run_mean(run, metric, begin, end);
        }
    }
}

/* The HR@10 of recommending by popularity alone, drawn as a reference line; otherwise NaN. */
static double reference_of(const struct as_run *run, enum as_run_metric metric)
{
    return metric == AS_METRIC_HR10 && run->count > 0 ? run->setup.popularity_hr10 : NAN;
}

/* Returns false if no run has the metric. A loss that spans more than two decades gets a
 * logarithmic axis, since it would flatten the other curves. */
static bool choose_axes(const struct as_run_list *runs, struct metric_chart *chart)
{
    double low = NAN, high = NAN, last = 1, min_reference = NAN, max_reference = NAN;
    struct metric_line line;
    for (const struct as_run *run = runs->items; run < runs->items + as_runs_drawn(runs); run++) {
        downsample(run, chart->metric, &line);
        for (size_t i = 0; i < line.count; i++) {
            low = fmin(low, line.values[i]);
            high = fmax(high, line.values[i]);
        }
        min_reference = fmin(min_reference, reference_of(run, chart->metric));
        max_reference = fmax(max_reference, reference_of(run, chart->metric));
        if (run->count > 0)
            last = fmax(last, (double)run->entries[run->count - 1].iteration);
    }
    if (isnan(low))
        return false;
    const bool is_loss = chart->metric == AS_METRIC_LOSS || chart->metric == AS_METRIC_VALID_LOSS;
    const bool is_log = is_loss && low > 1e-100 && high > 100 * low;
    chart->canvas.x_axis = as_axis_for_range(0, last, 1);
    chart->canvas.x_axis.high = last;
    chart->canvas.y_axis =
        is_log ? as_axis_for_range(log10(low), log10(high), 1)
               : as_axis_for_range(chart->metric == AS_METRIC_LR ? 0 : fmin(low, min_reference),
                                   fmax(high, max_reference), 0);
    chart->canvas.y_axis.is_log = is_log;
    return true;
}

static void add_reference(const struct as_canvas *c, double value, struct as_strbuf *out)
{
    const double y = as_canvas_y(c, value);
    const struct as_svg_point at = {.x = c->left + c->width, .y = y < c->top + 14 ? y + 13 : y - 4};
    char label[64];
    snprintf(label, sizeof label, "popularity baseline, %s", as_format_precise(value).text);
    as_svg_horizontal_line(out, NULL, c, y);
    as_svg_text(out, NULL, at, AS_ANCHOR_END, label);
}

/* Runs on the same data share one reference line. */
static void add_references(const struct as_run_list *runs, const struct metric_chart *chart,
                           struct as_strbuf *out)
{
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const double value = reference_of(&runs->items[i], chart->metric);
        bool is_new = !isnan(value);
        for (size_t earlier = 0; is_new && earlier < i; earlier++)
            is_new = reference_of(&runs->items[earlier], chart->metric) != value;
        if (is_new)
            add_reference(&chart->canvas, value, out);
    }
}

static bool has_value(const struct metric_line *line, size_t i)
{
    return i < line->count && !isnan(line->values[i]);
}

struct as_numstr as_stroke_class(size_t colour, size_t dash)
{
    struct as_numstr class;
    snprintf(class.text, sizeof class.text, "c%d d%d", (int)colour, (int)dash);
    return class;
}

static void add_line(const struct as_run_list *runs, size_t number,
                     const struct metric_chart *chart, struct as_strbuf *out)
{
    struct as_svg_point points[MAX_POINTS];
    struct metric_line line;
    downsample(&runs->items[number], chart->metric, &line);
    if (line.count == 0)
        return;
    as_svg_open_group(out,
                      as_stroke_class(number % AS_CHART_COLOURS, number / AS_CHART_COLOURS).text,
                      runs->items[number].label, "");
    for (size_t i = 0, first = 0; i < line.count; i++) {
        points[i] = as_xy(as_canvas_x(&chart->canvas, line.iterations[i]),
                          as_canvas_y(&chart->canvas, line.values[i]));
        if (!has_value(&line, i))
            first = i + 1;
        else if (!has_value(&line, i + 1))
            as_svg_polyline(out, NULL, points + first, i + 1 - first);
    }
    for (size_t i = 0; i < line.count; i++) {
        const bool is_alone = !(i > 0 && has_value(&line, i - 1)) && !has_value(&line, i + 1);
        if (has_value(&line, i) && (line.count <= MAX_DOTS || is_alone))
            as_svg_circle(out, points[i], 2.4);
    }
    as_svg_close_group(out);
}

void as_render_metric_chart(const struct as_run_list *runs, enum as_run_metric metric,
                            struct as_strbuf *out)
{
    const char *name = metric == AS_METRIC_LOSS ? "training loss" : as_run_metrics[metric].name;
    struct metric_chart chart = {
        .metric = metric,
        .canvas = {.left = 52,
                   .top = 8,
                   .width = 400,
                   .height = 190,
                   .right = 28,
                   .bottom = 24,
                   .label_offset = 17},
    };
    if (!choose_axes(runs, &chart))
        return;
    as_strbuf_printf(out, "<figure><figcaption>%s%s</figcaption>", name,
                     chart.canvas.y_axis.is_log ? ", on a logarithmic scale" : "");
    as_svg_open(out, &chart.canvas, name, "iterations");
    as_svg_y_axis(out, &chart.canvas, AS_ANY_DECIMALS);
    as_svg_x_labels(out, &chart.canvas);
    add_references(runs, &chart, out);
    for (size_t i = 0; i < as_runs_drawn(runs); i++)
        add_line(runs, i, &chart, out);
    as_svg_close(out);
    as_strbuf_puts(out, "</figure>\n");
}
