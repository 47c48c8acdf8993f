/* The report as tables for the terminal. */
#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/formats.h"
#include "report/train/train.h"

/* The comparison comes last, where it stays on the screen. */
static void render_runs(const struct as_run_list *runs, struct as_document sheet)
{
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        as_render_run_setup(run, sheet);
        as_render_run_tables(runs, run, sheet);
        as_render_run_outcome(run, sheet);
    }
    if (runs->count > 1)
        as_render_run_comparison(runs, sheet);
    as_render_tradeoffs(runs, sheet);
}

void as_render_table(const struct as_plan_summary *summary, struct as_text *out)
{
    const struct as_results *results = summary->results;
    const struct as_document sheet = {out};
    for (size_t i = 0; i < results->curves.count; i++)
        as_render_curve(&results->curves.items[i], sheet);
    render_runs(&results->runs, sheet);
    as_render_reductions(&results->reductions, sheet);
    as_render_graphs(&results->placements, sheet);
    for (size_t i = 0; i < summary->nsections; i++)
        as_render_plan_section(&summary->sections[i], sheet);
    as_results_notes(summary, out);
}
