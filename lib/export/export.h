/* as-export: plans and placements in the form that another trainer loads. */
#ifndef AS_EXPORT_EXPORT_H
#define AS_EXPORT_EXPORT_H

#include "graph/export/modules.h"
#include "sharding/plan/plan.h"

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

/* The members of the line for TorchRec, if as_torchrec_check passes. It does not count memory. */
bool as_export_torchrec(struct as_plan *plan, const struct as_task *task, const char *device,
                        const struct as_observer *observer, struct as_text *out,
                        struct as_error *err);

/* The members of the shortest device map in which Accelerate finds every weight. It refuses a
 * placement whose weights Accelerate would put elsewhere, or under which the model would fail. */
bool as_export_device_map(const struct as_placement *placement, const struct as_modules *modules,
                          const cJSON *record, const struct as_observer *observer,
                          struct as_text *out, struct as_error *err);

/* The members of a split_spec: the module that begins each stage but the first. It refuses a
 * placement that is no series of stages, or has a cut that no module can mark. */
bool as_export_split_spec(const struct as_placement *placement, const struct as_modules *modules,
                          const struct as_observer *observer, struct as_text *out,
                          struct as_error *err);

#endif
