#include "graph/placer/group_sequence.h"

/* How far the search has come through the edges that leave a group. */
struct visit {
    int32_t group, member, edge;
};

struct descent {
    const struct as_graph *graph;
    const struct as_group_sequence *line;
    bool *is_seen;
    struct visit *path;
    int32_t depth;
};

static void enter(struct descent *d, int32_t group)
{
    d->is_seen[group] = true;
    d->path[d->depth++] = (struct visit){group, d->line->groups.start[group], 0};
}

/* The next successor on the same device that is yet unseen, or -1. */
static int32_t next_successor(const struct descent *d, struct visit *at)
{
    const struct as_graph *g = d->graph;
    const struct as_groups *groups = &d->line->groups;
    for (; at->member < groups->start[at->group + 1]; at->member++, at->edge = 0) {
        const int32_t op = groups->members[at->member];
        while (at->edge < as_out_degree(g, op)) {
            const int32_t next = groups->of[g->edges[g->out_start[op] + at->edge++].to];
            if (!d->is_seen[next] && d->line->device[next] == d->line->device[at->group])
                return next;
        }
    }
    return -1;
}

static bool order_depth_first(struct as_group_sequence *line, const struct as_graph *graph,
                              struct as_error *err)
{
    const int32_t count = line->groups.count;
    struct descent d = {graph, line};
    struct as_mem_arena scratch = {0};
    const bool ok =
        AS_ARENA_NEW(&scratch, d.is_seen, count, err) && AS_ARENA_NEW(&scratch, d.path, count, err);
    for (int32_t root = 0, unfinished = count; ok && root < count; root++) {
        if (!d.is_seen[root])
            enter(&d, root);
        while (d.depth > 0) {
            const int32_t next = next_successor(&d, &d.path[d.depth - 1]);
            if (next >= 0)
                enter(&d, next);
            else
                line->order[--unfinished] = d.path[--d.depth].group;
        }
    }
    as_mem_arena_clear(&scratch);
    return ok;
}

bool as_sequence_create(struct as_group_sequence *line, const struct as_graph *graph,
                          const struct as_groups *groups, const int32_t *device_of,
                          struct as_mem_arena *pool, struct as_error *err)
{
    line->groups = *groups;
    if (!AS_ARENA_NEW(pool, line->order, groups->count, err) ||
        !AS_ARENA_NEW(pool, line->values, groups->count, err) ||
        !AS_ARENA_NEW(pool, line->device, groups->count, err))
        return false;
    for (int32_t group = 0; group < groups->count; group++) {
        line->values[group] = as_group_size(groups, group);
        line->device[group] = device_of ? device_of[groups->members[groups->start[group]]] : 0;
    }
    return order_depth_first(line, graph, err);
}

void as_sequence_value_by_time(struct as_group_sequence *line, const struct as_graph *graph)
{
    for (int32_t group = 0; group < line->groups.count; group++) {
        line->values[group] = 0;
        AS_EACH_MEMBER (m, &line->groups, group)
            line->values[group] += (double)graph->ops[line->groups.members[m]].time_us;
    }
}

static double total_value(const struct as_group_sequence *line)
{
    double total = 0;
    for (int32_t i = 0; i < line->groups.count; i++)
        total += line->values[line->order[i]];
    return total;
}

void as_sequence_partition(struct as_group_sequence *line, const struct as_memory_shares *shares)
{
    const double total = total_value(line);
    double reached = 0, boundary = shares->of[0];
    for (int32_t i = 0, d = 0; i < line->groups.count; i++) {
        reached += line->values[line->order[i]];
        while (d + 1 < shares->count && reached * shares->total >= boundary * total)
            boundary += shares->of[++d];
        line->device[line->order[i]] = d;
    }
}

/* A value that became 0 could never grow again. */
static double at_least_a_byte(int64_t peak)
{
    return (double)AS_MAX(peak, 1);
}

void as_sequence_rescale(struct as_group_sequence *line, const struct as_memory_shares *shares,
                           const int64_t *peaks)
{
    double sums[AS_MAX_GRAPH_DEVICES];
    for (int32_t d = 0; d < shares->count; d++)
        sums[d] = 0;
    for (int32_t group = 0; group < line->groups.count; group++)
        sums[line->device[group]] += line->values[group];
    for (int32_t group = 0; group < line->groups.count; group++)
        line->values[group] *=
            at_least_a_byte(peaks[line->device[group]]) / sums[line->device[group]];
}

void as_sequence_update(struct as_group_sequence *line, const struct as_memory_shares *shares,
                          const int64_t *peaks)
{
    if (!shares->are_equal) {
        as_sequence_rescale(line, shares, peaks);
        return;
    }
    /* Only their ratios count. A power of two keeps the values in range, and rounds none. */
    const double scale = ldexp(1, -ilogb(total_value(line)));
    for (int32_t group = 0; group < line->groups.count; group++)
        line->values[group] *= scale * at_least_a_byte(peaks[line->device[group]]);
}

void as_sequence_place(const struct as_group_sequence *line, int32_t *device_of)
{
    for (int32_t group = 0; group < line->groups.count; group++)
        AS_EACH_MEMBER (m, &line->groups, group)
            device_of[line->groups.members[m]] = line->device[group];
}
