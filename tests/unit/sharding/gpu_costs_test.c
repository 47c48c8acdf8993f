/* Checks the hardware presets against public timings of real GPUs. With $AS_TEST_FIGURES set, the
 * tests also print their errors, which are |predicted / measured - 1|. */
#include "core/input.h"
#include "core/number.h"
#include "core/sort.h"
#include "sharding/cost/lookup_formula.h"
#include "sharding/plan/comm_model.h"
#include "tests/unit/sharding/fixtures.h"

#include <stdlib.h>

enum { MAX_COLUMNS = 16 };

/* A CSV file with a header and no quotes, read a row at a time. */
struct timings_csv {
    char *rest;
    const char *names[MAX_COLUMNS], *fields[MAX_COLUMNS];
};

static bool next_row(struct timings_csv *t)
{
    char *line = strsep(&t->rest, "\n");
    if (!line || !*line)
        return false;
    line[strcspn(line, "\r")] = '\0';
    for (int c = 0; c < MAX_COLUMNS; c++)
        t->fields[c] = strsep(&line, ",");
    return true;
}

static struct timings_csv open_timings(const char *name)
{
    struct as_strbuf text = {0};
    CHECK_OK(as_input_read_text(check_shared("datasets/gpu", name), 1 << 24, &text, &err));
    struct timings_csv t = {
        .rest = as_mem_arena_copy(&arena, as_strbuf_cstr(&text), text.length, &err)};
    as_strbuf_free(&text);
    CHECK(next_row(&t));
    memcpy(t.names, t.fields, sizeof t.names);
    return t;
}

static const char *field(const struct timings_csv *t, const char *name)
{
    for (int c = 0; c < MAX_COLUMNS && t->names[c] && t->fields[c]; c++)
        if (strcmp(t->names[c], name) == 0)
            return t->fields[c];
    check_fail(__FILE__, __LINE__, "a row has no column %s", name);
}

static double number(const struct timings_csv *t, const char *name)
{
    double value;
    CHECK_OK(as_parse_real(field(t, name), name, 0, 1e15, &value, &err));
    return value;
}

static void check_error(const char *what, double error, double limit)
{
    if (getenv("AS_TEST_FIGURES"))
        printf("     %s: %.1f%%\n", what, 100 * error);
    CHECK_THAT(error <= limit, "%s: the error is %.1f%%, above %.0f%%", what, 100 * error,
               100 * limit);
}

/* A plan with a preset's links and no tables. */
static struct as_plan cluster_of(const char *preset, int hosts, int devices_per_host)
{
    struct as_plan plan = {.ndevices = hosts * devices_per_host};
    struct as_hardware hardware;
    plan.topology.devices_per_host = devices_per_host;
    CHECK_OK(as_hardware_load(&hardware, preset, &err));
    as_hardware_set_links(&hardware, &plan.topology);
    as_hardware_free(&hardware);
    return plan;
}

static const char *const nccl_names[AS_COLLECTIVES] = {
    [AS_ALL_TO_ALL] = "alltoall",
    [AS_ALL_REDUCE] = "all_reduce",
    [AS_REDUCE_SCATTER] = "reduce_scatter",
    [AS_ALL_GATHER] = "all_gather",
};

static enum as_collective collective_named(const char *name)
{
    for (enum as_collective c = 0; c < AS_COLLECTIVES; c++)
        if (nccl_names[c] && strcmp(nccl_names[c], name) == 0)
            return c;
    check_fail(__FILE__, __LINE__, "%s is not a collective", name);
}

/* pipelines/bench/fit_links.py fits only to the odd powers of 2, from 128 KiB up. */
static bool is_held_out(double bytes)
{
    return bytes >= 1 << 16 && fmod(log2(bytes), 2) == 0;
}

static void check_one_host(const char *preset, const char *system, int devices)
{
    struct collective_errors {
        double values[256];
        size_t count;
    } *errors = check_alloc(AS_COLLECTIVES, sizeof *errors);
    const struct as_plan host = cluster_of(preset, 1, devices);
    for (struct timings_csv t = open_timings("nccl.csv.gz"); next_row(&t);) {
        if (strcmp(field(&t, "system"), system) != 0 || number(&t, "num_gpus") != devices ||
            !is_held_out(number(&t, "bytes")))
            continue;
        const enum as_collective c = collective_named(field(&t, "op_name"));
        const double us = 1e3 * as_collective_ms(&host, c, number(&t, "bytes"));
        CHECK(errors[c].count < AS_COUNT(errors[c].values));
        errors[c].values[errors[c].count++] = fabs(us / number(&t, "us") - 1);
    }
    for (enum as_collective c = 0; c < AS_COLLECTIVES; c++) {
        struct collective_errors *e = &errors[c];
        if (!nccl_names[c])
            continue;
        CHECK(e->count > 0);
        as_sort_reals(e->values, e->count);
        check_error(FORMAT("%s, %s on %d, median of %zu", preset, nccl_names[c], devices, e->count),
                    (e->values[(e->count - 1) / 2] + e->values[e->count / 2]) / 2, 0.10);
    }
}

TEST(gpu_costs_of_collectives_in_a_host_hold_on_sizes_left_out_of_the_fit)
{
    static const char *const systems[][2] = {
        {"a100-40", "a100_sxm"}, {"a100-80", "a100_sxm"}, {"h100", "h100_sxm"},
        {"h200", "h200_sxm"},    {"b200", "b200_sxm"},
    };
    for (size_t i = 0; i < AS_COUNT(systems); i++)
        for (int devices = 2; devices <= 8; devices *= 2)
            check_one_host(systems[i][0], systems[i][1], devices);
}

/* These GPUs have no preset. Their intra-host bandwidth is taken from their single-host run, which
 * the file lists first. Their inter-host link is the h100's, scaled by the ratio of the NICs'
 * bandwidths. */
TEST(gpu_costs_of_collectives_between_hosts_hold_at_the_machines_own_rates)
{
    enum { H100_NIC_GBIT = 400 };
    struct as_link intra = {0};
    const char *intra_series = "";
    int runs = 0;
    for (struct timings_csv t = open_timings("nccl_multi_host.csv"); next_row(&t);) {
        const char *series = FORMAT("%s, %s", field(&t, "gpu"), field(&t, "op"));
        const enum as_collective c = collective_named(field(&t, "op"));
        const int hosts = (int)number(&t, "hosts");
        const double bytes = number(&t, "bytes"), ms = number(&t, "us") / 1e3;
        struct as_plan cluster = cluster_of("h100", hosts, (int)number(&t, "gpus_per_host"));
        struct as_link *links = cluster.topology.links[c];
        if (hosts == 1) {
            links[AS_INTRA] = (struct as_link){.bytes_per_second = 1};
            intra.bytes_per_second = as_collective_ms(&cluster, c, bytes) / ms;
            intra_series = series;
            continue;
        }
        CHECK_TEXT(intra_series, series);
        links[AS_INTRA] = intra;
        links[AS_INTER].bytes_per_second *= number(&t, "nic_gbit_per_gpu") / H100_NIC_GBIT;
        check_error(FORMAT("%s on %d hosts", series, hosts),
                    fabs(as_collective_ms(&cluster, c, bytes) / ms - 1), 0.20);
        runs++;
    }
    CHECK_EQUAL(runs, 6);
}

static const char *preset_of(const char *gpu)
{
    if (strstr(gpu, "A100"))
        return strstr(gpu, "80GB") ? "a100-80" : "a100-40";
    CHECK(strstr(gpu, "V100") || strstr(gpu, "H100"));
    return strstr(gpu, "V100") ? "v100" : "h100";
}

/* The data has only a call's totals, so its tables are assumed to be identical. Their ids are
 * uniform, unless the data gives the number of distinct ids. */
static double lookup_us(const struct timings_csv *call)
{
    const double tables = number(call, "tables"), batch = number(call, "batch");
    struct as_task task;
    CHECK_OK(read_record(
        FORMAT("{'batch_size':%.0f,'dtype':'fp32','optimizer':'%s','weighted':%s,"
               "'tables':[{'rows':%.0f,'dim':%.0f,'pooling_factor':%.9g}]}",
               batch, field(call, "optimizer"), number(call, "weighted") > 0 ? "true" : "false",
               number(call, "total_rows") / tables, number(call, "total_dim") / tables,
               number(call, "ids") / tables / batch),
        &task, NULL));

    struct as_hardware hardware;
    struct as_plan plan;
    struct as_reuse_profiler profiler = {0};
    struct as_workload table;
    CHECK_OK(as_hardware_load(&hardware, preset_of(field(call, "gpu")), &err));
    CHECK_OK(as_plan_table_wise(&plan, &task, 1, 0, &err));
    CHECK_OK(as_shard_workload(&profiler, &task, &plan, plan.shards, &table, &err));
    if (*field(call, "distinct"))
        table.distinct = number(call, "distinct") / tables;
    const double us =
        hardware.lookup.launch_us + tables * 1e3 * as_lookup_ms(&hardware.lookup, &table);
    as_reuse_profiler_free(&profiler);
    as_plan_free(&plan);
    as_hardware_free(&hardware);
    as_task_free(&task);
    return us;
}

/* The constants were fitted to these calls, so this is only a regression test. */
TEST(gpu_costs_of_lookups_hold_for_every_call_over_half_a_millisecond)
{
    int calls = 0;
    for (struct timings_csv t = open_timings("fbgemm_calls.csv"); next_row(&t);) {
        const double measured = number(&t, "fwd_us") + number(&t, "bwd_us");
        if (measured <= 500)
            continue;
        const double predicted = lookup_us(&t);
        check_error(FORMAT("%s, %s ids in %s tables, %s, %.0f us for %.0f",
                           preset_of(field(&t, "gpu")), field(&t, "ids"), field(&t, "tables"),
                           field(&t, "optimizer"), predicted, measured),
                    fabs(predicted / measured - 1), 0.30);
        calls++;
    }
    CHECK_EQUAL(calls, 7);
}
