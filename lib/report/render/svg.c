#include "report/render/svg.h"

#include "report/render/numbers.h"
#include "report/render/escape.h"

#include <string.h>

double as_canvas_x(const struct as_canvas *c, double value)
{
    return c->left + c->width * as_axis_fraction(c->across, value);
}

double as_canvas_y(const struct as_canvas *c, double value)
{
    return c->top + c->height * (1 - as_axis_fraction(c->up, value));
}

/* To a tenth, and no longer than it need be. */
static struct as_numeral pixels(double value)
{
    struct as_numeral figure = as_format_fixed(value, 1, "");
    char *point = strstr(figure.text, ".0");
    if (point)
        *point = '\0';
    return figure;
}

/* Leaves the tag open for more attributes. */
static void begin(struct as_text *out, const char *tag, const char *class)
{
    as_text_printf(out, "<%s", tag);
    if (class)
        as_text_printf(out, " class=\"%s\"", class);
}

static void add_spot(struct as_text *out, const char *x, const char *y, struct as_svg_point at)
{
    as_text_printf(out, " %s=\"%s\" %s=\"%s\"", x, pixels(at.x).text, y, pixels(at.y).text);
}

static void add_title(struct as_text *out, const char *title, const char *remark)
{
    as_text_puts(out, "<title>");
    as_html_escape(out, title);
    as_html_escape(out, remark);
    as_text_puts(out, "</title>");
}

/* Frames. */

static void begin_frame(struct as_text *out, const char *class, int width, int height)
{
    begin(out, "svg", class);
    as_text_printf(out, " viewBox=\"0 0 %d %d\"", width, height);
}

void as_svg_open(struct as_text *out, const struct as_canvas *c, const char *what,
                 const char *against)
{
    begin_frame(out, "curve", c->left + c->width + c->right, c->top + c->height + c->bottom);
    as_text_puts(out, " role=\"img\" aria-label=\"");
    as_html_escape(out, what);
    as_text_puts(out, " against ");
    as_html_escape(out, against);
    as_text_puts(out, "\">");
}

void as_svg_open_stretched(struct as_text *out, int width, int height, const char *label)
{
    begin_frame(out, NULL, width, height);
    as_text_puts(out, " preserveAspectRatio=\"none\" role=\"img\" aria-label=\"");
    as_html_escape(out, label);
    as_text_puts(out, "\">");
}

void as_svg_close(struct as_text *out)
{
    as_text_puts(out, "</svg>");
}

void as_svg_open_group(struct as_text *out, const char *class, const char *title,
                       const char *remark)
{
    begin(out, "g", class);
    as_text_putc(out, '>');
    if (title)
        add_title(out, title, remark);
}

void as_svg_close_group(struct as_text *out)
{
    as_text_puts(out, "</g>");
}

/* Axes. */

static struct as_numeral tick_label(double value, int decimals, const char *unit)
{
    struct as_numeral label;
    if (decimals != AS_ANY_DECIMALS)
        return as_format_fixed(value, decimals, unit);
    snprintf(label.text, sizeof label.text, "%g%s", value, unit);
    return label;
}

void as_svg_y_axis(struct as_text *out, const struct as_canvas *c, int decimals)
{
    for (int i = 0; i < as_axis_tick_count(c->up); i++) {
        const double value = as_axis_tick_value(c->up, i), y = as_canvas_y(c, value);
        as_svg_gridline(out, (struct as_svg_point){c->left, y}, c->width);
        as_svg_text(out, NULL, (struct as_svg_point){c->left - 6, y + 4}, AS_ANCHOR_END,
                    tick_label(value, decimals, "").text);
    }
}

static void label_across(struct as_text *out, const struct as_canvas *c, double value, int decimals,
                         const char *unit)
{
    const struct as_svg_point at = {as_canvas_x(c, value), c->top + c->height + c->baseline};
    as_svg_text(out, NULL, at, AS_ANCHOR_MIDDLE, tick_label(value, decimals, unit).text);
}

void as_svg_x_labels(struct as_text *out, const struct as_canvas *c)
{
    for (int i = 0; i < as_axis_tick_count(c->across); i++)
        label_across(out, c, as_axis_tick_value(c->across, i), 0, "");
}

void as_svg_x_gridlines(struct as_text *out, const struct as_canvas *c, const char *unit)
{
    static const int multiples[] = {1, 2, 5};
    const bool has_room = c->across.is_log && c->across.high - c->across.low <= 4;
    const int ticks = as_axis_tick_count(c->across);
    for (int i = 0; i < ticks; i++) {
        for (size_t m = 0; m < (has_room && i + 1 < ticks ? AS_COUNT(multiples) : 1); m++) {
            const double value = multiples[m] * as_axis_tick_value(c->across, i);
            as_text_printf(out, "<path d=\"M%s %dv%d\"/>", pixels(as_canvas_x(c, value)).text,
                           c->top, c->height);
            label_across(out, c, value, AS_ANY_DECIMALS, unit);
        }
    }
}

/* Marks. */

void as_svg_text(struct as_text *out, const char *class, struct as_svg_point at, enum as_anchor anchor,
                 const char *text)
{
    begin(out, "text", class);
    add_spot(out, "x", "y", at);
    if (anchor != AS_ANCHOR_START)
        as_text_printf(out, " text-anchor=\"%s\"", anchor == AS_ANCHOR_END ? "end" : "middle");
    as_text_putc(out, '>');
    as_html_escape(out, text);
    as_text_puts(out, "</text>");
}

void as_svg_gridline(struct as_text *out, struct as_svg_point from, int width)
{
    as_text_printf(out, "<path d=\"M%s %sh%d\"/>", pixels(from.x).text, pixels(from.y).text, width);
}

void as_svg_line(struct as_text *out, const char *class, struct as_svg_point from, struct as_svg_point to,
                 const char *title)
{
    begin(out, "line", class);
    add_spot(out, "x1", "y1", from);
    add_spot(out, "x2", "y2", to);
    as_text_puts(out, title ? ">" : "/>");
    if (title) {
        add_title(out, title, "");
        as_text_puts(out, "</line>");
    }
}

void as_svg_horizontal_line(struct as_text *out, const char *class, const struct as_canvas *c, double y)
{
    as_svg_line(out, class, (struct as_svg_point){c->left, y}, (struct as_svg_point){c->left + c->width, y},
                NULL);
}

void as_svg_polyline(struct as_text *out, const char *class, const struct as_svg_point *spots,
                     size_t count)
{
    begin(out, "polyline", class);
    as_text_puts(out, " points=\"");
    for (size_t i = 0; i < count; i++)
        as_text_printf(out, "%s%s,%s", i > 0 ? " " : "", pixels(spots[i].x).text,
                       pixels(spots[i].y).text);
    as_text_puts(out, "\"/>");
}

void as_svg_circle(struct as_text *out, struct as_svg_point at, double radius)
{
    begin(out, "circle", NULL);
    add_spot(out, "cx", "cy", at);
    as_text_printf(out, " r=\"%s\"/>", pixels(radius).text);
}

static void begin_box(struct as_text *out, const char *class, struct as_svg_point corner, double width,
                      double height)
{
    begin(out, "rect", class);
    add_spot(out, "x", "y", corner);
    add_spot(out, "width", "height", (struct as_svg_point){width, height});
}

void as_svg_rect(struct as_text *out, const char *class, struct as_svg_point corner, double width,
                double height, const char *title)
{
    begin_box(out, class, corner, width, height);
    as_text_puts(out, title ? ">" : "/>");
    if (title) {
        add_title(out, title, "");
        as_text_puts(out, "</rect>");
    }
}

void as_svg_bar(struct as_text *out, struct as_time_bar bar)
{
    char remark[96];
    snprintf(remark, sizeof remark, ": %s ms%s%s", as_format_brief(bar.ms).text, bar.what ? " of " : "",
             bar.what ? bar.what : "");
    begin_box(out, bar.class, bar.corner, bar.width, bar.height);
    as_text_putc(out, '>');
    add_title(out, bar.name, remark);
    as_text_puts(out, "</rect>");
}

void as_svg_legend_item(struct as_text *out, const char *class, int thickness, const char *name,
                const char *remark)
{
    as_text_puts(out, "<span>");
    begin_frame(out, class, 24, 10);
    as_text_printf(out, "><path d=\"M0 5h24\" stroke-width=\"%d\"/>", thickness);
    as_svg_close(out);
    as_html_escape(out, name);
    as_html_escape(out, remark);
    as_text_puts(out, "</span>");
}
