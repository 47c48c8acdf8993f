/* The parts of the report on operator graphs and their placements. */
#ifndef AS_REPORT_GRAPH_GRAPH_H
#define AS_REPORT_GRAPH_GRAPH_H

#include "report/graph/placements.h"
#include "report/render/document.h"

/* Each graph's outline and its sections, and then the means over several graphs. */
void as_render_graphs(const struct as_placement_list *list, struct as_document sheet);

/* A row for each placement, and one for each graph that has none. */
void as_render_graphs_csv(const struct as_placement_list *list, struct as_text *out);

/* Wainscot's results file. */
void as_render_steptime_memories(const struct as_placement_list *list, struct as_text *out);

/* Appends plain text: where a placed graph's step goes, and what fills its fullest device. */
bool as_explain_graph(const struct as_stage *stage, const struct as_record *record,
                      struct as_text *words, struct as_error *err);

#endif
