/* Tests the search against an independent exhaustive search, on small tasks. */
#include "sharding/plan/memory_limit.h"
#include "sharding/planner/algorithm.h"
#include "tests/unit/sharding/fixtures.h"

enum { MAX_TABLES = 8, MAX_DEVICES = 3, MAX_BLOCKS = 8 };

struct exhaustive_search {
    struct as_planner *planner;
    const struct as_task *task;
    struct as_plan plan; /* of the tables so far */
    struct as_prediction prediction;
    double best_ms;
};

static void try_table(struct exhaustive_search *x, size_t table);

/* Adding shards never makes a plan faster or smaller, so a partial plan can be pruned. */
static void descend(struct exhaustive_search *x, size_t table)
{
    CHECK_OK(as_plan_set_id_shares(&x->planner->id_shares, &x->plan, &err) &&
             as_estimate_plan(&x->planner->estimator, &x->plan, &arena, &x->prediction, &err));
    if (x->prediction.step_ms >= x->best_ms || !as_plan_check_memory(&x->plan, x->task, &err))
        return;
    if (table + 1 == x->task->ntables)
        x->best_ms = x->prediction.step_ms;
    else
        try_table(x, table + 1);
}

/* Blocks are interchangeable, so only ascending devices are tried. */
static void try_blocks(struct exhaustive_search *x, size_t table, int blocks, int block, int lowest)
{
    const struct as_table *t = &x->task->tables[table];
    const int64_t width = t->dim / blocks;
    for (int d = lowest; d < x->plan.ndevices; d++) {
        x->plan.shards[x->plan.nshards++] =
            (struct as_shard){.table = table,
                              .device = d,
                              .rows.end = t->rows,
                              .cols = {.first = width * block, .end = width * (block + 1)}};
        if (block + 1 == blocks)
            descend(x, table);
        else
            try_blocks(x, table, blocks, block + 1, d);
        x->plan.nshards--;
    }
}

/* One all-to-all is never slower than two, so whole tables are column_wise too. */
static void try_table(struct exhaustive_search *x, size_t table)
{
    const struct as_table *t = &x->task->tables[table];
    const int world = x->plan.ndevices;
    x->plan.sharding[table] = AS_COLUMN_WISE;
    for (int blocks = 1; blocks <= t->dim / 4; blocks++)
        if (t->dim % (4 * (int64_t)blocks) == 0)
            try_blocks(x, table, blocks, 0, 0);

    x->plan.sharding[table] = AS_ROW_WISE;
    for (int d = 0; d < world; d++)
        x->plan.shards[x->plan.nshards++] =
            (struct as_shard){.table = table,
                              .device = d,
                              .rows = as_row_block(t->rows, world, d),
                              .cols.end = t->dim};
    descend(x, table);
    x->plan.nshards -= (size_t)world;
}

/* The shortest step time below `bound_ms`, or else `bound_ms`. */
static double best_step_ms(struct as_planner *planner, const struct as_task *task, double bound_ms)
{
    struct exhaustive_search x = {.planner = planner, .task = task, .best_ms = bound_ms};
    CHECK_OK(as_plan_table_wise(&x.plan, task, planner->storage.cluster.ndevices, 0, &err) &&
             AS_ARENA_NEW(&x.plan.arena, x.plan.shards, MAX_TABLES * MAX_BLOCKS, &err));
    as_storage_reservation_apply(&planner->storage, AS_MEMORY_TRAINING, &x.plan);
    x.plan.nshards = 0;
    try_table(&x, 0);
    as_plan_free(&x.plan);
    return x.best_ms;
}

/* Tasks with more tables get smaller dims, to keep the number of plans manageable. */
static void draw_task(struct as_task *task, int ndevices)
{
    const int ntables = (int)random_in(1, MAX_TABLES);
    const int max_blocks = ntables * ndevices <= 9 ? MAX_BLOCKS : ntables * ndevices <= 15 ? 4 : 2;
    struct as_strbuf text = {0};
    as_strbuf_puts(&text,
                   "{'batch_size':65536,'dtype':'fp32','optimizer':'rowwise_adagrad','tables':[");
    for (int left = ntables; left > 0; left--)
        as_strbuf_printf(&text, "{'rows':%d,'dim':%d,'pooling_factor':%d}%s",
                         (int)random_in(1000000, 200000000), 4 * (int)random_in(1, max_blocks),
                         (int)random_in(1, 1 << random_in(0, 7)), left > 1 ? "," : "]}");
    CHECK_OK(read_record(text.data, task, NULL));
    as_strbuf_free(&text);
}

/* Unequal memory limits, which add up to 1 to 1.5 times what the whole tables need. */
static const char *draw_limits(const struct as_task *task, int ndevices)
{
    struct as_plan plan;
    double need = 0, parts[MAX_DEVICES], all_parts = 0;
    const char *limits = "";
    CHECK_OK(as_plan_table_wise(&plan, task, ndevices, 0, &err));
    for (size_t t = 0; t < task->ntables; t++)
        need += as_memory_total(as_shard_memory(task, &plan, &plan.shards[t]));
    need += ndevices * as_plan_common_bytes(task, &plan);
    need *= 1 + (double)random_in(0, 1 << random_in(2, 6)) / 128;
    for (int d = 0; d < ndevices; d++)
        all_parts += parts[d] = (double)random_in(10, 40);
    for (int d = 0; d < ndevices; d++)
        limits = FORMAT("%s%s%.0fB", limits, d ? "," : "", need * parts[d] / all_parts);
    as_plan_free(&plan);
    return limits;
}

TEST(the_search_finds_every_fit_that_exhaustive_search_does_within_3_percent)
{
    const struct as_algorithm *search = as_algorithm_find("search", &err);
    int fitted = 0, infeasible = 0;
    for (int trial = 0; trial < 60; trial++) {
        struct as_plan_options options = as_plan_defaults();
        struct as_planner planner;
        struct as_task task;
        struct as_plan_attempt a = {.algorithm = search, .task = &task, .number = -1};
        struct as_prediction own = {.step_ms = INFINITY};
        const int ndevices = (int)random_in(2, MAX_DEVICES);
        check_context("trial %d", trial);
        draw_task(&task, ndevices);
        options.cluster.max_memory = draw_limits(&task, ndevices);
        options.cluster.reserve = "0";
        CHECK_OK(as_planner_open(&planner, &options, &search, 1, NULL, &err));
        if (as_planner_run(&planner, &a, &err))
            CHECK_OK(as_estimate_plan(&planner.estimator, &a.plan, &arena, &own, &err));
        const double bound_ms = own.step_ms / 1.03;
        CHECK(best_step_ms(&planner, &task, bound_ms) == bound_ms);
        fitted += isfinite(own.step_ms) != 0;
        infeasible += isinf(own.step_ms) != 0;
        as_plan_attempt_free(&a);
        as_planner_close(&planner);
        as_task_free(&task);
    }
    CHECK(fitted > 20 && infeasible > 5);
}
