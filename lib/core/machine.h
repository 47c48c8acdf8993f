/* Clocks, cores, memory and the install location of the running process. */
#ifndef AS_CORE_MACHINE_H
#define AS_CORE_MACHINE_H

#include "core/alloc.h"

/* Seconds on the monotonic clock. */
double as_now(void);
/* Seconds since the Unix epoch, for timestamps. */
double as_time_of_day(void);
void as_sleep(double seconds);

/* Cores that this process may run on. */
int as_machine_cores(void);

void as_machine_cpu_name(char *name, size_t size);

/* The size of the largest cache that one core uses. */
int64_t as_machine_cache_bytes(void);

/* Bytes that can still be allocated without swapping or an OOM kill: the minimum of what the
 * kernel, every enclosing cgroup and RLIMIT_AS allow. */
int64_t as_machine_free_bytes(void);

/* This process's current and peak resident memory. */
int64_t as_machine_resident_bytes(void);
int64_t as_machine_peak_bytes(void);

/* Resolves a path against the prefix whose bin/ holds this program. The build tree, an installation
 * and the GPU bundle share one layout, so each of them is relocatable. */
char *as_install_path(const char *relative, struct as_mem_arena *arena, struct as_error *err);

#endif
