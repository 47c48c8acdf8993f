/* How devices are joined, and how fast each is. Hosts hold equal runs of consecutive devices. */
#ifndef AS_CLUSTER_TOPOLOGY_H
#define AS_CLUSTER_TOPOLOGY_H

#include "core/alloc.h"
#include "core/json.h"
#include "core/text.h"

#define AS_MAX_DEVICES 65536

enum { AS_INTRA, AS_INTER, AS_LINKS };
extern const char *const as_link_names[];

/* Each collective may have links of its own, since each is packed and sent in its own way. */
enum as_collective {
    AS_ALL_TO_ALL,     /* of pooled outputs, or of their gradients */
    AS_IDS_ALL_TO_ALL, /* of bag lengths, or of ids */
    AS_ALL_REDUCE,     /* of the replicas' gradients */
    AS_REDUCE_SCATTER, /* of the row blocks' partial sums */
    AS_ALL_GATHER,     /* of those sums' gradients */
    AS_COLLECTIVES,
};
/* As files spell them. */
extern const char *const as_collective_keys[];

/* Sending n bytes takes latency + n / rate + ramp_us * n / (n + ramp_bytes). The last term makes
 * messages below about ramp_bytes slower than the rate, as they are under NCCL. */
struct as_link {
    double bytes_per_second; /* that one device can send */
    double latency_us;
    double ramp_us, ramp_bytes;
};

double as_link_us(const struct as_link *link, double bytes);

struct as_topology {
    int64_t devices_per_host;
    const double *speeds; /* for each device, as a multiple of the costs' device; or NULL */
    bool has_links;       /* if not, communication is left out */
    struct as_link links[AS_COLLECTIVES][AS_LINKS];
};

/* One host, whose links do not count. They have TorchRec's default bandwidths, which stand for
 * whatever a stored plan leaves out. */
struct as_topology as_topology_default(int ndevices);

/* Overwrites what an object states. The speeds go in the pool. */
bool as_topology_read(struct as_topology *topology, const cJSON *object, int ndevices,
                      struct as_pool *pool, struct as_error *err);
/* The speeds alone. */
bool as_speeds_read(const double **speeds, const cJSON *object, int ndevices, struct as_pool *pool,
                    struct as_error *err);
/* The links alone. The object's own serve every collective that has none under its key. */
bool as_links_read(struct as_topology *topology, const cJSON *object, struct as_error *err);
/* For a file that people type, where a misspelt key would leave a default in force: refuses any key
 * that is neither a link's nor among `others`, which ends with NULL. */
bool as_links_check_keys(const cJSON *object, const char *const *others, struct as_error *err);

void as_topology_emit(const struct as_topology *topology, int ndevices, struct as_text *out);
/* A collective's links as members of the topology's object. One with no rate is left out. */
void as_links_emit(enum as_collective collective, const struct as_link links[AS_LINKS],
                   struct as_text *out);

static inline double as_device_speed(const struct as_topology *topology, int device)
{
    return topology->speeds ? topology->speeds[device] : 1;
}

#endif
