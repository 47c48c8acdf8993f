/* as-export: converts plans and placements into the formats that other trainers load. This module
 * reads the records and dispatches on the format. sharding/export writes TorchRec's plans, and
 * graph/export writes device maps and split specs.
 *
 * Start from as_export_defaults(), set at least the format, and call as_export_stream. */
#ifndef AS_EXPORT_EXPORT_H
#define AS_EXPORT_EXPORT_H

#include "sharding/plan/task.h"

enum as_export_format { AS_EXPORT_TORCHREC, AS_EXPORT_DEVICE_MAP, AS_EXPORT_SPLIT_SPEC };
enum as_export_device { AS_EXPORT_CUDA, AS_EXPORT_CPU };
extern const char *const as_export_format_names[], *const as_export_device_names[];

struct as_export_options {
    const char *input;
    int format, device; /* negative if not given */

    /* Overrides for a job that differs from what was planned. Negative if not given. */
    int optimizer, dtype;
    int64_t devices_per_host;
};

/* Returns options of which none is given. */
struct as_export_options as_export_defaults(void);

/* Writes a line of JSON for each record. One that cannot be exported unchanged gives no line, and
 * is counted in *failures. */
bool as_export_stream(const struct as_export_options *options, FILE *out,
                      const struct as_observer *observer, int64_t *failures, struct as_error *err);

#endif
