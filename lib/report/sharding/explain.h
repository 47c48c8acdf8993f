/* as-report --explain for a sharding plan. */
#ifndef AS_REPORT_SHARDING_EXPLAIN_H
#define AS_REPORT_SHARDING_EXPLAIN_H

#include "core/record.h"
#include "report/sharding/breakdown.h"

/* Appends plain text: the phases of the step, the shards that dominate them, and the memory. */
bool as_explain_plan(struct as_stream_estimator *costs, const struct as_record *record,
                     const struct as_observer *observer, struct as_strbuf *text,
                     struct as_error *err);

#endif
