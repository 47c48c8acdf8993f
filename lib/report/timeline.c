#include "report/timeline.h"

#include "report/axis.h"
#include "report/markup.h"

#include <string.h>

enum { COLUMNS = 400, MOST_NAMED = 50, LONGEST_NAME = 100 };
enum band { COMPUTE, CHANNEL, MEMORY, BANDS };

const char as_timeline_style[] =
    "thead th{white-space:normal;overflow-wrap:normal}\n"
    ".timeline{margin:1rem 0;overflow-x:auto}.timeline figcaption{font-size:.9rem}\n"
    ".timeline .curve{max-width:none;min-width:44rem;margin:.2rem 0}\n"
    ".timeline g path{stroke:none}.b0{fill:var(--bar)}.b1{fill:#e0a030}.b2{fill:#5aa584;"
    "opacity:.6}\n"
    ".timeline rect{stroke:var(--paper);stroke-width:.6}.timeline .op{fill:var(--ink);"
    "font-size:9px;pointer-events:none}\n"
    ".timeline line{stroke:var(--slowest);stroke-dasharray:4 3}.over{fill:var(--slowest);"
    "font-weight:600}\n"
    "span.b0,span.b1,span.b2{opacity:1;padding-left:.3rem;border-left:.9rem solid var(--bar)}\n"
    "span.b1{border-color:#e0a030}span.b2{border-color:#5aa584}\n";

const char as_timeline_key[] =
    "<p>Each device&#39;s simulated <span class=\"b0\">compute</span>, <span class=\"b1\">channel"
    "</span> and <span class=\"b2\">memory</span>, to one scale. A low bar is busy only part of "
    "the time, and a dashed line is the limit.</p>\n";

/* An op that is long enough to be told from the others. */
struct named_op {
    const char *name;
    int64_t start_us, end_us;
};

struct lane {
    double columns[BANDS][COLUMNS]; /* the share of each that is busy, or its most bytes */
    struct named_op named[MOST_NAMED];
    int nnamed;
    int64_t peak, limit; /* the second is 0 if there is none */
};

struct as_timeline {
    int64_t step_us;
    int32_t ndevices, nlanes;
    struct lane *lanes;
};

static double column_at(const struct as_timeline *t, int64_t us)
{
    return (double)us * COLUMNS / (double)t->step_us;
}

static void add_busy(struct as_timeline *t, int32_t device, enum band band, int64_t start_us,
                     int64_t end_us)
{
    const double from = column_at(t, start_us), to = column_at(t, end_us);
    for (int c = (int)from; device < t->nlanes && c < to && c < COLUMNS; c++)
        t->lanes[device].columns[band][c] += fmin(to, c + 1) - fmax(from, c);
}

static void add_held(struct as_timeline *t, struct as_level level, int64_t until_us)
{
    double *columns = t->lanes[level.device].columns[MEMORY];
    const double to = until_us > level.time_us ? column_at(t, until_us) : 0;
    for (int c = (int)column_at(t, level.time_us); c < to && c < COLUMNS; c++)
        columns[c] = fmax(columns[c], (double)level.bytes);
}

static void add_memory(struct as_timeline *t, const struct as_simulation *sim)
{
    struct as_level last[AS_TIMELINE_DEVICES] = {0};
    for (const struct as_level *l = sim->levels; l < sim->levels + sim->nlevels; l++) {
        if (l->device < t->nlanes) {
            add_held(t, last[l->device], l->time_us);
            last[l->device] = *l;
        }
    }
    for (int32_t d = 0; d < t->nlanes; d++) {
        add_held(t, last[d], t->step_us);
        t->lanes[d].peak = sim->peak_bytes[d];
        t->lanes[d].limit = sim->devices->limits ? sim->devices->limits[d] : 0;
    }
}

/* How many of a name's bytes, up to `most`, are whole characters. */
static size_t prefix_of(const char *name, size_t most)
{
    size_t length = strnlen(name, most);
    while (length > 0 && (name[length] & 0xc0) == 0x80)
        length--;
    return length;
}

const struct as_timeline *as_timeline_sketch(const struct as_simulation *sim,
                                             const int32_t *device_of, struct as_pool *pool,
                                             struct as_error *err)
{
    const int32_t nlanes = AS_MIN(sim->devices->count, AS_TIMELINE_DEVICES);
    struct as_timeline *t;
    struct lane *lanes;
    if (!AS_POOL_NEW(pool, t, 1, err) || !AS_POOL_NEW(pool, lanes, nlanes, err))
        return NULL;
    *t = (struct as_timeline){sim->step_us, sim->devices->count, nlanes, lanes};
    for (int32_t v = 0; v < sim->graph->nops; v++) {
        struct named_op op = {sim->graph->ops[v].name, sim->start_us[v], sim->end_us[v]};
        add_busy(t, device_of[v], COMPUTE, op.start_us, op.end_us);
        if (device_of[v] >= nlanes || (op.end_us - op.start_us) * MOST_NAMED < t->step_us)
            continue;
        if (!(op.name = as_pool_copy(pool, op.name, prefix_of(op.name, LONGEST_NAME), err)))
            return NULL;
        lanes[device_of[v]].named[lanes[device_of[v]].nnamed++] = op;
    }
    for (const struct as_shipment *s = sim->transfers; s < sim->transfers + sim->ntransfers; s++) {
        add_busy(t, s->from, CHANNEL, s->sent_us, s->sent_us + s->time_us);
        add_busy(t, s->to, CHANNEL, s->arrival_us - s->time_us, s->arrival_us);
    }
    add_memory(t, sim);
    return t;
}

/* A limit far above every peak would flatten the memory, and is left off the scale. */
void as_timeline_widen(struct as_timeline_scale *scale, const struct as_timeline *t)
{
    scale->us = fmax(scale->us, (double)t->step_us);
    for (const struct lane *lane = t->lanes; lane < t->lanes + t->nlanes; lane++)
        scale->bytes =
            fmax(scale->bytes,
                 (double)AS_MAX(lane->peak, lane->limit <= 4 * lane->peak ? lane->limit : 0));
}

/* Drawing. */

enum { LEFT = 62, WIDTH = 800, RIGHT = 84, LANE = 62 };
static const struct {
    int bottom, height;
} bands[] = {[COMPUTE] = {18, 14}, [CHANNEL] = {26, 7}, [MEMORY] = {56, 27}};

/* An area in columns across and whole pixels up. Whatever is there at all gets one pixel. */
static void add_band(const struct lane *lane, enum band band, double full, struct as_text *out)
{
    int drawn = 0, level = 0;
    as_text_printf(out, "<path class=\"b%d\" d=\"M0 %d", band, bands[band].bottom);
    for (int c = 0; c <= COLUMNS; c++) {
        const double value = c < COLUMNS ? lane->columns[band][c] : 0;
        const int height = (int)fmax(round(bands[band].height * value / full), value > 1e-9);
        if (height != level) {
            as_text_printf(out, "h%dv%d", c - drawn, level - height);
            drawn = c;
            level = height;
        }
    }
    as_text_puts(out, "z\"/>");
}

static void add_named(const struct named_op *op, int top, double pixels_per_us, struct as_text *out)
{
    const double x = LEFT + (double)op->start_us * pixels_per_us,
                 us = (double)(op->end_us - op->start_us), width = us * pixels_per_us;
    const int bottom = top + bands[COMPUTE].bottom;
    as_text_printf(out, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\"><title>", x,
                   bottom - bands[COMPUTE].height, width, bands[COMPUTE].height);
    as_add_escaped(out, op->name);
    as_text_printf(out, ": %s ms</title></rect>", as_figure(us / 1e3).text);
    if (5.5 * (double)strlen(op->name) + 4 > width)
        return;
    as_text_printf(out, "<text class=\"op\" x=\"%.1f\" y=\"%d\">", x + 2, bottom - 4);
    as_add_escaped(out, op->name);
    as_text_puts(out, "</text>");
}

static void add_lane(const struct as_timeline *t, int32_t device, struct as_timeline_scale scale,
                     struct as_text *out)
{
    const struct lane *lane = &t->lanes[device];
    const int top = device * LANE, floor = top + bands[MEMORY].bottom;
    as_text_printf(out,
                   "<path d=\"M0 %dh%d\"/><text y=\"%d\">device %d</text>"
                   "<g transform=\"translate(%d %d)scale(%.5g 1)\">",
                   floor, LEFT + WIDTH + RIGHT, top + 15, device, LEFT, top,
                   (double)t->step_us / scale.us * WIDTH / COLUMNS);
    for (enum band band = 0; band < BANDS; band++)
        add_band(lane, band, band == MEMORY ? scale.bytes : 1, out);
    as_text_puts(out, "</g>");
    for (int i = 0; i < lane->nnamed; i++)
        add_named(&lane->named[i], top, WIDTH / scale.us, out);
    if (lane->limit > 0 && (double)lane->limit <= scale.bytes) {
        const double y = floor - bands[MEMORY].height * (double)lane->limit / scale.bytes;
        as_text_printf(out, "<line x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/>", LEFT,
                       LEFT + WIDTH, y, y);
    }
    as_text_printf(out, "<text%s x=\"%d\" y=\"%d\">%s</text>",
                   lane->limit > 0 && lane->peak > lane->limit ? " class=\"over\"" : "",
                   LEFT + WIDTH + 8, floor - (lane->limit > 0 ? 17 : 4),
                   as_bytes((double)lane->peak).text);
    if (lane->limit > 0)
        as_text_printf(out, "<text x=\"%d\" y=\"%d\">of %s</text>", LEFT + WIDTH + 8, floor - 4,
                       as_bytes((double)lane->limit).text);
    as_text_putc(out, '\n');
}

void as_timeline_svg(const struct as_timeline *t, const char *label, struct as_timeline_scale scale,
                     struct as_text *out)
{
    const int height = t->nlanes * LANE - 6;
    struct as_axis across = as_axis_over(0, scale.us / 1e3, 1e-3);
    across.high = scale.us / 1e3;
    scale.bytes = fmax(scale.bytes, 1);
    as_text_puts(out, "<figure class=\"timeline\"><figcaption><b>");
    as_add_escaped(out, label);
    as_text_puts(out, "</b><span>");
    if (t->nlanes < t->ndevices)
        as_text_printf(out, "the first %d of %d devices; ", t->nlanes, t->ndevices);
    as_text_printf(out,
                   "%s ms, simulated</span></figcaption><svg class=\"curve\" viewBox=\"0 0 %d %d\" "
                   "role=\"img\" aria-label=\"Compute, channel and memory against time\">",
                   as_figure((double)t->step_us / 1e3).text, LEFT + WIDTH + RIGHT, height + 20);
    for (int i = 0; i < as_axis_ticks(across); i++) {
        const double ms = as_axis_tick_value(across, i),
                     x = LEFT + WIDTH * as_axis_place(across, ms);
        as_text_printf(out,
                       "<path d=\"M%.1f 2v%d\"/><text x=\"%.1f\" y=\"%d\" "
                       "text-anchor=\"middle\">%g ms</text>",
                       x, height + 2, x, height + 16, ms);
    }
    for (int32_t d = 0; d < t->nlanes; d++)
        add_lane(t, d, scale, out);
    as_text_puts(out, "</svg></figure>\n");
}
