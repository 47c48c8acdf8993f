#include "report/train/metric_chart.h"

#include "report/render/numbers.h"
#include "report/train/stats.h"
#include "report/render/svg.h"

#include <math.h>

enum { MOST_POINTS = 200, MOST_DOTS = 25 };

struct chart {
    enum as_run_metric score;
    struct as_canvas canvas;
};

/* A line's points. Each is the mean over a stretch of the run's moments, at the last of them that
 * has the score. A NaN is a gap: there the loss was never finite. */
struct line {
    double iterations[MOST_POINTS], values[MOST_POINTS];
    size_t count;
};

static void trace(const struct as_run *run, enum as_run_metric score, struct line *line)
{
    const size_t stretches = AS_MIN(run->count, MOST_POINTS);
    line->count = 0;
    for (size_t i = 0; i < stretches; i++) {
        const size_t begin = run->count * i / stretches;
        size_t end = run->count * (i + 1) / stretches;
        while (end > begin && isnan(run->moments[end - 1].scores[score]) &&
               !(score == AS_METRIC_LOSS && run->moments[end - 1].has_diverged))
            end--;
        if (end > begin) {
            line->iterations[line->count] = (double)run->moments[end - 1].iteration;
            line->values[line->count++] = as_run_mean(run, score, begin, end);
        }
    }
}

static double reference_of(const struct as_run *run, enum as_run_metric score)
{
    return score == AS_METRIC_HR10 && run->count > 0 ? run->setup.popularity_hr10 : NAN;
}

/* False if no run has the score. A loss that spans decades would flatten the others, and so gets a
 * logarithmic axis. */
static bool frame(const struct as_run_list *runs, struct chart *chart)
{
    double low = NAN, high = NAN, last = 1, least_reference = NAN, most_reference = NAN;
    struct line line;
    for (const struct as_run *run = runs->items; run < runs->items + as_runs_drawn(runs); run++) {
        trace(run, chart->score, &line);
        for (size_t i = 0; i < line.count; i++) {
            low = fmin(low, line.values[i]);
            high = fmax(high, line.values[i]);
        }
        least_reference = fmin(least_reference, reference_of(run, chart->score));
        most_reference = fmax(most_reference, reference_of(run, chart->score));
        if (run->count > 0)
            last = fmax(last, (double)run->moments[run->count - 1].iteration);
    }
    if (isnan(low))
        return false;
    const bool is_loss = chart->score == AS_METRIC_LOSS || chart->score == AS_METRIC_VALID_LOSS;
    const bool is_log = is_loss && low > 1e-100 && high > 100 * low;
    chart->canvas.across = as_axis_for_range(0, last, 1);
    chart->canvas.across.high = last;
    chart->canvas.up =
        is_log ? as_axis_for_range(log10(low), log10(high), 1)
               : as_axis_for_range(chart->score == AS_METRIC_LR ? 0 : fmin(low, least_reference),
                              fmax(high, most_reference), 0);
    chart->canvas.up.is_log = is_log;
    return true;
}

static void add_reference(const struct as_canvas *c, double value, struct as_text *out)
{
    const double y = as_canvas_y(c, value);
    const struct as_svg_point at = {c->left + c->width, y < c->top + 14 ? y + 13 : y - 4};
    char label[64];
    snprintf(label, sizeof label, "popularity alone, %s", as_format_precise(value).text);
    as_svg_horizontal_line(out, NULL, c, y);
    as_svg_text(out, NULL, at, AS_ANCHOR_END, label);
}

/* Runs on the same data share one. */
static void add_references(const struct as_run_list *runs, const struct chart *chart,
                           struct as_text *out)
{
    for (size_t i = 0; i < as_runs_drawn(runs); i++) {
        const double value = reference_of(&runs->items[i], chart->score);
        bool is_new = !isnan(value);
        for (size_t earlier = 0; is_new && earlier < i; earlier++)
            is_new = reference_of(&runs->items[earlier], chart->score) != value;
        if (is_new)
            add_reference(&chart->canvas, value, out);
    }
}

static bool has_value(const struct line *line, size_t i)
{
    return i < line->count && !isnan(line->values[i]);
}

struct as_numeral as_stroke_class(size_t colour, size_t dash)
{
    struct as_numeral class;
    snprintf(class.text, sizeof class.text, "c%d d%d", (int)colour, (int)dash);
    return class;
}

static void add_line(const struct as_run_list *runs, size_t number, const struct chart *chart,
                     struct as_text *out)
{
    struct as_svg_point spots[MOST_POINTS];
    struct line line;
    trace(&runs->items[number], chart->score, &line);
    if (line.count == 0)
        return;
    as_svg_open_group(out, as_stroke_class(number % AS_CHART_COLOURS, number / AS_CHART_COLOURS).text,
                      runs->items[number].label, "");
    for (size_t i = 0, first = 0; i < line.count; i++) {
        spots[i] = (struct as_svg_point){as_canvas_x(&chart->canvas, line.iterations[i]),
                                    as_canvas_y(&chart->canvas, line.values[i])};
        if (!has_value(&line, i))
            first = i + 1;
        else if (!has_value(&line, i + 1))
            as_svg_polyline(out, NULL, spots + first, i + 1 - first);
    }
    for (size_t i = 0; i < line.count; i++) {
        const bool is_alone = !(i > 0 && has_value(&line, i - 1)) && !has_value(&line, i + 1);
        if (has_value(&line, i) && (line.count <= MOST_DOTS || is_alone))
            as_svg_circle(out, spots[i], 2.4);
    }
    as_svg_close_group(out);
}

void as_render_metric_chart(const struct as_run_list *runs, enum as_run_metric score, struct as_text *out)
{
    const char *name = score == AS_METRIC_LOSS ? "training loss" : as_run_metrics[score].name;
    struct chart chart = {score,
                          {.left = 52,
                           .top = 8,
                           .width = 400,
                           .height = 190,
                           .right = 28,
                           .bottom = 24,
                           .baseline = 17}};
    if (!frame(runs, &chart))
        return;
    as_text_printf(out, "<figure><figcaption>%s%s</figcaption>", name,
                   chart.canvas.up.is_log ? ", on a logarithmic scale" : "");
    as_svg_open(out, &chart.canvas, name, "iterations");
    as_svg_y_axis(out, &chart.canvas, AS_ANY_DECIMALS);
    as_svg_x_labels(out, &chart.canvas);
    add_references(runs, &chart, out);
    for (size_t i = 0; i < as_runs_drawn(runs); i++)
        add_line(runs, i, &chart, out);
    as_svg_close(out);
    as_text_puts(out, "</figure>\n");
}
