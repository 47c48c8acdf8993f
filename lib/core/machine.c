/* Reads clocks, and what /proc and /sys report about the machine. */
#include "core/machine.h"

#include "core/cgroup.h"
#include "core/names.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

double as_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double as_time_of_day(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void as_sleep(double seconds)
{
    const time_t whole = (time_t)seconds;
    const long ns = (long)((seconds - (double)whole) * 1e9);
    nanosleep(&(struct timespec){.tv_sec = whole, .tv_nsec = ns}, NULL);
}

int as_machine_cores(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)AS_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

/* What follows `key` on the first line of folder/name that holds it, or NULL. */
static char *find_line(const char *folder, const char *name, const char *key, char line[PATH_MAX])
{
    char path[2 * PATH_MAX], *found = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    while (!found && fgets(line, PATH_MAX, file))
        found = strstr(line, key);
    fclose(file);
    return found ? as_trim(found + strlen(key)) : NULL;
}

static int64_t find_number(const char *folder, const char *name, const char *key, int64_t fallback)
{
    char line[PATH_MAX], *end;
    const char *text = find_line(folder, name, key, line);
    if (!text)
        return fallback;
    int64_t value = strtoll(text, &end, 10);
    return end == text ? fallback : value;
}

void as_machine_cpu_name(char *name, size_t size)
{
    char line[PATH_MAX];
    struct utsname system;
    const char *model = find_line("/proc", "cpuinfo", "model name", line);
    if (model)
        snprintf(name, size, "%s", model + strspn(model, ": "));
    else
        snprintf(name, size, "%s CPU", uname(&system) == 0 ? system.machine : "unknown");
}

int64_t as_machine_resident_bytes(void)
{
    return find_number("/proc/self", "status", "VmRSS:", 0) * AS_KIB;
}

int64_t as_machine_peak_bytes(void)
{
    return find_number("/proc/self", "status", "VmHWM:", 0) * AS_KIB;
}

int64_t as_machine_cache_bytes(void)
{
    int64_t largest = 0;
    for (int level = 0; level < 8; level++) {
        char name[32];
        snprintf(name, sizeof name, "index%d/size", level);
        int64_t bytes = find_number("/sys/devices/system/cpu/cpu0/cache", name, "", 0) * AS_KIB;
        largest = AS_MAX(largest, bytes);
    }
    return largest > 0 ? largest : 64 * AS_MIB; /* where the kernel does not say, guess high */
}

static void apply_cgroup_limit(void *context, const char *folder, int version)
{
    static const struct {
        const char *limit, *usage, *reclaimable;
    } files[] = {
        [1] = {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "},
        [2] = {"memory.max", "memory.current", "inactive_file "},
    };
    int64_t *available = context;
    const int64_t limit = find_number(folder, files[version].limit, "", INT64_MAX);
    const int64_t used = find_number(folder, files[version].usage, "", 0) -
                         find_number(folder, "memory.stat", files[version].reclaimable, 0);
    *available = AS_MIN(*available, limit - AS_MAX(used, 0));
}

int64_t as_machine_free_bytes(void)
{
    int64_t idle_kib = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE) / AS_KIB;
    int64_t available = find_number("/proc", "meminfo", "MemAvailable:", idle_kib) * AS_KIB;
    as_cgroup_walk("", "memory", apply_cgroup_limit, &available);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < INT64_MAX) {
        int64_t mapped = find_number("/proc/self", "status", "VmSize:", 0) * AS_KIB;
        available = AS_MIN(available, (int64_t)limit.rlim_cur - mapped);
    }
    return AS_MAX(available, 0);
}

/* The file that holds this code: libautoshard.so, or else the program, whose name is empty here. */
static const char *own_file(void)
{
    static const char inside = 0;
    struct link_map *map;
    Dl_info info;
    const bool is_found = dladdr1(&inside, &info, (void **)&map, RTLD_DL_LINKMAP);
    return is_found && *map->l_name ? map->l_name : "/proc/self/exe";
}

char *as_install_path(const char *relative, struct as_mem_arena *arena, struct as_error *err)
{
    char prefix[PATH_MAX];
    if (!realpath(own_file(), prefix)) {
        as_error_set_errno(err, "cannot find where this program is installed");
        return NULL;
    }
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(prefix, '/');
        if (slash)
            *slash = '\0';
    }
    return as_mem_arena_format(arena, err, "%s/%s", prefix, relative);
}
