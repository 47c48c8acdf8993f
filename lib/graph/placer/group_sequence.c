/* Orders groups depth first, partitions them by value, and updates the values. */
#include "graph/placer/group_sequence.h"

/* A frame of the depth-first search: the next outgoing edge of a group to follow. */
struct group_dfs_frame {
    int32_t group, member, edge;
};

struct group_dfs {
    const struct as_graph *graph;
    const struct as_group_sequence *sequence;
    bool *is_visited;
    struct group_dfs_frame *path;
    int32_t depth;
};

static void push_group(struct group_dfs *d, int32_t group)
{
    d->is_visited[group] = true;
    d->path[d->depth++] = (struct group_dfs_frame){
        .group = group, .member = d->sequence->groups.start[group], .edge = 0};
}

/* The next unvisited successor on the same device, or -1. */
static int32_t next_successor(const struct group_dfs *d, struct group_dfs_frame *at)
{
    const struct as_graph *g = d->graph;
    const struct as_groups *groups = &d->sequence->groups;
    for (; at->member < groups->start[at->group + 1]; at->member++, at->edge = 0) {
        const int32_t op = groups->members[at->member];
        while (at->edge < as_out_degree(g, op)) {
            const int32_t next = groups->of[g->edges[g->out_start[op] + at->edge++].to];
            if (!d->is_visited[next] && d->sequence->device[next] == d->sequence->device[at->group])
                return next;
        }
    }
    return -1;
}

static bool order_depth_first(struct as_group_sequence *sequence, const struct as_graph *graph,
                              struct as_error *err)
{
    const int32_t count = sequence->groups.count;
    struct group_dfs d = {.graph = graph, .sequence = sequence};
    struct as_mem_arena scratch = {0};
    const bool ok = AS_ARENA_NEW(&scratch, d.is_visited, count, err) &&
                    AS_ARENA_NEW(&scratch, d.path, count, err);
    for (int32_t root = 0, unfinished = count; ok && root < count; root++) {
        if (!d.is_visited[root])
            push_group(&d, root);
        while (d.depth > 0) {
            const int32_t next = next_successor(&d, &d.path[d.depth - 1]);
            if (next >= 0)
                push_group(&d, next);
            else
                sequence->order[--unfinished] = d.path[--d.depth].group;
        }
    }
    as_mem_arena_clear(&scratch);
    return ok;
}

bool as_sequence_create(struct as_group_sequence *sequence, const struct as_graph *graph,
                        const struct as_groups *groups, const int32_t *device_of,
                        struct as_mem_arena *arena, struct as_error *err)
{
    sequence->groups = *groups;
    if (!AS_ARENA_NEW(arena, sequence->order, groups->count, err) ||
        !AS_ARENA_NEW(arena, sequence->values, groups->count, err) ||
        !AS_ARENA_NEW(arena, sequence->device, groups->count, err))
        return false;
    for (int32_t group = 0; group < groups->count; group++) {
        sequence->values[group] = as_group_size(groups, group);
        sequence->device[group] = device_of ? device_of[as_group_first_op(groups, group)] : 0;
    }
    return order_depth_first(sequence, graph, err);
}

void as_sequence_value_by_time(struct as_group_sequence *sequence, const struct as_graph *graph)
{
    for (int32_t group = 0; group < sequence->groups.count; group++) {
        sequence->values[group] = 0;
        AS_EACH_MEMBER (m, &sequence->groups, group)
            sequence->values[group] += (double)graph->ops[sequence->groups.members[m]].time_us;
    }
}

static double total_value(const struct as_group_sequence *sequence)
{
    double total = 0;
    for (int32_t i = 0; i < sequence->groups.count; i++)
        total += sequence->values[sequence->order[i]];
    return total;
}

void as_sequence_partition(struct as_group_sequence *sequence,
                           const struct as_memory_shares *shares)
{
    const double total = total_value(sequence);
    double reached = 0, boundary = shares->of[0];
    for (int32_t i = 0, d = 0; i < sequence->groups.count; i++) {
        reached += sequence->values[sequence->order[i]];
        while (d + 1 < shares->count && reached * shares->total >= boundary * total)
            boundary += shares->of[++d];
        sequence->device[sequence->order[i]] = d;
    }
}

/* A value that became 0 could never grow again. */
static double at_least_a_byte(int64_t peak)
{
    return (double)AS_MAX(peak, 1);
}

void as_sequence_rescale(struct as_group_sequence *sequence, const struct as_memory_shares *shares,
                         const int64_t *peaks)
{
    double sums[AS_MAX_GRAPH_DEVICES];
    for (int32_t d = 0; d < shares->count; d++)
        sums[d] = 0;
    for (int32_t group = 0; group < sequence->groups.count; group++)
        sums[sequence->device[group]] += sequence->values[group];
    for (int32_t group = 0; group < sequence->groups.count; group++)
        sequence->values[group] *=
            at_least_a_byte(peaks[sequence->device[group]]) / sums[sequence->device[group]];
}

void as_sequence_update(struct as_group_sequence *sequence, const struct as_memory_shares *shares,
                        const int64_t *peaks)
{
    if (!shares->are_equal) {
        as_sequence_rescale(sequence, shares, peaks);
        return;
    }
    /* Only ratios matter. Scaling by a power of two keeps the values in range without rounding. */
    const double scale = ldexp(1, -ilogb(total_value(sequence)));
    for (int32_t group = 0; group < sequence->groups.count; group++)
        sequence->values[group] *= scale * at_least_a_byte(peaks[sequence->device[group]]);
}

void as_sequence_place(const struct as_group_sequence *sequence, int32_t *device_of)
{
    for (int32_t group = 0; group < sequence->groups.count; group++)
        AS_EACH_MEMBER (m, &sequence->groups, group)
            device_of[sequence->groups.members[m]] = sequence->device[group];
}
