/* All that a report keeps of a stream of records, with one list for each kind of record.
 *
 *     ok = as_results_read(&results, path, with_charts, observer, err) &&
 *          as_results_compare(&results, baseline, err);
 *     ... render them
 *     as_results_free(&results);    after a failure too
 */
#ifndef AS_REPORT_RESULTS_H
#define AS_REPORT_RESULTS_H

#include "report/compress/reductions.h"
#include "report/graph/placements.h"
#include "report/sharding/learning_curves.h"
#include "report/sharding/summary.h"
#include "report/train/runs.h"

struct as_results {
    struct as_plan_results plans;
    struct as_plan_summary summary; /* of the plans; filled by as_results_compare */
    struct as_curves curves;
    struct as_run_list runs;
    struct as_reduction_list reductions;
    struct as_placement_list placements;
    int64_t records;
    int64_t failures;     /* failed records of every kind */
    int64_t unattributed; /* those that belong to no algorithm, such as unreadable lines */
};

/* With `with_charts`, plans and placements also keep what the HTML page needs to draw them. */
bool as_results_read(struct as_results *results, const char *path, bool with_charts,
                     const struct as_observer *observer, struct as_error *err);

/* Groups plans and placements into sections and finds each section's baseline. `baseline` is a
 * label, or NULL for the default. A label that no plan or placement has is a usage error. */
bool as_results_compare(struct as_results *results, const char *baseline, struct as_error *err);

/* Appends the notes on the whole report, as lines of plain text. */
void as_results_notes(const struct as_results *results, struct as_strbuf *out);

void as_results_free(struct as_results *results);

#endif
