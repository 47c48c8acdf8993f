/* What a rank knows of where it runs, and what follows from all the ranks' knowledge together. */
#ifndef AS_COMM_RANK_INFO_H
#define AS_COMM_RANK_INFO_H

#include "comm/comm.h"

#include <limits.h>
#include <sched.h>

struct as_rank_resources {
    char host[HOST_NAME_MAX + 1];
    cpu_set_t cores; /* that it may run on */
    double quota;    /* cores' worth of time that its tightest control group gets; 0 if no limit */
    uint64_t quota_owner; /* tells that group from the host's others */
};

void as_rank_resources_detect(struct as_rank_resources *seat);
/* The quota alone, from /proc and /sys under `root`. */
void as_rank_resources_read_quota(struct as_rank_resources *seat, const char *root);

/* The place of members[rank] among the `ranks` members. They index `seats`, which has the whole
 * job's: a rank competes for its core with the others whether or not they are members. */
struct as_rank_info as_rank_info_compute(const struct as_rank_resources *seats, int nseats, const int *members,
                              int ranks, int rank);

#endif
