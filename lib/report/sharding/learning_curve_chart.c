/* A learning curve, drawn in characters or as SVG. Both average the updates in each column. */
#include "report/formats.h"

#include "report/render/svg.h"

#include <math.h>

/* The steps across, and the returns up. */
struct frame {
    double last_step, low, high;
};

static struct frame frame_of(const struct as_curve *curve)
{
    struct frame frame = {fmax(curve->points[curve->count - 1].step, 1), 0, 1};
    for (size_t i = 0; i < curve->count; i++) {
        const double value = curve->points[i].figures[AS_CURVE_RETURN];
        frame.low = fmin(frame.low, floor(value));
        frame.high = fmax(frame.high, ceil(value - 0.05)); /* noise can lift a return just past 1 */
    }
    return frame;
}

/* From 0 at the bottom to 1 at the top; NaN where the column has no update. */
static double height_of(const struct as_curve *curve, struct frame frame, int figure, int column,
                        int columns)
{
    const double mean = as_curve_mean(curve, figure, frame.last_step * column / columns,
                                      frame.last_step * (column + 1) / columns);
    const double height = (mean - frame.low) / (frame.high - frame.low);
    return isnan(mean) ? NAN : fmin(fmax(height, 0), 1);
}

static void draw_text(const struct as_curve *curve, struct as_text *out)
{
    enum { COLUMNS = 64, LINES = 10 };
    const struct frame frame = frame_of(curve);
    double heights[COLUMNS];
    for (int c = 0; c < COLUMNS; c++)
        heights[c] = round(LINES * height_of(curve, frame, AS_CURVE_RETURN, c, COLUMNS));
    as_text_putc(out, '\n');
    for (int line = LINES; line >= 0; line--) {
        as_text_printf(out, "%6.2f |", frame.low + (frame.high - frame.low) * line / LINES);
        for (int c = 0, drawn = 0; c < COLUMNS; c++) {
            if (heights[c] == line) {
                as_text_printf(out, "%*s", c + 1 - drawn, "*");
                drawn = c + 1;
            }
        }
        as_text_putc(out, '\n');
    }
    as_text_printf(out, "%8s%*.0f steps\n", "0", COLUMNS - 6, frame.last_step);
}

static void draw_svg(const struct as_curve *curve, struct as_text *out)
{
    enum { LEFT = 45, TOP = 10, WIDTH = 640, HEIGHT = 200, COLUMNS = 128, TICKS = 4 };
    const struct frame frame = frame_of(curve);
    struct as_canvas canvas = {LEFT, TOP, WIDTH, HEIGHT, .right = 35, .bottom = 25, .baseline = 18};
    canvas.across = (struct as_axis){0, frame.last_step, frame.last_step / TICKS};
    canvas.up = (struct as_axis){frame.low, frame.high, (frame.high - frame.low) / TICKS};
    as_svg_open(out, &canvas, "Return and balance", "steps");
    as_svg_y_axis(out, &canvas, 2);
    as_svg_x_labels(out, &canvas);
    for (int figure = AS_CURVE_BALANCE; figure >= AS_CURVE_RETURN; figure--) {
        const char *name = figure == AS_CURVE_RETURN ? "return" : "balance";
        const struct as_svg_point key = {LEFT + WIDTH - 120 + 55 * figure, TOP + HEIGHT - 10};
        struct as_svg_point spots[COLUMNS];
        size_t count = 0;
        for (int c = 0; c < COLUMNS; c++) {
            const double height = height_of(curve, frame, figure, c, COLUMNS);
            if (!isnan(height))
                spots[count++] = (struct as_svg_point){LEFT + WIDTH * (c + 1.0) / COLUMNS,
                                                  TOP + HEIGHT * (1 - height)};
        }
        as_svg_polyline(out, name, spots, count);
        as_svg_text(out, name, key, AS_ANCHOR_START, name);
    }
    as_svg_close(out);
    as_text_putc(out, '\n');
}

static void word_notes(const struct as_curve *curve, struct as_text *out)
{
    static const char *const names[] = {"return", "balance", "slowest ms"};
    if (curve->count == 0) {
        as_text_puts(out, "It has had no update.\n");
        return;
    }
    const struct as_curve_point *last = &curve->points[curve->count - 1];
    const double first = curve->points->step, tenth = (last->step - first) / 10;
    as_text_printf(out, "An episode's mean return over %.0f steps, which took %s s.\n", last->step,
                   as_format_brief(last->seconds).text);
    as_text_puts(out, "From the first tenth to the last");
    for (int f = 0; f < (int)AS_COUNT(names); f++)
        as_text_printf(out, "%s %s %s to %s", f ? "," : ":", names[f],
                       as_format_brief(as_curve_mean(curve, f, first - 1, first + tenth)).text,
                       as_format_brief(as_curve_mean(curve, f, last->step - tenth - 1, last->step)).text);
    as_text_puts(out, ".\n");
}

void as_render_curve(const struct as_curve *curve, struct as_document sheet)
{
    struct as_text words = {0};
    as_text_printf(&words, "Learning curve of %s, on %s rewards%s", curve->name, curve->reward,
                   curve->is_sample ? " for the built-in synthetic sample" : "");
    as_document_title(sheet, &words);
    if (curve->count > 0)
        (sheet.is_page ? draw_svg : draw_text)(curve, sheet.out);
    word_notes(curve, &words);
    as_document_notes(sheet, &words);
}
