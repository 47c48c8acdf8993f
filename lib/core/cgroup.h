/* The control groups that confine this process, of either version. */
#ifndef AS_CORE_CGROUP_H
#define AS_CORE_CGROUP_H

#include "core/core.h"

typedef void as_cgroup_visit(void *context, const char *folder, int version);

/* Visits the folder of each group that may have the controller, from the process's own outwards.
 * /proc and /sys are looked for under `root`, which is "" but in tests. */
void as_cgroup_walk(const char *root, const char *controller, as_cgroup_visit *visit,
                    void *context);

#endif
