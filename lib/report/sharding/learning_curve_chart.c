/* Draws a learning curve in characters or as SVG. Each column is the mean of the updates in it. */
#include "report/sharding/sharding.h"

#include "report/render/numbers.h"
#include "report/render/svg.h"

#include <math.h>

/* Steps run from 0 to `last_step` on the x axis, and returns from `low` to `high` on the y axis. */
struct curve_range {
    double last_step, low, high;
};

static struct curve_range range_of(const struct as_curve *curve)
{
    struct curve_range range = {
        .last_step = fmax(curve->points[curve->count - 1].step, 1), .low = 0, .high = 1};
    for (size_t i = 0; i < curve->count; i++) {
        const double value = curve->points[i].metrics[AS_CURVE_RETURN];
        range.low = fmin(range.low, floor(value));
        range.high = fmax(range.high, ceil(value - 0.05)); /* noise can lift a return just past 1 */
    }
    return range;
}

/* A column's height, from 0 at the bottom to 1 at the top, or NaN if it has no update. */
static double height_of(const struct as_curve *curve, struct curve_range range, int metric,
                        int column, int columns)
{
    const double mean = as_curve_mean(curve, metric, range.last_step * column / columns,
                                      range.last_step * (column + 1) / columns);
    const double height = (mean - range.low) / (range.high - range.low);
    return isnan(mean) ? NAN : fmin(fmax(height, 0), 1);
}

static void draw_text(const struct as_curve *curve, struct as_strbuf *out)
{
    enum { COLUMNS = 64, LINES = 10 };
    const struct curve_range range = range_of(curve);
    double heights[COLUMNS];
    for (int c = 0; c < COLUMNS; c++)
        heights[c] = round(LINES * height_of(curve, range, AS_CURVE_RETURN, c, COLUMNS));
    as_strbuf_putc(out, '\n');
    for (int line = LINES; line >= 0; line--) {
        as_strbuf_printf(out, "%6.2f |", range.low + (range.high - range.low) * line / LINES);
        for (int c = 0, drawn = 0; c < COLUMNS; c++) {
            if (heights[c] == line) {
                as_strbuf_printf(out, "%*s", c + 1 - drawn, "*");
                drawn = c + 1;
            }
        }
        as_strbuf_putc(out, '\n');
    }
    as_strbuf_printf(out, "%8s%*.0f steps\n", "0", COLUMNS - 6, range.last_step);
}

static void draw_svg(const struct as_curve *curve, struct as_strbuf *out)
{
    enum { LEFT = 45, TOP = 10, WIDTH = 640, HEIGHT = 200, COLUMNS = 128, TICKS = 4 };
    const struct curve_range range = range_of(curve);
    struct as_canvas canvas = {.left = LEFT,
                               .top = TOP,
                               .width = WIDTH,
                               .height = HEIGHT,
                               .right = 35,
                               .bottom = 25,
                               .label_offset = 18};
    canvas.x_axis =
        (struct as_axis){.low = 0, .high = range.last_step, .tick = range.last_step / TICKS};
    canvas.y_axis = (struct as_axis){
        .low = range.low, .high = range.high, .tick = (range.high - range.low) / TICKS};
    as_svg_open(out, &canvas, "Return and balance", "steps");
    as_svg_y_axis(out, &canvas, 2);
    as_svg_x_labels(out, &canvas);
    for (int metric = AS_CURVE_BALANCE; metric >= AS_CURVE_RETURN; metric--) {
        const char *name = metric == AS_CURVE_RETURN ? "return" : "balance";
        const struct as_svg_point legend = {.x = LEFT + WIDTH - 120 + 55 * metric,
                                            .y = TOP + HEIGHT - 10};
        struct as_svg_point points[COLUMNS];
        size_t count = 0;
        for (int c = 0; c < COLUMNS; c++) {
            const double height = height_of(curve, range, metric, c, COLUMNS);
            if (!isnan(height))
                points[count++] =
                    as_xy(LEFT + WIDTH * (c + 1.0) / COLUMNS, TOP + HEIGHT * (1 - height));
        }
        as_svg_polyline(out, name, points, count);
        as_svg_text(out, name, legend, AS_ANCHOR_START, name);
    }
    as_svg_close(out);
    as_strbuf_putc(out, '\n');
}

static void describe_curve(const struct as_curve *curve, struct as_strbuf *out)
{
    static const char *const names[] = {"return", "balance", "slowest ms"};
    if (curve->count == 0) {
        as_strbuf_puts(out, "The run has made no updates.\n");
        return;
    }
    const struct as_curve_point *last = &curve->points[curve->count - 1];
    const double first = curve->points->step, tenth = (last->step - first) / 10;
    as_strbuf_printf(out, "Mean episode return over %.0f steps, which took %s s.\n", last->step,
                     as_format_brief(last->seconds).text);
    as_strbuf_puts(out, "From the first 10% of the steps to the last 10%");
    for (int f = 0; f < (int)AS_COUNT(names); f++)
        as_strbuf_printf(
            out, "%s %s %s to %s", f ? "," : ":", names[f],
            as_format_brief(as_curve_mean(curve, f, first - 1, first + tenth)).text,
            as_format_brief(as_curve_mean(curve, f, last->step - tenth - 1, last->step)).text);
    as_strbuf_puts(out, ".\n");
}

void as_render_curve(const struct as_curve *curve, struct as_document doc)
{
    struct as_strbuf text = {0};
    as_strbuf_printf(&text, "Learning curve of %s, on %s rewards%s", curve->name, curve->reward,
                     curve->is_sample ? " for the built-in synthetic sample" : "");
    as_document_title(doc, &text);
    if (curve->count > 0)
        (doc.is_html ? draw_svg : draw_text)(curve, doc.out);
    describe_curve(curve, &text);
    as_document_notes(doc, &text);
}
