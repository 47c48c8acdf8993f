/* The devices that as-plan shards tables over and as-place puts ops on: their number, memory,
 * speeds, hosts and links. Each setting comes from the first of these that has it: the options, a
 * topology file, a hardware preset that the user named, and the caller's default cluster. */
#ifndef AS_CLUSTER_CLUSTER_H
#define AS_CLUSTER_CLUSTER_H

#include "cluster/hardware.h"
#include "core/observer.h"

#define AS_DEFAULT_DEVICES_PER_HOST 8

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

struct as_cluster {
    int ndevices;
    int64_t *memory;  /* bytes of each device, including its reserve; NULL for no limit */
    int64_t *reserve; /* bytes that each keeps free; NULL unless the user states them */
    struct as_topology topology;
};

/* For whatever the options and the file leave out. */
struct as_cluster_defaults {
    /* Its reserve is not inherited. A devices_per_host of 0 leaves the hosts open. */
    struct as_cluster cluster;
    const struct as_hardware *hardware; /* gives links if that cluster has none; or NULL */
    bool is_hardware_named;             /* then its memory and links win over that cluster's */
    bool wants_links;                   /* they count even if none is given */
    const struct as_observer *observer;
};

/* The cluster's arrays go in the pool. */
bool as_cluster_create(struct as_cluster *cluster, const struct as_cluster_options *options,
                       const struct as_cluster_defaults *defaults, struct as_pool *pool,
                       struct as_error *err);

#endif
