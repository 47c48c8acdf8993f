/* Detects each rank's host and CPUs, and derives local ranks and core sharing from them. */
#ifndef AS_COMM_RANK_INFO_H
#define AS_COMM_RANK_INFO_H

#include "comm/comm.h"

#include <limits.h>
#include <sched.h>

struct as_rank_resources {
    char host[HOST_NAME_MAX + 1];
    cpu_set_t cores;    /* its affinity mask */
    double quota;       /* CPU quota of its tightest cgroup, in cores; 0 if unlimited */
    uint64_t cgroup_id; /* identifies that cgroup on the host */
};

void as_rank_resources_detect(struct as_rank_resources *entry);
/* Reads only the quota, from /proc and /sys under `root`. */
void as_rank_resources_read_quota(struct as_rank_resources *entry, const char *root);

/* Describes members[rank] within a group of `ranks` members. The members index `resources`, which
 * covers the whole job, because a rank also competes for cores with ranks outside its group. */
struct as_rank_info as_rank_info_compute(const struct as_rank_resources *resources, int world_size,
                                         const int *members, int ranks, int rank);

#endif
