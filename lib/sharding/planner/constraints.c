/* Parses constraints, resolves them for a task's tables, and checks a plan against them. */
#include "sharding/planner/constraints.h"

#include "core/names.h"
#include "core/number.h"
#include "sharding/plan/torchrec_support.h"

#include <string.h>
#include <strings.h>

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

static bool parse_entry(char *text, bool is_pin, struct as_constraint_entry *entry,
                        struct as_error *err)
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
                     : parse_types(value, "+", what, &entry->constraints.types, err);
    entry->constraints.device = (int)device;
    return ok;
}

static bool parse_entries(struct as_constraint_options *options, const char *pins,
                          const char *limits, struct as_error *err)
{
    struct as_list pinned = {0}, limited = {0};
    if (pins && !as_parse_list(pins, "--pin", &options->arena, &pinned, err))
        return false;
    if (limits && !as_parse_list(limits, "--limit", &options->arena, &limited, err))
        return false;
    bool ok = AS_ARENA_NEW(&options->arena, options->entries, pinned.count + limited.count, err);
    for (size_t i = 0; ok && i < pinned.count + limited.count; i++)
        ok = parse_entry(i < pinned.count ? pinned.items[i] : limited.items[i - pinned.count],
                         i < pinned.count, &options->entries[options->count++], err);
    return ok;
}

bool as_constraint_options_parse(struct as_constraint_options *options, const char *types,
                                 const char *pins, const char *limits, bool replicate,
                                 struct as_error *err)
{
    *options = (struct as_constraint_options){
        .defaults = {.types = AS_ALL_TYPES & ~AS_TYPE(AS_DATA_PARALLEL),
                     .device = -1,
                     .is_default = !types}};
    if (types) {
        char *copy = as_mem_arena_copy(&options->arena, types, strlen(types), err);
        if (!copy || !parse_types(copy, ",", "--sharding", &options->defaults.types, err))
            return as_mark_usage_error(err);
    }
    options->defaults.types |= replicate ? AS_TYPE(AS_DATA_PARALLEL) : 0;
    return parse_entries(options, pins, limits, err) || as_mark_usage_error(err);
}

void as_constraint_options_free(struct as_constraint_options *options)
{
    as_mem_arena_clear(&options->arena);
}

static bool has_name(const struct as_table *table, const char *name)
{
    const size_t prefix = table->module ? strlen(table->module) : 0;
    const bool has_module =
        prefix && strncmp(name, table->module, prefix) == 0 && name[prefix] == '.';
    return table->name && (strcmp(name, table->name) == 0 ||
                           (has_module && strcmp(name + prefix + 1, table->name) == 0));
}

static bool find_table(const struct as_task *task, const char *name, size_t *table,
                       struct as_error *err)
{
    int64_t position;
    size_t matches = 0;
    for (size_t t = 0; t < task->ntables; t++) {
        if (has_name(&task->tables[t], name)) {
            *table = t;
            matches++;
        }
    }
    if (matches > 0)
        return matches == 1 ||
               as_fail(
                   err, AS_BAD_INPUT,
                   "--pin or --limit names \"%.80s\", which %zu modules have; write MODULE.NAME",
                   name, matches);
    if (!as_parse_int(name, "", 0, (int64_t)task->ntables - 1, &position, err))
        return as_fail(err, AS_BAD_INPUT,
                       "--pin or --limit names \"%.80s\", which is neither a table's name nor a "
                       "position from 0 to %zu",
                       name, task->ntables - 1);
    *table = (size_t)position;
    return true;
}

/* Overrides the tables' own constraints with the command line's entries. */
static bool apply_entries(const struct as_constraint_options *options, const struct as_task *task,
                          struct as_constraints *constraints, struct as_mem_arena *arena,
                          struct as_error *err)
{
    bool *is_pinned, *is_limited;
    if (!AS_ARENA_NEW(arena, is_pinned, task->ntables, err) ||
        !AS_ARENA_NEW(arena, is_limited, task->ntables, err))
        return false;
    for (const struct as_constraint_entry *e = options->entries;
         e < options->entries + options->count; e++) {
        size_t t;
        if (!find_table(task, e->table, &t, err))
            return false;
        bool *was_named = e->constraints.types ? &is_limited[t] : &is_pinned[t];
        if (*was_named)
            return as_fail(err, AS_BAD_INPUT, "%s names %s twice",
                           e->constraints.types ? "--limit" : "--pin",
                           as_table_label(task, t).text);
        *was_named = true;
        if (e->constraints.types)
            constraints[t].types = e->constraints.types;
        else
            constraints[t].device = e->constraints.device;
    }
    return true;
}

/* Validates the pins, and gives the default types to tables that have none. A pinned table may be
 * column_wise with one block, which lets it share the split tables' all-to-all. */
static bool apply_defaults(const struct as_constraint_options *options, const struct as_task *task,
                           int ndevices, struct as_constraints *constraints, struct as_error *err)
{
    for (size_t t = 0; t < task->ntables; t++) {
        struct as_constraints *c = &constraints[t];
        const int pin = c->device;
        if (pin >= ndevices)
            return as_fail(err, AS_BAD_INPUT,
                           "%s is pinned to device %d, but there are devices 0 to %d",
                           as_table_label(task, t).text, pin, ndevices - 1);
        if (pin >= 0 && c->types && !(c->types & AS_TYPE(AS_TABLE_WISE)))
            return as_fail(err, AS_BAD_INPUT,
                           "%s is pinned to one device, but may not be table_wise",
                           as_table_label(task, t).text);
        if (!c->types)
            *c = options->defaults;
        if (pin >= 0)
            *c = (struct as_constraints){.types = AS_TYPE(AS_TABLE_WISE) |
                                                  (c->types & AS_TYPE(AS_COLUMN_WISE)),
                                         .device = pin};
    }
    return true;
}

/* A variable batch gives each rank a part of another size, which gloo cannot all-gather. */
static unsigned default_types_on_cpu(const struct as_table *table)
{
    const bool is_uneven = as_has_variable_batch(table) && table->pooling != AS_UNPOOLED &&
                           !table->has_managed_collisions;
    return ~((is_uneven ? AS_ROW_TYPES : 0) |
             (as_replicates_on_cpu(table) ? 0 : AS_TYPE(AS_DATA_PARALLEL)));
}

/* Leaves the types that the table's module and compute kernels can run. TorchRec cuts a
 * feature-processed table by rows only on request. */
static bool apply_module(const struct as_task *task, size_t t, bool is_on_cpus,
                         struct as_constraints *c, struct as_error *err)
{
    const struct as_table *table = &task->tables[t];
    const unsigned dense = AS_KERNEL(AS_KERNEL_DENSE), replica = AS_TYPE(AS_DATA_PARALLEL);
    c->kernels = table->constraints.kernels ? table->constraints.kernels : ~0U;
    c->min_cols = table->constraints.min_partition;
    if (as_returns_sparse_gradient(table)) {
        c->kernels &= ~AS_UVM_KERNELS;
        c->min_cols = table->dim;
    }
    if (c->is_default && is_on_cpus)
        c->types &= default_types_on_cpu(table);
    if (c->is_default && c->kernels == dense)
        c->types = replica;
    if (c->is_default && table->is_feature_processed)
        c->types &= ~AS_ROW_TYPES;
    if (!(c->types & as_module_types(table)))
        return as_fail(err, AS_BAD_INPUT, "%s may only be %s, which TorchRec lacks for %s table",
                       as_table_label(task, t).text, as_sharding_names[__builtin_ctz(c->types)],
                       as_module_kind(table));
    c->types &= as_module_types(table);
    c->types &= (c->kernels & dense ? replica : 0) | (c->kernels & ~dense ? ~replica : 0);
    return c->types ||
           as_fail(err, AS_BAD_INPUT,
                   "%s has no compute kernel for its sharding types; data_parallel needs dense, "
                   "and the others a fused one",
                   as_table_label(task, t).text);
}

/* A collection's unpooled column shards have one width. As in TorchRec's planner, it is the least
 * that divides the table and is at least the min_partition, or 128. The largest table decides,
 * since it most needs to be split, but a table that has no other type must be able to take the
 * width. */
static bool set_unpooled_cols(const struct as_task *task, struct as_constraints *constraints,
                              struct as_mem_arena *arena, struct as_error *err)
{
    enum { DEFAULT_MIN_COLS = 128 };
    struct wishes {
        int64_t most_rows, of_largest, widest, required;
    } * all;
    if (!AS_ARENA_NEW(arena, all, task->ncollections + 1, err))
        return false;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table *table = &task->tables[t];
        const int64_t own = table->constraints.min_partition;
        const unsigned types = constraints[t].types & as_module_types(table);
        struct wishes *w = &all[table->collection];
        if (!(types & AS_TYPE(AS_COLUMN_WISE)))
            continue;
        w->of_largest = table->rows > w->most_rows ? own : w->of_largest;
        w->most_rows = AS_MAX(w->most_rows, table->rows);
        w->widest = AS_MAX(w->widest, AS_MIN(own, DEFAULT_MIN_COLS));
        w->required = AS_MAX(w->required, types == AS_TYPE(AS_COLUMN_WISE) ? own : 0);
    }
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table *table = &task->tables[t];
        const struct wishes *w = &all[table->collection];
        const int64_t wish = w->of_largest ? w->of_largest
                             : w->widest   ? w->widest
                                           : DEFAULT_MIN_COLS;
        int64_t cols = AS_MAX(wish, w->required);
        if (table->pooling != AS_UNPOOLED)
            continue;
        while (cols < table->dim && (table->dim % cols != 0 || cols % as_col_multiple(table) != 0))
            cols++;
        constraints[t].unpooled_cols = AS_MIN(cols, table->dim);
    }
    return true;
}

bool as_constraints_allow_cols(const struct as_constraints *c, const struct as_table *table,
                               int64_t cols)
{
    return (!c->unpooled_cols || cols == c->unpooled_cols) &&
           cols >= AS_MIN(c->min_cols, table->dim);
}

struct as_constraints *as_constraints_resolve(const struct as_constraint_options *options,
                                              const struct as_task *task, struct as_plan *plan,
                                              struct as_error *err)
{
    const bool is_on_cpus = plan->hardware && strncasecmp(plan->hardware, "cpu", 3) == 0;
    struct as_constraints *constraints;
    if (!AS_ARENA_NEW(&plan->arena, constraints, task->ntables, err))
        return NULL;
    for (size_t t = 0; t < task->ntables; t++) {
        const struct as_table_constraints *own = &task->tables[t].constraints;
        constraints[t].types = own->types;
        constraints[t].device = own->is_pinned ? (int)own->pin_device : -1;
    }
    bool ok = apply_entries(options, task, constraints, &plan->arena, err) &&
              apply_defaults(options, task, plan->ndevices, constraints, err) &&
              set_unpooled_cols(task, constraints, &plan->arena, err);
    for (size_t t = 0; ok && t < task->ntables; t++)
        ok = apply_module(task, t, is_on_cpus, &constraints[t], err);
    return ok ? constraints : NULL;
}

bool as_constraints_check(const struct as_constraints *constraints, const struct as_task *task,
                          const struct as_plan *plan, struct as_error *err)
{
    for (const struct as_shard *s = plan->shards; s < plan->shards + plan->nshards; s++) {
        const struct as_constraints allowed = constraints[s->table];
        const enum as_sharding type = plan->sharding[s->table];
        if (!(allowed.types & AS_TYPE(type)))
            return as_fail(err, AS_BAD_PLAN, "%s may not be %s",
                           as_table_label(task, s->table).text, as_sharding_names[type]);
        if (!(allowed.kernels & AS_KERNEL(as_shard_kernel(plan, s))))
            return as_fail(err, AS_BAD_PLAN, "%s may not use the %s kernel",
                           as_table_label(task, s->table).text,
                           as_compute_kernel_names[as_shard_kernel(plan, s)]);
        if (type == AS_COLUMN_WISE &&
            !as_constraints_allow_cols(&allowed, &task->tables[s->table], as_range_size(s->cols)))
            return as_fail(err, AS_BAD_PLAN, "%s may not have a shard of %" PRId64 " columns",
                           as_table_label(task, s->table).text, as_range_size(s->cols));
        if (allowed.device >= 0 && as_range_size(s->cols) < task->tables[s->table].dim)
            return as_fail(err, AS_BAD_PLAN, "%s is pinned, and so must be whole",
                           as_table_label(task, s->table).text);
        if (allowed.device >= 0 && s->device != allowed.device)
            return as_fail(err, AS_BAD_PLAN, "%s is pinned to device %d, but was put on %d",
                           as_table_label(task, s->table).text, allowed.device, s->device);
    }
    return true;
}
