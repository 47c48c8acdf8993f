/* The built-in models: the translation models of Baechi and Wainscot, built from their shapes.
 * Sizes are exact, and times are estimates. */
#ifndef AS_GRAPH_IMPORT_BUILTIN_H
#define AS_GRAPH_IMPORT_BUILTIN_H

#include "graph/import/model_builder.h"

/* The first value of each enum is the default. */
enum { AS_GNMT_V2, AS_GNMT, AS_ATTENTION_NMT, AS_NMT, AS_TRANSFORMER };
enum { AS_CELL_LSTM, AS_CELL_GRU };
enum { AS_ENCODER_GNMT, AS_ENCODER_BI, AS_ENCODER_UNI };
enum { AS_TRANSFORMER_BIG, AS_TRANSFORMER_BASE, AS_TRANSFORMER_TINY };
extern const char *const as_cell_names[], *const as_encoder_names[], *const as_transformer_names[];

/* The user's options. A negative number means that the option was not given. */
struct as_builtin_config {
    const char *name;
    int64_t batch_size, length, vocabulary, layers, units;
    int cell, encoder, transformer;
    bool is_residual, no_residual, disables_colocation;
    struct as_roofline roofline;

    int model; /* resolved from the name */
};

struct as_builtin_config as_builtin_config_unset(void);

/* The options that apply to the recurrent models only, and those of all built-in models. */
#define AS_RECURRENT_OPTIONS                                                                       \
    "rnn-units", "rnn-unit-type", "encoder-type", "residual", "no-residual",                       \
        "disable-nmt-colocation"
#define AS_BUILTIN_OPTIONS                                                                         \
    "model-name", "batch-size", "max-seq-length", "vocab-size", "num-layers", "transformer-type",  \
        "tflops", "memory-bandwidth", "launch-us", AS_RECURRENT_OPTIONS

/* Validates the options and fills in defaults. Options that do not apply are ignored. */
bool as_builtin_config_resolve(struct as_builtin_config *config, struct as_error *err);

struct as_builtin_model {
    struct as_graph graph;
    double parameters, forward_flops; /* only GEMMs count as FLOPs */
};

/* The config must be resolved. The caller frees the graph. */
bool as_builtin_build(const struct as_builtin_config *config, bool forward_only,
                      enum as_graph_optimizer optimizer, struct as_builtin_model *built,
                      struct as_error *err);

/* Writes the record fields that describe the model. */
void as_builtin_emit(const struct as_builtin_config *config, const struct as_builtin_model *built,
                     struct as_strbuf *members);

#endif
