/* Wainscot's balancers and Pesto-Clu, which even out the devices' peak memory. Each round places
 * the forward ops, lets the backward ops follow, and measures or simulates the whole step. */
#ifndef AS_GRAPH_PLACER_BALANCE_H
#define AS_GRAPH_PLACER_BALANCE_H

#include "graph/placer/baechi.h"

enum as_balancer { AS_W_TF, AS_W_CLU, AS_W_INC, AS_PESTO_CLU };
extern const char *const as_balancer_names[]; /* the first three, as --balancer takes them */

enum as_initial_metric { AS_BY_OP_COUNT, AS_BY_COMPUTE_TIME };
extern const char *const as_initial_metric_names[];

struct as_balance_options {
    enum as_balancer balancer;
    enum as_initial_metric metric;    /* of w_tf and w_clu */
    int64_t max_rounds;               /* w_inc's initial placement counts as one */
    double tolerance;                 /* of a peak from its target, as a fraction */
    struct as_baechi_options start;   /* w_inc's initial placer */
    const char *measure_with;         /* a shell command; NULL to simulate */
    const struct as_strbuf *unplaced; /* the record's other fields, for that command */
    const struct as_devices *actual;  /* the real limits, if the problem's are lower; or NULL */
    const char *units_path;           /* where Pesto-Clu saves its units as CSV, or NULL */
};
struct as_balance_options as_balance_defaults(enum as_balancer balancer);

/* Returns the placement of the best round: the one whose fullest device is least full, with ties
 * going to the fastest. Appends a log of all rounds to `notes`, as fields of "placement". If a
 * command measured them, appends the best round's results to `measured`, as fields of "measured".
 *
 * Fails with AS_NO_FIT if the command ran out of memory in every round, or if the best round's
 * measured peak is over a limit. The caller checks simulated peaks. */
bool as_balance(const struct as_place_problem *problem, const struct as_balance_options *options,
                int32_t *device_of, struct as_strbuf *notes, struct as_strbuf *measured,
                struct as_error *err);

#endif
