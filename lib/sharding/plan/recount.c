/* The memory check that precedes training with a plan or exporting it. */
#include "sharding/plan/recount.h"

#include "sharding/plan/memory_limit.h"

/* "fp32 tables and adam, at a global batch of 4096". */
static struct as_phrase settings_phrase(const struct as_task *task)
{
    const struct as_table *first = task->tables;
    const char *dtype = as_table_dtype_name(first);
    const char *optimizer = as_optimizer_names[first->optimizer];
    struct as_phrase phrase;
    for (const struct as_table *t = first; t < first + task->ntables; t++) {
        dtype = as_table_dtype_name(t) == as_table_dtype_name(first) ? dtype : "mixed";
        optimizer = t->optimizer == first->optimizer ? optimizer : "their optimizers";
    }
    if (task->trains)
        snprintf(phrase.text, sizeof phrase.text, "%s tables and %s, at a global batch of %" PRId64,
                 dtype, optimizer, task->batch_size);
    else
        snprintf(phrase.text, sizeof phrase.text, "%s tables", dtype);
    return phrase;
}

bool as_plan_recount(const struct as_plan *plan, const struct as_task *task, struct as_error *err)
{
    struct as_plan for_run = *plan; /* borrows all that it points to */
    struct as_error why;
    for_run.memory_rule = as_task_defines_step(task) ? AS_MEMORY_TRAINING : AS_MEMORY_WEIGHTS;
    if (as_plan_check_memory(&for_run, task, &why))
        return true;
    if (why.code != AS_NO_FIT)
        return as_fail(err, why.code, "%s", why.message);
    return as_fail(err, AS_NO_FIT,
                   "with %s, %s; plan again with these settings in the task%s, on more devices if "
                   "necessary",
                   settings_phrase(task).text, why.message,
                   task->trains && plan->memory_rule == AS_MEMORY_WEIGHTS
                       ? " and --memory-rule training"
                       : "");
}
