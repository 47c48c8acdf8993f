/* as-measure --links: times the exchanges at many sizes, and fits the links of a topology to them.
 */
#ifndef AS_SHARDING_MEASURE_LINKS_H
#define AS_SHARDING_MEASURE_LINKS_H

#include "sharding/measure/harness.h"

/* Every rank calls it, and gets the topology file's text. `devices_per_host` is 0 to take the hosts
 * as they are. */
bool as_measure_links(const struct as_harness_options *options, int64_t devices_per_host,
                      const struct as_observer *observer, struct as_text *out,
                      struct as_error *err);

#endif
