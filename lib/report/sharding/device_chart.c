/* The HTML chart of one plan's devices: a row for each, with its compute on the left and its memory
 * on the right. A row names only its largest shards, so its size is bounded. */
#include "report/sharding/charts.h"

#include "report/render/escape.h"
#include "report/render/numbers.h"
#include "report/render/svg.h"
#include "report/sharding/host_memory.h"
#include "sharding/plan/memory_limit.h"

#include <math.h>
#include <string.h>

enum { MAX_SHARDS_DRAWN = 8, MAX_SHARDS_IN_TOOLTIP = 3 };

/* The layout, in pixels. A column of numbers is positioned by its right edge. */
enum {
    TOP = 44,
    ROW = 16,
    BAR = 13,
    DEVICE_X = 38,
    COUNT_X = 84,
    COMPUTE_X = 96,
    COMPUTE_WIDTH = 470,
    MS_X = 616,
    MEMORY_X = 640,
    MEMORY_WIDTH = 280,
    BYTES_X = 992,
    WIDTH = 996,
    CHAR_PIXELS = 6,
    MIN_BAR_WIDTH = 3,
};

static const char *const memory_classes[] = {"weights", "state", "buffers"};

struct device_chart {
    struct as_plan_breakdown *b;
    double max_ms, max_bytes;
    struct as_strbuf tooltip, *out;
};

/* A device's memory limit plus its reserve, or 0 if it has no limit. */
static double device_bytes(const struct as_plan *plan, int device)
{
    return (plan->capacity[AS_HBM] ? (double)plan->capacity[AS_HBM][device] : 0) +
           (plan->capacity[AS_HBM] && plan->reserve ? (double)plan->reserve[device] : 0);
}

/* Draws a rectangle with the tooltip written so far, and clears the tooltip. */
static void add_rect_with_tooltip(struct device_chart *c, const char *class, struct as_svg_point at,
                                  double width)
{
    as_svg_rect(c->out, class, at, width, BAR, as_strbuf_cstr(&c->tooltip));
    as_strbuf_truncate(&c->tooltip, 0);
}

/* Labels a shard with the first that fits of its table's full label, name and number. The
 * name has its module if another collection could hold the same one. */
static void add_shard_name(struct device_chart *c, const struct as_shard *s, struct as_svg_point at,
                           double width)
{
    const struct as_label label = as_table_label(c->b->task, s->table);
    const struct as_numstr number = as_format_count((int64_t)s->table);
    const struct as_table *table = &c->b->task->tables[s->table];
    struct as_label qualified;
    const char *name = table->name;
    if (name && table->module && *table->module && c->b->task->ncollections > 1) {
        snprintf(qualified.text, sizeof qualified.text, "%s.%s", table->module, name);
        name = qualified.text; /* if that is cut short, it is too long to be drawn */
    }
    const char *const names[] = {label.text, name, number.text};
    for (size_t i = 0; i < AS_COUNT(names); i++) {
        if (names[i] && (double)strlen(names[i]) * CHAR_PIXELS + 4 <= width) {
            as_svg_text(c->out, "in", as_xy(at.x + 3, at.y + 10), AS_ANCHOR_START, names[i]);
            return;
        }
    }
}

/* Draws the shards from `first` on as one rectangle, which is wide enough to hover over. */
static void add_smaller_shards(struct device_chart *c, struct as_contributions contributions,
                               size_t first, struct as_svg_point at, double width)
{
    const size_t count = contributions.count - first;
    as_strbuf_printf(&c->tooltip, "%zu smaller shard%s:", count, AS_PLURAL(count));
    for (size_t i = first; i < AS_MIN(contributions.count, first + MAX_SHARDS_DRAWN); i++)
        as_strbuf_printf(&c->tooltip, "%s %s", i > first ? "," : "",
                         as_table_label(c->b->task, contributions.items[i].shard->table).text);
    as_strbuf_puts(&c->tooltip, count > MAX_SHARDS_DRAWN ? " and more" : "");
    add_rect_with_tooltip(c, "others", at, fmax(width, MIN_BAR_WIDTH));
}

static bool add_compute(struct device_chart *c, int device, double y, struct as_error *err)
{
    const struct as_plan_breakdown *b = c->b;
    const double ms = b->compute_ms[device], width = COMPUTE_WIDTH * ms / c->max_ms;
    struct as_svg_point at = {.x = COMPUTE_X, .y = y};
    struct as_contributions contributions;
    size_t drawn = 0;
    if (!as_list_contributions(c->b, device, AS_ALL_TYPES, AS_BY_COMPUTE, &contributions, err))
        return false;
    for (; drawn < AS_MIN(contributions.count, MAX_SHARDS_DRAWN); drawn++) {
        const struct as_shard *s = contributions.items[drawn].shard;
        const double share = contributions.total > 0
                                 ? contributions.items[drawn].amount / contributions.total
                                 : 1 / (double)contributions.count;
        if (share * width < MIN_BAR_WIDTH)
            break;
        as_describe_shard(b, s, &c->tooltip);
        as_strbuf_printf(&c->tooltip, "; about %s ms; %s", as_format_brief(share * ms).text,
                         as_bytes(as_memory_total(as_shard_memory(b->task, b->plan, s))).text);
        add_rect_with_tooltip(c, as_sharding_names[b->plan->sharding[s->table]], at, share * width);
        add_shard_name(c, s, at, share * width);
        at.x += share * width;
    }
    if (drawn < contributions.count)
        add_smaller_shards(c, contributions, drawn, at, COMPUTE_X + width - at.x);
    as_svg_text(c->out, NULL, as_xy(COUNT_X, y + 10), AS_ANCHOR_END,
                as_format_count((int64_t)contributions.count).text);
    as_svg_text(c->out, device == b->slowest ? "most" : NULL, as_xy(MS_X, y + 10), AS_ANCHOR_END,
                as_format_brief(ms).text);
    return true;
}

static bool is_counted(const struct as_plan_breakdown *b, int kind)
{
    return kind == AS_STATE ? as_state_name(b) != NULL
                            : kind == AS_WEIGHTS || b->plan->memory_rule == AS_MEMORY_TRAINING;
}

static bool write_memory_tooltip(struct device_chart *c, int device, struct as_error *err)
{
    const struct as_plan_breakdown *b = c->b;
    const double *bytes = b->memory[device].bytes;
    struct as_contributions contributions;
    if (!as_list_contributions(c->b, device, AS_ALL_TYPES, AS_BY_MEMORY, &contributions, err))
        return false;
    as_strbuf_printf(&c->tooltip, "weights %s", as_bytes(bytes[AS_WEIGHTS]).text);
    for (int kind = AS_STATE; kind < AS_MEMORY_KINDS; kind++)
        if (is_counted(b, kind))
            as_strbuf_printf(&c->tooltip, ", %s %s", memory_classes[kind],
                             as_bytes(bytes[kind]).text);
    if (b->plan->capacity[AS_HBM])
        as_strbuf_printf(&c->tooltip, "; limit %s", as_memory_limit_phrase(b->plan, device).text);
    if (b->memory[device].host_bytes > 0) {
        as_strbuf_printf(&c->tooltip, "; host memory %s",
                         as_bytes(b->memory[device].host_bytes).text);
        if (b->plan->capacity[AS_DDR])
            as_strbuf_printf(&c->tooltip, " of %s",
                             as_bytes((double)b->plan->capacity[AS_DDR][device]).text);
    }
    for (size_t i = 0; i < AS_MIN(contributions.count, MAX_SHARDS_IN_TOOLTIP); i++)
        as_strbuf_printf(&c->tooltip, "\n%s: %s",
                         as_table_label(b->task, contributions.items[i].shard->table).text,
                         as_bytes(contributions.items[i].amount).text);
    return true;
}

static bool add_memory(struct device_chart *c, int device, double y, struct as_error *err)
{
    const struct as_plan_breakdown *b = c->b;
    const double scale = MEMORY_WIDTH / c->max_bytes;
    const double limit = b->plan->capacity[AS_HBM] ? (double)b->plan->capacity[AS_HBM][device] : 0;
    const double reserve = device_bytes(b->plan, device) - limit;
    struct as_svg_point at = {.x = MEMORY_X, .y = y};
    if (!write_memory_tooltip(c, device, err))
        return false;
    as_svg_open_group(c->out, NULL, as_strbuf_cstr(&c->tooltip), "");
    as_strbuf_truncate(&c->tooltip, 0);
    if (limit > 0)
        as_svg_rect(c->out, "free", at, limit * scale, BAR, NULL);
    if (reserve > 0)
        as_svg_rect(c->out, "reserve", as_xy(MEMORY_X + limit * scale, y), reserve * scale, BAR,
                    NULL);
    for (int kind = 0; kind < AS_MEMORY_KINDS; kind++) {
        const double width = b->memory[device].bytes[kind] * scale;
        if (width > 0)
            as_svg_rect(c->out, memory_classes[kind], at, width, BAR, NULL);
        at.x += width;
    }
    if (limit > 0)
        as_svg_line(c->out, NULL, as_xy(MEMORY_X + limit * scale, y - 2),
                    as_xy(MEMORY_X + limit * scale, y + ROW - 2), NULL);
    as_svg_text(c->out, device == b->fullest ? "most" : NULL, as_xy(BYTES_X, y + 10), AS_ANCHOR_END,
                as_bytes(as_memory_total(b->memory[device])).text);
    as_svg_close_group(c->out);
    return true;
}

static void add_headings(const struct device_chart *c)
{
    const struct as_plan_breakdown *b = c->b;
    const double y = TOP - 8;
    struct as_strbuf text = {0};
    as_svg_text(c->out, NULL, as_xy(DEVICE_X, y), AS_ANCHOR_END, "device");
    as_svg_text(c->out, NULL, as_xy(COUNT_X, y), AS_ANCHOR_END, "shards");
    as_svg_text(c->out, "heading", as_xy(COMPUTE_X, y - 16), AS_ANCHOR_START,
                b->is_measured ? "Measured compute" : "Predicted compute");
    as_strbuf_printf(&text, "divided among the shards by %s", as_strbuf_cstr(&b->estimator_name));
    as_svg_text(c->out, NULL, as_xy(COMPUTE_X, y), AS_ANCHOR_START, as_strbuf_cstr(&text));
    as_svg_text(c->out, NULL, as_xy(MS_X, y), AS_ANCHOR_END, "ms");
    as_svg_text(c->out, "heading", as_xy(MEMORY_X, y - 16), AS_ANCHOR_START, "Predicted memory");
    as_strbuf_truncate(&text, 0);
    if (b->plan->capacity[AS_HBM])
        as_strbuf_printf(&text, "the largest limit is %s",
                         as_memory_limit_phrase(b->plan, as_largest_device(b->plan)).text);
    as_svg_text(c->out, NULL, as_xy(MEMORY_X, y), AS_ANCHOR_START,
                b->plan->capacity[AS_HBM] ? as_strbuf_cstr(&text) : "with no memory limit");
    c->out->failed |= text.failed;
    as_strbuf_free(&text);
}

static void add_legend(const struct as_plan_breakdown *b, struct as_strbuf *out)
{
    const struct as_plan *plan = b->plan;
    unsigned types = 0;
    for (size_t t = 0; t < b->task->ntables; t++)
        types |= AS_TYPE(plan->sharding[t]);
    as_strbuf_puts(out, "<p class=\"key\">Shards:");
    for (enum as_sharding type = 0; type < AS_SHARDING_TYPES; type++)
        if (types & AS_TYPE(type))
            as_strbuf_printf(out, " <span class=\"%s\">%s</span>", as_sharding_names[type],
                             as_sharding_names[type]);
    as_strbuf_puts(out, " <span class=\"others\">smaller ones</span> &#160; Memory:");
    for (int kind = 0; kind < AS_MEMORY_KINDS; kind++)
        if (is_counted(b, kind))
            as_strbuf_printf(out, " <span class=\"%s\">%s</span>", memory_classes[kind],
                             memory_classes[kind]);
    if (plan->capacity[AS_HBM])
        as_strbuf_puts(out, " <span class=\"free\">free</span>");
    if (plan->capacity[AS_HBM] && plan->reserve)
        as_strbuf_puts(out, " <span class=\"reserve\">reserve</span>");
    as_strbuf_puts(out, "</p>\n");
}

/* The devices on the critical path and the fullest device are drawn however many there are. */
static bool is_always_drawn(const struct as_plan_breakdown *b, int device)
{
    for (size_t i = 0; i < b->path.count; i++)
        if (b->path.phases[i].device == device)
            return true;
    return device == b->fullest;
}

static bool add_rows(struct device_chart *c, int rows, struct as_error *err)
{
    const struct as_plan *plan = c->b->plan;
    const int per_host = as_plan_devices_per_host(plan);
    int spare = rows, row = 0, host = 0;
    for (int d = 0; d < plan->ndevices; d++)
        spare -= is_always_drawn(c->b, d);
    for (int d = 0; d < plan->ndevices; d++) {
        if (!is_always_drawn(c->b, d) && spare-- <= 0)
            continue;
        const double y = TOP + ROW * row++;
        if (d / per_host != host)
            as_svg_gridline(c->out, as_xy(0, y - 1.5), WIDTH);
        host = d / per_host;
        as_svg_text(c->out, NULL, as_xy(DEVICE_X, y + 10), AS_ANCHOR_END, as_format_count(d).text);
        if (!add_compute(c, d, y, err) || !add_memory(c, d, y, err))
            return false;
        as_strbuf_putc(c->out, '\n');
    }
    return true;
}

bool as_render_device_chart(struct as_plan_breakdown *b, struct as_strbuf *out,
                            struct as_error *err)
{
    const struct as_plan *plan = b->plan;
    const int rows = AS_MIN(plan->ndevices, AS_MAX_DEVICE_ROWS_PER_PLAN);
    struct device_chart c = {.b = b, .max_ms = 1e-12, .max_bytes = 1, .out = out};
    struct as_strbuf text = {0};
    for (int d = 0; d < plan->ndevices; d++) {
        c.max_ms = fmax(c.max_ms, b->compute_ms[d]);
        c.max_bytes = fmax(c.max_bytes, fmax(device_bytes(plan, d), as_memory_total(b->memory[d])));
    }
    as_describe_memory_rule(b, &text);
    as_describe_missing_preset(b, &text);
    if (rows < plan->ndevices)
        as_strbuf_printf(&text,
                         "Only %d of the %d devices are drawn: those on the critical path, the "
                         "fullest, and the lowest-numbered.\n",
                         rows, plan->ndevices);
    as_html_element(out, "p", &text);
    add_legend(b, out);

    as_strbuf_puts(out, "<div class=\"wide\">");
    as_svg_open(out, &(struct as_canvas){.width = WIDTH, .height = TOP + ROW * rows}, "Each device",
                "its compute and memory");
    add_headings(&c);
    const bool ok = add_rows(&c, rows, err) && as_strbuf_ok(&c.tooltip, err);
    as_svg_close(out);
    as_strbuf_puts(out, "</div>\n");
    as_strbuf_free(&c.tooltip);
    return ok &&
           as_render_host_memory(b->task, plan, (struct as_document){.out = out, .is_html = true},
                                 err) &&
           as_strbuf_ok(out, err);
}
