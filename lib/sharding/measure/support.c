/* Refuses, by name, what the harness cannot time. */
#include "sharding/measure/support.h"

#include "core/names.h"
#include "sharding/alltoall/alltoall.h"

static bool check_table(const struct as_table *table, struct as_error *err)
{
    if (table->quantized_bits)
        return as_fail(err, AS_BAD_INPUT,
                       "it is quantized to %s, and only fp32, fp16 and bf16 tables can be timed",
                       as_table_dtype_name(table));
    if (as_optimizer_has_kernel(table->optimizer))
        return true;
    struct as_strbuf known = {0};
    as_list_choices(as_kernel_optimizer_names, &known);
    as_error_set(err, AS_BAD_INPUT, "its optimizer is %s, but to be timed it must be %s",
                 as_optimizer_names[table->optimizer], as_strbuf_cstr(&known));
    as_strbuf_free(&known);
    return false;
}

bool as_task_check_timeable(const struct as_task *task, const struct as_observer *observer,
                            struct as_error *err)
{
    bool has_maps = false, has_processors = false;
    for (size_t t = 0; t < task->ntables; t++) {
        if (!check_table(&task->tables[t], err))
            return as_fail_at(err, "%s", as_table_label(task, t).text);
        has_maps |= task->tables[t].has_managed_collisions;
        has_processors |= task->tables[t].is_feature_processed;
    }
    if (has_maps)
        as_warn(observer, "the lookups of managed-collision tables are timed, but their maps from "
                          "ids to rows are not");
    if (has_processors)
        as_warn(observer, "the weighted lookups of feature-processed tables are timed, but their "
                          "feature processors are not");
    return true;
}

static bool check_shard(const struct as_plan *plan, const struct as_task *task,
                        const struct as_shard *shard, bool is_distributed, struct as_error *err)
{
    if (as_shard_is_on_host(shard))
        return as_fail(err, AS_BAD_PLAN,
                       "it is in host memory (%s), and only shards on the device can be timed",
                       as_compute_kernel_names[shard->config.kernel]);
    for (enum as_alltoall_pass pass = AS_FORWARD_PASS; is_distributed && pass <= AS_BACKWARD_PASS;
         pass++) {
        const enum as_precision precision = as_shard_precision(task, plan, shard, pass);
        if (precision > AS_PRECISION_BF16)
            return as_fail(
                err, AS_BAD_INPUT,
                "its %s codec is %s, and --distributed can send only fp32, fp16 and bf16",
                pass == AS_FORWARD_PASS ? "forward" : "backward", as_precision_names[precision]);
    }
    return true;
}

bool as_plan_check_timeable(const struct as_plan *plan, const struct as_task *task,
                            bool is_distributed, struct as_error *err)
{
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++)
        if (!check_shard(plan, task, s, is_distributed, err))
            return as_fail_at(err, "%s", as_table_label(task, s->table).text);
    return true;
}
