/* as-export: plans and placements in the form that another trainer loads. */
#ifndef AS_EXPORT_EXPORT_H
#define AS_EXPORT_EXPORT_H

#include "sharding/plan/task.h"

enum as_export_format { AS_EXPORT_TORCHREC, AS_EXPORT_DEVICE_MAP, AS_EXPORT_SPLIT_SPEC };
enum as_export_device { AS_EXPORT_CUDA, AS_EXPORT_CPU };
extern const char *const as_export_format_names[], *const as_export_device_names[];

struct as_export_options {
    const char *input;
    int format, device; /* negative if not given */

    /* What will really run, where that is not what was planned. Negative if not given. */
    int optimizer, dtype;
    int64_t devices_per_host;
};

/* Nothing is given. */
struct as_export_options as_export_defaults(void);

/* One line for each plan. A plan that cannot be exported as it is gives none, and is counted. */
bool as_export_stream(const struct as_export_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
