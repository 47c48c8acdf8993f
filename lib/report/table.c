/* The report as tables for the terminal. */
#include "report/compression.h"
#include "report/graphs.h"
#include "report/render.h"
#include "report/run_wording.h"

static void render_section(const struct as_section *section, struct as_text *out)
{
    struct as_grid grid = {0};
    const char *caption;
    struct as_text words = {0};
    as_section_title(section, &words);
    as_add_lines(out, &words, "\n");
    as_section_source(section, &words);
    as_add_lines(out, &words, "\n");
    for (int number = 0; as_section_grid(section, number, &caption, &grid); number++) {
        if (caption)
            as_text_printf(out, "\n%s:\n", caption);
        as_grid_text(&grid, out);
    }
    as_section_notes(section, &words);
    as_text_puts(out, words.length > 0 ? "\n" : "");
    as_add_lines(out, &words, "");
}

static void render_curve(const struct as_curve *curve, struct as_text *out)
{
    struct as_text words = {0};
    as_curve_title(curve, &words);
    as_add_lines(out, &words, "\n\n");
    if (curve->count > 0) {
        as_plot_text(curve, out);
        as_text_putc(out, '\n');
    }
    as_curve_notes(curve, &words);
    as_add_lines(out, &words, "");
}

static void render_run(const struct as_run_list *runs, const struct as_run *run,
                       struct as_text *out)
{
    struct as_text words = {0};
    struct as_grid grid = {0};
    as_run_title(run, &words);
    as_add_lines(out, &words, "\n");
    as_run_setup_notes(run, &words);
    as_add_lines(out, &words, "");
    as_run_progress_grid(run, &grid);
    as_grid_text(&grid, out);
    as_run_phase_grid(runs, run, &grid);
    as_grid_text(&grid, out);
    as_run_memory_grid(runs, run, &grid);
    as_grid_text(&grid, out);
    as_coded_tensors_grid(run, &grid);
    as_grid_text(&grid, out);
    as_run_outcome_notes(run, &words);
    as_text_puts(out, words.length > 0 ? "\n" : "");
    as_add_lines(out, &words, "");
}

/* The comparison comes last, where it stays on the screen. */
static void render_runs(const struct as_run_list *runs, struct as_text *out)
{
    struct as_grid grid = {0};
    for (size_t i = 0; i < runs->count; i++) {
        as_text_puts(out, out->length > 0 ? "\n" : "");
        render_run(runs, &runs->items[i], out);
    }
    if (runs->count > 1) {
        as_text_printf(out, "\n%zu runs\n", runs->count);
        as_runs_score_grid(runs, &grid);
        as_grid_text(&grid, out);
        as_runs_cost_grid(runs, &grid);
        as_grid_text(&grid, out);
    }
    as_render_tradeoffs(runs, (struct as_sheet){out});
}

void as_render_table(const struct as_summary *summary, struct as_text *out)
{
    const struct as_curves *curves = &summary->results->curves;
    for (size_t i = 0; i < curves->count; i++) {
        as_text_puts(out, out->length > 0 ? "\n" : "");
        render_curve(&curves->items[i], out);
    }
    render_runs(&summary->results->runs, out);
    as_render_reductions(&summary->results->reductions, (struct as_sheet){out});
    as_render_graphs(&summary->results->placements, (struct as_sheet){out});
    for (size_t i = 0; i < summary->nsections; i++) {
        as_text_puts(out, out->length > 0 ? "\n" : "");
        render_section(&summary->sections[i], out);
    }
    as_summary_notes(summary, out);
}
