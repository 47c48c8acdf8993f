/* The chart writer: frames, axes, marks and keys, as SVG within the page.
 *
 * A chart opens a frame, draws its axes and then its marks, and closes it. Marks are placed in
 * pixels from the top left, which as_canvas_x and as_canvas_y find for values. How they look is up
 * to the page's style. A `class` or a `title` may be NULL. Titles, labels and names are plain text,
 * and are escaped here. */
#ifndef AS_REPORT_RENDER_SVG_H
#define AS_REPORT_RENDER_SVG_H

#include "core/text.h"
#include "report/render/axis.h"

/* In pixels: the area that the axes span, with its margins. */
struct as_canvas {
    int left, top, width, height, right, bottom;
    int baseline; /* of the labels under the area, from its lower edge */
    struct as_axis across, up;
};

struct as_svg_point {
    double x, y;
};

double as_canvas_x(const struct as_canvas *canvas, double value);
double as_canvas_y(const struct as_canvas *canvas, double value);

/* Frames. The label is for those who cannot see the chart: "`what` against `against`". */
void as_svg_open(struct as_text *out, const struct as_canvas *canvas, const char *what,
                 const char *against);
/* One without axes, which is stretched to the shape that the style gives it. */
void as_svg_open_stretched(struct as_text *out, int width, int height, const char *label);
void as_svg_close(struct as_text *out);

/* Marks that share a class and a tooltip. The tooltip is the title and then the remark. */
void as_svg_open_group(struct as_text *out, const char *class, const char *title,
                       const char *remark);
void as_svg_close_group(struct as_text *out);

/* Axes. The one up has a rule at each tick, and with AS_ANY_DECIMALS, as many as each needs. */
enum { AS_ANY_DECIMALS = -1 };
void as_svg_y_axis(struct as_text *out, const struct as_canvas *canvas, int decimals);
/* Whole numbers, with no rules. */
void as_svg_x_labels(struct as_text *out, const struct as_canvas *canvas);
/* With rules, and `unit` behind each number. Over a few decades, 2 and 5 are marked too. */
void as_svg_x_gridlines(struct as_text *out, const struct as_canvas *canvas, const char *unit);

/* Marks. */
enum as_anchor { AS_ANCHOR_START, AS_ANCHOR_MIDDLE, AS_ANCHOR_END };
void as_svg_text(struct as_text *out, const char *class, struct as_svg_point at, enum as_anchor anchor,
                 const char *text);
void as_svg_gridline(struct as_text *out, struct as_svg_point from, int width);
void as_svg_line(struct as_text *out, const char *class, struct as_svg_point from, struct as_svg_point to,
                 const char *title);
/* A line across the whole area. */
void as_svg_horizontal_line(struct as_text *out, const char *class, const struct as_canvas *canvas, double y);
void as_svg_polyline(struct as_text *out, const char *class, const struct as_svg_point *spots,
                     size_t count);
void as_svg_circle(struct as_text *out, struct as_svg_point at, double radius);

void as_svg_rect(struct as_text *out, const char *class, struct as_svg_point corner, double width,
                double height, const char *title);

/* Its tooltip is "`name`: `ms` ms", and then " of `what`" unless that is NULL. */
struct as_time_bar {
    const char *class, *name;
    double ms;
    const char *what;
    struct as_svg_point corner;
    double width, height;
};
void as_svg_bar(struct as_text *out, struct as_time_bar bar);

/* An item of a legend, outside any frame: a stroke of this class, the name and the remark. */
void as_svg_legend_item(struct as_text *out, const char *class, int thickness, const char *name,
                const char *remark);

#endif
