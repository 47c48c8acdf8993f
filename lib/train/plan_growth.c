/* Scales the row ranges of a plan's shards. */
#include "train/plan_growth.h"

static int64_t scale(int64_t row, int64_t from, int64_t to)
{
    return (int64_t)(__extension__(__int128) row * to / from);
}

bool as_plan_grow(struct as_plan *plan, struct as_task *task, const struct as_task *larger,
                  const struct as_observer *observer)
{
    int64_t before = 0, after = 0;
    size_t grown = 0, first = 0;
    for (size_t t = 0; t < AS_MIN(task->ntables, larger->ntables); t++) {
        const int64_t from = task->tables[t].rows, to = larger->tables[t].rows;
        size_t count;
        if (!as_table_may_grow(&task->tables[t]) || to <= from)
            continue;
        struct as_shard *shard = plan->shards + (as_plan_shards_of(plan, t, &count) - plan->shards);
        for (; count > 0; count--, shard++)
            shard->rows = (struct as_range){.first = scale(shard->rows.first, from, to),
                                            .end = scale(shard->rows.end, from, to)};
        task->tables[t].rows = to;
        first = grown++ == 0 ? t : first;
        before += from;
        after += to;
    }
    if (grown > 0)
        as_warn(observer,
                "the plan was made from fewer values, so %s%s from %" PRId64 " to %" PRId64
                " rows; a plan made from all the data may be faster",
                as_table_label(task, first).text, grown > 1 ? " and others grow" : " grows", before,
                after);
    return grown > 0;
}
