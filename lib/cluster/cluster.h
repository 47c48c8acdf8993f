/* The devices to plan for, from options, a topology file and a hardware preset. */
#ifndef AS_CLUSTER_CLUSTER_H
#define AS_CLUSTER_CLUSTER_H

#include "cluster/hardware.h"
#include "sharding/plan/plan.h"

enum as_comm_choice { AS_COMM_MODEL, AS_COMM_NONE };
extern const char *const as_comm_names[];

/* Options win over the file. NULL, a count of 0 and any other number below 0 were not given. */
struct as_cluster_options {
    const char *path;
    int64_t ndevices, devices_per_host;
    const char *max_memory, *speeds; /* one for all devices, or one for each */
    const char *reserve;             /* a size, or a percentage */
    int comm;
    const char *bandwidths[AS_LINKS];
    double latencies_us[AS_LINKS];
};

/* For whatever the options and the file leave out. */
struct as_cluster_defaults {
    const struct as_hardware *hardware; /* or NULL */
    const struct as_plan *earlier;      /* or NULL */
    bool is_hardware_named;             /* then its memory and links win over the earlier plan's */
    bool wants_links;                   /* they count even if none is given */
    const struct as_observer *observer;
};

struct as_cluster {
    int ndevices;
    /* Each device's memory, parted in two. Unless a reserve is stated, only training keeps one. */
    int64_t *capacity[AS_MEMORY_RULES], *reserve[AS_MEMORY_RULES];
    bool has_memory, has_reserve; /* whether the options or the file state them */
    struct as_topology topology;
    struct as_pool pool;
};

/* Free the cluster after a failure too. */
bool as_cluster_create(struct as_cluster *cluster, const struct as_cluster_options *options,
                       struct as_cluster_defaults defaults, struct as_error *err);
void as_cluster_free(struct as_cluster *cluster);

/* Gives a plan the cluster's devices, which it borrows. */
void as_cluster_apply(const struct as_cluster *cluster, enum as_memory_rule rule,
                      struct as_plan *plan);

#endif
