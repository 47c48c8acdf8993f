/* A step as the phases that follow one another in it, and what a record predicts of it. */
#ifndef AS_REPORT_SHARDING_CRITICAL_PATH_H
#define AS_REPORT_SHARDING_CRITICAL_PATH_H

#include "core/text.h"
#include "report/sharding/distributed_times.h"
#include "sharding/plan/comm_model.h"

/* The first kinds are the collectives'. The last two are of a step that ranks ran together, whose
 * collectives are not timed apart. */
enum as_phase_kind {
    AS_PATH_IDS = AS_PHASE_IDS,
    AS_PATH_FORWARD = AS_PHASE_FORWARD,
    AS_PATH_BACKWARD = AS_PHASE_BACKWARD,
    AS_PATH_COMPUTE,
    AS_PATH_COMMUNICATION,
    AS_PATH_WAITING,
};
extern const char *const as_phase_kind_names[];

struct as_step_phase {
    enum as_phase_kind kind;
    const char *basis; /* "measured", "predicted" or "modelled" */
    double ms;
    int device; /* that the others wait for */

    const char *collective; /* NULL unless it is one; and then it has these too */
    enum as_sharding type;
    double bytes;
};

/* It borrows nothing. */
struct as_critical_path {
    struct as_step_phase phases[AS_COMM_PHASES * AS_SHARDING_TYPES + 1];
    size_t count;
    double ms;
    const char *basis; /* of the whole, such as "measured compute and modelled collectives" */
};

/* Each takes every device's compute, and with none, the first gives the collectives alone. The
 * second follows the rank that waits least. */
void as_critical_path_of_plan(struct as_critical_path *path, const struct as_plan *plan,
                     const struct as_comm_estimate *comm, const double *compute_ms,
                     bool is_measured);
void as_critical_path_of_ranks(struct as_critical_path *path, const struct as_distributed_times *step,
                      const double *compute_ms, int ranks);

/* "forward all-to-all, table_wise", or "compute". */
struct as_label as_phase_label(const struct as_step_phase *phase);

/* The collectives among a record's "predicted.phases", which it must have. */
bool as_collectives_read(struct as_comm_estimate *comm, const cJSON *predicted, int ndevices,
                         struct as_error *err);

/* Appends what made a record's "predicted": "the built-in formula for the h100". */
void as_describe_predictor(const cJSON *predicted, struct as_text *out);

#endif
