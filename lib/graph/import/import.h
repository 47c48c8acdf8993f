/* Makes operator graphs from profiles, from records and from built-in models. This is the as-graph
 * stage. An input file may be gzipped, and its format is detected from its content.
 *
 *   import                         picks the source, and writes the records
 *   pipedream, dnn_partitioning    read those projects' profiles (see profiles.h)
 *   split                          reads a placement in dnn-partitioning's format
 *   builtin                        the options and defaults of the built-in models
 *   recurrent, transformer         their architectures, made of the pieces in layers.h
 *   model_builder                  records a forward pass, and derives the backward pass
 *   optimizers                     how much state each optimizer keeps
 *
 *     struct as_graph_import_options options = {
 *         .input = "graph.txt", .optimizer = -1, .config = as_builtin_config_unset()};
 *     bool ok = as_graph_import_stream(&options, stdout, observer, &failures, err);
 */
#ifndef AS_GRAPH_IMPORT_IMPORT_H
#define AS_GRAPH_IMPORT_IMPORT_H

#include "core/observer.h"
#include "graph/import/builtin.h"

struct as_graph_import_options {
    const char *input; /* "-" is standard input; NULL builds the model in `config` */
    const char *split; /* a file with a placement for the graph, or NULL */
    bool forward_only;
    int optimizer; /* an as_graph_optimizer, or -1 for the default */
    struct as_builtin_config config;
};

/* Writes a record for each graph of the input. */
bool as_graph_import_stream(const struct as_graph_import_options *options, FILE *out,
                            const struct as_observer *observer, int64_t *failures,
                            struct as_error *err);

#endif
