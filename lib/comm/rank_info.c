#include "comm/rank_info.h"

#include "core/cgroup.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The file's numbers, as many as there are; the others are 0. */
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

/* No limit is "max 100000" in the second version of control groups, and -1 in the first. */
static void heed_cgroup(void *context, const char *folder, int version)
{
    struct as_rank_resources *seat = context;
    double allowed[2], period[2];
    read_numbers(folder, version == 2 ? "cpu.max" : "cpu.cfs_quota_us", allowed);
    if (version == 1) {
        read_numbers(folder, "cpu.cfs_period_us", period);
        allowed[1] = period[0];
    }
    const double quota = allowed[1] > 0 ? allowed[0] / allowed[1] : 0;
    if (quota > 0 && (seat->quota == 0 || quota <= seat->quota)) {
        seat->quota = quota;
        seat->quota_owner = as_hash_string(0, folder);
    }
}

void as_rank_resources_read_quota(struct as_rank_resources *seat, const char *root)
{
    as_cgroup_walk(root, "cpu", heed_cgroup, seat);
}

void as_rank_resources_detect(struct as_rank_resources *seat)
{
    memset(seat, 0, sizeof *seat); /* the padding too, since it is sent */
    gethostname(seat->host, sizeof seat->host - 1);
    if (sched_getaffinity(0, sizeof seat->cores, &seat->cores) != 0) /* over 1024 cores */
        memset(&seat->cores, 0xff, sizeof seat->cores);
    as_rank_resources_read_quota(seat, "");
}

static bool are_neighbours(const struct as_rank_resources *a, const struct as_rank_resources *b)
{
    return strcmp(a->host, b->host) == 0;
}

/* Whether more ranks are confined to this one's cores, or to its quota, than those can serve.
 * Launchers bind to cores, sockets or nothing, and for such nested masks the test is exact. */
static bool is_crowded(const struct as_rank_resources *seats, int nseats, const struct as_rank_resources *seat)
{
    int on_cores = 0, under_quota = 0;
    for (const struct as_rank_resources *other = seats; other < seats + nseats; other++) {
        if (!are_neighbours(seat, other))
            continue;
        cpu_set_t common;
        CPU_AND(&common, &seat->cores, &other->cores);
        on_cores += CPU_EQUAL(&common, &other->cores);
        under_quota += other->quota_owner == seat->quota_owner;
    }
    return on_cores > CPU_COUNT(&seat->cores) ||
           (seat->quota > 0 && under_quota > AS_MAX(seat->quota, 1));
}

struct as_rank_info as_rank_info_compute(const struct as_rank_resources *seats, int nseats, const int *members,
                              int ranks, int rank)
{
    struct as_rank_info place = {.rank = rank, .ranks = ranks};
    const struct as_rank_resources *own = &seats[members[rank]];
    for (int r = 0; r < ranks; r++) {
        const struct as_rank_resources *seat = &seats[members[r]];
        int first = 0;
        while (!are_neighbours(&seats[members[first]], seat))
            first++;
        if (are_neighbours(seat, own)) {
            place.host = first == r ? place.hosts : place.host;
            place.local_rank += r < rank;
            place.local_ranks++;
        }
        place.hosts += first == r;
        for (int s = 0; first == r && s < nseats && !place.shares_cores; s++)
            place.shares_cores =
                are_neighbours(seat, &seats[s]) && is_crowded(seats, nseats, &seats[s]);
    }
    return place;
}
