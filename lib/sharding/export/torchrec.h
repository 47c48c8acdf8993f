/* Exports a plan for TorchRec (torchrec.c), and checks that TorchRec can run it (torchrec_check.c).
 * TorchRec's constructors silently round widths and drop ranks, and its runtime trusts the plan, so
 * everything is checked here.
 *
 * as_export_torchrec runs the checks on the shards itself. The caller then runs
 * as_torchrec_check_optimizers and recounts the plan's memory. */
#ifndef AS_SHARDING_EXPORT_TORCHREC_H
#define AS_SHARDING_EXPORT_TORCHREC_H

#include "sharding/plan/plan.h"

/* Sorts the plan's shards into TorchRec's order. Fails, naming the table, if TorchRec would not run
 * one exactly as planned or would train it incorrectly. */
bool as_torchrec_check(struct as_plan *plan, const struct as_task *task, struct as_error *err);

/* Refuses what FBGEMM cannot run on CPUs (torchrec_cpu.c), such as a rank's lookup of one module
 * and sharding type if all of its shards are empty. */
bool as_torchrec_check_cpu(const struct as_plan *plan, const struct as_task *task,
                           struct as_error *err);

/* Refuses a trained table that names no optimizer, since its memory would be a guess. */
bool as_torchrec_check_optimizers(const struct as_task *task, struct as_error *err);

/* Changes the plan's devices per host. Fails if a table's sharding type depends on the host
 * size. */
bool as_torchrec_set_hosts(struct as_plan *plan, const struct as_task *task,
                           int64_t devices_per_host, struct as_error *err);

/* Writes the members of the exported object. `device` is "cuda" or "cpu". */
bool as_export_torchrec(struct as_plan *plan, const struct as_task *task, const char *device,
                        const struct as_observer *observer, struct as_strbuf *out,
                        struct as_error *err);

#endif
