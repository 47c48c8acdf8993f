/* The four jobs of as-costmodel. Each counts the records that held an error or were of no use. */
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
    const char *dims; /* numbers with commas between */
    double other_widths, pieces;

    /* fit */
    const char *out;
    int kind, loss;
    int64_t epochs, patience;
    double learning_rate;

    struct as_declared_setup claims; /* all but sample */
    const char *cost_model;  /* predict and eval */
};

struct as_costmodel_options as_costmodel_defaults(void);

typedef bool as_costmodel_subcommand(const struct as_costmodel_options *options, FILE *out,
                              const struct as_observer *observer, int64_t *failures,
                              struct as_error *err);

as_costmodel_subcommand as_costmodel_sample;  /* plans worth timing, for each task */
as_costmodel_subcommand as_costmodel_fit;     /* a model file, and one record about it */
as_costmodel_subcommand as_costmodel_predict; /* each record, with "predicted" */
as_costmodel_subcommand as_costmodel_eval;    /* one record of scores */

#endif
