/* Judges the predicted miss rates of caches by exact LRU caches.
 *
 *     miss-rates sources             prints the range of the errors for each source of ids
 *     miss-rates judge DIR < plans   prints each cached shard's error, on the trace in DIR
 *     miss-rates time < tasks        prints the seconds that each task's curves take
 */
#include "core/machine.h"
#include "core/stage.h"
#include "sharding/cost/miss_rate.h"
#include "tests/unit/sharding/lru_reference.h"

#include <string.h>

enum { SIZES = 9, SIMULATED_ROWS = 1000000, LARGE_ROWS = 100000000, LONG_RUN = 1 << 23 };

struct curve {
    struct as_miss_rate_point at[SIZES];
};
static const struct curve sizes = {
    {{0.001}, {0.003}, {0.01}, {0.03}, {0.1}, {0.2}, {0.4}, {0.6}, {0.9}}};

static const struct {
    int64_t lookups, seeds;
} traces[] = {{4096, 5}, {65536, 5}, {1 << 20, 1}};

static const struct id_source sources[] = {
    {.name = "uniform", .groups = {{.share = 1, .rows = 1}}},
    {.name = "Zipf 0.6", .groups = {{.share = 1, .rows = 1, .exponent = 0.6}}},
    {.name = "Zipf 0.8", .groups = {{.share = 1, .rows = 1, .exponent = 0.8}}},
    {.name = "Zipf 1", .groups = {{.share = 1, .rows = 1, .exponent = 1}}},
    {.name = "Zipf 1.3", .groups = {{.share = 1, .rows = 1, .exponent = 1.3}}},
    {.name = "90% on 0.1%",
     .groups = {{.share = 0.9, .rows = 0.001}, {.share = 0.1, .rows = 0.999}}},
    {.name = "70% on 1%", .groups = {{.share = 0.7, .rows = 0.01}, {.share = 0.3, .rows = 0.99}}},
    {.name = "80% on 20%", .groups = {{.share = 0.8, .rows = 0.2}, {.share = 0.2, .rows = 0.8}}},
    {.name = "first 10% used", .groups = {{.share = 1, .rows = 0.1}}, .is_ordered = true},
    {.name = "any 10% used", .groups = {{.share = 1, .rows = 0.1}}},
    {.name = "Zipf 1 on 10%", .groups = {{.share = 1, .rows = 0.1, .exponent = 1}}},
    {.name = "Zipf 1, bursts", .groups = {{.share = 1, .rows = 1, .exponent = 1}}, .burst = 0.3},
    {.name = "0.1% drifting", .groups = {{.share = 1, .rows = 0.001, .drift = 0.15}}},
    {.name = "1% drifting", .groups = {{.share = 1, .rows = 0.01, .drift = 0.15}}},
    {.name = "Zipf 1, 10% scan",
     .groups = {{.share = 0.9, .rows = 0.5, .exponent = 1}, {.share = 0.1, .drift = 1}}},
};

struct error_range {
    double low, high;
};

static void widen(struct error_range *range, const struct curve *predicted,
                  const struct curve *exact)
{
    for (int i = 0; i < SIZES; i++) {
        if (isnan(exact->at[i].miss_rate))
            continue;
        const double error = 100 * (predicted->at[i].miss_rate - exact->at[i].miss_rate);
        range->low = error >= range->low ? range->low : error;
        range->high = error <= range->high ? range->high : error;
    }
}

static void print_range(struct error_range range)
{
    printf("  %5.1f %+5.1f", range.low, range.high);
}

static bool predict(const struct as_task *task, struct curve *last, struct as_error *err)
{
    struct as_id_shares shares = {0};
    bool ok = true;
    *last = sizes;
    as_id_shares_start(&shares, task, NULL, NULL);
    for (size_t t = 0; ok && t < task->ntables; t++)
        ok = as_table_miss_rates(&shares, t, last->at, SIZES, err);
    as_id_shares_close(&shares);
    return ok;
}

/* A long run gives the steady state of the caches that it fills. Where ids are independent, an
 * exact draw of that state gives the others', and `agreement` compares the two. */
static bool find_steady_state(const struct id_source *source, int64_t rows, struct curve *exact,
                              struct error_range *agreement, struct as_error *err)
{
    struct curve drawn = sizes;
    struct as_ids run = {0};
    bool ok = true;
    for (int i = 0; i < SIZES; i++)
        exact->at[i] =
            (struct as_miss_rate_point){.load_factor = sizes.at[i].load_factor, .miss_rate = NAN};
    if (rows == SIMULATED_ROWS && (ok = as_ids_allocate(&run, 1, LONG_RUN, err))) {
        draw_lookups(source, rows, 0, &run);
        ok = simulate_lru(&run, rows, exact->at, SIZES, err);
    }
    as_ids_free(&run);
    if (is_independent(source)) {
        draw_steady_state(source, rows, drawn.at, SIZES);
        widen(agreement, &drawn, exact);
        for (int i = 0; i < SIZES; i++)
            exact->at[i] = isnan(exact->at[i].miss_rate) ? drawn.at[i] : exact->at[i];
    }
    return ok;
}

struct source_errors {
    struct error_range traced[AS_COUNT(traces)], binned, replayed;
};

static bool try_trace(const struct id_source *source, int64_t rows, size_t length, uint64_t seed,
                      const struct curve *exact, struct source_errors *errors, struct as_error *err)
{
    struct as_feature feature = {0};
    struct as_table table = {.rows = rows, .features = &feature, .nfeatures = 1};
    struct as_task task = {
        .batch_size = 4096, .data_dir = "miss-rates", .tables = &table, .ntables = 1};
    struct curve traced, binned, replayed = sizes;
    struct as_ids ids;
    bool ok = as_ids_allocate(&ids, task.batch_size, traces[length].lookups, err);
    if (ok)
        draw_lookups(source, rows, seed, &ids);
    ok = ok && as_ids_compute_stats(&ids, &feature, err) &&
         save_trace(task.data_dir, &ids, 1, err) && predict(&task, &traced, err) &&
         (rows != SIMULATED_ROWS || simulate_lru(&ids, rows, replayed.at, SIZES, err)) &&
         as_remove_folder(task.data_dir, err);
    task.data_dir = NULL;
    if ((ok = ok && predict(&task, &binned, err))) {
        widen(&errors->traced[length], &traced, exact);
        if (rows == SIMULATED_ROWS)
            widen(&errors->replayed, &traced, &replayed);
        if (traces[length].lookups == AS_DEFAULT_BATCH)
            widen(&errors->binned, &binned, exact);
    }
    as_ids_free(&ids);
    return ok;
}

static bool try_sources(int64_t rows, struct error_range *agreement, struct as_error *err)
{
    printf("%9" PRId64 " rows  %13s%13s%13s%13s%13s\n", rows, "4096 ids", "65536 ids", "2^20 ids",
           "65536, bins", rows == SIMULATED_ROWS ? "own trace" : "");
    for (const struct id_source *s = sources; s < sources + AS_COUNT(sources); s++) {
        struct source_errors errors = {0};
        struct curve exact;
        if (rows != SIMULATED_ROWS && !is_independent(s))
            continue;
        if (!find_steady_state(s, rows, &exact, agreement, err))
            return false;
        printf("%-16s", s->name);
        for (size_t length = 0; length < AS_COUNT(traces); length++) {
            for (int64_t seed = 0; seed < traces[length].seeds; seed++)
                if (!try_trace(s, rows, length, as_hash_string((uint64_t)(rows + seed), s->name),
                               &exact, &errors, err))
                    return false;
            print_range(errors.traced[length]);
        }
        print_range(errors.binned);
        if (rows == SIMULATED_ROWS)
            print_range(errors.replayed);
        putchar('\n');
    }
    return true;
}

static bool judge_shard(const struct as_trace *trace, const struct as_table *table,
                        const struct as_shard *shard, struct as_error *err)
{
    struct as_miss_rate_point exact = {.load_factor = shard->config.cache_load_factor};
    struct as_ids ids;
    const bool ok = as_trace_read(trace, table->features->id, trace->samples, 0, &ids, err) &&
                    simulate_lru(&ids, table->rows, &exact, 1, err);
    if (ok && !isnan(exact.miss_rate))
        printf("%.2f\n", 100 * (shard->config.miss_rate - exact.miss_rate));
    as_ids_free(&ids);
    return ok;
}

/* Judges a plan if there is a trace, and otherwise times a task. */
static bool handle_record(struct as_stage *stage, struct as_record *record, void *trace, FILE *out,
                          struct as_error *err)
{
    struct as_task task;
    struct as_plan plan = {0};
    struct curve curve;
    bool ok = as_task_read(&task, record->json, stage->observer, err);
    const double start = as_now();
    ok =
        ok && (trace ? as_plan_read(&plan, &task, record->json, err) : predict(&task, &curve, err));
    if (ok && !trace)
        fprintf(out, "%.3f\n", as_now() - start);
    for (const struct as_shard *s = plan.shards; ok && s && s < plan.shards + plan.nshards; s++)
        ok = judge_shard(trace, &task.tables[s->table], s, err);
    as_plan_free(&plan);
    as_task_free(&task);
    return ok;
}

int main(int argc, char **argv)
{
    static const char *const none[] = {NULL};
    struct as_stage stage = {
        .name = "miss-rates", .clears = none, .redoes = none, .drops_failed = true};
    struct as_trace trace = {0};
    struct error_range agreement = {0};
    struct as_error err;
    bool ok;
    if (argc == 2 && strcmp(argv[1], "sources") == 0) {
        ok = try_sources(SIMULATED_ROWS, &agreement, &err) &&
             try_sources(LARGE_ROWS, &agreement, &err);
        printf("drawn steady states minus long runs: %.1f to %.1f\n", agreement.low,
               agreement.high);
    } else if (argc == 2 && strcmp(argv[1], "time") == 0) {
        ok = as_stage_run(&stage, "-", handle_record, NULL, stdout, &err);
    } else if (argc == 3 && strcmp(argv[1], "judge") == 0) {
        ok = as_trace_open_folder(&trace, argv[2], &err) &&
             as_stage_run(&stage, "-", handle_record, &trace, stdout, &err);
    } else {
        ok = as_fail(&err, AS_BAD_INPUT, "usage: miss-rates sources | judge DIR | time");
    }
    as_trace_close(&trace);
    if (!ok)
        fprintf(stderr, "miss-rates: %s\n", err.message);
    return !ok || stage.failures > 0;
}
