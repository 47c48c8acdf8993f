/* The subcommands of as-costmodel, each in the file of its name. fit and eval read their data with
 * measured_loads.h and report accuracy with score.h. */
#ifndef AS_SHARDING_COST_COSTMODEL_H
#define AS_SHARDING_COST_COSTMODEL_H

#include "sharding/cost/measured_loads.h"

enum as_cost_loss { AS_LOSS_RELATIVE, AS_LOSS_SQUARED };
extern const char *const as_cost_loss_names[];

struct as_costmodel_options {
    const char *input;
    uint64_t seed;

    /* sample */
    int64_t plans, max_tables, max_memory;
    const char *dims; /* comma-separated */
    double redraw_fraction, split_fraction;

    /* fit */
    const char *out;
    int kind, loss;
    int64_t epochs, patience;
    double learning_rate;

    struct as_declared_setup declared; /* fit, predict and eval */
    const char *cost_model;            /* predict and eval */
};

struct as_costmodel_options as_costmodel_defaults(void);

/* Sets *failures to the number of records that held an error or could not be used. */
typedef bool as_costmodel_subcommand(const struct as_costmodel_options *options, FILE *out,
                                     const struct as_observer *observer, int64_t *failures,
                                     struct as_error *err);

as_costmodel_subcommand as_costmodel_sample;  /* writes varied plans for each task */
as_costmodel_subcommand as_costmodel_fit;     /* writes a model file and a summary record */
as_costmodel_subcommand as_costmodel_predict; /* adds "predicted" to each record */
as_costmodel_subcommand as_costmodel_eval;    /* writes one record of accuracy scores */

#endif
