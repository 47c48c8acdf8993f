/* The CSV tables of training runs: their progress, and each rank's memory. */
#include "report/train/train.h"

#include "report/compress/compress.h"
#include "report/render/csv_cells.h"

#include <math.h>

static void add_name_headings(const struct as_interned_names *interned, const char *unit,
                              struct as_strbuf *out)
{
    for (size_t name_id = 0; name_id < interned->count; name_id++) {
        struct as_strbuf heading = {0};
        as_strbuf_printf(&heading, "%s_%s", interned->names[name_id], unit);
        as_csv_flush_text(out, &heading);
    }
}

static void add_run_names(const struct as_run *run, struct as_strbuf *out)
{
    as_csv_text(out, run->label);
    as_csv_text(out, run->setup.model);
    as_csv_text(out, run->setup.source);
}

/* Columns that appear only if some run has values for them. */
struct optional_columns {
    bool has_top1, has_compression;
};

static struct optional_columns find_optional_columns(const struct as_run_list *runs)
{
    struct optional_columns optional = {.has_compression = as_any_compressed(runs)};
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        optional.has_top1 |= !isnan(as_run_best(run, AS_METRIC_TOP1));
        optional.has_compression |= run->compression_log.steps.count > 0;
    }
    return optional;
}

static void add_compression(const struct as_run *run, struct as_strbuf *out)
{
    as_csv_text(out, run->setup.compression);
    as_csv_real(out, as_run_volume(run));
    as_csv_text(out, as_timing_names[run->compression_log.steps.timing]);
    for (int part = 0; part < AS_TIME_PARTS; part++)
        as_csv_real(out, as_compression_mean(&run->compression_log.steps, part));
}

static void add_entry(const struct as_run_list *runs, const struct as_run *run,
                      const struct as_run_entry *entry, struct optional_columns optional,
                      struct as_strbuf *out)
{
    add_run_names(run, out);
    as_csv_integer(out, (double)entry->iteration);
    for (int s = 0; s < AS_RUN_METRICS; s++)
        if (s != AS_METRIC_TOP1 || optional.has_top1)
            as_csv_real(out, entry->metrics[s]);
    as_csv_text(out, as_timing_names[entry->speed.timing]);
    as_csv_real(out, entry->speed.ms);
    as_csv_real(out, entry->speed.samples_per_second);
    for (size_t name_id = 0; name_id < runs->store.phases.count; name_id++)
        as_csv_real(out, as_named_value(entry->speed.phases_ms, name_id));
    if (optional.has_compression)
        add_compression(run, out);
    as_csv_end_line(out);
}

void as_render_runs_csv(const struct as_run_list *runs, struct as_strbuf *out)
{
    const struct optional_columns optional = find_optional_columns(runs);
    as_strbuf_puts(out, "run,model,source,iteration,");
    for (int s = 0; s < AS_RUN_METRICS; s++)
        if (s != AS_METRIC_TOP1 || optional.has_top1)
            as_csv_text(out, as_run_metrics[s].key);
    as_strbuf_puts(out, "timing,ms_per_iteration,samples_per_second,");
    add_name_headings(&runs->store.phases, "ms", out);
    if (optional.has_compression)
        as_strbuf_puts(out,
                       "compression,mean_relative_volume,step_timing,mean_step_s,mean_exchange_"
                       "s,mean_coding_s,mean_computation_s,");
    as_csv_end_line(out);
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        for (size_t i = 0; i < run->count; i++)
            add_entry(runs, run, &run->entries[i], optional, out);
        if (run->count == 0 && run->end.ending != AS_NOT_ENDED)
            add_entry(runs, run, &run->end.last, optional, out);
    }
}

void as_render_run_memory_csv(const struct as_run_list *runs, struct as_strbuf *out)
{
    as_strbuf_puts(out, "run,model,source,rank,");
    add_name_headings(&runs->store.memory_items, "bytes", out);
    as_strbuf_puts(out, "predicted_total_bytes,measured_peak_bytes\n");
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        for (size_t i = 0; i < run->nfootprints; i++) {
            const struct as_run_footprint *footprint = &run->footprints[i];
            add_run_names(run, out);
            as_csv_integer(out, (double)footprint->rank);
            for (size_t name_id = 0; name_id < runs->store.memory_items.count; name_id++)
                as_csv_integer(out, as_named_value(footprint->bytes, name_id));
            as_csv_integer(out, footprint->total_bytes);
            as_csv_integer(out, footprint->peak_bytes);
            as_csv_end_line(out);
        }
    }
}
