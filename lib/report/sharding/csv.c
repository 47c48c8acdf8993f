/* The CSV tables of sharding plans and of learning curves. */
#include "report/sharding/sharding.h"

#include "core/number.h"
#include "report/render/csv_cells.h"

#include <math.h>

static void add_plan_cells(const struct as_summary_section *s, const struct as_summary_row *row,
                           struct as_strbuf *out)
{
    as_csv_text(out, row->label);
    as_strbuf_printf(out, "%d,%s,", s->setting.ndevices,
                     s->setting.memory_hash ? as_real((double)row->max_limit).text : "");
    as_csv_text(out, s->setting.hardware ? s->setting.hardware : "");
    as_csv_text(out, s->samples > 0 ? "sample" : "");
    as_strbuf_printf(out, "%zu,%zu,%zu,", row->count, row->measured, row->failed);
    as_csv_real(out, row->slowest_ms);
    as_csv_real(out, row->balance);
    as_csv_text(out, s->baseline ? s->baseline->label : "");
    as_csv_real(out, row->speedup.mean);
    as_csv_real(out, row->speedup.low);
    as_csv_real(out, row->speedup.high);
    as_strbuf_printf(out, "%zu,", row->speedup.pairs);
    as_csv_real(out, row->planning_ms);
    as_csv_bool(out, true, row->speedup.crosses_groups);
    as_csv_real(out, row->comm_ms);
    as_csv_real(out, row->step_ms);
    as_csv_real(out, row->modelled_speedup.mean);
    as_csv_real(out, row->modelled_speedup.low);
    as_csv_real(out, row->modelled_speedup.high);
}

static void add_distributed_cells(const struct as_job_layout *job, const struct as_summary_row *row,
                                  struct as_strbuf *out)
{
    const bool is_distributed = job->is_distributed;
    as_csv_bool(out, true, is_distributed);
    as_csv_integer(out, job->hosts > 0 ? (double)job->hosts : NAN);
    as_csv_text(out, is_distributed ? job->transport : "");
    as_csv_bool(out, is_distributed, job->shares_cores);
    as_csv_real(out, row->steps.ms);
    as_csv_real(out, row->steps.compute_ms);
    as_csv_real(out, row->steps.comm_ms);
    as_csv_real(out, row->steps.wait_ms);
    as_csv_real(out, row->accuracy.predicted_ms);
    as_csv_real(out, row->accuracy.error);
}

static void add_host_cells(const struct as_host_means *host, struct as_strbuf *out)
{
    as_csv_real(out, host->tables);
    as_csv_real(out, host->cached_tables);
    as_csv_real(out, host->miss_rate);
    as_csv_integer(out, host->bytes);
    as_csv_integer(out, host->limit);
}

void as_render_plans_csv(const struct as_plan_summary *summary, struct as_strbuf *out)
{
    as_strbuf_puts(
        out, "label,ndevices,capacity_bytes,hardware,source,tasks,measured,failed,max_ms,balance,"
             "baseline,speedup,speedup_low,speedup_high,paired_tasks,planning_ms,across_groups,"
             "modelled_comm_ms,modelled_step_ms,step_speedup,step_speedup_low,step_speedup_high,");
    if (summary->has_distributed)
        as_strbuf_puts(out, "distributed,hosts,carrier,shared_cores,measured_step_ms,"
                            "measured_compute_ms,measured_comm_ms,measured_wait_ms,"
                            "predicted_step_ms,prediction_error,");
    if (summary->has_sharding_groups)
        as_strbuf_puts(out, "sharding_groups,");
    if (summary->uses_host)
        as_strbuf_puts(
            out, "host_tables,cached_tables,predicted_miss_rate,host_bytes,host_capacity_bytes,");
    as_strbuf_puts(out, "memory_bytes,predicted_path_ms,predicted_path_speedup,");
    as_csv_end_line(out);
    for (size_t i = 0; i < summary->nsections; i++) {
        const struct as_summary_section *s = &summary->sections[i];
        for (const struct as_summary_row *row = s->rows; row < s->rows + s->nrows; row++) {
            add_plan_cells(s, row, out);
            if (summary->has_distributed)
                add_distributed_cells(&s->setting.job, row, out);
            if (summary->has_sharding_groups)
                as_csv_integer(out, s->setting.sharding_groups);
            if (summary->uses_host)
                add_host_cells(&row->host, out);
            as_csv_integer(out, s->setting.memory_hash ? (double)s->setting.max_memory : NAN);
            as_csv_real(out, row->predicted.ms);
            as_csv_real(out, row->predicted.speedup.mean);
            as_csv_end_line(out);
        }
    }
}

void as_render_curves_csv(const struct as_curves *curves, struct as_strbuf *out)
{
    as_strbuf_puts(out, "xpid,reward,step,seconds,");
    for (int f = 0; f < AS_CURVE_METRICS; f++)
        as_csv_text(out, as_curve_keys[f]);
    as_csv_end_line(out);
    for (const struct as_curve *c = curves->items; c < curves->items + curves->count; c++) {
        for (size_t i = 0; i < c->count; i++) {
            as_csv_text(out, c->name);
            as_csv_text(out, c->reward);
            as_csv_integer(out, c->points[i].step);
            as_csv_real(out, c->points[i].seconds);
            for (int f = 0; f < AS_CURVE_METRICS; f++)
                as_csv_real(out, c->points[i].metrics[f]);
            as_csv_end_line(out);
        }
    }
}
