#include "report/render/scatter.h"

#include "report/render/numbers.h"
#include "report/render/escape.h"
#include "report/render/svg.h"

#include <math.h>
#include <string.h>

const char as_scatter_style[] =
    "thead th{white-space:normal;overflow-wrap:normal}\n" /* the tables beside it are wide */
    ".scatter{margin:1rem 0;overflow-x:auto}.scatter figcaption{font-size:.9rem;font-weight:600}\n"
    ".scatter .curve{max-width:none;min-width:44rem;margin:.2rem 0}.scatter "
    "circle{fill:var(--slowest)}\n"
    ".scatter line{stroke:var(--soft);stroke-width:.6}.scatter "
    ".dense{stroke-width:1;stroke-dasharray:4 4}\n"
    ".scatter g text{fill:var(--ink);stroke:var(--paper);stroke-width:3;paint-order:stroke}\n";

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

struct frame {
    struct as_axis across, up;
};

static struct frame frame_of(const struct as_scatter *scatter)
{
    double least = INFINITY, most = 0, low = scatter->dense, high = scatter->dense;
    for (size_t i = 0; i < scatter->count; i++) {
        least = fmin(least, scatter->points[i].volume);
        most = fmax(most, scatter->points[i].volume);
        low = fmin(low, scatter->points[i].value);
        high = fmax(high, scatter->points[i].value);
    }
    /* Its headers alone should not take a dense message into another decade. */
    const double first = floor(log10(least)), last = fmax(ceil(log10(most) - 0.01), first + 1);
    return (struct frame){{first, last, ceil((last - first) / 6), true},
                          as_axis_for_range(low, high, 0)};
}

static void add_caption(const struct as_scatter *scatter, struct as_text *out)
{
    as_text_printf(out, "%s%s%s against relative volume, on a logarithmic scale", scatter->name,
                   scatter->subject ? " of " : "", scatter->subject ? scatter->subject : "");
    if (scatter->left_out > 0)
        as_text_printf(out, "; only the first %d are drawn", AS_SCATTER_MAX_POINTS);
}

/* In the terminal. */

enum { COLUMNS = 60, LINES = 10 };

static int cell_on(struct as_axis axis, double value, int last)
{
    return (int)fmin(fmax(round(last * as_axis_fraction(axis, value)), 0), last);
}

/* Each point's letter goes in its cell. */
static void add_text_line(const struct as_scatter *scatter, struct frame frame, int line,
                          struct as_text *out)
{
    const bool is_dense =
        !isnan(scatter->dense) && cell_on(frame.up, scatter->dense, LINES) == line;
    char cells[COLUMNS + 2] = {0};
    int length = is_dense ? COLUMNS + 1 : 0;
    memset(cells, is_dense ? '-' : ' ', COLUMNS + 1);
    for (size_t i = 0; i < scatter->count; i++) {
        const int column = cell_on(frame.across, scatter->points[i].volume, COLUMNS);
        if (cell_on(frame.up, scatter->points[i].value, LINES) != line)
            continue;
        cells[column] = (char)(strchr("- ", cells[column]) ? 'a' + i : '*');
        length = AS_MAX(length, column + 1);
    }
    as_text_printf(
        out, "%8s |%.*s\n",
        as_format_precise(frame.up.low + (frame.up.high - frame.up.low) * line / LINES).text, length,
        cells);
}

void as_scatter_text(const struct as_scatter *scatter, struct as_text *out)
{
    struct as_text words = {0};
    if (scatter->count < 2)
        return;
    const struct frame frame = frame_of(scatter);
    as_text_putc(out, '\n');
    add_caption(scatter, &words);
    as_flush_sanitized(out, &words, ":\n");
    for (int line = LINES; line >= 0; line--)
        add_text_line(scatter, frame, line, out);
    for (int tick = 0, written = 0; tick < as_axis_tick_count(frame.across); tick++) {
        const double volume = as_axis_tick_value(frame.across, tick);
        const int end = 11 + cell_on(frame.across, volume, COLUMNS);
        as_text_printf(out, "%*g", end - written, volume);
        written = end;
    }
    for (size_t i = 0, used = COLUMNS * 2; i < scatter->count; i++) {
        const size_t width = strlen(scatter->points[i].label) + 6;
        const bool wraps = used + width > 100;
        as_text_printf(out, "%s%c: ", wraps ? "\n" : "   ", (int)('a' + i));
        as_put_sanitized(out, scatter->points[i].label, "");
        used = (wraps ? 0 : used) + width;
    }
    as_text_printf(out, "\nA star is several points%s.\n",
                   isnan(scatter->dense) ? "" : ", and the dashes are the dense run's level");
}

/* On the page. */

enum { LEFT = 52, TOP = 22, WIDTH = 880, HEIGHT = 320, RIGHT = 30, LONGEST_LABEL = 60 };

struct box {
    double x, y, half_width, half_height; /* from its centre */
};

static double overlap(struct box a, struct box b)
{
    return fmax(a.half_width + b.half_width - fabs(a.x - b.x), 0) *
           fmax(a.half_height + b.half_height - fabs(a.y - b.y), 0);
}

/* The point of a box that is nearest to a dot: where the line from the dot to its label ends. */
static struct box nearest_in(struct box box, struct box dot)
{
    return (struct box){fmin(fmax(dot.x, box.x - box.half_width), box.x + box.half_width),
                        fmin(fmax(dot.y, box.y - box.half_height), box.y + box.half_height)};
}

/* The dots, and then the labels that have a place. */
struct layout {
    struct box boxes[2 * AS_SCATTER_MAX_POINTS];
    size_t dots, count;
};

/* In pixels of distance. Covering anything is far worse than being crossed by a line. */
static double cost_of(const struct layout *layout, struct box dot, struct box label)
{
    const struct box end = nearest_in(label, dot);
    double cost = hypot(end.x - dot.x, end.y - dot.y);
    if (label.x - label.half_width < LEFT || label.x + label.half_width > LEFT + WIDTH + RIGHT ||
        label.y - label.half_height < 0 || label.y + label.half_height > TOP + HEIGHT + 2)
        return INFINITY;
    for (size_t i = 0; i < layout->count; i++) {
        const bool is_label = i >= layout->dots;
        const struct box other = layout->boxes[i],
                         its_dot = is_label ? layout->boxes[i - layout->dots] : other;
        const struct box its_end = nearest_in(other, its_dot);
        cost += overlap(label, other) > 0 ? 1000 + overlap(label, other) : 0;
        for (int step = 1; is_label && step < 10; step++) {
            const double t = step / 10.0;
            cost += 20 * (overlap(other, (struct box){dot.x + t * (end.x - dot.x),
                                                      dot.y + t * (end.y - dot.y)}) > 0);
            cost +=
                20 * (overlap(label, (struct box){its_dot.x + t * (its_end.x - its_dot.x),
                                                  its_dot.y + t * (its_end.y - its_dot.y)}) > 0);
        }
    }
    return cost;
}

/* Tries both sides of the dot, at ever greater heights above and below it. */
static struct box place_label(const struct layout *layout, struct box dot, size_t letters)
{
    const double half_width = 3.1 * (double)letters + 2;
    struct box best = {dot.x, dot.y, half_width, 7};
    double least = INFINITY;
    for (int rise = 0; rise <= HEIGHT; rise += 7) {
        for (int corner = 0; corner < 4; corner++) {
            const double reach = half_width + dot.half_width + 1 + rise / 4.0;
            const struct box label = {dot.x + (corner & 1 ? -reach : reach),
                                      dot.y + (corner & 2 ? rise : -rise), half_width, 7};
            const double cost = cost_of(layout, dot, label);
            if (cost < least) {
                least = cost;
                best = label;
            }
        }
    }
    return best;
}

static void add_point(const struct as_scatter *scatter, size_t i, struct layout *layout,
                      struct as_text *out)
{
    const char *name = scatter->points[i].label;
    const size_t length = as_utf8_prefix_length(name, LONGEST_LABEL);
    char shown[LONGEST_LABEL + sizeof "..."];
    snprintf(shown, sizeof shown, "%.*s%s", (int)length, name, name[length] ? "..." : "");

    const struct box dot = layout->boxes[i], label = place_label(layout, dot, strlen(shown)),
                     end = nearest_in(label, dot);
    const bool is_left = label.x < dot.x;
    layout->boxes[layout->count++] = label;
    char remark[80];
    snprintf(remark, sizeof remark, ": %s at %s", as_format_precise(scatter->points[i].value).text,
             as_share(scatter->points[i].volume).text);
    as_svg_open_group(out, NULL, name, remark);
    as_svg_line(out, NULL, (struct as_svg_point){dot.x, dot.y}, (struct as_svg_point){end.x, end.y}, NULL);
    as_svg_circle(out, (struct as_svg_point){dot.x, dot.y}, 3.5);
    as_svg_text(out, NULL, (struct as_svg_point){end.x + (is_left ? -2 : 2), label.y + 4},
                is_left ? AS_ANCHOR_END : AS_ANCHOR_START, shown);
    as_svg_close_group(out);
    as_text_putc(out, '\n');
}

void as_scatter_svg(const struct as_scatter *scatter, struct as_text *out)
{
    struct as_text words = {0};
    struct layout layout = {.dots = scatter->count, .count = scatter->count};
    if (scatter->count < 2)
        return;
    const struct frame frame = frame_of(scatter);
    const struct as_canvas canvas = {
        LEFT, TOP, WIDTH, HEIGHT, RIGHT, .bottom = 24, .baseline = 17, frame.across, frame.up};
    as_text_puts(out, "<figure class=\"scatter\">");
    add_caption(scatter, &words);
    as_text_puts(&words, isnan(scatter->dense) ? "" : "; the dashes are the dense run's level");
    as_html_element(out, "figcaption", &words);
    as_svg_open(out, &canvas, scatter->name, "relative volume");
    as_svg_y_axis(out, &canvas, AS_ANY_DECIMALS);
    as_svg_x_gridlines(out, &canvas, "");
    if (!isnan(scatter->dense))
        as_svg_horizontal_line(out, "dense", &canvas, as_canvas_y(&canvas, scatter->dense));
    for (size_t i = 0; i < scatter->count; i++)
        layout.boxes[i] = (struct box){as_canvas_x(&canvas, scatter->points[i].volume),
                                       as_canvas_y(&canvas, scatter->points[i].value), 5, 5};
    for (size_t i = 0; i < scatter->count; i++)
        add_point(scatter, i, &layout, out);
    as_svg_close(out);
    as_text_puts(out, "</figure>\n");
}
