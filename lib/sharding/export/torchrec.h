/* What TorchRec needs of a plan. Its own constructors round widths and drop ranks without a word,
 * and its runtime trusts a plan, so everything is checked here. */
#ifndef AS_SHARDING_EXPORT_TORCHREC_H
#define AS_SHARDING_EXPORT_TORCHREC_H

#include "sharding/plan/plan.h"

/* Sorts the plan's shards into TorchRec's order, and refuses by name any table that TorchRec would
 * not run just as it is planned, or would train wrongly. */
bool as_torchrec_check(struct as_plan *plan, const struct as_task *task, struct as_error *err);

/* On CPUs, FBGEMM cannot run a rank's lookups of one sharding type if all its shards are empty. */
bool as_torchrec_check_cpu(struct as_plan *plan, const struct as_task *task, struct as_error *err);

/* Refuses a table that names no optimizer, since its memory would be a guess. */
bool as_torchrec_check_optimizers(const struct as_task *task, struct as_error *err);

/* Puts the plan on hosts of another size, unless a table's shards were cut for its own. */
bool as_torchrec_set_hosts(struct as_plan *plan, const struct as_task *task,
                           int64_t devices_per_host, struct as_error *err);

/* The members of the line for TorchRec, if as_torchrec_check passes. It does not count memory. */
bool as_export_torchrec(struct as_plan *plan, const struct as_task *task, const char *device,
                        const struct as_observer *observer, struct as_text *out,
                        struct as_error *err);

#endif
