/* Draws a scatter plot in characters or as SVG. */
#include "report/render/scatter.h"

#include "report/render/escape.h"
#include "report/render/numbers.h"
#include "report/render/svg.h"

#include <math.h>
#include <string.h>

void as_scatter_add(struct as_scatter *scatter, const char *label, double volume, double value)
{
    if (!(volume >= 1e-100) || isnan(value))
        return;
    if (scatter->count == AS_SCATTER_MAX_POINTS) {
        scatter->left_out++;
        return;
    }
    scatter->points[scatter->count].label = label;
    scatter->points[scatter->count].volume = volume;
    scatter->points[scatter->count++].value = value;
}

struct scatter_axes {
    struct as_axis x_axis, y_axis;
};

static struct scatter_axes choose_axes(const struct as_scatter *scatter)
{
    double min = INFINITY, max = 0, low = scatter->dense, high = scatter->dense;
    for (size_t i = 0; i < scatter->count; i++) {
        min = fmin(min, scatter->points[i].volume);
        max = fmax(max, scatter->points[i].volume);
        low = fmin(low, scatter->points[i].value);
        high = fmax(high, scatter->points[i].value);
    }
    /* Message headers put a dense volume just above 1, which should not add a decade to the
     * axis. */
    const double first = floor(log10(min)), last = fmax(ceil(log10(max) - 0.01), first + 1);
    return (struct scatter_axes){
        .x_axis = {.low = first, .high = last, .tick = ceil((last - first) / 6), .is_log = true},
        .y_axis = as_axis_for_range(low, high, 0)};
}

static void add_caption(const struct as_scatter *scatter, struct as_strbuf *out)
{
    as_strbuf_printf(out, "%s%s%s against relative volume, on a logarithmic scale", scatter->name,
                     scatter->subject ? " of " : "", scatter->subject ? scatter->subject : "");
    if (scatter->left_out > 0)
        as_strbuf_printf(out, "; only the first %d are drawn", AS_SCATTER_MAX_POINTS);
}

/* In the terminal. */

enum { COLUMNS = 60, LINES = 10 };

static int cell_index(struct as_axis axis, double value, int last)
{
    return (int)fmin(fmax(round(last * as_axis_fraction(axis, value)), 0), last);
}

/* Draws one line of the plot. A point is its letter, and several points in one cell are a star. */
static void add_text_line(const struct as_scatter *scatter, struct scatter_axes axes, int line,
                          struct as_strbuf *out)
{
    const bool is_dense =
        !isnan(scatter->dense) && cell_index(axes.y_axis, scatter->dense, LINES) == line;
    char cells[COLUMNS + 2] = {0};
    int length = is_dense ? COLUMNS + 1 : 0;
    memset(cells, is_dense ? '-' : ' ', COLUMNS + 1);
    for (size_t i = 0; i < scatter->count; i++) {
        const int column = cell_index(axes.x_axis, scatter->points[i].volume, COLUMNS);
        if (cell_index(axes.y_axis, scatter->points[i].value, LINES) != line)
            continue;
        cells[column] = (char)(strchr("- ", cells[column]) ? 'a' + i : '*');
        length = AS_MAX(length, column + 1);
    }
    const double y = axes.y_axis.low + (axes.y_axis.high - axes.y_axis.low) * line / LINES;
    as_strbuf_printf(out, "%8s |%.*s\n", as_format_precise(y).text, length, cells);
}

void as_scatter_text(const struct as_scatter *scatter, struct as_strbuf *out)
{
    struct as_strbuf text = {0};
    if (scatter->count < 2)
        return;
    const struct scatter_axes axes = choose_axes(scatter);
    as_strbuf_putc(out, '\n');
    add_caption(scatter, &text);
    as_flush_sanitized(out, &text, ":\n");
    for (int line = LINES; line >= 0; line--)
        add_text_line(scatter, axes, line, out);
    for (int tick = 0, written = 0; tick < as_axis_tick_count(axes.x_axis); tick++) {
        const double volume = as_axis_tick_value(axes.x_axis, tick);
        const int end = 11 + cell_index(axes.x_axis, volume, COLUMNS);
        as_strbuf_printf(out, "%*g", end - written, volume);
        written = end;
    }
    for (size_t i = 0, used = COLUMNS * 2; i < scatter->count; i++) {
        const size_t width = strlen(scatter->points[i].label) + 6;
        const bool wraps = used + width > 100;
        as_strbuf_printf(out, "%s%c: ", wraps ? "\n" : "   ", (int)('a' + i));
        as_put_sanitized(out, scatter->points[i].label, "");
        used = (wraps ? 0 : used) + width;
    }
    as_strbuf_printf(out, "\nA star marks several points%s.\n",
                     isnan(scatter->dense) ? "" : ", and the dashed line is the dense run");
}

/* As SVG. */

enum { LEFT = 52, TOP = 22, WIDTH = 880, HEIGHT = 320, RIGHT = 30, MAX_LABEL_BYTES = 60 };

struct scatter_box {
    double x, y, half_width, half_height; /* x and y are the centre */
};

static double overlap(struct scatter_box a, struct scatter_box b)
{
    return fmax(a.half_width + b.half_width - fabs(a.x - b.x), 0) *
           fmax(a.half_height + b.half_height - fabs(a.y - b.y), 0);
}

/* The point of a box that is nearest to a dot: where the line from the dot to its label ends. */
static struct scatter_box nearest_point(struct scatter_box box, struct scatter_box dot)
{
    return (struct scatter_box){
        .x = fmin(fmax(dot.x, box.x - box.half_width), box.x + box.half_width),
        .y = fmin(fmax(dot.y, box.y - box.half_height), box.y + box.half_height)};
}

/* The boxes of all dots, followed by those of the labels placed so far. */
struct label_layout {
    struct scatter_box boxes[2 * AS_SCATTER_MAX_POINTS];
    size_t dots, count;
};

/* Whether the point at fraction `t` of the line from `from` to `to` lies inside a box. */
static bool line_hits(struct scatter_box box, struct scatter_box from, struct scatter_box to,
                      double t)
{
    const struct scatter_box point = {.x = from.x + t * (to.x - from.x),
                                      .y = from.y + t * (to.y - from.y)};
    return overlap(box, point) > 0;
}

static bool is_off_canvas(struct scatter_box label)
{
    return label.x - label.half_width < LEFT || label.x + label.half_width > LEFT + WIDTH + RIGHT ||
           label.y - label.half_height < 0 || label.y + label.half_height > TOP + HEIGHT + 2;
}

/* The cost of a position for a label, in pixels of distance from its dot. Covering a dot or another
 * label costs far more than crossing the line that joins a label to its dot. */
static double label_cost(const struct label_layout *layout, struct scatter_box dot,
                         struct scatter_box label)
{
    const struct scatter_box end = nearest_point(label, dot);
    double cost = hypot(end.x - dot.x, end.y - dot.y);
    if (is_off_canvas(label))
        return INFINITY;
    for (size_t i = 0; i < layout->count; i++) {
        const bool is_label = i >= layout->dots;
        const struct scatter_box other = layout->boxes[i];
        const struct scatter_box other_dot = is_label ? layout->boxes[i - layout->dots] : other;
        const struct scatter_box other_end = nearest_point(other, other_dot);
        cost += overlap(label, other) > 0 ? 1000 + overlap(label, other) : 0;
        for (int step = 1; is_label && step < 10; step++) {
            cost += 20 * line_hits(other, dot, end, step / 10.0);
            cost += 20 * line_hits(label, other_dot, other_end, step / 10.0);
        }
    }
    return cost;
}

/* Places a label greedily: tries both sides of the dot, at growing distances above and below it,
 * and takes the cheapest position. */
static struct scatter_box place_label(const struct label_layout *layout, struct scatter_box dot,
                                      size_t length)
{
    const double half_width = 3.1 * (double)length + 2;
    struct scatter_box best = {.x = dot.x, .y = dot.y, .half_width = half_width, .half_height = 7};
    double best_cost = INFINITY;
    for (int rise = 0; rise <= HEIGHT; rise += 7) {
        for (int corner = 0; corner < 4; corner++) {
            const double reach = half_width + dot.half_width + 1 + rise / 4.0;
            const struct scatter_box label = {.x = dot.x + (corner & 1 ? -reach : reach),
                                              .y = dot.y + (corner & 2 ? rise : -rise),
                                              .half_width = half_width,
                                              .half_height = 7};
            const double cost = label_cost(layout, dot, label);
            if (cost < best_cost) {
                best_cost = cost;
                best = label;
            }
        }
    }
    return best;
}

static void add_point(const struct as_scatter *scatter, size_t i, struct label_layout *layout,
                      struct as_strbuf *out)
{
    const char *name = scatter->points[i].label;
    const size_t length = as_utf8_prefix_length(name, MAX_LABEL_BYTES);
    char shown[MAX_LABEL_BYTES + sizeof "..."];
    snprintf(shown, sizeof shown, "%.*s%s", (int)length, name, name[length] ? "..." : "");

    const struct scatter_box dot = layout->boxes[i],
                             label = place_label(layout, dot, strlen(shown)),
                             end = nearest_point(label, dot);
    const bool is_left = label.x < dot.x;
    layout->boxes[layout->count++] = label;
    char suffix[80];
    snprintf(suffix, sizeof suffix, ": %s at %s", as_format_precise(scatter->points[i].value).text,
             as_format_ratio(scatter->points[i].volume).text);
    as_svg_open_group(out, NULL, name, suffix);
    as_svg_line(out, NULL, as_xy(dot.x, dot.y), as_xy(end.x, end.y), NULL);
    as_svg_circle(out, as_xy(dot.x, dot.y), 3.5);
    as_svg_text(out, NULL, as_xy(end.x + (is_left ? -2 : 2), label.y + 4),
                is_left ? AS_ANCHOR_END : AS_ANCHOR_START, shown);
    as_svg_close_group(out);
    as_strbuf_putc(out, '\n');
}

void as_scatter_svg(const struct as_scatter *scatter, struct as_strbuf *out)
{
    struct as_strbuf text = {0};
    struct label_layout layout = {.dots = scatter->count, .count = scatter->count};
    if (scatter->count < 2)
        return;
    const struct scatter_axes axes = choose_axes(scatter);
    const struct as_canvas canvas = {.left = LEFT,
                                     .top = TOP,
                                     .width = WIDTH,
                                     .height = HEIGHT,
                                     .right = RIGHT,
                                     .bottom = 24,
                                     .label_offset = 17,
                                     .x_axis = axes.x_axis,
                                     .y_axis = axes.y_axis};
    as_strbuf_puts(out, "<figure class=\"scatter\">");
    add_caption(scatter, &text);
    as_strbuf_puts(&text, isnan(scatter->dense) ? "" : "; the dashed line is the dense run");
    as_html_element(out, "figcaption", &text);
    as_svg_open(out, &canvas, scatter->name, "relative volume");
    as_svg_y_axis(out, &canvas, AS_ANY_DECIMALS);
    as_svg_x_gridlines(out, &canvas, "");
    if (!isnan(scatter->dense))
        as_svg_horizontal_line(out, "dense", &canvas, as_canvas_y(&canvas, scatter->dense));
    for (size_t i = 0; i < scatter->count; i++)
        layout.boxes[i] = (struct scatter_box){.x = as_canvas_x(&canvas, scatter->points[i].volume),
                                               .y = as_canvas_y(&canvas, scatter->points[i].value),
                                               .half_width = 5,
                                               .half_height = 5};
    for (size_t i = 0; i < scatter->count; i++)
        add_point(scatter, i, &layout, out);
    as_svg_close(out);
    as_strbuf_puts(out, "</figure>\n");
}
