/* Wainscot's balancers and Pesto-Clu. They even out the devices' peak memory, in rounds: each
 * places the forward ops, lets the backward ones follow, and has the whole step measured. */
#ifndef AS_GRAPH_PLACER_BALANCE_H
#define AS_GRAPH_PLACER_BALANCE_H

#include "graph/placer/baechi.h"

enum as_balancer { AS_W_TF, AS_W_CLU, AS_W_INC, AS_PESTO_CLU };
extern const char *const as_balancer_names[]; /* the first three, as --balancer takes them */

enum as_initial_metric { AS_BY_OP_COUNT, AS_BY_COMPUTE_TIME };
extern const char *const as_initial_metric_names[];

struct as_balance_options {
    enum as_balancer balancer;
    enum as_initial_metric metric;   /* of w_tf and w_clu */
    int64_t most_rounds;             /* w_inc's start is one of them */
    double tolerance;                /* balanced: every peak lies this near its share */
    struct as_baechi_options start;  /* of w_inc */
    const char *measure_with;        /* a shell command; NULL to simulate */
    const struct as_strbuf *unplaced;  /* for it: the record's members, without a placement */
    const struct as_devices *actual; /* that rounds run on, if the placing aims lower; or NULL */
    const char *units_path;          /* of Pesto-Clu: where to save its units as CSV; or NULL */
};
struct as_balance_options as_balance_defaults(enum as_balancer balancer);

/* Gives the best round's placement. Appends the log of all rounds to `notes`, as members for the
 * record's "placement", and if a command measured them, the best one's figures to `measured`, as
 * members for "measured". The best round is the one whose fullest device is least full, and then
 * the fastest. Fails with AS_NO_FIT if the command ran out of memory in every round, or measured a
 * peak over a limit in the best. Simulated peaks are the caller's to check. */
bool as_balance(const struct as_place_problem *placing, const struct as_balance_options *options,
                int32_t *device_of, struct as_strbuf *notes, struct as_strbuf *measured,
                struct as_error *err);

#endif
