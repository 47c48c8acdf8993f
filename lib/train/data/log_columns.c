/* Matches a click log's columns with the options, a stored schema and a plan's features. */
#include "train/data/log_columns.h"

#include "sharding/dataset/log_layout.h"
#include "train/data/source_impl.h"

#include <ctype.h>
#include <string.h>

/* Joins names with commas, as in an option. A comma within a name becomes a space, which name
 * matching ignores. */
static const char *join_names(const char *const *names, size_t count, struct as_mem_arena *arena,
                              struct as_error *err)
{
    struct as_strbuf text = {0};
    for (size_t i = 0; i < count; i++) {
        as_strbuf_puts(&text, i > 0 ? "," : "");
        for (const char *c = names[i]; *c; c++)
            as_strbuf_add(&text, *c == ',' ? " " : c, 1);
    }
    const char *joined = as_strbuf_ok(&text, err)
                             ? as_mem_arena_copy(arena, as_strbuf_cstr(&text), text.length, err)
                             : NULL;
    as_strbuf_free(&text);
    return joined;
}

static const char **names_of(const struct as_column_schema *schema, struct as_mem_arena *arena,
                             struct as_error *err)
{
    const char **names;
    if (!AS_ARENA_NEW(arena, names, schema->ncolumns, err))
        return NULL;
    for (size_t c = 0; c < schema->ncolumns; c++)
        names[c] = schema->columns[c].name;
    return names;
}

/* Opening a log */

/* Options that were not given take the values that the schema's log had. */
static bool inherit_options(const struct as_column_schema *schema, struct as_log_options *options,
                            struct as_mem_arena *arena, struct as_error *err)
{
    const char **names = names_of(schema, arena, err);
    options->no_header &= options->columns || schema->dialect.headings.count == 0;
    if (!names || (!options->columns &&
                   !(options->columns = join_names(names, schema->ncolumns, arena, err))))
        return false;
    options->earlier_headings = schema->dialect.headings;
    options->label = options->label ? options->label : schema->label_column;
    /* Criteo's files have no header either, but their columns have names. */
    options->no_header |= !schema->dialect.has_header && isdigit((unsigned char)*options->columns);
    return true;
}

/* The delimiter of an earlier log is tried first, since detection can go wrong. */
static bool open_log(struct as_paged_csv *log, const char *path, char delimiter, bool once,
                     const struct as_log_options *options, struct as_log_layout *layout,
                     const struct as_observer *observer, struct as_error *err)
{
    if (!(once ? as_paged_csv_open_once : as_paged_csv_open)(log, path, (unsigned char)delimiter,
                                                             err))
        return false;
    if (as_log_find_layout(layout, &log->reader, options, NULL, observer, err)) {
        log->has_first_row = !layout->has_header;
        log->width = layout->headings.count;
        return true;
    }
    as_mem_arena_clear(&layout->arena);
    as_paged_csv_close(log);
    return delimiter && !as_path_is_pipe(path) &&
           open_log(log, path, '\0', once, options, layout, observer, err);
}

/* Matching names */

#define UNMATCHED SIZE_MAX

static size_t find_name(const char *name, const struct as_column_schema *among, const bool *taken)
{
    for (int exact = 1; name && exact >= 0; exact--)
        for (size_t c = 0; c < among->ncolumns; c++)
            if (!taken[c] && (exact ? strcmp(name, among->columns[c].name) == 0
                                    : as_column_name_equal(name, among->columns[c].name)))
                return c;
    return UNMATCHED;
}

/* Matches each name with a distinct column of that name, or with UNMATCHED. If no name matches and
 * the counts are equal, they are matched by position. */
static size_t *match_columns(const char *const *names, size_t count,
                             const struct as_column_schema *among, struct as_mem_arena *arena,
                             struct as_error *err)
{
    size_t *matches, found = 0;
    bool *taken;
    if (!AS_ARENA_NEW(arena, matches, count, err) ||
        !AS_ARENA_NEW(arena, taken, among->ncolumns, err))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if ((matches[i] = find_name(names[i], among, taken)) != UNMATCHED) {
            taken[matches[i]] = true;
            found++;
        }
    }
    for (size_t i = 0; found == 0 && count == among->ncolumns && i < count; i++)
        matches[i] = i;
    return matches;
}

/* Column order[i] becomes column i. */
static bool reorder(struct as_log_columns *c, const size_t *order, struct as_error *err)
{
    struct as_schema_column *columns;
    if (!AS_ARENA_NEW(&c->arena, columns, c->chosen.ncolumns, err))
        return false;
    for (size_t i = 0; i < c->chosen.ncolumns; i++)
        columns[i] = c->chosen.columns[order[i]];
    c->chosen.columns = columns;
    return true;
}

/* A saved schema lists its columns in feature order. The chosen columns take that order, so that
 * unnamed features find the same columns as before. */
static bool take_mappings(struct as_log_columns *c, const char *separator_option, bool is_saved,
                          struct as_error *err)
{
    const size_t count = c->chosen.ncolumns;
    const char **names = names_of(&c->chosen, &c->arena, err);
    size_t *matches = names ? match_columns(names, count, &c->stored, &c->arena, err) : NULL,
           *order;
    if (!matches || !AS_ARENA_NEW(&c->arena, order, c->stored.ncolumns, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (matches[i] == UNMATCHED)
            return as_fail(err, AS_BAD_PLAN, "its mapping in %s has no column \"%.80s\"",
                           c->stored.path, names[i]);
        const struct as_schema_column *stored = &c->stored.columns[matches[i]];
        c->chosen.columns[i].vocabulary = stored->vocabulary;
        c->chosen.columns[i].separator =
            as_value_separator_choose(separator_option, names[i], &stored->separator);
        order[matches[i]] = i;
    }
    return !is_saved || count != c->stored.ncolumns || reorder(c, order, err);
}

static bool check_count(const struct as_log_columns *c, const struct as_source_options *options,
                        struct as_error *err)
{
    const size_t features = as_task_features(options->fixed_task), columns = c->chosen.ncolumns;
    return features == columns ||
           as_fail(err, AS_BAD_PLAN,
                   "its tables have %zu feature%s, but %s has %zu categorical column%s; %s",
                   features, AS_PLURAL(features), options->data, columns, AS_PLURAL(columns),
                   options->columns ? "--columns must name one for each"
                                    : "plan for them all, or choose some with --columns");
}

static bool order_by_features(struct as_log_columns *c, const struct as_source_options *options,
                              struct as_error *err)
{
    const struct as_task *task = options->fixed_task;
    const char **names;
    size_t count = 0;
    if (!AS_ARENA_NEW(&c->arena, names, c->chosen.ncolumns, err))
        return false;
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++)
        for (size_t f = 0; f < t->nfeatures; f++)
            names[count++] =
                t->features[f].name || t->nfeatures > 1 ? t->features[f].name : t->name;
    const size_t *matches = match_columns(names, count, &c->chosen, &c->arena, err);
    for (size_t i = 0; matches && i < count; i++)
        if (matches[i] == UNMATCHED)
            return as_fail(err, AS_BAD_PLAN,
                           "some of its features are named after categorical columns of %s, but "
                           "none of those is left for feature %zu (%.80s)",
                           options->data, i, names[i] ? names[i] : "with no name");
    return matches && reorder(c, matches, err);
}

static bool choose_categorical(struct as_log_columns *c, const struct as_log_layout *layout,
                               const struct as_source_options *options, bool is_saved,
                               struct as_error *err)
{
    struct as_list names = {.count = layout->ncolumns};
    c->chosen.ncolumns = layout->ncolumns;
    if (!AS_ARENA_NEW(&c->arena, c->chosen.columns, layout->ncolumns, err) ||
        !AS_ARENA_NEW(&c->arena, names.items, names.count, err))
        return false;
    for (size_t i = 0; i < layout->ncolumns; i++) {
        const size_t position = layout->columns[i];
        const char *name = names.items[i] =
            as_mem_arena_format(&c->arena, err, "%s", layout->headings.items[position]);
        if (!name)
            return false;
        c->chosen.columns[i] = (struct as_schema_column){
            .name = name,
            .position = position,
            .separator = as_value_separator_choose(options->value_separator, name, NULL)};
    }
    if (!as_value_separator_check_option(options->value_separator, &names, err) ||
        (options->fixed_task && !check_count(c, options, err)))
        return false;
    if (c->stored.ncolumns > 0 && !take_mappings(c, options->value_separator, is_saved, err))
        return false;
    return !options->fixed_task || order_by_features(c, options, err);
}

/* The label and the dense columns */

struct column_picker {
    const struct as_log_layout *layout;
    size_t *positions, count; /* of the label and the dense columns so far */
    bool *taken;              /* for each column of the log */
    bool may_lack_label;
};

static bool pick(struct column_picker *p, const char *name, const char *part, struct as_error *err)
{
    size_t position;
    if (!as_log_find_column(p->layout, name, &position, err))
        return false;
    if (p->taken[position])
        return as_fail(err, AS_BAD_INPUT, "the column \"%.80s\" is in use, and cannot also be %s",
                       name, part);
    p->taken[position] = true;
    p->positions[p->count++] = position;
    return true;
}

static bool pick_label(struct column_picker *p, const char *name, struct as_error *err)
{
    size_t matches = 0;
    for (size_t i = 0; name && i < p->layout->headings.count; i++)
        matches += as_column_name_equal(p->layout->headings.items[i], name);
    if (name && matches == 0 && p->may_lack_label) {
        p->positions[p->count++] = AS_NO_COLUMN;
        return true;
    }
    name = name ? name : as_log_default_label(p->layout);
    return name ? pick(p, name, "the label", err)
                : as_fail(err, AS_BAD_INPUT,
                          "no column is named label or click; name the one "
                          "that holds 0 or 1 with --label-column");
}

static bool pick_dense(struct column_picker *p, const char *list, struct as_mem_arena *arena,
                       struct as_error *err)
{
    const struct as_list *headings = &p->layout->headings;
    struct as_list names = {0};
    if (list && strcmp(list, "none") != 0 &&
        !as_parse_list(list, "--dense-columns", arena, &names, err))
        return as_mark_usage_error(err);
    for (size_t i = 0; i < names.count; i++)
        if (!pick(p, names.items[i], "a dense input", err))
            return false;
    for (size_t i = 0; !list && i < headings->count; i++)
        if (!p->taken[i] && as_log_is_dense(headings->items[i]) &&
            !pick(p, headings->items[i], "a dense input", err))
            return false;
    return true;
}

/* Selects the cells that `log` keeps from each row. */
static bool pick_cells(struct as_log_columns *c, struct as_paged_csv *log,
                       const struct as_log_layout *layout, const char *label, const char *dense,
                       struct as_error *err)
{
    /* A label that an option names must be there. */
    struct column_picker p = {.layout = layout,
                              .may_lack_label = c->is_scoring && (label == c->stored.label_column ||
                                                                  label == c->chosen.label_column)};
    if (!AS_ARENA_NEW(&c->arena, p.positions, layout->headings.count + 1, err) ||
        !AS_ARENA_NEW(&c->arena, p.taken, layout->headings.count, err))
        return false;
    for (size_t i = 0; i < layout->ncolumns; i++)
        p.taken[layout->columns[i]] = true;
    if (!pick_label(&p, label, err) || !pick_dense(&p, dense, &c->arena, err)) {
        if (err->code == AS_BAD_INPUT)
            as_log_annotate_error(layout, &log->reader, err);
        return false;
    }
    memcpy(p.positions + p.count, layout->columns, layout->ncolumns * sizeof *p.positions);
    log->positions = p.positions;
    log->npositions = p.count + layout->ncolumns;
    c->is_positional = layout->borrows_header;
    return !layout->has_header ||
           as_csv_copy_row(&log->reader, layout->headings.count, &c->arena, &log->header, err);
}

/* A log that is read by an earlier log's column numbers may have a header all the same. */
static void skip_header(struct as_paged_csv *log, const struct as_observer *observer)
{
    const char *label =
        log->positions[0] == AS_NO_COLUMN ? "" : log->reader.cells[log->positions[0]];
    struct as_error ignored;
    if (!log->has_first_row || !isalpha((unsigned char)*label) ||
        as_cell_bool(label, "", &(bool){0}, &ignored))
        return;
    log->has_first_row = false;
    as_warn(observer, "%s:%" PRId64 ": skipping this header, and taking the columns by position",
            log->path, log->reader.line);
}

static bool record_choice(struct as_log_columns *c, const struct as_paged_csv *log,
                          const struct as_log_layout *layout, struct as_error *err)
{
    c->count = log->npositions;
    c->ndense = c->count - 1 - layout->ncolumns;
    if (!AS_ARENA_NEW(&c->arena, c->names, c->count, err))
        return false;
    for (size_t i = 0; i < c->count; i++)
        if (!(c->names[i] = log->positions[i] == AS_NO_COLUMN
                                ? c->stored.label_column
                                : as_mem_arena_format(&c->arena, err, "%s",
                                                      layout->headings.items[log->positions[i]])))
            return false;
    c->chosen.dialect = (struct as_log_dialect){
        .has_header = layout->has_header,
        .delimiter = as_delimiter_to_char(log->reader.delimiter),
        .default_separator = as_value_separator_choose(layout->value_separator, NULL, NULL).mark,
        .headings = layout->borrows_header ? layout->headings : log->header};
    c->chosen.label_column = c->names[0];
    c->chosen.dense_columns =
        c->ndense > 0 ? join_names(c->names + 1, c->ndense, &c->arena, err) : "none";
    return c->chosen.dense_columns != NULL;
}

static bool choose(struct as_log_columns *c, struct as_paged_csv *log, struct as_log_layout *layout,
                   const struct as_source_options *options, bool is_saved,
                   const struct as_observer *observer, struct as_error *err)
{
    struct as_log_options log_options = {.columns = options->columns,
                                         .value_separator = options->value_separator,
                                         .no_header = options->no_header,
                                         .label = options->label_column,
                                         .may_lack_labels = c->is_scoring};
    const char *dense = options->dense_columns ? options->dense_columns : c->stored.dense_columns;
    if (c->stored.ncolumns > 0 && !inherit_options(&c->stored, &log_options, &c->arena, err))
        return false;
    if (!as_log_check_options(&log_options, err) ||
        !open_log(log, options->data, c->stored.dialect.delimiter, c->is_scoring, &log_options,
                  layout, observer, err) ||
        !choose_categorical(c, layout, options, is_saved, err))
        return false;
    for (size_t i = 0; i < layout->ncolumns; i++)
        layout->columns[i] = c->chosen.columns[i].position;
    if (!pick_cells(c, log, layout, log_options.label, dense, err))
        return false;
    if (log_options.no_header && !options->no_header)
        skip_header(log, observer);
    return record_choice(c, log, layout, err);
}

bool as_log_columns_choose(struct as_log_columns *columns, struct as_paged_csv *log,
                           const struct as_source_options *options,
                           const struct as_observer *observer, struct as_error *err)
{
    const char *folder = options->fixed_task ? options->fixed_task->data_dir : NULL;
    struct as_log_layout layout = {0};
    char path[PATH_MAX];
    *columns = (struct as_log_columns){.is_scoring = options->is_scoring};
    const bool is_saved = as_saved_mapping_applies(options, AS_CLICKS_MAPPING_FILE, path, observer);
    bool ok =
        is_saved ? as_column_schema_load(&columns->stored, path, err)
                 : !folder || as_column_schema_load_folder(&columns->stored, folder, observer, err);
    ok = ok && choose(columns, log, &layout, options, is_saved, observer, err);
    as_mem_arena_clear(&layout.arena);
    return ok;
}

bool as_log_columns_find(struct as_log_columns *columns, struct as_paged_csv *log, const char *path,
                         const struct as_observer *observer, struct as_error *err)
{
    const struct as_column_schema *chosen = &columns->chosen;
    struct as_log_options log_options = {.may_lack_labels = columns->is_scoring};
    struct as_log_layout layout = {0};
    bool ok = inherit_options(chosen, &log_options, &columns->arena, err) &&
              open_log(log, path, chosen->dialect.delimiter, columns->is_scoring, &log_options,
                       &layout, observer, err) &&
              pick_cells(columns, log, &layout, chosen->label_column, chosen->dense_columns, err);
    if (ok && log_options.no_header)
        skip_header(log, observer);
    as_mem_arena_clear(&layout.arena);
    return ok;
}

bool as_log_columns_load(struct as_log_columns *c, const char *path, struct as_error *err)
{
    const struct as_column_schema *stored = &c->stored;
    struct as_list dense = {0};
    *c = (struct as_log_columns){0};
    if (!as_column_schema_load(&c->stored, path, err))
        return false;
    if (!stored->label_column || !stored->dense_columns)
        return as_fail(err, AS_BAD_INPUT, "%s does not name its label and dense columns", path);
    if (strcmp(stored->dense_columns, "none") != 0 &&
        !as_parse_list(stored->dense_columns, "dense_columns", &c->arena, &dense, err))
        return as_fail_at(err, "%s", path);
    if (!AS_ARENA_NEW(&c->arena, c->names, 1 + dense.count + stored->ncolumns, err))
        return false;
    c->chosen = *stored;
    c->names[c->count++] = stored->label_column;
    for (; c->ndense < dense.count; c->ndense++)
        c->names[c->count++] = dense.items[c->ndense];
    for (size_t f = 0; f < stored->ncolumns; f++)
        c->names[c->count++] = stored->columns[f].name;
    return true;
}

void as_log_columns_free(struct as_log_columns *columns)
{
    as_column_schema_free(&columns->stored);
    as_mem_arena_clear(&columns->arena);
}
