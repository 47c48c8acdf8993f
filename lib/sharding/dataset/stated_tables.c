/* Parses the options that describe tables, and matches those tables with a file's columns. */
#include "sharding/dataset/stated_tables.h"

#include "core/number.h"

#include <string.h>

#define PER_FEATURE "--num-embeddings-per-feature"

/* The sizes may be in brackets, as Python prints a list. */
static bool parse_sizes(struct as_stated_tables *stated, const char *text, struct as_error *err)
{
    struct as_mem_arena *arena = &stated->list.arena;
    struct as_list items;
    const size_t length = strlen(text);
    if (length > 2 && text[0] == '[' && text[length - 1] == ']' &&
        !(text = as_mem_arena_copy(arena, text + 1, length - 2, err)))
        return false;
    if (!as_parse_list(text, PER_FEATURE, arena, &items, err) ||
        !AS_ARENA_NEW(arena, stated->sizes, items.count, err))
        return false;
    for (; stated->nsizes < items.count; stated->nsizes++)
        if (!as_cell_int(items.items[stated->nsizes], "a size in " PER_FEATURE, 1, AS_MAX_ROWS,
                         &stated->sizes[stated->nsizes], err))
            return false;
    return true;
}

static bool parse_options(struct as_stated_tables *stated, struct as_error *err)
{
    const char *sizes = stated->options->num_embeddings_per_feature,
               *row_ids = stated->options->row_ids;
    if (sizes && stated->options->num_embeddings)
        return as_fail(err, AS_USAGE, "give --num-embeddings or " PER_FEATURE ", not both");
    if (sizes && !parse_sizes(stated, sizes, err))
        return false;
    return !row_ids || strcmp(row_ids, "all") == 0 || strcmp(row_ids, "none") == 0 ||
           as_parse_list(row_ids, "--row-ids", &stated->list.arena, &stated->row_id_columns, err);
}

bool as_stated_tables_load(struct as_stated_tables *stated, const struct as_table_options *options,
                           struct as_folder_writer *folder, struct as_error *err)
{
    *stated = (struct as_stated_tables){
        .options = options, .folder = folder, .list = {.may_lack_rows = true}};
    if (!parse_options(stated, err))
        return as_mark_usage_error(err);
    return !options->table_configs ||
           as_catalog_load(&stated->list, options->table_configs, folder->observer, err);
}

void as_stated_tables_free(struct as_stated_tables *stated)
{
    as_catalog_free(&stated->list);
}

bool as_stated_tables_have_sizes(const struct as_stated_tables *stated)
{
    bool are_listed = stated->list.count > 0;
    for (size_t t = 0; t < stated->list.count; t++)
        are_listed &= stated->list.tables[t].rows >= 0;
    return are_listed || stated->options->num_embeddings || stated->sizes;
}

/* Matching tables with columns */

/* If no table is named after a column, they are matched by position. */
static bool match_list(struct as_stated_tables *stated, struct as_list columns,
                       struct as_error *err)
{
    const struct as_catalog *list = &stated->list;
    const char *path = stated->options->table_configs;
    const bool have_names = columns.items[0] != NULL;
    size_t matched = 0, unmatched = 0;
    for (size_t t = list->count; have_names && t-- > 0;) {
        stated->columns[t] = as_table_config_find_column(&list->tables[t], columns);
        matched += stated->columns[t] < columns.count;
        unmatched = stated->columns[t] < columns.count ? unmatched : t;
    }
    if (matched > 0) {
        const char *name = list->tables[unmatched].feature.name;
        return matched == list->count ||
               as_fail(err, AS_BAD_INPUT,
                       "%s: table %zu (%.80s) is named after none of the columns", path, unmatched,
                       name ? name : "with no name");
    }
    if (list->count != columns.count)
        return as_fail(err, AS_BAD_INPUT,
                       "%s lists %zu table%s for %zu feature%s; give one for each, in order%s",
                       path, list->count, AS_PLURAL(list->count), columns.count,
                       AS_PLURAL(columns.count),
                       have_names ? ", or name the tables after their columns" : "");
    if (have_names && list->tables[0].feature.name)
        as_warn(stated->folder->observer,
                "%s names no table after a column, so they are matched in order: %.80s is %.80s",
                path, columns.items[0], list->tables[0].feature.name);
    for (size_t t = 0; t < list->count; t++)
        stated->columns[t] = t;
    return true;
}

/* The feature is named after its column, and the table keeps the list's name. */
static void copy_listed(struct as_table_config *table, const struct as_table_config *listed)
{
    struct as_feature feature = table->feature;
    const char *name = as_table_config_name(listed);
    feature.name = feature.name ? feature.name : listed->feature.name;
    *table = *listed;
    table->feature = feature;
    table->embedding_name =
        name && (!feature.name || strcmp(name, feature.name) != 0) ? name : NULL;
    table->bins_batch_size = 0;
}

static bool add_table(struct as_stated_tables *stated, struct as_list columns, size_t column,
                      const struct as_table_config *listed, struct as_error *err)
{
    const int64_t max_rows = stated->folder->options->max_rows;
    struct as_catalog *catalog = &stated->folder->catalog;
    struct as_table_config *table = as_catalog_add(catalog, columns.items[column], err);
    if (!table)
        return false;
    stated->columns[table->feature.id] = column;
    if (listed)
        copy_listed(table, listed);
    if (stated->sizes || stated->options->num_embeddings)
        table->rows = stated->sizes ? stated->sizes[column] : stated->options->num_embeddings;
    table->has_pooling_factor = true;
    table->rows_inferred = table->rows < 0;
    if (max_rows)
        table->rows = AS_MIN(table->rows, max_rows);
    if (table->rows == 0 || table->rows > AS_BAGS_MAX_ROWS)
        return as_fail(err, AS_BAD_INPUT,
                       "table %zu is given %" PRId64
                       " rows, but one with a trace must have 1 to %" PRId64,
                       catalog->count - 1, table->rows, AS_BAGS_MAX_ROWS);
    return true;
}

static bool is_listed(const struct as_stated_tables *stated, size_t column)
{
    size_t t = 0;
    while (t < stated->list.count && stated->columns[t] != column)
        t++;
    return t < stated->list.count;
}

bool as_stated_tables_add(struct as_stated_tables *stated, struct as_list columns,
                          bool keeps_unlisted, struct as_error *err)
{
    struct as_catalog *list = &stated->list, *catalog = &stated->folder->catalog;
    if (stated->sizes && stated->nsizes != columns.count)
        return as_fail(err, AS_BAD_INPUT,
                       PER_FEATURE " has %zu size%s, but there %s %zu feature%s%s", stated->nsizes,
                       AS_PLURAL(stated->nsizes), columns.count == 1 ? "is" : "are", columns.count,
                       AS_PLURAL(columns.count),
                       stated->nsizes == 1 ? "; --num-embeddings gives one size to all" : "");
    bool ok = AS_ARENA_NEW(&list->arena, stated->columns, list->count + columns.count, err) &&
              (list->count == 0 || match_list(stated, columns, err));
    for (size_t t = 0; ok && t < list->count; t++)
        ok = add_table(stated, columns, stated->columns[t], &list->tables[t], err);
    for (size_t c = 0; ok && c < columns.count; c++) {
        if (is_listed(stated, c))
            continue;
        if (list->count == 0 || keeps_unlisted)
            ok = add_table(stated, columns, c, NULL, err);
        else
            as_warn(stated->folder->observer, "%s does not list %s, so that is left out",
                    stated->options->table_configs, columns.items[c]);
    }
    catalog->is_inference = list->is_inference;
    ok = ok && as_catalog_link(catalog, err);
    for (size_t t = 0; ok && t < catalog->count; t++)
        catalog->tables[t].rows = AS_MAX(catalog->tables[t].rows, 1);
    return ok;
}

/* Row ids */

static bool is_among(const char *name, struct as_list names)
{
    size_t i = 0;
    while (i < names.count && !as_column_name_equal(name, names.items[i]))
        i++;
    return i < names.count;
}

bool as_stated_tables_check_row_ids(const struct as_stated_tables *stated, struct as_list columns,
                                    struct as_error *err)
{
    for (size_t i = 0; i < stated->row_id_columns.count; i++)
        if (!is_among(stated->row_id_columns.items[i], columns))
            return as_fail(err, AS_BAD_INPUT, "--row-ids: no column is named \"%.80s\"",
                           stated->row_id_columns.items[i]);
    return true;
}

bool as_stated_tables_has_row_ids(const struct as_stated_tables *stated, const char *column,
                                  bool by_default)
{
    const char *row_ids = stated->options->row_ids;
    return row_ids ? strcmp(row_ids, "all") == 0 || is_among(column, stated->row_id_columns)
                   : by_default;
}

bool as_stated_tables_admit_id(struct as_stated_tables *stated, struct as_table_config *table,
                               int64_t id, struct as_id_place place, struct as_error *err)
{
    const int64_t max_rows = stated->folder->options->max_rows;
    if (id >= 0 && id < table->rows)
        return true;
    if (!table->rows_inferred) {
        if (!stated->has_outside_ids)
            as_warn(stated->folder->observer,
                    "%s%s%" PRId64 ": id %" PRId64 " of %s is outside its %" PRId64
                    " rows; as in TorchRec's loader, all such ids are taken modulo the rows",
                    place.file, place.separator, place.number, id, table->feature.name,
                    table->rows);
        stated->has_outside_ids = true;
        return true;
    }
    const int64_t last_row = max_rows ? AS_MIN(id, max_rows - 1) : id;
    if (last_row < 0 || last_row >= AS_BAGS_MAX_ROWS)
        return as_fail(
            err, AS_BAD_ID,
            "%s%s%" PRId64 ": id %" PRId64 " of %s cannot be a row number; give the "
            "tables' sizes to take ids modulo them, or leave the column out of --row-ids",
            place.file, place.separator, place.number, id, table->feature.name);
    table->rows = last_row + 1;
    return true;
}
