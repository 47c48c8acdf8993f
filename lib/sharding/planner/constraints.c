#include "sharding/planner/constraints.h"

#include "core/names.h"
#include "core/number.h"

#include <string.h>

static bool parse_types(char *text, const char *separator, const char *what, unsigned *types,
                        struct as_error *err)
{
    *types = 0;
    for (char *name; (name = strsep(&text, separator));) {
        int type;
        if (!as_parse_choice(as_trim(name), what, as_sharding_names, &type, err))
            return false;
        *types |= AS_TYPE(type);
    }
    return true;
}

static bool parse_entry(char *text, bool is_pin, struct as_entry *entry, struct as_error *err)
{
    const char *what = is_pin ? "--pin" : "--limit";
    char *value = strrchr(text, '=');
    int64_t device = -1;
    if (!value || value == text)
        return as_fail(err, AS_USAGE, "%s has \"%.80s\"; it must be TABLE=%s", what, text,
                       is_pin ? "DEVICE" : "TYPE+TYPE");
    *value++ = '\0';
    entry->table = as_trim(text);
    bool ok = is_pin ? as_parse_int(as_trim(value), what, 0, AS_MAX_DEVICES, &device, err)
                     : parse_types(value, "+", what, &entry->rule.types, err);
    entry->rule.device = (int)device;
    return ok;
}

bool as_constraint_options_parse(struct as_constraint_options *book, const char *types, const char *pins,
                       const char *limits, bool replicates, struct as_error *err)
{
    struct as_list pinned = {0}, limited = {0};
    char *copy;
    *book = (struct as_constraint_options){
        .for_all = {AS_ALL_TYPES & ~AS_TYPE(AS_DATA_PARALLEL), .device = -1, .is_default = !types}};
    bool ok = (!types || ((copy = as_pool_copy(&book->pool, types, strlen(types), err)) &&
                          parse_types(copy, ",", "--sharding", &book->for_all.types, err))) &&
              (!pins || as_parse_list(pins, "--pin", &book->pool, &pinned, err)) &&
              (!limits || as_parse_list(limits, "--limit", &book->pool, &limited, err)) &&
              AS_POOL_NEW(&book->pool, book->entries, pinned.count + limited.count, err);
    for (size_t i = 0; ok && i < pinned.count + limited.count; i++)
        ok = parse_entry(i < pinned.count ? pinned.items[i] : limited.items[i - pinned.count],
                         i < pinned.count, &book->entries[book->count++], err);
    book->for_all.types |= replicates ? AS_TYPE(AS_DATA_PARALLEL) : 0;
    return ok || as_blame_usage(err);
}

void as_constraint_options_free(struct as_constraint_options *book)
{
    as_pool_clear(&book->pool);
}

static bool find_table(const struct as_task *task, const char *name, size_t *table,
                       struct as_error *err)
{
    int64_t position;
    for (*table = 0; *table < task->ntables; ++*table)
        if (task->tables[*table].name && strcmp(task->tables[*table].name, name) == 0)
            return true;
    if (!as_parse_int(name, "", 0, (int64_t)task->ntables - 1, &position, err))
        return as_fail(err, AS_BAD_INPUT,
                       "--pin or --limit names \"%.80s\", which is neither a table's name nor a "
                       "position from 0 to %zu",
                       name, task->ntables - 1);
    *table = (size_t)position;
    return true;
}

struct as_constraints *as_constraints_resolve(const struct as_constraint_options *book, const struct as_task *task,
                             struct as_plan *plan, struct as_error *err)
{
    struct as_constraints *rules;
    bool *is_pinned, *is_limited; /* by the options */
    if (!AS_POOL_NEW(&plan->pool, rules, task->ntables, err) ||
        !AS_POOL_NEW(&plan->pool, is_pinned, task->ntables, err) ||
        !AS_POOL_NEW(&plan->pool, is_limited, task->ntables, err))
        return NULL;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table *table = &task->tables[t];
        rules[t] = (struct as_constraints){table->types, table->is_pinned ? (int)table->pin_device : -1};
    }
    for (const struct as_entry *e = book->entries; e < book->entries + book->count; e++) {
        size_t t;
        if (!find_table(task, e->table, &t, err))
            return NULL;
        bool *was_named = e->rule.types ? &is_limited[t] : &is_pinned[t];
        if (*was_named) {
            as_error_set(err, AS_BAD_INPUT, "%s names %s twice",
                         e->rule.types ? "--limit" : "--pin", as_table_label(task, t).text);
            return NULL;
        }
        *was_named = true;
        rules[t] = e->rule.types ? (struct as_constraints){e->rule.types, rules[t].device}
                                 : (struct as_constraints){rules[t].types, e->rule.device};
    }
    for (size_t t = 0; t < task->ntables; t++) {
        struct as_constraints *rule = &rules[t];
        if (rule->device >= plan->ndevices)
            as_error_set(err, AS_BAD_INPUT,
                         "%s is pinned to device %d, but there are devices 0 to %d",
                         as_table_label(task, t).text, rule->device, plan->ndevices - 1);
        else if (rule->device >= 0 && rule->types && !(rule->types & AS_TYPE(AS_TABLE_WISE)))
            as_error_set(err, AS_BAD_INPUT, "%s is pinned to one device, but may not be table_wise",
                         as_table_label(task, t).text);
        else {
            const int pin = rule->device;
            *rule = rule->types ? *rule : book->for_all;
            if (pin >= 0) /* as one block, it can share the cut tables' all-to-all */
                *rule = (struct as_constraints){
                    AS_TYPE(AS_TABLE_WISE) | (rule->types & AS_TYPE(AS_COLUMN_WISE)), pin};
            continue;
        }
        return NULL;
    }
    return rules;
}

bool as_constraints_check(const struct as_constraints *rules, const struct as_task *task,
                    const struct as_plan *plan, struct as_error *err)
{
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_constraints rule = rules[s->table];
        const enum as_sharding type = plan->sharding[s->table];
        if (!(rule.types & AS_TYPE(type)))
            return as_fail(err, AS_BAD_PLAN, "%s may not be %s",
                           as_table_label(task, s->table).text, as_sharding_names[type]);
        if (rule.device >= 0 && as_range_size(s->cols) < task->tables[s->table].dim)
            return as_fail(err, AS_BAD_PLAN, "%s is pinned, and so must be whole",
                           as_table_label(task, s->table).text);
        if (rule.device >= 0 && s->device != rule.device)
            return as_fail(err, AS_BAD_PLAN, "%s is pinned to device %d, and not to %d",
                           as_table_label(task, s->table).text, rule.device, s->device);
    }
    return true;
}
