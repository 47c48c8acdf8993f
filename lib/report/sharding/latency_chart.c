/* The HTML charts of measured plans: for each task and plan, a bar for each device. */
#include "report/sharding/sharding.h"

#include "report/render/escape.h"
#include "report/render/numbers.h"
#include "report/render/svg.h"

#include <math.h>

enum { MAX_TASKS_DRAWN = 100 };

/* A chart is 100 units high, which stands for `scale` milliseconds. */
static double height_of(double ms, double scale)
{
    return scale > 0 ? 100 * ms / scale : 0;
}

static void add_device_bar(const struct as_plan_result *result, int device, double scale,
                           struct as_strbuf *out)
{
    const double ms = result->latencies_ms[device], height = height_of(ms, scale);
    char name[32];
    snprintf(name, sizeof name, "device %d", device);
    as_svg_bar(out, (struct as_time_bar){.class = ms == result->spread.max ? "slowest" : NULL,
                                         .name = name,
                                         .ms = ms,
                                         .corner = as_xy(10 * device + 1, 100 - height),
                                         .width = 8,
                                         .height = height});
}

static void add_rank_bar(const struct as_plan_result *result, int rank, double scale,
                         struct as_strbuf *out)
{
    const struct {
        const char *class, *name;
        double ms;
    } parts[] = {
        {.class = "compute", .name = "compute", .ms = result->latencies_ms[rank]},
        {.class = "comm", .name = "communication", .ms = result->distributed.comm_ms[rank]},
        {.class = "wait", .name = "waiting", .ms = result->distributed.wait_ms[rank]},
    };
    double top = 100;
    char name[32];
    snprintf(name, sizeof name, "rank %d", rank);
    for (size_t i = 0; i < AS_COUNT(parts); i++) {
        const double height = height_of(parts[i].ms, scale);
        top -= height;
        as_svg_bar(out, (struct as_time_bar){.class = parts[i].class,
                                             .name = name,
                                             .ms = parts[i].ms,
                                             .what = parts[i].name,
                                             .corner = as_xy(10 * rank + 1, top),
                                             .width = 8,
                                             .height = height});
    }
}

static void add_chart(const struct as_plan_result *result, double scale, struct as_strbuf *out)
{
    const int ndevices = result->setting.ndevices;
    const bool is_distributed = result->setting.job.is_distributed;
    const double predicted_ms = result->distributed.predicted_ms;
    as_strbuf_puts(out, "<figure>");
    as_svg_open_stretched(out, 10 * ndevices, 100,
                          is_distributed ? "The step of each rank" : "Latency of each device");
    for (int d = 0; d < ndevices; d++)
        (is_distributed ? add_rank_bar : add_device_bar)(result, d, scale, out);
    if (predicted_ms > 0) {
        const double y = 100 - height_of(predicted_ms, scale);
        char title[64];
        snprintf(title, sizeof title, "predicted: %s ms", as_format_brief(predicted_ms).text);
        as_svg_line(out, NULL, as_xy(0, y), as_xy(10 * ndevices, y), title);
    }
    as_svg_close(out);
    as_strbuf_puts(out, "<figcaption><span>");
    as_html_escape(out, result->label);
    as_strbuf_printf(out, "</span><b>%s ms</b></figcaption></figure>\n",
                     as_format_brief(result->ms).text);
}

/* Draws a task's results to one scale. If `out` is NULL, it only computes that scale. */
static double visit_task(const struct as_summary_section *section, uint64_t task_hash, double scale,
                         struct as_strbuf *out)
{
    for (const struct as_summary_row *row = section->rows; row < section->rows + section->nrows;
         row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_plan_result *result = row->results[i];
            if (result->task_hash != task_hash || !result->latencies_ms)
                continue;
            scale = fmax(scale, fmax(result->ms, result->distributed.predicted_ms));
            if (out)
                add_chart(result, scale, out);
        }
    }
    return scale;
}

/* The first measured result, in input order, whose task has not been drawn yet. */
static const struct as_plan_result *next_task(const struct as_summary_section *section,
                                              const uint64_t *drawn, size_t ndrawn)
{
    const struct as_plan_result *next = NULL;
    for (const struct as_summary_row *row = section->rows; row < section->rows + section->nrows;
         row++) {
        for (size_t i = 0; i < row->count; i++) {
            const struct as_plan_result *result = row->results[i];
            bool is_new = result->latencies_ms && (!next || result < next);
            for (size_t d = 0; is_new && d < ndrawn; d++)
                is_new = drawn[d] != result->task_hash;
            next = is_new ? result : next;
        }
    }
    return next;
}

void as_render_latency_charts(const struct as_summary_section *section, struct as_strbuf *out)
{
    uint64_t drawn[MAX_TASKS_DRAWN];
    const struct as_plan_result *next;
    if (section->setting.job.is_distributed)
        as_strbuf_printf(
            out,
            "<h3>Each rank&#39;s step</h3>\n<p>One bar for each rank, from rank 0 on the "
            "left, to one scale within a task: measured <span class=\"compute\">compute"
            "</span>, <span class=\"comm\">communication</span> and <span "
            "class=\"wait\">waiting</span>.%s</p>\n",
            section->has_fitted_prediction ? " A dashed line is the predicted step." : "");
    else if (section->measured > 0)
        as_strbuf_puts(
            out, "<h3>Each device&#39;s latency</h3>\n<p>One bar for each device, from device 0 "
                 "on the left, to one scale within a task. The slowest device, which the others "
                 "wait for, is highlighted.</p>\n");
    for (size_t count = 0; (next = next_task(section, drawn, count)); count++) {
        if (count == MAX_TASKS_DRAWN) {
            as_strbuf_printf(out, "<p>Only the first %d tasks are drawn.</p>\n", MAX_TASKS_DRAWN);
            break;
        }
        drawn[count] = next->task_hash;
        as_strbuf_printf(out, "<h4>Task %" PRId64 "</h4>\n<div class=\"task\">\n",
                         next->task >= 0 ? next->task : (int64_t)count);
        visit_task(section, next->task_hash, visit_task(section, next->task_hash, 0, NULL), out);
        as_strbuf_puts(out, "</div>\n");
    }
}
