/* Tries every subset of two devices' blocks, under a quadratic model of the energy. */
#include "sharding/planner/anneal.h"

#include <math.h>

/* Near its minimum, a 16th-power mean grows by CURVATURE x variance / mean. */
#define CURVATURE 7.5

/* Moving an amount x from one device to the other costs x * (slope + curvature * x) ms. */
struct parabola {
    double slope, curvature;
};

static struct parabola parabola_of(const struct as_critical_path *path, int s, int one, int other)
{
    const struct as_path_stage *stage = &path->stages[s];
    const bool is_compute = s == AS_COMPUTE_STAGE;
    const double scale = CURVATURE * stage->ms_per_unit / fmax(stage->now.max, 1e-30) /
                         (is_compute ? path->total_speed : path->ndevices);
    const double slowness = path->devices[one].slowness + path->devices[other].slowness;
    return (struct parabola){.slope = 2 * scale * (stage->loads[other] - stage->loads[one]),
                             .curvature = scale * (is_compute ? slowness : 2)};
}

static inline double cost_of(struct parabola p, double x)
{
    return x * (p.slope + p.curvature * x);
}

/* Collects the unpinned blocks of one exchange on either device. Returns 0 if there are too many.
 */
static int collect_blocks(struct as_partition *p, int one, int other, int exchange,
                          struct as_column_block *blocks)
{
    int count = 0;
    for (uint32_t t = 0; t < p->problem->task->ntables; t++) {
        const struct as_table_placement *a = &p->tables[t];
        if (a->option->exchange != exchange || p->problem->constraints[t].device >= 0)
            continue;
        for (int b = 0; b < a->option->blocks; b++) {
            if (a->devices[b] != one && a->devices[b] != other)
                continue;
            if (count == AS_MAX_CHANGED_BLOCKS)
                return 0;
            blocks[count++] = (struct as_column_block){.table = t, .block = b};
        }
    }
    return count;
}

int as_repartition_pair(struct as_partition *p, int one, int other, double penalty,
                        struct as_column_block to_move[AS_MAX_CHANGED_BLOCKS])
{
    const struct as_critical_path *path = &p->path;
    const size_t collection =
        p->problem->task->tables[(size_t)p->steps % p->problem->task->ntables].collection;
    const int exchange = as_exchange_index(
        collection, p->space->whole_is_column_wise[collection] ? AS_COLUMN_WISE : AS_TABLE_WISE);
    const int count = collect_blocks(p, one, other, exchange, to_move);
    p->steps += (int64_t)p->problem->task->ntables / 32;
    if (count < 3)
        return 0;

    const struct parabola ms = parabola_of(path, AS_COMPUTE_STAGE, one, other);
    const struct parabola ids = parabola_of(path, as_ids_stage(exchange), one, other);
    const struct parabola values = parabola_of(path, as_values_stage(exchange), one, other);
    const struct as_path_device *from = &path->devices[one], *to = &path->devices[other];
    const double from_excess = from->bytes + path->now.common_bytes - from->capacity;
    const double to_excess = to->bytes + path->now.common_bytes - to->capacity;
    struct as_shard_cost costs[AS_MAX_CHANGED_BLOCKS], net = {0}; /* from one to the other */
    unsigned on_other = 0, best = 0;
    for (int i = 0; i < count; i++) {
        const struct as_table_placement *a = &p->tables[to_move[i].table];
        costs[i] = a->option->base;
        on_other |= (unsigned)(a->devices[to_move[i].block] == other) << i;
    }

    /* In Gray code order, each subset differs from the one before by one block. The last block
     * never moves, since moving all of them would only swap the devices' roles. */
    double min_cost = INFINITY;
    for (unsigned i = 1; i < 1U << (count - 1); i++) {
        const unsigned bit = (unsigned)__builtin_ctz(i), moved = i ^ i >> 1;
        const double sign = (moved ^ on_other) >> bit & 1 ? 1 : -1;
        net.ms += sign * costs[bit].ms;
        net.bytes += sign * costs[bit].bytes;
        net.ids += sign * costs[bit].ids;
        net.values += sign * costs[bit].values;
        const double excess = AS_MAX(from_excess - net.bytes, 0) + AS_MAX(to_excess + net.bytes, 0);
        const double cost = cost_of(ms, net.ms) + cost_of(ids, net.ids) +
                            cost_of(values, net.values) + penalty * excess;
        best = cost < min_cost ? moved : best;
        min_cost = AS_MIN(cost, min_cost);
    }
    p->steps += (1 << count) / 48;

    int kept = 0;
    for (int i = 0; i < count; i++)
        if (best >> i & 1)
            to_move[kept++] = to_move[i];
    return kept;
}
