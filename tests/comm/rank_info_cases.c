/* Checks rank info on made-up hosts, affinity masks and cgroup quotas. */
#include "comm_tests.h"

#include "comm/rank_info.h"
#include "core/file.h"

static const int everyone[] = {0, 1, 2, 3, 4};

static struct as_rank_resources make_resources(const char *host, unsigned cores, double quota,
                                               uint64_t cgroup_id)
{
    struct as_rank_resources made = {.quota = quota, .cgroup_id = cgroup_id};
    snprintf(made.host, sizeof made.host, "%s", host);
    for (size_t core = 0; core < 8; core++) {
        if (cores >> core & 1)
            CPU_SET(core, &made.cores);
    }
    return made;
}

TEST(hosts_are_numbered_by_their_first_ranks)
{
    const struct as_rank_resources resources[] = {
        make_resources("z", 1, 0, 0), make_resources("a", 1, 0, 0), make_resources("z", 2, 0, 0),
        make_resources("m", 1, 0, 0), make_resources("a", 1, 0, 0)};
    struct as_rank_info rank_info = as_rank_info_compute(resources, 5, everyone, 5, 4);
    CHECK(rank_info.host == 1 && rank_info.hosts == 3 && rank_info.local_rank == 1 &&
          rank_info.local_ranks == 2);
    CHECK(rank_info.shares_cores);
    rank_info = as_rank_info_compute(resources, 5, (const int[]){2, 3}, 2, 1);
    CHECK(rank_info.host == 1 && rank_info.hosts == 2 && rank_info.local_ranks == 1 &&
          !rank_info.shares_cores);
}

TEST(cores_are_shared_when_masks_or_quotas_are_too_tight)
{
    static const struct {
        unsigned masks[3];
        float quota;
        bool has_own_quota, shares;
    } cases[] = {
        {{1, 2, 4}},
        {{7, 7, 7}},
        {{3, 3, 12}},
        {{3, 3, 3}, .shares = true},
        {{1, 1, 255}, .shares = true},
        {{1, 2, 3}, .shares = true},
        {{1, 2, 4}, .quota = 3},
        {{1, 2, 4}, .quota = 2.5F, .shares = true},
        {{1, 2, 4}, .quota = 1, .has_own_quota = true},
    };
    for (size_t c = 0; c < AS_COUNT(cases); c++) {
        struct as_rank_resources resources[3];
        check_context("case %zu", c);
        for (size_t r = 0; r < 3; r++)
            resources[r] = make_resources("h", cases[c].masks[r], cases[c].quota,
                                          cases[c].has_own_quota ? r : 9);
        CHECK(as_rank_info_compute(resources, 3, everyone, 3, 2).shares_cores == cases[c].shares);
    }
}

static void write_file(const char *name, const char *text)
{
    char folder[PATH_MAX];
    const char *path = check_path(name);
    as_path_folder(folder, path);
    CHECK_OK(as_make_folders(folder, &err));
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static double quota_with(const char *groups)
{
    struct as_rank_resources found = {0};
    write_file("proc/self/cgroup", groups);
    as_rank_resources_read_quota(&found, check_path("."));
    return found.quota;
}

TEST(the_tightest_quota_is_found_in_either_version_of_control_groups)
{
    write_file("sys/fs/cgroup/a/cpu.max", "150000 100000\n");
    write_file("sys/fs/cgroup/a/b/cpu.max", "400000 100000\n");
    write_file("sys/fs/cgroup/free/cpu.max", "max 100000\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_period_us", "25000\n");
    write_file("sys/fs/cgroup/cpu/c/cpu.cfs_quota_us", "-1\n");
    write_file("sys/fs/cgroup/cpu/c/cpu.cfs_period_us", "100000\n");
    CHECK_EQUAL(quota_with("0::/a/b\n"), 1.5);
    CHECK_EQUAL(quota_with("3:cpuset:/c\n0::/free\n"), 0);
    CHECK_EQUAL(quota_with("3:cpuacct,cpu:/c\nnonsense\n0::/\n"), 2);
}
