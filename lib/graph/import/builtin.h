/* The built-in models: the translation models of Baechi and Wainscot, made from their shapes. Sizes
 * are exact, and times are estimates. */
#ifndef AS_GRAPH_IMPORT_BUILTIN_H
#define AS_GRAPH_IMPORT_BUILTIN_H

#include "graph/import/model_builder.h"

/* The first of each is the default. */
enum { AS_GNMT_V2, AS_GNMT, AS_ATTENTION_NMT, AS_NMT, AS_TRANSFORMER };
enum { AS_CELL_LSTM, AS_CELL_GRU };
enum { AS_ENCODER_GNMT, AS_ENCODER_BI, AS_ENCODER_UNI };
enum { AS_TRANSFORMER_BIG, AS_TRANSFORMER_BASE, AS_TRANSFORMER_TINY };
extern const char *const as_cell_names[], *const as_encoder_names[], *const as_transformer_names[];

/* What the user asked for. A negative number is one that was not given. */
struct as_builtin_config {
    const char *name;
    int64_t batch_size, length, vocabulary, layers, units;
    int cell, encoder, transformer;
    bool is_residual, is_not_residual, ignores_groups;
    struct as_roofline roofline;

    int model; /* from the name */
};

struct as_builtin_config as_builtin_config_unset(void);

/* The options of the recurrent models alone, and those of any built-in model. */
#define AS_RECURRENT_OPTIONS                                                                       \
    "rnn-units", "rnn-unit-type", "encoder-type", "residual", "no-residual",                       \
        "disable-nmt-colocation"
#define AS_BUILTIN_OPTIONS                                                                          \
    "model-name", "batch-size", "max-seq-length", "vocab-size", "num-layers", "transformer-type",  \
        "tflops", "memory-bandwidth", "launch-us", AS_RECURRENT_OPTIONS

/* Fills in the defaults. What does not apply to the model is ignored. */
bool as_builtin_config_resolve(struct as_builtin_config *design, struct as_error *err);

struct as_builtin_model {
    struct as_graph graph;
    double parameters, forward_flops; /* FLOPs are those of matrix products */
};

/* Of a settled design. The caller frees the graph. */
bool as_builtin_build(const struct as_builtin_config *design, bool forward_only, enum as_graph_optimizer update,
                     struct as_builtin_model *built, struct as_error *err);

/* The members of its record that say what was built. */
void as_builtin_emit(const struct as_builtin_config *design, const struct as_builtin_model *built,
                    struct as_strbuf *members);

#endif
