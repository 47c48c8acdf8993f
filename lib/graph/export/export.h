/* Placements in the forms that Accelerate and torch.distributed.pipelining load. */
#ifndef AS_GRAPH_EXPORT_EXPORT_H
#define AS_GRAPH_EXPORT_EXPORT_H

#include "graph/export/modules.h"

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
