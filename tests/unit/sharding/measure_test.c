/* Loads in the arena, and latencies from timings. No test here depends on how long anything takes.
 */
#include "fixtures.h"
#include "kernels/scalar.h"
#include "sharding/measure/drift_fit.h"
#include "sharding/measure/device_workload.h"

#include <stdlib.h>

TEST(the_papers_rule_drops_two_at_each_end)
{
    static const double runs[] = {9, 1, 4, 100, 5, 6, 0.5, 3, 7, 8};
    struct as_timing timings[10];
    double latencies[2];
    for (size_t i = 0; i < 10; i++)
        timings[i] = (struct as_timing){1, runs[i]};
    CHECK_OK(as_trimmed_mean_latencies(timings, 10, 2, latencies, &err));
    CHECK_EQUAL(latencies[0], 0);
    CHECK_NEAR(latencies[1], 5.5, 1e-12);
}

/* A simulated machine that is half as slow again most of the time, in spells. */
TEST(drift_is_taken_out)
{
    enum { LOADS = 24, ROUNDS = 12, COUNT = LOADS * ROUNDS };
    struct as_timing timings[COUNT];
    uint32_t order[LOADS];
    double latencies[LOADS], noise[LOADS], error = 0, all_noise = 0;
    for (uint32_t load = 0; load < LOADS; load++)
        order[load] = load;
    for (size_t i = 0; i < COUNT; i++) {
        if (i % LOADS == 0)
            as_random_pick(&rng, order, LOADS, LOADS);
        double slowdown = (i % 70 < 12 ? 1 : 1.5) * (random_in(0, 30) ? 1 : 3);
        timings[i] = (struct as_timing){order[i % LOADS], (1 + order[i % LOADS]) * slowdown *
                                                              (1 + 0.02 * as_random_real(&rng))};
    }
    CHECK_OK(
        as_drift_fit_latencies(timings, COUNT, LOADS, latencies, &err) &&
        as_split_half_noise(as_drift_fit_latencies, timings, COUNT, LOADS, LOADS, noise, &err));
    for (size_t load = 0; load < LOADS; load++) {
        error = fmax(error, fabs(latencies[load] / (double)(1 + load) - 1));
        all_noise += noise[load] / LOADS;
    }
    CHECK_NEAR(error, 0, 0.025);
    CHECK(all_noise > 0 && all_noise < 0.03);
}

TEST(a_lone_load_gets_its_least_time)
{
    const struct as_timing timings[] = {{0, 5}, {0, 3}, {0, 9}, {0, 4}};
    double latency;
    CHECK_OK(as_drift_fit_latencies(timings, 4, 1, &latency, &err));
    CHECK_NEAR(latency, 3, 1e-9);
}

struct bench {
    struct as_task task;
    struct as_plan plan;
    struct as_index_cache feed;
    struct as_device_arena arena;
    struct as_device_workload loads[2];
};

static void open_bench(struct bench *b, const char *record)
{
    *b = (struct bench){.arena = {as_cpu_open(1, NULL, &err)}};
    CHECK_OK(b->arena.backend && read_record(record, &b->task, &b->plan) &&
             as_index_cache_begin_task(&b->feed, &b->task, &err));
    for (int device = 0; device < 2; device++) {
        const struct as_shard *shards[8];
        size_t count = 0;
        for (size_t i = 0; i < b->plan.nshards; i++)
            if (b->plan.shards[i].device == device)
                shards[count++] = &b->plan.shards[i];
        CHECK_OK(
            as_device_workload_create(&b->loads[device], &b->plan, shards, count, &b->feed, &b->arena, &err));
    }
}

static void close_bench(struct bench *b)
{
    as_device_workload_free(&b->loads[0]);
    as_device_workload_free(&b->loads[1]);
    as_index_cache_close(&b->feed);
    as_device_arena_free(&b->arena);
    as_backend_close(b->arena.backend);
    as_plan_free(&b->plan);
    as_task_free(&b->task);
}

/* Every value must be a written, ordinary number, and no two arrays may share a byte. */
struct claims {
    const char *starts[16], *ends[16];
    size_t count;
};

static void claim(struct claims *claims, const void *data, int64_t count, enum as_dtype dtype,
                  bool positive)
{
    const char *start = data, *end = start + (size_t)count * as_dtype_bytes(dtype);
    int64_t zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        float value = dtype == AS_FP16 ? as_half_to_float(((const uint16_t *)data)[i])
                                       : ((const float *)data)[i];
        CHECK(isfinite(value) && (!positive || value > 0));
        zeros += value == 0;
    }
    CHECK(zeros <= count / 1000);
    for (size_t i = 0; count > 0 && i < claims->count; i++)
        CHECK(end <= claims->starts[i] || start >= claims->ends[i]);
    if (count > 0) {
        claims->starts[claims->count] = start;
        claims->ends[claims->count++] = end;
    }
}

TEST(loads_take_turns_on_written_weights_that_never_overlap)
{
    struct bench b;
    open_bench(
        &b,
        "{'batch_size':500,'tables':[{'rows':3001,'dim':17,'pooling_factor':9},"
        "{'rows':900,'dim':32,'pooling_factor':9,'dtype':'fp32','optimizer':'adam'},{'rows':700,'"
        "dim':8,'pooling_factor':2},"
        "{'rows':200000,'dim':16,'pooling_factor':9,'optimizer':'rowwise_adagrad','weighted':true},"
        "{'rows':800,'dim':64,'pooling_factor':9,'dtype':'fp32'}],'plan':{'ndevices':2,'allocation'"
        ":[0,0,0,1,1]}}");
    for (int turn = 0; turn < 4; turn++) {
        struct as_device_workload *load = &b.loads[turn % 2];
        const struct as_kernel_call *call = &load->calls[AS_KERNEL_CALL_FUSED];
        struct claims claims = {0};
        double ms;
        CHECK_OK(as_device_workload_upload(load, &b.arena, &err));
        for (const struct as_bag_table *t = call->tables; t < call->tables + call->ntables; t++) {
            claim(&claims, t->weights, t->rows * t->dim, t->dtype, false);
            claim(&claims, t->first_moment, t->rows * as_first_moments(t->optimizer, t->dim),
                  AS_FP32, false);
            claim(&claims, t->second_moment, t->rows * as_second_moments(t->optimizer, t->dim),
                  AS_FP32, true);
        }
        CHECK_EQUAL(call->tables->rows, turn % 2 ? 200000 : 3001);
        uint64_t before = as_hash_bytes(call->tables->weights, 100000);
        CHECK_OK(as_device_workload_time(load, &b.arena, &ms, &err));
        CHECK_THAT(as_hash_bytes(call->tables->weights, 100000) != before,
                   "the step updated nothing");
    }
    close_bench(&b);
}

TEST(pieces_of_tables_share_out_the_work)
{
    struct bench b;
    open_bench(&b, "{'batch_size':101,'tables':[{'rows':1000,'dim':8,'pooling_factor':3},{'rows':"
                   "50,'dim':8,'pooling_factor':2},"
                   "{'rows':50,'dim':4,'pooling_factor':5}],'plan':{'ndevices':2,'shards':["
                   "{'table':0,'device':0,'rows':[0,300]},{'table':0,'device':1,'rows':[300,1000]},"
                   "{'table':1,'device':0,'cols':[0,4]},{'table':1,'device':1,'cols':[4,8]},"
                   "{'table':2,'device':0},{'table':2,'device':1}]}}");
    const struct as_kernel_call *first = b.loads[0].calls, *second = b.loads[1].calls;
    CHECK_EQUAL(first->lookups[0].count + second->lookups[0].count, 303);
    CHECK(first->tables[0].rows == 300 && first->lookups[0].samples == 101);
    CHECK(first->lookups[1].count == 202 && second->lookups[1].count == 202 &&
          second->tables[1].dim == 4);
    CHECK(first[AS_KERNEL_CALL_REPLICAS].lookups->count == 250 &&
          second[AS_KERNEL_CALL_REPLICAS].lookups->count == 255);
    double ms;
    CHECK_OK(as_device_workload_time(&b.loads[0], &b.arena, &ms, &err) &&
             as_device_workload_time(&b.loads[1], &b.arena, &ms, &err));
    close_bench(&b);
}

TEST(an_arena_at_its_limit_trades_one_zone_for_another)
{
    struct as_device_arena arena = {as_cpu_open(1, NULL, &err), 10 * AS_MIB};
    const struct as_region_sizes halves = {{[AS_REGION_FP16] = 8 * AS_MIB}},
                         floats = {{[AS_REGION_FP32] = 8 * AS_MIB}};
    CHECK_OK(arena.backend && as_device_arena_reserve(&arena, halves, &err) &&
             as_device_arena_reserve(&arena, floats, &err));
    CHECK(arena.zones[AS_REGION_FP16].bytes == 0 &&
          arena.zones[AS_REGION_FP32].bytes == 8 * AS_MIB);
    CHECK_FAILS(as_device_arena_reserve(&arena, (struct as_region_sizes){{8 * AS_MIB, 8 * AS_MIB}}, &err),
                "--memory-limit is 10 MiB");
    as_device_arena_free(&arena);
    as_backend_close(arena.backend);
}
