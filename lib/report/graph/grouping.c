/* Groups placements into sections and families, and finds their baselines. */
#include "report/graph/placements.h"

#include "core/names.h"
#include "core/random.h"

#include <stdlib.h>
#include <string.h>

/* Renames the second occurrence of a name within a scope to "name #2", and so on. */
static bool make_distinct(const char **name, uint64_t scope, struct as_hash_index *seen,
                          uint32_t *counts, struct as_mem_arena *arena, struct as_error *err)
{
    uint32_t number;
    if (!as_hash_index_put(seen, as_hash_string(scope, *name), &number, err))
        return false;
    if (++counts[number] == 1)
        return true;
    *name = as_mem_arena_format(arena, err, "%s #%" PRIu32, *name, counts[number]);
    return *name != NULL;
}

static bool rename_repeats(struct as_placement_list *list, struct as_error *err)
{
    struct as_mem_arena *arena = &list->arena;
    struct as_hash_index seen = {0};
    uint32_t *counts;
    bool ok = AS_ARENA_NEW(arena, counts, list->ngraphs + list->count, err);
    for (size_t i = 0; ok && i < list->ngraphs; i++)
        ok = make_distinct(&list->graphs[i].name, 0, &seen, counts, arena, err);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = make_distinct(&list->items[i].label, as_hash(1, list->items[i].section), &seen, counts,
                           arena, err);
    as_hash_index_free(&seen);
    return ok;
}

static uint64_t attempt_hash(const struct as_placement_result *p)
{
    return as_hash(as_hash(p->setting.links_hash, (uint64_t)p->setting.ndevices),
                   p->planning_simulator);
}

/* A failed placement was never simulated. So that it lands in the right section, it takes the
 * simulator of the first success with the same devices, links and planning simulator. */
static bool assign_failures_a_simulator(struct as_placement_list *list, struct as_error *err)
{
    struct as_placement_result *const end = list->items + list->count;
    const struct as_placement_result **firsts;
    struct as_hash_index attempts = {0};
    uint32_t number;
    bool ok = AS_ARENA_NEW(&list->arena, firsts, list->count, err);
    for (const struct as_placement_result *p = list->items; ok && p < end; p++) {
        if (p->failure)
            continue;
        ok = as_hash_index_put(&attempts, attempt_hash(p), &number, err);
        if (ok && !firsts[number])
            firsts[number] = p;
    }
    for (struct as_placement_result *p = list->items; ok && p < end; p++)
        if (p->failure && as_hash_index_get(&attempts, attempt_hash(p), &number))
            p->setting.simulator = firsts[number]->setting.simulator;
    as_hash_index_free(&attempts);
    return ok;
}

/* A hash of a setting that ignores the sizes of its memory limits. */
static uint64_t setting_kind_hash(const struct as_graph_setting *s)
{
    return as_hash(as_hash(as_hash(s->links_hash, (uint64_t)s->ndevices), s->simulator),
                   s->limits != NULL);
}

/* Each graph may have its own memory limits and still share a family. But if one graph appears
 * under several limits, the limits are the variable under study, and each gets its own family. */
static bool number_sections(struct as_placement_list *list, struct as_error *err)
{
    struct as_placement_result *const end = list->items + list->count;
    struct as_hash_index sections = {0}, kinds = {0}, families = {0};
    uint32_t number;
    bool ok = true;
    for (struct as_placement_result *p = list->items; ok && p < end; p++) {
        const uint64_t kind = as_hash(setting_kind_hash(&p->setting), p->graph);
        p->input_order = (uint32_t)(p - list->items);
        ok = as_hash_index_put(&kinds, kind, &number, err) &&
             as_hash_index_put(&sections, as_hash(kind, p->setting.limits_hash), &p->section, err);
    }
    const bool varies_limits = sections.count > kinds.count;
    for (struct as_placement_result *p = list->items; ok && p < end; p++)
        ok = as_hash_index_put(
            &families,
            as_hash(setting_kind_hash(&p->setting), varies_limits ? p->setting.limits_hash : 0),
            &p->family, err);
    list->nfamilies = families.count;
    as_hash_index_free(&sections);
    as_hash_index_free(&kinds);
    as_hash_index_free(&families);
    return ok;
}

static int by_section(const void *left, const void *right)
{
    const struct as_placement_result *a = left, *b = right;
    return a->graph != b->graph       ? AS_COMPARE(a->graph, b->graph)
           : a->section != b->section ? AS_COMPARE(a->section, b->section)
                                      : AS_COMPARE(a->input_order, b->input_order);
}

static void find_baselines(struct as_placement_list *list, const char *name)
{
    struct as_placement_result *const end = list->items + list->count;
    for (const struct as_placement_result *p = list->items; p < end; p++)
        if (!list->baselines[p->family] &&
            (name ? as_name_equal(p->label, name) : as_placement_result_fits(p)))
            list->baselines[p->family] = p->label;
    for (struct as_placement_result *first = list->items, *p = first; first < end; first = p) {
        const char *label = list->baselines[first->family];
        const struct as_placement_result *baseline = NULL;
        for (; p < end && p->section == first->section; p++)
            baseline = label && strcmp(p->label, label) == 0 ? p : baseline;
        for (struct as_placement_result *other = first; other < p; other++)
            other->baseline = baseline;
    }
}

bool as_placements_group(struct as_placement_list *list, const char *baseline, struct as_error *err)
{
    if (list->count == 0) /* the graphs' names may still repeat */
        return rename_repeats(list, err);
    if (!assign_failures_a_simulator(list, err) || !number_sections(list, err) ||
        !rename_repeats(list, err))
        return false;
    if (!AS_ARENA_NEW(&list->arena, list->baselines, list->nfamilies, err))
        return false;
    qsort(list->items, list->count, sizeof *list->items, by_section);
    find_baselines(list, baseline);
    return true;
}
