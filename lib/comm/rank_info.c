/* Reads CPU affinity and cgroup quotas, and numbers the hosts and their ranks. */
#include "comm/rank_info.h"

#include "core/cgroup.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reads up to two numbers from a file. Missing ones are 0. */
static void read_numbers(const char *folder, const char *name, double numbers[2])
{
    char path[2 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            *line = '\0';
        fclose(file);
    }
    numbers[0] = strtod(line, &rest);
    numbers[1] = strtod(rest, NULL);
}

/* Keeps the tightest quota. "Unlimited" is "max 100000" in cgroup v2, and -1 in v1. */
static void read_cgroup_quota(void *context, const char *folder, int version)
{
    struct as_rank_resources *entry = context;
    double allowed[2], period[2];
    read_numbers(folder, version == 2 ? "cpu.max" : "cpu.cfs_quota_us", allowed);
    if (version == 1) {
        read_numbers(folder, "cpu.cfs_period_us", period);
        allowed[1] = period[0];
    }
    const double quota = allowed[1] > 0 ? allowed[0] / allowed[1] : 0;
    if (quota > 0 && (entry->quota == 0 || quota <= entry->quota)) {
        entry->quota = quota;
        entry->cgroup_id = as_hash_string(0, folder);
    }
}

void as_rank_resources_read_quota(struct as_rank_resources *entry, const char *root)
{
    as_cgroup_walk(root, "cpu", read_cgroup_quota, entry);
}

void as_rank_resources_detect(struct as_rank_resources *entry)
{
    memset(entry, 0, sizeof *entry); /* the padding too, since it is sent */
    gethostname(entry->host, sizeof entry->host - 1);
    if (sched_getaffinity(0, sizeof entry->cores, &entry->cores) != 0) /* over 1024 cores */
        memset(&entry->cores, 0xff, sizeof entry->cores);
    as_rank_resources_read_quota(entry, "");
}

static bool same_host(const struct as_rank_resources *a, const struct as_rank_resources *b)
{
    return strcmp(a->host, b->host) == 0;
}

/* Whether more ranks are confined to this rank's cores, or to its quota, than those can serve.
 * Launchers bind to cores, to sockets or not at all, and the test is exact for such nested
 * masks. */
static bool is_oversubscribed(const struct as_rank_resources *resources, int world_size,
                              const struct as_rank_resources *entry)
{
    int on_cores = 0, under_quota = 0;
    for (const struct as_rank_resources *other = resources; other < resources + world_size;
         other++) {
        if (!same_host(entry, other))
            continue;
        cpu_set_t common;
        CPU_AND(&common, &entry->cores, &other->cores);
        on_cores += CPU_EQUAL(&common, &other->cores);
        under_quota += other->cgroup_id == entry->cgroup_id;
    }
    return on_cores > CPU_COUNT(&entry->cores) ||
           (entry->quota > 0 && under_quota > AS_MAX(entry->quota, 1));
}

struct as_rank_info as_rank_info_compute(const struct as_rank_resources *resources, int world_size,
                                         const int *members, int ranks, int rank)
{
    struct as_rank_info rank_info = {.rank = rank, .ranks = ranks};
    const struct as_rank_resources *own = &resources[members[rank]];
    for (int r = 0; r < ranks; r++) {
        const struct as_rank_resources *entry = &resources[members[r]];
        int first = 0;
        while (!same_host(&resources[members[first]], entry))
            first++;
        if (same_host(entry, own)) {
            rank_info.host = first == r ? rank_info.hosts : rank_info.host;
            rank_info.local_rank += r < rank;
            rank_info.local_ranks++;
        }
        rank_info.hosts += first == r;
        for (int s = 0; first == r && s < world_size && !rank_info.shares_cores; s++)
            rank_info.shares_cores = same_host(entry, &resources[s]) &&
                                     is_oversubscribed(resources, world_size, &resources[s]);
    }
    return rank_info;
}
