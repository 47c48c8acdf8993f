/* Finds the cgroups, v1 or v2, that limit this process. */
#ifndef AS_CORE_CGROUP_H
#define AS_CORE_CGROUP_H

#include "core/core.h"

typedef void as_cgroup_visit(void *context, const char *folder, int version);

/* Visits the folder of each cgroup that may have the controller, from the process's own up to the
 * root. /proc and /sys are looked up under `root`, which is "" except in tests. */
void as_cgroup_walk(const char *root, const char *controller, as_cgroup_visit *visit,
                    void *context);

#endif
