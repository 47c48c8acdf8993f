/* The explanation of one plan for embedding tables. */
#ifndef AS_REPORT_SHARDING_EXPLAIN_H
#define AS_REPORT_SHARDING_EXPLAIN_H

#include "core/record.h"
#include "report/sharding/breakdown.h"

/* Appends plain text: the step's phases, the shards behind those that matter, and the memory. */
bool as_explain_plan(struct as_stream_estimator *costs, const struct as_record *record,
                     const struct as_observer *observer, struct as_text *words,
                     struct as_error *err);

#endif
