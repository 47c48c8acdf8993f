/* The tables that compare the algorithms of one section. */
#include "report/formats.h"

#include <math.h>

static void add_count(struct as_grid *grid, size_t count)
{
    as_grid_add(grid, as_real((double)count).text);
}

static void add_figure(struct as_grid *grid, double value)
{
    as_grid_add(grid, as_format_brief(value).text);
}

static void add_gain(struct as_grid *grid, struct as_speedup gain)
{
    struct as_numeral interval = as_format_brief(NAN);
    if (!isnan(gain.low))
        snprintf(interval.text, sizeof interval.text, "%.2f to %.2f", gain.low,
                 fmin(gain.high, 1e9));
    as_grid_add(grid, as_format_fixed(gain.speedup, 2, gain.crosses_groups ? "x*" : "x").text);
    as_grid_add(grid, interval.text);
}

static void fill_loads(const struct as_row *row, struct as_grid *grid)
{
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_figure(grid, row->slowest_ms);
    as_grid_add(grid, as_format_fixed(row->balance, 2, "").text);
    add_gain(grid, row->gain);
    add_figure(grid, row->planning_ms);
}

static void fill_modelled(const struct as_row *row, struct as_grid *grid)
{
    add_figure(grid, row->step_ms - row->comm_ms);
    add_figure(grid, row->comm_ms);
    add_figure(grid, row->step_ms);
    add_gain(grid, row->modelled_gain);
}

static void fill_steps(const struct as_row *row, struct as_grid *grid)
{
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_figure(grid, row->steps.ms);
    add_gain(grid, row->gain);
    add_figure(grid, row->planning_ms);
}

static void fill_parts(const struct as_row *row, struct as_grid *grid)
{
    add_figure(grid, row->steps.compute_ms);
    add_figure(grid, row->steps.comm_ms);
    add_figure(grid, row->steps.wait_ms);
    add_figure(grid, row->slowest_ms);
    as_grid_add(grid, as_format_fixed(row->balance, 2, "").text);
}

static void fill_forecast(const struct as_row *row, struct as_grid *grid)
{
    add_count(grid, row->forecast.count);
    add_figure(grid, row->forecast.predicted_ms);
    add_figure(grid, row->forecast.measured_ms);
    as_grid_add(grid, as_format_signed_percent(row->forecast.error).text);
    as_grid_add(grid, as_format_signed_percent(row->forecast.worst_error).text);
}

static void fill_predicted(const struct as_row *row, struct as_grid *grid)
{
    const struct as_predicted_means *steps = &row->predicted;
    const double comm_ms = steps->ms - steps->compute_ms;
    add_count(grid, row->count);
    add_count(grid, row->failed);
    add_figure(grid, steps->compute_ms);
    add_figure(grid, comm_ms > 0 ? comm_ms : NAN);
    add_figure(grid, steps->ms);
    add_gain(grid, steps->gain);
    add_figure(grid, row->planning_ms);
}

/* What follows a row's label. */
struct columns {
    const char *caption;
    const char *headings[9]; /* up to a NULL */
    void (*fill)(const struct as_row *row, struct as_grid *grid);
};

static const struct columns of_loads[] = {
    {NULL,
     {"tasks", "failed", "slowest ms", "balance", "speed-up", "95% interval", "planning ms"},
     fill_loads},
    {"The critical path, whose collectives are modelled and not measured",
     {"measured ms", "modelled comm ms", "step ms", "speed-up", "95% interval"},
     fill_modelled},
};

static const struct columns of_steps[] = {
    {NULL, {"tasks", "failed", "step ms", "speed-up", "95% interval", "planning ms"}, fill_steps},
    {"The parts of the step on the mean rank, all measured, and how compute is spread",
     {"compute ms", "comm ms", "waiting ms", "most compute ms", "balance"},
     fill_parts},
    {"The step that a fitted model predicted, against the measured one",
     {"tasks", "predicted ms", "measured ms", "mean error", "worst error"},
     fill_forecast},
};

static const struct columns of_predictions = {"The step as it is predicted, and not measured",
                                              {"tasks", "failed", "compute ms", "comm ms",
                                               "predicted ms", "speed-up", "95% interval",
                                               "planning ms"},
                                              fill_predicted};

static void add_table(const struct as_summary_section *section, const struct columns *columns,
                      struct as_document sheet)
{
    struct as_text words = {0};
    struct as_grid grid = {0};
    if (columns->caption)
        as_text_printf(&words, "%s:", columns->caption);
    as_document_notes(sheet, &words);
    as_grid_add(&grid, "algorithm");
    as_grid_add_all(&grid, columns->headings);
    as_grid_end_headings(&grid);
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        as_grid_add(&grid, row->label);
        columns->fill(row, &grid);
    }
    as_document_grid(sheet, &grid);
}

void as_render_plan_tables(const struct as_summary_section *section, struct as_document sheet)
{
    const bool is_distributed = section->setting.fabric.is_distributed;
    const int count = is_distributed ? 2 + section->has_forecast : 1 + section->has_comm;
    for (int i = 0; i < count && (section->measured > 0 || !section->shows_predictions); i++)
        add_table(section, is_distributed ? &of_steps[i] : &of_loads[i], sheet);
    if (section->shows_predictions)
        add_table(section, &of_predictions, sheet);
}
