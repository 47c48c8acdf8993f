/* The report as plain-text tables for the terminal. */
#include "report/formats.h"

#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/sharding/sharding.h"
#include "report/train/train.h"

/* The comparison comes last, so that it stays on the screen. */
static void render_runs(const struct as_run_list *runs, struct as_document doc)
{
    for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        as_render_run_setup(run, doc);
        as_render_run_tables(runs, run, doc);
        as_render_run_outcome(run, doc);
    }
    if (runs->count > 1)
        as_render_run_comparison(runs, doc);
    as_render_tradeoffs(runs, doc);
}

void as_render_table(const struct as_results *results, struct as_strbuf *out)
{
    const struct as_document doc = {.out = out};
    for (size_t i = 0; i < results->curves.count; i++)
        as_render_curve(&results->curves.items[i], doc);
    render_runs(&results->runs, doc);
    as_render_reductions(&results->reductions, doc);
    as_render_graphs(&results->placements, doc);
    for (size_t i = 0; i < results->summary.nsections; i++)
        as_render_plan_section(&results->summary.sections[i], doc);
    as_results_notes(results, out);
}
