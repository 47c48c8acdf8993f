/* Tests the reading and validation of tasks and plans, and random placement. */
#include "fixtures.h"
#include "sharding/plan/greedy.h"

#include <stdlib.h>

TEST(a_table_overrides_its_task)
{
    struct as_task task;
    CHECK_OK(read_record(
        "{'dtype':'fp32','weighted':true,'tables':[{'rows':5,'dim':4,'pooling_factor':2},"
        "{'rows':5,'dim':4,'dtype':'fp16','weighted':false,'pooling':'mean','features':"
        "[{'id':3,'pooling_factor':0.5},{'pooling_factor':1}]}]}",
        &task, NULL));
    CHECK(task.batch_size == 65536 && !task.trains);
    CHECK(task.tables[0].dtype == AS_FP32 && task.tables[0].weighted &&
          task.tables[0].pooling == AS_SUM);
    CHECK(task.tables[1].dtype == AS_FP16 && !task.tables[1].weighted &&
          task.tables[1].pooling == AS_MEAN);
    CHECK_EQUAL(as_table_pooling_factor(&task.tables[1]), 1.5);
    as_task_free(&task);
}

TEST(bad_tables_are_named)
{
    static const char *const cases[][2] = {
        {"{'rows':-1,'dim':4}", "table 1: rows is -1"},
        {"{'rows':2.5,'dim':4,'name':'ad'}",
         "table 1 (ad): rows is 2.5; it must be a whole number"},
        {"{'rows':'9','dim':4}", "rows is the string \"9\""},
        {"{'rows':9}", "\"dim\" is missing"},
        {"{'rows':9,'dim':4,'dtype':'fp64'}", "it must be fp16, fp32, bf16, int8, int4 or int2"},
        {"{'rows':9,'dim':4,'bins':[1]}", "bins has 1 item; it must have 17"},
        {"{'rows':9,'dim':4,'bins':[1,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}", "add up to 2"},
        {"{'rows':0,'dim':4,'pooling_factor':1}", "it has no rows"},
        {"{'rows':9,'dim':4,'name':'a'}", "two tables are named \"a\""},
    };
    struct as_task task;
    for (size_t i = 0; i < AS_COUNT(cases); i++)
        CHECK_FAILS(
            read_record(FORMAT("{'tables':[{'rows':1,'dim':1,'name':'a'},%s]}", cases[i][0]), &task,
                        NULL),
            cases[i][1]);
    CHECK_FAILS(read_record("{'format':2,'tables':[]}", &task, NULL), "format 2 is newer");
}

#define TWO_TABLES                                                                                 \
    "'tables':[{'rows':10,'dim':8,'pooling_factor':1},{'rows':6,'dim':4,'name':'b','pooling_"      \
    "factor':1}]"

TEST(bad_plans_are_named)
{
    static const char *const cases[][2] = {
        {"'allocation':[0]", "allocation has 1 item; it must have 2"},
        {"'allocation':[0,2]", "table 1 (b): it is on device 2"},
        {"'shards':[{'table':0,'device':0}]", "table 1 (b): it has no shard"},
        {"'shards':[{'table':0,'device':0},{'table':1,'device':0},{'table':1,'device':0}]",
         "table 1 (b): it is data_parallel"},
        {"'sharding':['table_wise','table_wise'],'shards':[{'table':0,'device':0},{'table':1,'"
         "device':0},{'table':1,'device':1}]",
         "table 1 (b): its shards overlap"},
        {"'shards':[{'table':0,'device':0},{'table':1,'device':0,'rows':[0,7]}]",
         "table 1 (b): its shard on device 0 reaches past"},
        {"'allocation':[0,1],'shards':[{'table':0,'device':0},{'table':1,'device':0}]",
         "table 1 (b): allocation and shards disagree"},
        {"'allocation':[0,0],'capacity_bytes':[207,1000]", "device 0 holds 208 B"},
        {"'alg':'x'", "needs \"allocation\" or \"shards\""},
    };
    struct as_task task;
    struct as_plan plan;
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        CHECK_FAILS(read_record(FORMAT("{" TWO_TABLES ",'plan':{'ndevices':2,%s}}", cases[i][0]),
                                &task, &plan),
                    cases[i][1]);
        CHECK(err.code == AS_BAD_PLAN);
    }
}

TEST(sharding_types_follow_from_shards)
{
    static const struct {
        const char *shards;
        enum as_sharding type;
    } cases[] = {
        {"'device':1}", AS_TABLE_WISE},
        {"'device':0},{'table':0,'device':1}", AS_DATA_PARALLEL},
        {"'device':0,'rows':[0,10]},{'table':0,'device':1,'rows':[10,10]}", AS_ROW_WISE},
        {"'device':0,'cols':[4,8]},{'table':0,'device':0,'cols':[0,4]}", AS_COLUMN_WISE},
        {"'device':0,'cols':[0,4]},{'table':0,'device':0,'cols':[4,8],'rows':[0,3]},{'table':0,'"
         "device':1,'cols':[4,8],'rows':[3,10]}",
         AS_GRID_SHARD},
    };
    struct as_task task;
    struct as_plan plan;
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        CHECK_OK(read_record(
            FORMAT("{" TWO_TABLES
                   ",'plan':{'ndevices':2,'shards':[{'table':1,'device':0},{'table':0,%s]}}",
                   cases[i].shards),
            &task, &plan));
        CHECK_EQUAL(plan.sharding[0], cases[i].type);
        as_plan_free(&plan);
        as_task_free(&task);
    }
}

TEST(a_tiling_is_valid_until_an_edge_moves)
{
    struct as_task task;
    CHECK_OK(read_record("{'tables':[{'rows':40,'dim':40,'pooling_factor':1}]}", &task, NULL));
    for (int trial = 0; trial < 500; trial++) {
        struct as_shard shards[12] = {as_whole_shard(&task, 0)};
        struct as_plan plan = {.ndevices = 1,
                               .sharding = &(enum as_sharding){AS_TABLE_WISE},
                               .shards = shards,
                               .nshards = 1};
        for (int nsplits = 0; nsplits < 11; nsplits++) {
            struct as_shard *old = &shards[random_in(0, (int64_t)plan.nshards - 1)], added = *old;
            bool by_rows = random_in(0, 1);
            struct as_range *kept = by_rows ? &old->rows : &old->cols,
                            *split = by_rows ? &added.rows : &added.cols;
            if (as_range_size(*kept) < 2)
                continue;
            kept->end = split->first = random_in(kept->first + 1, kept->end - 1);
            shards[plan.nshards++] = added;
        }
        CHECK_OK(as_plan_validate(&plan, &task, &err));
        struct as_shard *moved = &shards[random_in(0, (int64_t)plan.nshards - 1)];
        struct as_range *range = random_in(0, 1) ? &moved->rows : &moved->cols;
        int64_t change = random_in(0, 1) ? 1 : -1;
        range->end += change;
        range->first += change == 1 && random_in(0, 1); /* sliding keeps the area */
        CHECK_FAILS(as_plan_validate(&plan, &task, &err), "table 0");
    }
    as_task_free(&task);
}

TEST(random_plans_are_uniform)
{
    struct as_task task;
    int counts[16] = {0};
    CHECK_OK(read_record("{" TWO_TABLES "}", &task, NULL));
    for (uint64_t seed = 0; seed < 16000; seed++) {
        struct as_plan plan;
        CHECK_OK(as_plan_table_wise(&plan, &task, 4, AS_GIB, &err) &&
                 as_place_randomly(&plan, &task, seed, &err));
        counts[4 * plan.shards[0].device + plan.shards[1].device]++;
        as_plan_free(&plan);
    }
    for (int pair = 0; pair < 16; pair++)
        CHECK_NEAR(counts[pair], 1000, 150);
    as_task_free(&task);
}

TEST(only_a_replica_runs_the_dense_kernel_and_only_hbm_has_a_limit)
{
    struct as_task task;
    struct as_plan plan;
    CHECK_OK(read_record("{'tables':[{'rows':9,'dim':4,'pooling_factor':1},"
                         "{'rows':9,'dim':4,'pooling_factor':1}],"
                         "'plan':{'ndevices':2,'capacity_bytes':[1000,2000],'shards':["
                         "{'table':0,'device':1},{'table':1,'device':0},{'table':1,'device':1}]}}",
                         &task, &plan));
    for (size_t i = 0; i < 3; i++)
        CHECK_TEXT(as_compute_kernel_names[as_shard_kernel(&plan, &plan.shards[i])],
                   i == 0 ? "fused" : "dense");
    CHECK_EQUAL(plan.capacity[AS_HBM][1], 2000);
    CHECK(!plan.capacity[AS_DDR]);
    as_plan_free(&plan);
    as_task_free(&task);
}
