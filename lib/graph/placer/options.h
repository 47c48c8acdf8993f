/* What as-place is to do, worked out from its options. */
#ifndef AS_GRAPH_PLACER_OPTIONS_H
#define AS_GRAPH_PLACER_OPTIONS_H

#include "core/names.h"
#include "graph/placer/balance.h"
#include "graph/placer/place.h"
#include "graph/placer/search.h"

enum as_placer_family { AS_FAMILY_SEARCH, AS_FAMILY_BAECHI, AS_FAMILY_BALANCER };

/* One algorithm, with the options of its family. */
struct as_placer {
    const char *name, *label;
    enum as_placer_family family;
    struct as_graph_search_options search;
    struct as_baechi_options baechi;
    struct as_balance_options balance;
};

struct as_place_config {
    struct as_placer *placers;
    size_t count;
    struct as_devices devices;
    struct as_devices assumed; /* by the placers, which may be told of less memory */
    struct as_list kept_modules;
    bool in_stages;        /* as the option, if the search runs */
    const char *pesto_dir; /* as the option, if Pesto-Clu runs */
    struct as_mem_arena pool;
};

/* An option that none of the algorithms would heed gets a warning. Free it after a failure too. */
bool as_place_config_create(struct as_place_config *agenda, const struct as_place_options *options,
                      const struct as_observer *observer, struct as_error *err);
void as_place_config_free(struct as_place_config *agenda);

#endif
