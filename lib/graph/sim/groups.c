/* Union-find, and the conversion of its sets to groups. */
#include "graph/sim/groups.h"

int32_t *as_sets_create(int32_t count, const struct as_groups *from, struct as_mem_arena *arena,
                        struct as_error *err)
{
    int32_t *sets;
    if (!AS_ARENA_NEW(arena, sets, count, err))
        return NULL;
    for (int32_t i = 0; i < count; i++)
        sets[i] = from ? as_group_first_op(from, from->of[i]) : i;
    return sets;
}

int32_t as_sets_find(int32_t *sets, int32_t item)
{
    while (sets[item] != item)
        item = sets[item] = sets[sets[item]];
    return item;
}

int32_t as_sets_join(int32_t *sets, int32_t a, int32_t b)
{
    a = as_sets_find(sets, a);
    b = as_sets_find(sets, b);
    return sets[AS_MAX(a, b)] = AS_MIN(a, b);
}

bool as_groups_from_sets(struct as_groups *g, int32_t *sets, int32_t count,
                         struct as_mem_arena *arena, struct as_error *err)
{
    *g = (struct as_groups){0};
    if (!AS_ARENA_NEW(arena, g->of, count, err))
        return false;
    for (int32_t i = 0; i < count; i++) {
        const int32_t root = as_sets_find(sets, i);
        g->of[i] = root == i ? g->count++ : g->of[root];
    }
    return as_groups_list_members(g, count, arena, err);
}

bool as_groups_list_members(struct as_groups *g, int32_t nops, struct as_mem_arena *arena,
                            struct as_error *err)
{
    if (!AS_ARENA_NEW(arena, g->members, nops, err) ||
        !AS_ARENA_NEW(arena, g->start, g->count + 2, err))
        return false;
    /* A counting sort. The offsets are summed one slot too high, and filling shifts them into
     * place. */
    for (int32_t v = 0; v < nops; v++)
        g->start[g->of[v] + 2]++;
    for (int32_t group = 0; group < g->count; group++)
        g->start[group + 2] += g->start[group + 1];
    for (int32_t v = 0; v < nops; v++)
        g->members[g->start[g->of[v] + 1]++] = v;
    return true;
}
