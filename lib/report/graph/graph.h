/* The report on operator graphs and their placements.
 *
 *     as_placements_add(&list, ...);               for each record
 *     as_placements_group(&list, baseline, err);
 *     as_render_graphs(&list, doc);
 *
 *     placements.h     reads the records and simulates each placement
 *     grouping.c       sections, families and baselines
 *     tables.c         the text and tables of the terminal and the page
 *     timeline.h       the page's chart of a simulated step
 *     csv.c            CSV
 *     wainscot_csv.c   Wainscot's results file
 *     explain.c        --explain
 */
#ifndef AS_REPORT_GRAPH_GRAPH_H
#define AS_REPORT_GRAPH_GRAPH_H

#include "report/graph/placements.h"
#include "report/render/document.h"

/* Each graph's summary and sections, and the means over graphs if there are several. */
void as_render_graphs(const struct as_placement_list *list, struct as_document doc);

/* A row for each placement, and one for each graph that has none. */
void as_render_graphs_csv(const struct as_placement_list *list, struct as_strbuf *out);

/* Wainscot's results file. */
void as_render_steptime_memories(const struct as_placement_list *list, struct as_strbuf *out);

/* Appends plain text: a breakdown of a placed graph's step time and of its fullest device. */
bool as_explain_graph(const struct as_stage *stage, const struct as_record *record,
                      struct as_strbuf *text, struct as_error *err);

#endif
