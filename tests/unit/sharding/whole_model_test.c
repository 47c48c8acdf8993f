/* Sequence, quantized and host-memory tables, codecs and modules: their memory and their times. */
#include "sharding/cost/torchrec_estimator.h"
#include "sharding/plan/memory.h"
#include "tests/unit/sharding/fixtures.h"

/* One table of 10^6 x 64 with 10 ids in a bag, and 512 samples on each of 8 ranks. */
static void read_one(const char *fields, const char *shard, struct as_task *task,
                     struct as_plan *plan)
{
    CHECK_OK(read_record(FORMAT("{'batch_size':4096,'dtype':'fp32','tables':[{'rows':1e6,'dim':64,"
                                "'pooling_factor':10%s}],'plan':{'ndevices':8,'memory':{'rule':"
                                "'training'},'shards':[{'table':0,'device':0%s}]}}",
                                fields, shard),
                         task, plan));
    plan->topology.has_links = true;
}

TEST(whole_models_get_torchrecs_own_times_and_at_least_its_memory)
{
    static const struct {
        const char *fields, *shard;
        double ms, device_bytes, host_bytes;
        bool is_row_wise;
    } cases[] = {
        {",'weighted':true", "", 0.06293, 257376256},
        {",'feature_processed':true", "", 0.06293, 257376256},
        {",'dtype':'bf16'", "", 0.02346, 128851968},
        {",'forward_precision':'fp16','backward_precision':'fp16'", "", 0.04224, 257376256},
        {",'pooling':'none'", "", 0.10885, 266813440},
        {",'pooling':'none'", "", 0.01570, 33351680, .is_row_wise = true},
        {"", ",'compute_kernel':'fused_uvm'", 11.91369, 1376256, 256e6},
        {"", ",'compute_kernel':'fused_uvm_caching','miss_rate':0", 1.86245, 59776256, 256e6},
    };
    const struct as_comm_model model = as_torchrec_comm_model(897.0 * AS_GIB);
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        struct as_task task;
        struct as_plan plan;
        struct as_comm_estimate comm;
        check_context("%s%s", cases[i].fields, cases[i].shard);
        read_one(cases[i].fields, cases[i].shard, &task, &plan);
        if (cases[i].is_row_wise) {
            plan.sharding[0] = AS_ROW_WISE;
            plan.shards->rows.end /= 8;
        }
        const struct as_memory memory = as_shard_memory(&task, &plan, plan.shards);
        CHECK_OK(as_estimate_comm(&model, &task, &plan, &comm, &err));
        CHECK_NEAR(
            as_torchrec_compute_ms(&task, &plan, plan.shards, 897.0 * AS_GIB, 32.0 * AS_GIB) +
                comm.total_ms,
            cases[i].ms, 6e-6);
        CHECK(as_memory_total(memory) >= cases[i].device_bytes);
        CHECK(as_memory_total(memory) < cases[i].device_bytes + 50e6);
        CHECK_EQUAL(memory.host_bytes, cases[i].host_bytes);
        as_plan_free(&plan);
        as_task_free(&task);
    }
}

TEST(weights_and_state_lie_where_fbgemm_keeps_them)
{
    static const struct {
        const char *fields, *shard;
        double weights, state, host;
    } cases[] = {
        {",'dtype':'int8'", "", 80e6}, /* 64 + 4 bytes, padded */
        {",'dtype':'int4'", "", 48e6},
        {",'dtype':'int2'", "", 32e6},
        {",'managed_collision':true", "", 256e6, 32e6},
        {",'optimizer':'partial_rowwise_adam','dtype':'fp16'", "", 128e6, 260e6},
        {",'optimizer':'rowwise_adagrad'", ",'compute_kernel':'fused_uvm'", 0, 4e6, 260e6},
        {",'optimizer':'adam'", ",'compute_kernel':'fused_uvm'", 0, 0, 768e6},
        {",'dtype':'bf16'", ",'compute_kernel':'fused_uvm_caching','cache_load_factor':0.5", 128e6,
         0, 128e6},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        struct as_task task;
        struct as_plan plan;
        check_context("%s%s", cases[i].fields, cases[i].shard);
        read_one(cases[i].fields, cases[i].shard, &task, &plan);
        const struct as_memory memory = as_shard_memory(&task, &plan, plan.shards);
        CHECK_EQUAL(memory.bytes[AS_WEIGHTS], cases[i].weights);
        CHECK_EQUAL(memory.bytes[AS_STATE], cases[i].state);
        CHECK_EQUAL(memory.host_bytes, cases[i].host);
        as_plan_free(&plan);
        as_task_free(&task);
    }
}

TEST(cached_shards_of_one_call_share_the_widest_line)
{
    static const int64_t expected[] = {128, 128, 8, 16};
    struct as_task task;
    struct as_plan plan;
    CHECK_OK(
        read_record("{'tables':[{'rows':320,'dim':8},{'rows':320,'dim':128},{'rows':320,'dim':8},"
                    "{'rows':320,'dim':16,'module':'other'}],'plan':{'ndevices':2,'shards':["
                    "{'table':0,'device':0,'compute_kernel':'fused_uvm_caching'},"
                    "{'table':1,'device':0,'compute_kernel':'fused_uvm_caching'},"
                    "{'table':2,'device':1,'compute_kernel':'fused_uvm_caching'},"
                    "{'table':3,'device':0,'compute_kernel':'fused_uvm_caching'}]}}",
                    &task, &plan));
    for (size_t i = 0; i < AS_COUNT(expected); i++)
        CHECK_EQUAL(as_shard_memory(&task, &plan, &plan.shards[i]).bytes[AS_WEIGHTS],
                    64 * expected[i] * 2);
    as_plan_free(&plan);
    as_task_free(&task);
}

TEST(prefetched_caches_have_lines_of_their_own_width)
{
    struct as_task task;
    struct as_plan plan;
    CHECK_OK(read_record("{'tables':[{'rows':320,'dim':8,'prefetch_pipeline':true},"
                         "{'rows':320,'dim':128,'prefetch_pipeline':true}],'plan':{'ndevices':1,"
                         "'shards':[{'table':0,'device':0,'compute_kernel':'fused_uvm_caching'},"
                         "{'table':1,'device':0,'compute_kernel':'fused_uvm_caching'}]}}",
                         &task, &plan));
    CHECK_EQUAL(as_shard_memory(&task, &plan, plan.shards).bytes[AS_WEIGHTS], 64 * 8 * 2);
    as_plan_free(&plan);
    as_task_free(&task);
}

TEST(inference_caches_have_the_dtype_that_fbgemm_gives_them)
{
    struct as_task task;
    struct as_plan plan;
    CHECK_OK(read_record("{'tables':[{'rows':320,'dim':64,'dtype':'int4'},{'rows':320,'dim':64,"
                         "'dtype':'int8'},{'rows':320,'dim':64,'dtype':'bf16','module':'float'}],"
                         "'plan':{'ndevices':1,'shards':["
                         "{'table':0,'device':0,'compute_kernel':'fused_uvm_caching'},"
                         "{'table':1,'device':0,'compute_kernel':'fused_uvm_caching'},"
                         "{'table':2,'device':0,'compute_kernel':'fused_uvm_caching'}]}}",
                         &task, &plan));
    CHECK_EQUAL(as_shard_memory(&task, &plan, &plan.shards[0]).bytes[AS_WEIGHTS], 64 * 80);
    CHECK_EQUAL(as_shard_memory(&task, &plan, &plan.shards[2]).bytes[AS_WEIGHTS], 64 * 256);
    as_plan_free(&plan);
    as_task_free(&task);
}

/* Two equal tables on different devices, with 1,000 samples and 4 ids in a bag. */
static struct as_comm_estimate comm_of(const char *task_fields, const char *second_table)
{
    struct as_task task;
    struct as_plan plan;
    struct as_comm_estimate comm;
    CHECK_OK(
        read_record(FORMAT("{'batch_size':1000%s,'tables':[{'rows':9,'dim':8,'pooling_factor':4},"
                           "{'rows':9,'dim':8,'pooling_factor':4%s}],'plan':{'ndevices':2,"
                           "'allocation':[0,1]}}",
                           task_fields, second_table),
                    &task, &plan));
    plan.topology.has_links = true;
    CHECK_OK(as_estimate_comm(&as_default_comm_model, &task, &plan, &comm, &err));
    as_plan_free(&plan);
    as_task_free(&task);
    return comm;
}

TEST(collectives_follow_modules_codecs_and_batch_sizes)
{
    const struct as_comm_estimate plain = comm_of("", "");
    const struct as_comm_estimate coded =
        comm_of(",'forward_precision':'int8','backward_precision':'bf16'", "");
    CHECK_EQUAL(plain.phases[AS_PHASE_FORWARD][AS_TABLE_WISE].bytes, 32000);
    CHECK_EQUAL(coded.phases[AS_PHASE_FORWARD][AS_TABLE_WISE].bytes, 8000);
    CHECK_EQUAL(coded.phases[AS_PHASE_BACKWARD][AS_TABLE_WISE].bytes, 16000);
    CHECK_NEAR(comm_of("", ",'module':'item'").total_ms, 2 * plain.total_ms, 1e-12);
    CHECK_EQUAL(comm_of("", ",'pooling':'none'").phases[AS_PHASE_FORWARD][AS_TABLE_WISE].bytes,
                128000);
    CHECK_EQUAL(comm_of("", ",'batch_size':3000").phases[AS_PHASE_FORWARD][AS_TABLE_WISE].bytes,
                96000);
    CHECK_EQUAL(comm_of(",'inference':true", "").phases[AS_PHASE_BACKWARD][AS_TABLE_WISE].ms, 0);
}

TEST(contradictory_tables_and_shards_are_refused)
{
    static const char *const cases[][3] = {
        {",'dtype':'int8','optimizer':'sgd'", "", "is not trained"},
        {",'pooling':'none','weighted':true", "", "cannot be weighted"},
        {",'cache_load_factor':1", "", "strictly between 0 and 1"},
        {",'compute_kernels':['key_value']", "", "\"key_value\"; it must be fused"},
        {",'miss_rates':[[0.5,0.1],[0.2,0.3]]", "", "must rise"},
        {",'miss_rates':[0.5]", "", "pairs"},
        {",'torchrec_bytes':{'id':8}", "", "cached_id"},
        {"", ",'cache_load_factor':0.5", "only fused_uvm_caching"},
        {"", ",'cols':[0,4]},{'table':0,'device':0,'cols':[4,8],'compute_kernel':'fused_uvm'",
         "its shards differ"},
    };
    struct as_task task;
    struct as_plan plan;
    for (size_t i = 0; i < AS_COUNT(cases); i++)
        CHECK_FAILS(read_record(FORMAT("{'tables':[{'rows':9,'dim':8%s}],'plan':{'ndevices':2,"
                                       "'shards':[{'table':0,'device':0%s}]}}",
                                       cases[i][0], cases[i][1]),
                                &task, &plan),
                    cases[i][2]);
}
