/* as-measure --links: times the collectives at several sizes, and fits a bandwidth and a latency
 * to each kind of link. */
#ifndef AS_SHARDING_MEASURE_LINKS_H
#define AS_SHARDING_MEASURE_LINKS_H

#include "sharding/measure/harness.h"

/* Every rank calls it, and receives the text of the topology file. A `devices_per_host` of 0
 * uses the real hosts. */
bool as_measure_links(const struct as_harness_options *options, int64_t devices_per_host,
                      const struct as_observer *observer, struct as_strbuf *out,
                      struct as_error *err);

#endif
