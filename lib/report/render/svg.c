/* Writes the SVG elements of charts. */
#include "report/render/svg.h"

#include "report/render/escape.h"
#include "report/render/numbers.h"

#include <string.h>

double as_canvas_x(const struct as_canvas *c, double value)
{
    return c->left + c->width * as_axis_fraction(c->x_axis, value);
}

double as_canvas_y(const struct as_canvas *c, double value)
{
    return c->top + c->height * (1 - as_axis_fraction(c->y_axis, value));
}

/* A coordinate rounded to a tenth of a pixel, without a trailing ".0". */
static struct as_numstr pixels(double value)
{
    struct as_numstr numeral = as_format_fixed(value, 1, "");
    char *point = strstr(numeral.text, ".0");
    if (point)
        *point = '\0';
    return numeral;
}

/* Leaves the tag open for more attributes. */
static void begin_tag(struct as_strbuf *out, const char *tag, const char *class)
{
    as_strbuf_printf(out, "<%s", tag);
    if (class)
        as_strbuf_printf(out, " class=\"%s\"", class);
}

static void add_coordinates(struct as_strbuf *out, const char *x, const char *y,
                            struct as_svg_point at)
{
    as_strbuf_printf(out, " %s=\"%s\" %s=\"%s\"", x, pixels(at.x).text, y, pixels(at.y).text);
}

static void add_title(struct as_strbuf *out, const char *title, const char *suffix)
{
    as_strbuf_puts(out, "<title>");
    as_html_escape(out, title);
    as_html_escape(out, suffix);
    as_strbuf_puts(out, "</title>");
}

/* Charts and groups. */

static void begin_svg(struct as_strbuf *out, const char *class, int width, int height)
{
    begin_tag(out, "svg", class);
    as_strbuf_printf(out, " viewBox=\"0 0 %d %d\"", width, height);
}

void as_svg_open(struct as_strbuf *out, const struct as_canvas *c, const char *y_name,
                 const char *x_name)
{
    begin_svg(out, "curve", c->left + c->width + c->right, c->top + c->height + c->bottom);
    as_strbuf_puts(out, " role=\"img\" aria-label=\"");
    as_html_escape(out, y_name);
    as_strbuf_puts(out, " against ");
    as_html_escape(out, x_name);
    as_strbuf_puts(out, "\">");
}

void as_svg_open_stretched(struct as_strbuf *out, int width, int height, const char *label)
{
    begin_svg(out, NULL, width, height);
    as_strbuf_puts(out, " preserveAspectRatio=\"none\" role=\"img\" aria-label=\"");
    as_html_escape(out, label);
    as_strbuf_puts(out, "\">");
}

void as_svg_close(struct as_strbuf *out)
{
    as_strbuf_puts(out, "</svg>");
}

void as_svg_open_group(struct as_strbuf *out, const char *class, const char *title,
                       const char *suffix)
{
    begin_tag(out, "g", class);
    as_strbuf_putc(out, '>');
    if (title)
        add_title(out, title, suffix);
}

void as_svg_close_group(struct as_strbuf *out)
{
    as_strbuf_puts(out, "</g>");
}

/* Axes. */

static struct as_numstr tick_label(double value, int decimals, const char *unit)
{
    struct as_numstr label;
    if (decimals != AS_ANY_DECIMALS)
        return as_format_fixed(value, decimals, unit);
    snprintf(label.text, sizeof label.text, "%g%s", value, unit);
    return label;
}

void as_svg_y_axis(struct as_strbuf *out, const struct as_canvas *c, int decimals)
{
    for (int i = 0; i < as_axis_tick_count(c->y_axis); i++) {
        const double value = as_axis_tick_value(c->y_axis, i), y = as_canvas_y(c, value);
        as_svg_gridline(out, as_xy(c->left, y), c->width);
        as_svg_text(out, NULL, as_xy(c->left - 6, y + 4), AS_ANCHOR_END,
                    tick_label(value, decimals, "").text);
    }
}

static void add_x_label(struct as_strbuf *out, const struct as_canvas *c, double value,
                        int decimals, const char *unit)
{
    const struct as_svg_point at = {.x = as_canvas_x(c, value),
                                    .y = c->top + c->height + c->label_offset};
    as_svg_text(out, NULL, at, AS_ANCHOR_MIDDLE, tick_label(value, decimals, unit).text);
}

void as_svg_x_labels(struct as_strbuf *out, const struct as_canvas *c)
{
    for (int i = 0; i < as_axis_tick_count(c->x_axis); i++)
        add_x_label(out, c, as_axis_tick_value(c->x_axis, i), 0, "");
}

void as_svg_x_gridlines(struct as_strbuf *out, const struct as_canvas *c, const char *unit)
{
    static const int multiples[] = {1, 2, 5};
    const bool has_minor_ticks = c->x_axis.is_log && c->x_axis.high - c->x_axis.low <= 4;
    const int ticks = as_axis_tick_count(c->x_axis);
    for (int i = 0; i < ticks; i++) {
        for (size_t m = 0; m < (has_minor_ticks && i + 1 < ticks ? AS_COUNT(multiples) : 1); m++) {
            const double value = multiples[m] * as_axis_tick_value(c->x_axis, i);
            as_strbuf_printf(out, "<path d=\"M%s %dv%d\"/>", pixels(as_canvas_x(c, value)).text,
                             c->top, c->height);
            add_x_label(out, c, value, AS_ANY_DECIMALS, unit);
        }
    }
}

/* Shapes. */

void as_svg_text(struct as_strbuf *out, const char *class, struct as_svg_point at,
                 enum as_anchor anchor, const char *text)
{
    begin_tag(out, "text", class);
    add_coordinates(out, "x", "y", at);
    if (anchor != AS_ANCHOR_START)
        as_strbuf_printf(out, " text-anchor=\"%s\"", anchor == AS_ANCHOR_END ? "end" : "middle");
    as_strbuf_putc(out, '>');
    as_html_escape(out, text);
    as_strbuf_puts(out, "</text>");
}

void as_svg_gridline(struct as_strbuf *out, struct as_svg_point from, int width)
{
    as_strbuf_printf(out, "<path d=\"M%s %sh%d\"/>", pixels(from.x).text, pixels(from.y).text,
                     width);
}

void as_svg_line(struct as_strbuf *out, const char *class, struct as_svg_point from,
                 struct as_svg_point to, const char *title)
{
    begin_tag(out, "line", class);
    add_coordinates(out, "x1", "y1", from);
    add_coordinates(out, "x2", "y2", to);
    as_strbuf_puts(out, title ? ">" : "/>");
    if (title) {
        add_title(out, title, "");
        as_strbuf_puts(out, "</line>");
    }
}

void as_svg_horizontal_line(struct as_strbuf *out, const char *class, const struct as_canvas *c,
                            double y)
{
    as_svg_line(out, class, as_xy(c->left, y), as_xy(c->left + c->width, y), NULL);
}

void as_svg_polyline(struct as_strbuf *out, const char *class, const struct as_svg_point *points,
                     size_t count)
{
    begin_tag(out, "polyline", class);
    as_strbuf_puts(out, " points=\"");
    for (size_t i = 0; i < count; i++)
        as_strbuf_printf(out, "%s%s,%s", i > 0 ? " " : "", pixels(points[i].x).text,
                         pixels(points[i].y).text);
    as_strbuf_puts(out, "\"/>");
}

void as_svg_circle(struct as_strbuf *out, struct as_svg_point at, double radius)
{
    begin_tag(out, "circle", NULL);
    add_coordinates(out, "cx", "cy", at);
    as_strbuf_printf(out, " r=\"%s\"/>", pixels(radius).text);
}

static void begin_rect(struct as_strbuf *out, const char *class, struct as_svg_point corner,
                       double width, double height)
{
    begin_tag(out, "rect", class);
    add_coordinates(out, "x", "y", corner);
    add_coordinates(out, "width", "height", as_xy(width, height));
}

void as_svg_rect(struct as_strbuf *out, const char *class, struct as_svg_point corner, double width,
                 double height, const char *title)
{
    begin_rect(out, class, corner, width, height);
    as_strbuf_puts(out, title ? ">" : "/>");
    if (title) {
        add_title(out, title, "");
        as_strbuf_puts(out, "</rect>");
    }
}

void as_svg_bar(struct as_strbuf *out, struct as_time_bar bar)
{
    char suffix[96];
    snprintf(suffix, sizeof suffix, ": %s ms%s%s", as_format_brief(bar.ms).text,
             bar.what ? " of " : "", bar.what ? bar.what : "");
    begin_rect(out, bar.class, bar.corner, bar.width, bar.height);
    as_strbuf_putc(out, '>');
    add_title(out, bar.name, suffix);
    as_strbuf_puts(out, "</rect>");
}

void as_svg_legend_item(struct as_strbuf *out, const char *class, int thickness, const char *name,
                        const char *suffix)
{
    as_strbuf_puts(out, "<span>");
    begin_svg(out, class, 24, 10);
    as_strbuf_printf(out, "><path d=\"M0 5h24\" stroke-width=\"%d\"/>", thickness);
    as_svg_close(out);
    as_html_escape(out, name);
    as_html_escape(out, suffix);
    as_strbuf_puts(out, "</span>");
}
