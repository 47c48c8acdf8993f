/* as-graph: operator graphs from profiles, from records and from shapes. A file may be gzipped, and
 * its format is told by its content. */
#ifndef AS_GRAPH_IMPORT_IMPORT_H
#define AS_GRAPH_IMPORT_IMPORT_H

#include "core/observer.h"
#include "graph/import/builtin.h"

struct as_graph_import_options {
    const char *input; /* "-" is standard input; with NULL, the design is built */
    const char *split; /* a file with a placement for it, or NULL */
    bool forward_only;
    int update; /* an as_graph_optimizer, or negative for the default */
    struct as_builtin_config design;
};

/* Writes a record for each graph of the input. */
bool as_graph_import_stream(const struct as_graph_import_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
