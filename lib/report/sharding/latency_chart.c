/* Measured plans on the page: for each task, a bar for each device. */
#include "report/formats.h"

#include "report/render/svg.h"

#include <math.h>

enum { MOST_TASKS_DRAWN = 100 };

const char as_steps_style[] =
    "rect.comm{fill:#e0a030}rect.wait{fill:var(--rule)}\n"
    "span.compute,span.comm,span.wait{padding-left:.3rem;border-left:.9rem solid var(--bar)}\n"
    "span.comm{border-color:#e0a030}span.wait{border-color:var(--rule)}\n"
    ".task line{stroke:var(--ink);stroke-dasharray:4 3;vector-effect:non-scaling-stroke}\n"
    ".task svg{overflow:visible}\n";

static double height_of(double ms, double scale)
{
    return scale > 0 ? 100 * ms / scale : 0;
}

static void add_load(const struct as_plan_result *result, int device, double scale, struct as_text *out)
{
    const double ms = result->latencies_ms[device], height = height_of(ms, scale);
    char name[32];
    snprintf(name, sizeof name, "device %d", device);
    as_svg_bar(out, (struct as_time_bar){ms == result->spread.max ? "slowest" : NULL, name, ms,
                                         .corner = {10 * device + 1, 100 - height}, 8, height});
}

static void add_stack(const struct as_plan_result *result, int rank, double scale, struct as_text *out)
{
    const struct {
        const char *class, *name;
        double ms;
    } parts[] = {
        {"compute", "compute", result->latencies_ms[rank]},
        {"comm", "communication", result->together.comm_ms[rank]},
        {"wait", "waiting", result->together.wait_ms[rank]},
    };
    double top = 100;
    char name[32];
    snprintf(name, sizeof name, "rank %d", rank);
    for (size_t i = 0; i < AS_COUNT(parts); i++) {
        const double height = height_of(parts[i].ms, scale);
        top -= height;
        as_svg_bar(out, (struct as_time_bar){parts[i].class, name, parts[i].ms, parts[i].name,
                                             .corner = {10 * rank + 1, top}, 8, height});
    }
}

static void add_bars(const struct as_plan_result *result, double scale, struct as_text *out)
{
    const int ndevices = result->setting.ndevices;
    const bool is_distributed = result->setting.fabric.is_distributed;
    const double predicted_ms = result->together.predicted_ms;
    as_text_puts(out, "<figure>");
    as_svg_open_stretched(out, 10 * ndevices, 100,
                          is_distributed ? "The step of each rank" : "Latency of each device");
    for (int d = 0; d < ndevices; d++)
        (is_distributed ? add_stack : add_load)(result, d, scale, out);
    if (predicted_ms > 0) {
        const double y = 100 - height_of(predicted_ms, scale);
        char title[64];
        snprintf(title, sizeof title, "predicted: %s ms", as_format_brief(predicted_ms).text);
        as_svg_line(out, NULL, (struct as_svg_point){0, y}, (struct as_svg_point){10 * ndevices, y}, title);
    }
    as_svg_close(out);
    as_text_puts(out, "<figcaption><span>");
    as_html_escape(out, result->label);
    as_text_printf(out, "</span><b>%s ms</b></figcaption></figure>\n", as_format_brief(result->ms).text);
}

/* Draws a task's results to one scale, or with no `out` only finds that scale. */
static double visit_task(const struct as_summary_section *section, uint64_t content, double scale,
                         struct as_text *out)
{
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_plan_result *result = row->results[i];
            if (result->content != content || !result->latencies_ms)
                continue;
            scale = fmax(scale, fmax(result->ms, result->together.predicted_ms));
            if (out)
                add_bars(result, scale, out);
        }
    }
    return scale;
}

/* The earliest measured result of a task that has not been drawn. */
static const struct as_plan_result *next_task(const struct as_summary_section *section, const uint64_t *drawn,
                                         size_t ndrawn)
{
    const struct as_plan_result *next = NULL;
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_plan_result *result = row->results[i];
            bool is_new = result->latencies_ms && (!next || result < next);
            for (size_t d = 0; is_new && d < ndrawn; d++)
                is_new = drawn[d] != result->content;
            next = is_new ? result : next;
        }
    }
    return next;
}

void as_render_latency_charts(const struct as_summary_section *section, struct as_text *out)
{
    uint64_t drawn[MOST_TASKS_DRAWN];
    const struct as_plan_result *next;
    if (section->setting.fabric.is_distributed)
        as_text_printf(
            out,
            "<h3>Each rank&#39;s step</h3>\n<p>One bar for each rank, from rank 0 on the "
            "left, to one scale within a task: measured <span class=\"compute\">compute"
            "</span>, <span class=\"comm\">communication</span> and <span "
            "class=\"wait\">waiting</span>.%s</p>\n",
            section->has_forecast ? " A dashed line is the predicted step." : "");
    else if (section->measured > 0)
        as_text_puts(
            out, "<h3>Each device&#39;s latency</h3>\n<p>One bar for each device, from device 0 "
                 "on the left, to one scale within a task. The others wait for the slowest, "
                 "which is marked.</p>\n");
    for (size_t count = 0; (next = next_task(section, drawn, count)); count++) {
        if (count == MOST_TASKS_DRAWN) {
            as_text_printf(out, "<p>Only the first %d tasks are drawn.</p>\n", MOST_TASKS_DRAWN);
            break;
        }
        drawn[count] = next->content;
        as_text_printf(out, "<h4>Task %" PRId64 "</h4>\n<div class=\"task\">\n",
                       next->task >= 0 ? next->task : (int64_t)count);
        visit_task(section, next->content, visit_task(section, next->content, 0, NULL), out);
        as_text_puts(out, "</div>\n");
    }
}
