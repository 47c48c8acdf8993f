/* The report as CSV: chooses the one table that the file holds. */
#include "report/formats.h"

#include "report/compress/compress.h"
#include "report/graph/graph.h"
#include "report/sharding/sharding.h"
#include "report/train/train.h"

/* In order of precedence: the file holds the first table that has any rows. */
enum csv_table { PLANS, CURVES, RUNS, RUN_MEMORY, REDUCTIONS, GRAPHS };

static enum csv_table choose_table(const struct as_results *results)
{
    const struct as_run_list *runs = &results->runs;
    if (results->summary.nsections > 0)
        return PLANS;
    if (results->curves.count > 0)
        return CURVES;
    for (size_t i = 0; i < runs->count; i++)
        if (runs->items[i].count > 0 || runs->items[i].end.ending != AS_NOT_ENDED)
            return RUNS;
    if (runs->count > 0)
        return RUN_MEMORY;
    if (results->reductions.count > 0)
        return REDUCTIONS;
    return results->placements.ngraphs > 0 ? GRAPHS : PLANS;
}

static void warn_left_out(const struct as_observer *observer, const char *records)
{
    as_warn(observer, "a CSV holds one table, so %s are left out; report them separately", records);
}

static void warn_of_omissions(const struct as_results *results, enum csv_table table,
                              const struct as_observer *observer)
{
    bool has_dry_run = false;
    for (size_t i = 0; i < results->runs.count; i++)
        has_dry_run |= results->runs.items[i].setup.is_dry_run;
    if (results->unattributed > 0)
        as_warn(observer, "the CSV has no row for %" PRId64 " failed record%s with no algorithm",
                results->unattributed, AS_PLURAL(results->unattributed));
    if (table < CURVES && results->curves.count > 0)
        warn_left_out(observer, "as-train's progress records");
    if (table < RUNS && results->runs.count > 0)
        warn_left_out(observer, "as-run's records");
    if (table < REDUCTIONS && results->reductions.count > 0)
        warn_left_out(observer, "as-reduce's records");
    if (table < GRAPHS && results->placements.ngraphs > 0)
        warn_left_out(observer, "the graphs");
    if (table == RUNS && has_dry_run)
        warn_left_out(observer, "the dry runs' memory records");
}

void as_render_csv(const struct as_results *results, const struct as_observer *observer,
                   struct as_strbuf *out)
{
    const enum csv_table table = choose_table(results);
    switch (table) {
    case PLANS:
        as_render_plans_csv(&results->summary, out);
        break;
    case CURVES:
        as_render_curves_csv(&results->curves, out);
        break;
    case RUNS:
        as_render_runs_csv(&results->runs, out);
        break;
    case RUN_MEMORY:
        as_render_run_memory_csv(&results->runs, out);
        break;
    case REDUCTIONS:
        as_render_reductions_csv(&results->reductions, out);
        break;
    case GRAPHS:
        as_render_graphs_csv(&results->placements, out);
        break;
    }
    warn_of_omissions(results, table, observer);
}
