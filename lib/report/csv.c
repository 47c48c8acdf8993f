/* The report as CSV. */
#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/formats.h"
#include "report/train/stats.h"

#include <math.h>

static void add_plan_figures(const struct as_summary_section *s, const struct as_row *row,
                             struct as_text *out)
{
    as_csv_text(out, row->label);
    as_text_printf(out, "%d,%s,", s->setting.ndevices,
                   s->setting.memories ? as_real((double)row->most_cap).text : "");
    as_csv_text(out, s->setting.hardware ? s->setting.hardware : "");
    as_csv_text(out, s->samples > 0 ? "sample" : "");
    as_text_printf(out, "%zu,%zu,%zu,", row->count, row->measured, row->failed);
    as_csv_real(out, row->slowest_ms);
    as_csv_real(out, row->balance);
    as_csv_text(out, s->baseline ? s->baseline->label : "");
    as_csv_real(out, row->gain.speedup);
    as_csv_real(out, row->gain.low);
    as_csv_real(out, row->gain.high);
    as_text_printf(out, "%zu,", row->gain.pairs);
    as_csv_real(out, row->planning_ms);
    as_csv_bool(out, true, row->gain.crosses_groups);
    as_csv_real(out, row->comm_ms);
    as_csv_real(out, row->step_ms);
    as_csv_real(out, row->modelled_gain.speedup);
    as_csv_real(out, row->modelled_gain.low);
    as_csv_real(out, row->modelled_gain.high);
}

static void add_step_figures(const struct as_job_layout *fabric, const struct as_row *row,
                             struct as_text *out)
{
    const bool is_distributed = fabric->is_distributed;
    as_csv_bool(out, true, is_distributed);
    as_csv_integer(out, fabric->hosts > 0 ? (double)fabric->hosts : NAN);
    as_csv_text(out, is_distributed ? fabric->carrier : "");
    as_csv_bool(out, is_distributed, fabric->shares_cores);
    as_csv_real(out, row->steps.ms);
    as_csv_real(out, row->steps.compute_ms);
    as_csv_real(out, row->steps.comm_ms);
    as_csv_real(out, row->steps.wait_ms);
    as_csv_real(out, row->forecast.predicted_ms);
    as_csv_real(out, row->forecast.error);
}

static void add_plans(const struct as_plan_summary *summary, struct as_text *out)
{
    as_text_puts(
        out, "label,ndevices,capacity_bytes,hardware,source,tasks,measured,failed,max_ms,balance,"
             "baseline,speedup,speedup_low,speedup_high,paired_tasks,planning_ms,across_groups,"
             "modelled_comm_ms,modelled_step_ms,step_speedup,step_speedup_low,step_speedup_high,");
    if (summary->has_distributed)
        as_text_puts(out, "distributed,hosts,carrier,shared_cores,measured_step_ms,"
                          "measured_compute_ms,measured_comm_ms,measured_wait_ms,"
                          "predicted_step_ms,prediction_error,");
    as_text_puts(out, "memory_bytes,predicted_path_ms,predicted_path_speedup,");
    as_csv_end_line(out);
    for (size_t i = 0; i < summary->nsections; i++) {
        const struct as_summary_section *s = &summary->sections[i];
        for (const struct as_row *row = s->rows; row < s->rows + s->nrows; row++) {
            add_plan_figures(s, row, out);
            if (summary->has_distributed)
                add_step_figures(&s->setting.fabric, row, out);
            as_csv_integer(out, s->setting.memories ? (double)s->setting.most_memory : NAN);
            as_csv_real(out, row->predicted.ms);
            as_csv_real(out, row->predicted.gain.speedup);
            as_csv_end_line(out);
        }
    }
}

static void add_curves(const struct as_curves *curves, struct as_text *out)
{
    as_text_puts(out, "xpid,reward,step,seconds,");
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
                as_csv_real(out, c->points[i].figures[f]);
            as_csv_end_line(out);
        }
    }
}

static void add_term_headings(const struct as_interned_names *terms, const char *unit,
                              struct as_text *out)
{
    for (size_t term = 0; term < terms->count; term++) {
        struct as_text heading = {0};
        as_text_printf(&heading, "%s_%s", terms->names[term], unit);
        as_csv_flush_text(out, &heading);
    }
}

static void add_run_names(const struct as_run *run, struct as_text *out)
{
    as_csv_text(out, run->label);
    as_csv_text(out, run->setup.model);
    as_csv_text(out, run->setup.source);
}

/* The columns that are there only if some run has a use for them. */
struct extras {
    bool has_top1, has_compression;
};

static struct extras extras_of(const struct as_run_list *runs)
{
    struct extras extras = {.has_compression = as_any_compressed(runs)};
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        extras.has_top1 |= !isnan(as_run_best(run, AS_METRIC_TOP1));
        extras.has_compression |= run->coding.steps.count > 0;
    }
    return extras;
}

static void add_compression(const struct as_run *run, struct as_text *out)
{
    as_csv_text(out, run->setup.compression);
    as_csv_real(out, as_run_volume(run));
    as_csv_text(out, as_timing_names[run->coding.steps.timing]);
    for (int part = 0; part < AS_TIME_PARTS; part++)
        as_csv_real(out, as_compression_mean(&run->coding.steps, part));
}

static void add_moment(const struct as_run_list *runs, const struct as_run *run,
                       const struct as_run_entry *moment, struct extras extras, struct as_text *out)
{
    add_run_names(run, out);
    as_csv_integer(out, (double)moment->iteration);
    for (int s = 0; s < AS_RUN_METRICS; s++)
        if (s != AS_METRIC_TOP1 || extras.has_top1)
            as_csv_real(out, moment->scores[s]);
    as_csv_text(out, as_timing_names[moment->pace.timing]);
    as_csv_real(out, moment->pace.ms);
    as_csv_real(out, moment->pace.samples_per_second);
    for (size_t term = 0; term < runs->store.phases.count; term++)
        as_csv_real(out, as_named_value(moment->pace.phases_ms, term));
    if (extras.has_compression)
        add_compression(run, out);
    as_csv_end_line(out);
}

static void add_runs(const struct as_run_list *runs, struct as_text *out)
{
    const struct extras extras = extras_of(runs);
    as_text_puts(out, "run,model,source,iteration,");
    for (int s = 0; s < AS_RUN_METRICS; s++)
        if (s != AS_METRIC_TOP1 || extras.has_top1)
            as_csv_text(out, as_run_metrics[s].key);
    as_text_puts(out, "timing,ms_per_iteration,samples_per_second,");
    add_term_headings(&runs->store.phases, "ms", out);
    if (extras.has_compression)
        as_text_puts(out, "compression,mean_relative_volume,step_timing,mean_step_s,mean_exchange_"
                          "s,mean_coding_s,mean_computation_s,");
    as_csv_end_line(out);
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        for (size_t i = 0; i < run->count; i++)
            add_moment(runs, run, &run->moments[i], extras, out);
        if (run->count == 0 && run->end.ending != AS_NOT_ENDED)
            add_moment(runs, run, &run->end.last, extras, out);
    }
}

static void add_memory(const struct as_run_list *runs, struct as_text *out)
{
    as_text_puts(out, "run,model,source,rank,");
    add_term_headings(&runs->store.memory_items, "bytes", out);
    as_text_puts(out, "predicted_total_bytes,measured_peak_bytes\n");
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        for (size_t i = 0; i < run->nfootprints; i++) {
            const struct as_run_footprint *print = &run->footprints[i];
            add_run_names(run, out);
            as_csv_integer(out, (double)print->rank);
            for (size_t term = 0; term < runs->store.memory_items.count; term++)
                as_csv_integer(out, as_named_value(print->bytes, term));
            as_csv_integer(out, print->total_bytes);
            as_csv_integer(out, print->peak_bytes);
            as_csv_end_line(out);
        }
    }
}

static void add_reductions(const struct as_reduction_list *list, struct as_text *out)
{
    as_text_puts(out, "file,tensor,label,timing,hardware,ranks,shared_cores,");
    for (int f = 0; f < AS_REDUCTION_METRICS; f++)
        as_csv_text(out, as_reduction_metrics[f].key);
    as_text_puts(out, "error\n");
    for (const struct as_reduction_result *r = list->items; r < list->items + list->count; r++) {
        as_csv_text(out, r->file);
        as_csv_text(out, r->tensor);
        as_csv_text(out, r->label);
        as_csv_text(out, as_timing_names[r->timing]);
        as_csv_text(out, r->hardware);
        as_csv_integer(out, r->ranks > 0 ? (double)r->ranks : NAN);
        as_csv_bool(out, r->ranks > 0, r->shares_cores);
        for (int f = 0; f < AS_REDUCTION_METRICS; f++)
            (f < AS_REDUCTION_VOLUME ? as_csv_integer : as_csv_real)(out, r->figures[f]);
        as_csv_text(out, r->failure ? r->failure : "");
        as_csv_end_line(out);
    }
}

enum as_csv_table as_csv_table_for(const struct as_plan_summary *summary)
{
    const struct as_run_list *runs = &summary->results->runs;
    if (summary->nsections > 0)
        return AS_CSV_PLANS;
    if (summary->results->curves.count > 0)
        return AS_CSV_CURVES;
    for (size_t i = 0; i < runs->count; i++)
        if (runs->items[i].count > 0 || runs->items[i].end.ending != AS_NOT_ENDED)
            return AS_CSV_RUNS;
    if (runs->count > 0)
        return AS_CSV_MEMORY;
    if (summary->results->reductions.count > 0)
        return AS_CSV_REDUCTIONS;
    return summary->results->placements.ngraphs > 0 ? AS_CSV_GRAPHS : AS_CSV_PLANS;
}

void as_render_csv(const struct as_plan_summary *summary, struct as_text *out)
{
    switch (as_csv_table_for(summary)) {
    case AS_CSV_PLANS:
        add_plans(summary, out);
        break;
    case AS_CSV_CURVES:
        add_curves(&summary->results->curves, out);
        break;
    case AS_CSV_RUNS:
        add_runs(&summary->results->runs, out);
        break;
    case AS_CSV_MEMORY:
        add_memory(&summary->results->runs, out);
        break;
    case AS_CSV_REDUCTIONS:
        add_reductions(&summary->results->reductions, out);
        break;
    case AS_CSV_GRAPHS:
        as_render_graphs_csv(&summary->results->placements, out);
        break;
    }
}
