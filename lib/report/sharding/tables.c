/* The tables that compare the algorithms of one section. */
#include "report/sharding/sharding.h"

#include "report/render/numbers.h"

#include <math.h>

static void add_count(struct as_grid *grid, size_t count)
{
    as_grid_add(grid, as_real((double)count).text);
}

static void add_number(struct as_grid *grid, double value)
{
    as_grid_add(grid, as_format_brief(value).text);
}

static void add_speedup(struct as_grid *grid, struct as_speedup speedup)
{
    struct as_numstr interval = as_format_brief(NAN);
    if (!isnan(speedup.low))
        snprintf(interval.text, sizeof interval.text, "%.2f to %.2f", speedup.low,
                 fmin(speedup.high, 1e9));
    as_grid_add(grid, as_format_fixed(speedup.mean, 2, speedup.crosses_groups ? "x*" : "x").text);
    as_grid_add(grid, interval.text);
}

static void fill_loads(const struct as_summary_row *row, struct as_grid *grid)
{
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_number(grid, row->slowest_ms);
    as_grid_add(grid, as_format_fixed(row->balance, 2, "").text);
    add_speedup(grid, row->speedup);
    add_number(grid, row->planning_ms);
}

static void fill_modelled(const struct as_summary_row *row, struct as_grid *grid)
{
    add_number(grid, row->step_ms - row->comm_ms);
    add_number(grid, row->comm_ms);
    add_number(grid, row->step_ms);
    add_speedup(grid, row->modelled_speedup);
}

static void fill_steps(const struct as_summary_row *row, struct as_grid *grid)
{
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_number(grid, row->steps.ms);
    add_speedup(grid, row->speedup);
    add_number(grid, row->planning_ms);
}

static void fill_parts(const struct as_summary_row *row, struct as_grid *grid)
{
    add_number(grid, row->steps.compute_ms);
    add_number(grid, row->steps.comm_ms);
    add_number(grid, row->steps.wait_ms);
    add_number(grid, row->slowest_ms);
    as_grid_add(grid, as_format_fixed(row->balance, 2, "").text);
}

static void fill_accuracy(const struct as_summary_row *row, struct as_grid *grid)
{
    add_count(grid, row->accuracy.count);
    add_number(grid, row->accuracy.predicted_ms);
    add_number(grid, row->accuracy.measured_ms);
    as_grid_add(grid, as_format_signed_percent(row->accuracy.error).text);
    as_grid_add(grid, as_format_signed_percent(row->accuracy.worst_error).text);
}

static void fill_predicted(const struct as_summary_row *row, struct as_grid *grid)
{
    const struct as_predicted_means *steps = &row->predicted;
    const double comm_ms = steps->ms - steps->compute_ms;
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_number(grid, steps->compute_ms);
    add_number(grid, comm_ms > 0 ? comm_ms : NAN);
    add_number(grid, steps->ms);
    add_speedup(grid, steps->speedup);
    add_number(grid, row->planning_ms);
}

static void fill_host(const struct as_summary_row *row, struct as_grid *grid)
{
    as_grid_add(grid, as_format_fixed(row->host.tables, 1, "").text);
    as_grid_add(grid, as_format_fixed(row->host.cached_tables, 1, "").text);
    as_grid_add(grid, as_format_cache_share(row->host.miss_rate).text);
    as_grid_add(grid, as_format_size(row->host.bytes).text);
    as_grid_add(grid, as_format_size(row->host.limit).text);
}

/* One table: its caption, and the columns that follow each row's label. */
struct plan_table {
    const char *caption;
    const char *headings[9]; /* NULL-terminated */
    void (*fill)(const struct as_summary_row *row, struct as_grid *grid);
};

static const struct plan_table loads_table = {
    .headings = {"tasks", "failed", "slowest ms", "balance", "speed-up", "95% interval",
                 "planning ms"},
    .fill = fill_loads,
};

static const struct plan_table modelled_table = {
    .caption = "The critical path, whose collectives are modelled and not measured",
    .headings = {"measured ms", "modelled comm ms", "step ms", "speed-up", "95% interval"},
    .fill = fill_modelled,
};

static const struct plan_table steps_table = {
    .headings = {"tasks", "failed", "step ms", "speed-up", "95% interval", "planning ms"},
    .fill = fill_steps,
};

static const struct plan_table parts_table = {
    .caption = "The measured parts of the step, averaged over ranks, and the balance of compute",
    .headings = {"compute ms", "comm ms", "waiting ms", "most compute ms", "balance"},
    .fill = fill_parts,
};

static const struct plan_table accuracy_table = {
    .caption = "The step time that a fitted cost model predicted, against the measured one",
    .headings = {"tasks", "predicted ms", "measured ms", "mean error", "worst error"},
    .fill = fill_accuracy,
};

static const struct plan_table predicted_table = {
    .caption = "Predicted step times, which were not measured",
    .headings = {"tasks", "failed", "compute ms", "comm ms", "predicted ms", "speed-up",
                 "95% interval", "planning ms"},
    .fill = fill_predicted,
};

static const struct plan_table host_table = {
    .caption = "The mean number of tables in host memory, and their predicted miss rate",
    .headings = {"tables", "cached", "miss rate", "fullest host memory", "its limit"},
    .fill = fill_host,
};

static void add_table(const struct as_summary_section *section, const struct plan_table *table,
                      struct as_document doc)
{
    struct as_strbuf text = {0};
    struct as_grid grid = {0};
    if (table->caption)
        as_strbuf_printf(&text, "%s:", table->caption);
    as_document_notes(doc, &text);
    as_grid_add(&grid, "algorithm");
    as_grid_add_all(&grid, table->headings);
    as_grid_end_headings(&grid);
    for (const struct as_summary_row *row = section->rows; row < section->rows + section->nrows;
         row++) {
        as_grid_add(&grid, row->label);
        table->fill(row, &grid);
    }
    as_document_grid(doc, &grid);
}

void as_render_plan_tables(const struct as_summary_section *section, struct as_document doc)
{
    const bool is_distributed = section->setting.job.is_distributed;
    if (section->measured > 0 || !section->shows_predictions) {
        add_table(section, is_distributed ? &steps_table : &loads_table, doc);
        if (is_distributed)
            add_table(section, &parts_table, doc);
        if (is_distributed && section->has_fitted_prediction)
            add_table(section, &accuracy_table, doc);
        if (!is_distributed && section->has_comm)
            add_table(section, &modelled_table, doc);
    }
    if (section->shows_predictions)
        add_table(section, &predicted_table, doc);
    if (section->uses_host)
        add_table(section, &host_table, doc);
}
