/* What we ask of the machine that we run on. */
#ifndef AS_CORE_MACHINE_H
#define AS_CORE_MACHINE_H

#include "core/alloc.h"

/* Seconds on a clock that never steps. */
double as_now(void);
/* Seconds since 1970, for stamping what people will read. */
double as_time_of_day(void);
void as_sleep(double seconds);

/* Cores that this process may run on. */
int as_machine_cores(void);

void as_machine_cpu_name(char *name, size_t size);

/* The largest cache of one core's hierarchy. */
int64_t as_machine_cache_bytes(void);

/* Bytes that can still be written without swapping or being killed: the least of what the kernel,
 * every enclosing control group and the address-space limit allow. */
int64_t as_machine_free_bytes(void);

/* This process's resident memory: now, and at its most so far. */
int64_t as_machine_resident_bytes(void);
int64_t as_machine_peak_bytes(void);

/* A path under the prefix whose bin/ holds this program. The build tree, an installation and the
 * GPU bundle are all laid out alike, so each can be moved. */
char *as_install_path(const char *relative, struct as_mem_arena *pool, struct as_error *err);

#endif
