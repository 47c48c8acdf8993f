/* Hardware presets: a kind of device's memory, the rates of its look-ups, and its links. Each is a
 * small JSON file, and those in share/autoshard/hardware are known by name. */
#ifndef AS_CLUSTER_HARDWARE_H
#define AS_CLUSTER_HARDWARE_H

#include "cluster/topology.h"

#define AS_DEFAULT_HARDWARE "h100"

/* The constants of cost/lookup_formula.h. All work is counted as bytes of memory traffic. */
struct as_lookup_rates {
    double bytes_per_second; /* the data sheet's memory bandwidth */
    double launch_us;
    double bytes_per_id, bytes_per_id_bit, bytes_per_bag, bytes_per_page; /* at any width */
    double gather_factor, output_factor, update_factor;
};

struct as_hardware {
    const char *name;
    int64_t memory_bytes; /* 0 if the preset states none */
    struct as_lookup_rates lookup;

    /* Links inside a host depend on how many devices share it. At least one, smallest first. */
    struct as_topology *hosts;
    size_t nhosts;
    struct as_pool pool;
};

/* Takes a preset's name, in any letter case, or a file's path. Free it after a failure too. */
bool as_hardware_load(struct as_hardware *hardware, const char *name, struct as_error *err);
void as_hardware_free(struct as_hardware *hardware);

/* Gives a topology the links of the smallest host that holds its devices_per_host, or else those of
 * the largest. */
void as_hardware_set_links(const struct as_hardware *hardware, struct as_topology *topology);

#endif
