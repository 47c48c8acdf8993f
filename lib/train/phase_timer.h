/* Where a rank's time goes. Each phase is charged what the device took over it, less the
 * collectives in it, which are a phase of their own. While profiling, the same phases are NVTX
 * ranges on a GPU, and events of a Chrome trace anywhere. */
#ifndef AS_TRAIN_PHASE_TIMER_H
#define AS_TRAIN_PHASE_TIMER_H

#include "formats/chrome_trace.h"
#include "train/config.h"

enum as_phase {
    AS_PHASE_DATA,
    AS_PHASE_FORWARD,
    AS_PHASE_LOSS,
    AS_PHASE_BACKWARD,
    AS_PHASE_OPTIMIZER,
    AS_PHASE_COMMUNICATION,
    AS_PHASE_CODING, /* of compressed gradients */
    AS_PHASES
};
extern const char *const as_phase_names[AS_PHASES];

struct as_phase_seconds {
    int64_t iterations;
    double seconds, phases[AS_PHASES];
};

/* Zero it and set `recipe`. */
struct as_phase_timer {
    const struct as_train_config *recipe;
    struct as_phase_seconds latest, interval, whole; /* the caller zeroes the second after each report */
    double iteration_start, phase_start, comm_before;
    enum as_phase phase;

    bool is_profiling;
    double origin;
    struct as_chrome_trace trace;
};

/* The trace appears at `path` when profiling stops. Stopping is always safe. */
bool as_phase_timer_start_trace(struct as_phase_timer *clock, const char *path, struct as_error *err);
bool as_phase_timer_stop_trace(struct as_phase_timer *clock, struct as_error *err);

/* An iteration starts in the data phase, and goes from phase to phase until it ends. */
void as_phase_timer_begin(struct as_phase_timer *clock, int64_t iteration);
bool as_phase_timer_enter(struct as_phase_timer *clock, enum as_phase phase, struct as_error *err);
/* Takes that much of the present phase for coding. */
void as_phase_timer_add_coding(struct as_phase_timer *clock, double seconds);
bool as_phase_timer_end(struct as_phase_timer *clock, int64_t iteration, struct as_error *err);

#endif
