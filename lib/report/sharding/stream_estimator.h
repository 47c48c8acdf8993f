/* A cost estimator for a stream of plans. Each plan may name its own hardware preset and estimator,
 * so the estimator is reopened whenever they change. */
#ifndef AS_REPORT_SHARDING_STREAM_ESTIMATOR_H
#define AS_REPORT_SHARDING_STREAM_ESTIMATOR_H

#include "sharding/cost/estimator.h"

/* To initialize one, zero it and set `cost_model`. Do not move it after its first use. */
struct as_stream_estimator {
    const char *cost_model; /* a path, or NULL */
    struct as_cost_estimator estimator;
    bool is_open, is_torchrec;
    bool is_preset_missing; /* the preset could not be read, so the default is in use */
    struct as_strbuf preset;
};

/* Switches to this preset, with TorchRec's estimator or our formula. If the preset cannot be read,
 * it warns and uses the default one. */
bool as_stream_estimator_select(struct as_stream_estimator *stream, const char *preset,
                                bool is_torchrec, const struct as_observer *observer,
                                struct as_error *err);

void as_stream_estimator_close(struct as_stream_estimator *stream);

#endif
