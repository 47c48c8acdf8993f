/* Writes charts as inline SVG. Open the chart, draw its axes and then its shapes, and close it.
 * Shapes are placed in pixels from the top left; as_canvas_x and as_canvas_y convert data values to
 * pixels. The page's CSS decides how they look. A `class` or a `title` (the tooltip) may be NULL.
 * Titles, labels and names are plain text, and are escaped here. */
#ifndef AS_REPORT_RENDER_SVG_H
#define AS_REPORT_RENDER_SVG_H

#include "core/strbuf.h"
#include "report/render/axis.h"

/* The plot area and its margins, in pixels. */
struct as_canvas {
    int left, top, width, height, right, bottom;
    int label_offset; /* from the bottom of the plot area to the x labels' baseline */
    struct as_axis x_axis, y_axis;
};

struct as_svg_point {
    double x, y;
};

static inline struct as_svg_point as_xy(double x, double y)
{
    return (struct as_svg_point){.x = x, .y = y};
}

double as_canvas_x(const struct as_canvas *canvas, double value);
double as_canvas_y(const struct as_canvas *canvas, double value);

/* Opens a chart. Screen readers describe it as "`y_name` against `x_name`". */
void as_svg_open(struct as_strbuf *out, const struct as_canvas *canvas, const char *y_name,
                 const char *x_name);
/* Opens a chart without axes, which is stretched to the size that the CSS gives it. */
void as_svg_open_stretched(struct as_strbuf *out, int width, int height, const char *label);
void as_svg_close(struct as_strbuf *out);

/* Groups shapes that share a class and a tooltip. The tooltip is `title` followed by `suffix`. */
void as_svg_open_group(struct as_strbuf *out, const char *class, const char *title,
                       const char *suffix);
void as_svg_close_group(struct as_strbuf *out);

/* Draws a gridline and a label at each y tick. AS_ANY_DECIMALS gives each label the decimals that
 * it needs. */
enum { AS_ANY_DECIMALS = -1 };
void as_svg_y_axis(struct as_strbuf *out, const struct as_canvas *canvas, int decimals);
/* Labels the x ticks as integers, without gridlines. */
void as_svg_x_labels(struct as_strbuf *out, const struct as_canvas *canvas);
/* Draws a gridline at each x tick, with `unit` after its label. A logarithmic axis of up to four
 * decades also gets lines at 2 and 5 times each tick. */
void as_svg_x_gridlines(struct as_strbuf *out, const struct as_canvas *canvas, const char *unit);

/* Shapes. */
enum as_anchor { AS_ANCHOR_START, AS_ANCHOR_MIDDLE, AS_ANCHOR_END };
void as_svg_text(struct as_strbuf *out, const char *class, struct as_svg_point at,
                 enum as_anchor anchor, const char *text);
void as_svg_gridline(struct as_strbuf *out, struct as_svg_point from, int width);
void as_svg_line(struct as_strbuf *out, const char *class, struct as_svg_point from,
                 struct as_svg_point to, const char *title);
/* A line across the whole plot area. */
void as_svg_horizontal_line(struct as_strbuf *out, const char *class,
                            const struct as_canvas *canvas, double y);
void as_svg_polyline(struct as_strbuf *out, const char *class, const struct as_svg_point *points,
                     size_t count);
void as_svg_circle(struct as_strbuf *out, struct as_svg_point at, double radius);

void as_svg_rect(struct as_strbuf *out, const char *class, struct as_svg_point corner, double width,
                 double height, const char *title);

/* A rectangle that stands for a time. Its tooltip is "`name`: `ms` ms", followed by " of `what`"
 * unless that is NULL. */
struct as_time_bar {
    const char *class, *name;
    double ms;
    const char *what;
    struct as_svg_point corner;
    double width, height;
};
void as_svg_bar(struct as_strbuf *out, struct as_time_bar bar);

/* A legend item, written outside any chart: a sample stroke of this class, then the name and
 * suffix. */
void as_svg_legend_item(struct as_strbuf *out, const char *class, int thickness, const char *name,
                        const char *suffix);

#endif
