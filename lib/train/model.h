/* What a model is, apart from where it lies: its parameters, and a chain of layers from a sample to
 * its logit. Beside the chain stands one row for each sample with every table's output in it. */
#ifndef AS_TRAIN_MODEL_H
#define AS_TRAIN_MODEL_H

#include "train/options.h"

enum as_parameter_kind { AS_WEIGHT, AS_BIAS, AS_TABLE };

struct as_parameter {
    const char *name; /* as in the PyTorch model's state dict */
    enum as_parameter_kind kind;
    int64_t rows, cols; /* a weight is [out][in], and a bias one column */
    /* It starts normal with this deviation, or else uniform within this of 0. */
    double spread;
    bool is_normal;
};

enum as_layer_kind {
    AS_LINEAR,
    AS_INTERACTION, /* its input, and the dot products among that and the tables' outputs */
    AS_GMF_CONCAT,        /* the product of the first two tables' outputs, and its input */
};

struct as_layer {
    enum as_layer_kind kind;
    int64_t in, out;
    size_t weight; /* of a linear layer; its bias comes next */
    bool relu;
    float dropout;
};

struct as_model {
    struct as_parameter *parameters; /* the task's tables come first */
    struct as_layer *layers;
    size_t nparameters, nlayers;

    int64_t width, *columns; /* of the tables' row, and where each feature starts in it */
    int64_t input_column;    /* where the chain's input starts in it; -1 for the dense inputs */
    bool is_lazy;            /* a table's update leaves out the weights that got no gradient */
    struct as_pool pool;
};

/* Sets the widths that NCF's source needs to know. */
bool as_model_check_widths(struct as_run_options *o, struct as_error *err);

/* Free it after a failure too. */
bool as_model_create(struct as_model *model, const struct as_run_options *o,
                     const struct as_source *source, struct as_error *err);
void as_model_free(struct as_model *model);

int64_t as_model_numel(const struct as_model *model);

/* A weight's first value, which depends on nothing but the seed and which weight it is. */
uint64_t as_parameter_key(const struct as_parameter *parameter, uint64_t seed);
float as_parameter_initial(const struct as_parameter *parameter, uint64_t key, int64_t row,
                        int64_t col);

#endif
