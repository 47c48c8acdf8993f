/* Partitions a graph's ops into groups, and provides the union-find structure that builds them. */
#ifndef AS_GRAPH_SIM_GROUPS_H
#define AS_GRAPH_SIM_GROUPS_H

#include "core/alloc.h"

/* Groups are numbered in the order of their first ops, and list their members in order. */
struct as_groups {
    int32_t count;
    int32_t *of; /* for each op */
    int32_t *start, *members;
};

#define AS_EACH_MEMBER(m, groups, group)                                                           \
    for (int32_t m = (groups)->start[group]; (m) < (groups)->start[(group) + 1]; (m)++)

static inline int32_t as_group_size(const struct as_groups *groups, int32_t group)
{
    return groups->start[group + 1] - groups->start[group];
}

static inline int32_t as_group_first_op(const struct as_groups *groups, int32_t group)
{
    return groups->members[groups->start[group]];
}

/* Union-find over an array of parents. The sets start as the groups of `from`, or as singletons if
 * it is NULL. A set's root is its smallest member. */
int32_t *as_sets_create(int32_t count, const struct as_groups *from, struct as_mem_arena *arena,
                        struct as_error *err);
int32_t as_sets_find(int32_t *sets, int32_t item);
int32_t as_sets_join(int32_t *sets, int32_t a, int32_t b); /* returns the root */

/* The groups are allocated from the arena. */
bool as_groups_from_sets(struct as_groups *groups, int32_t *sets, int32_t count,
                         struct as_mem_arena *arena, struct as_error *err);

/* For groups that the caller numbers: fills in `start` and `members` from `count` and `of`. */
bool as_groups_list_members(struct as_groups *groups, int32_t nops, struct as_mem_arena *arena,
                            struct as_error *err);

#endif
