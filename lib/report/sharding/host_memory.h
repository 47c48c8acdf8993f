/* What a plan keeps in host memory: the tables of the UVM kernels, whose caches are on the devices.
 * All of it is predicted. */
#ifndef AS_REPORT_SHARDING_HOST_MEMORY_H
#define AS_REPORT_SHARDING_HOST_MEMORY_H

#include "core/number.h"
#include "report/render/document.h"
#include "sharding/plan/memory.h"

/* Sums over some shards in host memory. It starts zeroed. */
struct as_host_usage {
    double host_bytes, cache_bytes;
    double lookups, misses; /* of the cached shards, for each sample */
};

void as_host_usage_add(struct as_host_usage *usage, const struct as_task *task,
                       const struct as_plan *plan, const struct as_shard *shard);

/* A cache's share of rows or of misses, to three digits. NaN is a dash. */
struct as_numstr as_format_cache_share(double fraction);

/* What a comparison shows of one plan. */
struct as_host_summary {
    size_t tables, cached_tables;
    double lookups, misses;
    double bytes, limit; /* of the device whose host memory is fullest; the limit may be NaN */
};

bool as_host_summarize(struct as_host_summary *summary, const struct as_task *task,
                       const struct as_plan *plan, struct as_error *err);

/* Writes a table of the tables in host memory and one of the devices, or nothing if there are
 * none. */
bool as_render_host_memory(const struct as_task *task, const struct as_plan *plan,
                           struct as_document doc, struct as_error *err);

#endif
