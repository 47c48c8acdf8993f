/* Tests of device workloads in the arena, and of latency estimates. None depends on real timing. */
#include "fixtures.h"
#include "kernels/scalar.h"
#include "sharding/measure/device_workload.h"
#include "sharding/measure/drift_fit.h"
#include "sharding/plan/memory.h"

#include <stdlib.h>

TEST(the_trimmed_mean_drops_two_of_ten_at_each_end)
{
    static const double runs[] = {9, 1, 4, 100, 5, 6, 0.5, 3, 7, 8};
    struct as_timing timings[10];
    double latencies[2];
    for (size_t i = 0; i < 10; i++)
        timings[i] = (struct as_timing){.load = 1, .ms = runs[i]};
    CHECK_OK(as_trimmed_mean_latencies(timings, 10, 2, latencies, &err));
    CHECK_EQUAL(latencies[0], 0);
    CHECK_NEAR(latencies[1], 5.5, 1e-12);
}

/* The simulated machine is 1.5 times slower for long stretches, and has occasional 3x outliers. */
TEST(the_drift_fit_removes_drift)
{
    enum { LOADS = 24, ROUNDS = 12, COUNT = LOADS * ROUNDS };
    struct as_timing timings[COUNT];
    uint32_t order[LOADS];
    double latencies[LOADS], noise[LOADS], error = 0, all_noise = 0;
    for (uint32_t load = 0; load < LOADS; load++)
        order[load] = load;
    for (size_t i = 0; i < COUNT; i++) {
        if (i % LOADS == 0)
            as_random_sample(&rng, order, LOADS, LOADS);
        double slowdown = (i % 70 < 12 ? 1 : 1.5) * (random_in(0, 30) ? 1 : 3);
        timings[i] = (struct as_timing){.load = order[i % LOADS],
                                        .ms = (1 + order[i % LOADS]) * slowdown *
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

TEST(a_single_load_gets_its_minimum_time)
{
    const struct as_timing timings[] = {
        {.load = 0, .ms = 5}, {.load = 0, .ms = 3}, {.load = 0, .ms = 9}, {.load = 0, .ms = 4}};
    double latency;
    CHECK_OK(as_drift_fit_latencies(timings, 4, 1, &latency, &err));
    CHECK_NEAR(latency, 3, 1e-9);
}

struct workload_fixture {
    struct as_task task;
    struct as_plan plan;
    struct as_index_cache index_cache;
    struct as_device_arena device_arena;
    struct as_device_workload loads[2];
};

static void open_fixture(struct workload_fixture *b, const char *record)
{
    *b = (struct workload_fixture){.device_arena = {.backend = as_cpu_open(1, NULL, &err)}};
    CHECK_OK(b->device_arena.backend && read_record(record, &b->task, &b->plan) &&
             as_index_cache_begin_task(&b->index_cache, &b->task, &err));
    for (int device = 0; device < 2; device++) {
        const struct as_shard *shards[8];
        size_t count = 0;
        for (size_t i = 0; i < b->plan.nshards; i++)
            if (b->plan.shards[i].device == device)
                shards[count++] = &b->plan.shards[i];
        CHECK_OK(as_device_workload_create(&b->loads[device], &b->plan, shards, count, false,
                                           &b->index_cache, &b->device_arena, &err));
    }
}

static void close_fixture(struct workload_fixture *b)
{
    as_device_workload_free(&b->loads[0]);
    as_device_workload_free(&b->loads[1]);
    as_index_cache_close(&b->index_cache);
    as_device_arena_free(&b->device_arena);
    as_backend_close(b->device_arena.backend);
    as_plan_free(&b->plan);
    as_task_free(&b->task);
}

/* The arrays seen so far. Every value must be initialized and finite, and no two arrays may
 * overlap. */
struct seen_arrays {
    const char *starts[16], *ends[16];
    size_t count;
};

static void check_array(struct seen_arrays *seen, const void *data, int64_t count,
                        enum as_dtype dtype, bool positive)
{
    const char *start = data, *end = start + (size_t)count * as_dtype_bytes(dtype);
    int64_t zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        float value = as_load_element(data, (size_t)i, dtype);
        CHECK(isfinite(value) && (!positive || value > 0));
        zeros += value == 0;
    }
    CHECK(zeros <= count / 1000);
    for (size_t i = 0; count > 0 && i < seen->count; i++)
        CHECK(end <= seen->starts[i] || start >= seen->ends[i]);
    if (count > 0) {
        seen->starts[seen->count] = start;
        seen->ends[seen->count++] = end;
    }
}

TEST(workloads_reuse_initialized_memory_and_never_overlap)
{
    struct workload_fixture b;
    open_fixture(
        &b,
        "{'batch_size':500,'tables':[{'rows':3001,'dim':17,'pooling_factor':9},"
        "{'rows':900,'dim':32,'pooling_factor':9,'dtype':'fp32','optimizer':'adam'},{'rows':700,'"
        "dim':8,'pooling_factor':2,'dtype':'bf16','optimizer':'adagrad'},"
        "{'rows':200000,'dim':16,'pooling_factor':9,'optimizer':'rowwise_adagrad','weighted':true},"
        "{'rows':800,'dim':64,'pooling_factor':9,'dtype':'fp32'}],'plan':{'ndevices':2,'allocation'"
        ":[0,0,0,1,1]}}");
    for (int run = 0; run < 4; run++) {
        struct as_device_workload *load = &b.loads[run % 2];
        const struct as_kernel_call *call = &load->calls[AS_KERNEL_CALL_FUSED];
        struct seen_arrays seen = {0};
        double ms;
        CHECK_OK(as_device_workload_upload(load, &b.device_arena, &err));
        for (const struct as_bag_table *t = call->tables; t < call->tables + call->ntables; t++) {
            check_array(&seen, t->weights, t->rows * t->dim, t->dtype, false);
            check_array(&seen, t->first_moment, t->rows * as_first_moments(t->optimizer, t->dim),
                        AS_FP32, false);
            check_array(&seen, t->second_moment, t->rows * as_second_moments(t->optimizer, t->dim),
                        AS_FP32, true);
        }
        CHECK_EQUAL(call->tables->rows, run % 2 ? 200000 : 3001);
        uint64_t before = as_hash_bytes(call->tables->weights, 100000);
        CHECK_OK(as_device_workload_time(load, &b.device_arena, &ms, &err));
        CHECK_THAT(as_hash_bytes(call->tables->weights, 100000) != before,
                   "the step updated nothing");
    }
    close_fixture(&b);
}

TEST(the_shards_of_a_table_divide_its_lookups)
{
    struct workload_fixture b;
    open_fixture(&b,
                 "{'batch_size':101,'tables':[{'rows':1000,'dim':8,'pooling_factor':3},{'rows':"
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
    CHECK_OK(as_device_workload_time(&b.loads[0], &b.device_arena, &ms, &err) &&
             as_device_workload_time(&b.loads[1], &b.device_arena, &ms, &err));
    close_fixture(&b);
}

#define TWO_ROW_BLOCKS(table, rows)                                                                \
    "{'table':" #table ",'device':0,'rows':[0,10]},{'table':" #table                               \
    ",'device':1,'rows':[10," #rows "]}"

TEST(sequences_and_features_with_their_own_batch_get_their_own_outputs)
{
    struct workload_fixture b;
    open_fixture(
        &b, "{'batch_size':200,'tables':[{'rows':50,'dim':6,'pooling_factor':3,'pooling':'none'},"
            "{'rows':50,'dim':8,'features':[{'pooling_factor':2,'batch_size':30},{'pooling_factor':"
            "2}]},"
            "{'rows':50,'dim':4,'pooling_factor':1,'batch_size':500}],"
            "'plan':{'ndevices':2,'sharding_groups':2,'shards':[" TWO_ROW_BLOCKS(
                0, 50) ","
                       "{'table':1,'device':0},{'table':2,'device':0},{'table':2,'device':1}]}}");
    double ms;
    CHECK_OK(as_device_workload_time(&b.loads[0], &b.device_arena, &ms, &err));
    const struct as_kernel_call *fused = &b.loads[0].calls[AS_KERNEL_CALL_FUSED];
    const struct as_bag_lookup *sequence = fused->lookups;
    CHECK(sequence->pooling == AS_UNPOOLED && sequence->stride == 8);
    CHECK_EQUAL(sequence->count + b.loads[1].calls->lookups->count, 300);
    CHECK(fused->lookups[1].samples == 15 && fused->lookups[1].count == 30);
    CHECK(fused->lookups[2].samples == 100 && fused->width == 8);
    CHECK_EQUAL(b.loads[0].calls[AS_KERNEL_CALL_REPLICAS].lookups->samples, 125);

    struct seen_arrays seen = {0};
    for (const struct as_bag_lookup *l = fused->lookups; l < fused->lookups + fused->nlookups;
         l++) {
        check_array(&seen, l->output, as_lookup_vectors(l) * l->stride, AS_FP32, false);
        check_array(&seen, l->output_gradient, as_lookup_vectors(l) * l->stride, AS_FP32, false);
    }
    close_fixture(&b);
}

TEST(inference_leaves_the_weights_as_they_are)
{
    struct workload_fixture b;
    double ms;
    open_fixture(&b, "{'batch_size':99,'inference':true,'tables':[{'rows':50,'dim':8,"
                     "'pooling_factor':3}],'plan':{'ndevices':2,'allocation':[0]}}");
    CHECK_OK(as_device_workload_upload(b.loads, &b.device_arena, &err));
    const struct as_kernel_call *call = b.loads->calls;
    const uint64_t weights = as_hash_bytes(call->tables->weights, 800),
                   output = as_hash_bytes(call->output, 800);
    CHECK_OK(as_device_workload_time(b.loads, &b.device_arena, &ms, &err));
    CHECK(as_hash_bytes(call->tables->weights, 800) == weights);
    CHECK(as_hash_bytes(call->output, 800) != output);
    close_fixture(&b);
}

/* The first row block is small, so it is far over its share when a hot row falls in it. */
TEST(a_load_takes_no_more_than_its_shards_memory)
{
    static const char *const steps[] = {"'inference':true", "'optimizer':'adagrad'",
                                        "'optimizer':'sgd','dtype':'bf16'"};
    static const char *const bins[] = {"null", "[0.5,0.3,0.1,0,0,0,0,0,0,0,0.1,0,0,0,0,0,0]"};
    static const char *const layouts[] = {"{'table':0,'device':0}",
                                          "{'table':0,'device':0},{'table':0,'device':1}",
                                          TWO_ROW_BLOCKS(0, 40), TWO_ROW_BLOCKS(0, 40)};
    for (int trial = 0; trial < 200; trial++) {
        struct workload_fixture b;
        const char *record = FORMAT(
            "{'batch_size':1500,%s,'tables':[{'id':%d,'rows':40,'dim':%d,'pooling':'%s','pooling_"
            "factor':%d,"
            "'batch_size':%d,'bins':%s}],'plan':{'ndevices':2,'shards':[%s]}}",
            steps[random_in(0, 2)], trial, (int)random_in(1, 256), trial % 4 ? "none" : "sum",
            (int)random_in(1, 3), trial % 3 ? 1500 : (int)random_in(1, 3000), bins[random_in(0, 1)],
            layouts[random_in(0, 3)]);
        check_context("%s", record);
        open_fixture(&b, record);
        for (const struct as_shard *s = b.plan.shards; s < b.plan.shards + b.plan.nshards; s++) {
            double bytes = 0;
            for (int r = 0; r < AS_REGIONS; r++)
                bytes += (double)b.loads[s->device].sizes.bytes[r];
            /* A device's own overhead covers the blocks of rows that the backward pass sums. */
            const double bound = as_memory_total(as_shard_memory(&b.task, &b.plan, s)) +
                                 (b.task.trains ? 64 * AS_KIB : 0);
            CHECK_THAT(bytes <= bound, "%.0f bytes exceed %.0f", bytes, bound);
        }
        close_fixture(&b);
    }
}

TEST(an_arena_at_its_limit_shrinks_one_region_to_grow_another)
{
    struct as_device_arena device_arena = {.backend = as_cpu_open(1, NULL, &err),
                                           .limit = 10 * AS_MIB};
    const struct as_region_sizes fp16 = {.bytes = {[AS_REGION_FP16] = 8 * AS_MIB}},
                                 fp32 = {.bytes = {[AS_REGION_FP32] = 8 * AS_MIB}};
    CHECK_OK(device_arena.backend && as_device_arena_reserve(&device_arena, fp16, &err) &&
             as_device_arena_reserve(&device_arena, fp32, &err));
    CHECK(device_arena.regions[AS_REGION_FP16].bytes == 0 &&
          device_arena.regions[AS_REGION_FP32].bytes == 8 * AS_MIB);
    CHECK_FAILS(as_device_arena_reserve(
                    &device_arena,
                    (struct as_region_sizes){
                        .bytes = {[AS_REGION_FP16] = 8 * AS_MIB, [AS_REGION_FP32] = 8 * AS_MIB}},
                    &err),
                "--memory-limit is 10 MiB");
    as_device_arena_free(&device_arena);
    as_backend_close(device_arena.backend);
}
