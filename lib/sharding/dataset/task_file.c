/* Parses the lines of a task file, and resolves table names against the catalog. */
#include "sharding/dataset/task_file.h"

#include "core/names.h"
#include "core/number.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct table_name {
    const char *name;
    int64_t position;
};

struct task_file_parser {
    const struct as_task_file *file;
    struct as_csv_reader reader;
    struct table_name *named; /* sorted without regard to case */
    size_t nnamed, named_capacity;
    struct as_mem_arena arena;

    /* Lines at the top that name no table. They are a title if a valid task follows, and errors
     * otherwise. */
    struct {
        int64_t number;
        struct as_error error;
    } deferred[AS_CSV_MAX_TITLE_ROWS];
    size_t ndeferred;
    bool has_begun;
};

/* Names */

static int compare_names(const void *a, const void *b)
{
    return as_utf8_casecmp(((const struct table_name *)a)->name,
                           ((const struct table_name *)b)->name);
}

/* Adds a name of an entry, both alone and after the path of its module. */
static bool add_name(struct task_file_parser *r, const struct as_table_config *entry,
                     const char *name, struct as_error *err)
{
    if (!AS_GROW(r->named, r->named_capacity, r->nnamed + 2, err))
        return false;
    r->named[r->nnamed++] = (struct table_name){.name = name, .position = entry->feature.id};
    if (!entry->module)
        return true;
    name = as_mem_arena_format(&r->arena, err, "%s.%s", entry->module, name);
    r->named[r->nnamed++] = (struct table_name){.name = name, .position = entry->feature.id};
    return name != NULL;
}

static bool sort_names(struct task_file_parser *r, struct as_error *err)
{
    const struct as_catalog *catalog = r->file->catalog;
    bool ok = AS_GROW(r->named, r->named_capacity, catalog->count, err);
    for (const struct as_table_config *t = catalog->tables;
         ok && t < catalog->tables + catalog->count; t++)
        ok = (!t->feature.name || add_name(r, t, t->feature.name, err)) &&
             (!t->embedding_name || add_name(r, t, t->embedding_name, err));
    if (ok)
        qsort(r->named, r->nnamed, sizeof *r->named, compare_names);
    return ok;
}

enum name_match { NO_TABLE, ONE_TABLE, SEVERAL_CASES, SEVERAL_MODULES };

/* A name means the table that has exactly that name, or else one that has it in another case. */
static enum name_match match_name(const struct task_file_parser *r, const char *name,
                                  int64_t *position)
{
    const struct as_table_config *tables = r->file->catalog->tables;
    const struct table_name key = {.name = name}, *end = r->named + r->nnamed;
    const struct table_name *first = bsearch(&key, r->named, r->nnamed, sizeof key, compare_names);
    while (first && first > r->named && compare_names(&key, first - 1) == 0)
        first--;
    for (int exact = 1; first && exact >= 0; exact--) {
        const struct table_name *found = NULL;
        for (const struct table_name *at = first; at < end && compare_names(&key, at) == 0; at++) {
            if (exact && strcmp(at->name, name) != 0)
                continue;
            if (found && tables[found->position].first != tables[at->position].first)
                return strcmp(found->name, at->name) == 0 ? SEVERAL_MODULES : SEVERAL_CASES;
            found = found ? found : at;
        }
        if (found) {
            *position = found->position;
            return ONE_TABLE;
        }
    }
    return NO_TABLE;
}

static bool is_name(const struct task_file_parser *r, const char *text)
{
    return match_name(r, text, &(int64_t){0}) != NO_TABLE;
}

static bool find_table(const struct task_file_parser *r, const char *cell, uint32_t *table,
                       struct as_error *err)
{
    const size_t count = r->file->catalog->count;
    int64_t position = -1;
    enum name_match match;
    if (*cell == '\0')
        return as_fail(err, AS_BAD_INPUT, "a table is missing between two separators");
    if (as_is_number(cell)) {
        /* 1.000 is ambiguous only if there is a table 1000. */
        if (!(count > 1000 ? as_cell_int : as_parse_int)(cell, "a table's position", 0,
                                                         AS_MAX_EXACT, &position, err))
            return false;
    } else if ((match = match_name(r, cell, &position)) == SEVERAL_MODULES) {
        return as_fail(err, AS_BAD_INPUT,
                       "several tables are named \"%.60s\"; write MODULE.%.60s, or its position",
                       cell, cell);
    } else if (match == SEVERAL_CASES) {
        return as_fail(
            err, AS_BAD_INPUT,
            "several tables are named \"%.60s\" apart from letter case; write it as in %s", cell,
            r->file->catalog_path);
    }
    *table = (uint32_t)position;
    const char *quote = position < 0 ? "\"" : "";
    return (position >= 0 && (size_t)position < count) ||
           as_fail(err, AS_BAD_INPUT, "table %s%.60s%s is unknown; %s lists tables 0 to %zu", quote,
                   cell, quote, r->file->catalog_path, count - 1);
}

/* Lines */

/* A spreadsheet's #REF! or #N/A stands where a table should. */
static bool is_spreadsheet_error(const char *text)
{
    const size_t length = strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return strncmp(text, "#N/A", 4) == 0 ||
           (length > 0 && (text[1 + length] == '!' || text[1 + length] == '?'));
}

/* A comment starts with #, but so may a table's name. */
static bool is_comment(const struct task_file_parser *r, const char *text)
{
    if (text[0] != '#' || is_spreadsheet_error(text))
        return false;
    for (size_t i = 0; i < r->nnamed && *r->named[i].name <= '#'; i++) {
        const size_t length = strlen(r->named[i].name);
        if (strncmp(text, r->named[i].name, length) == 0 && strchr(",;\t| ", text[length]))
            return false;
    }
    return true;
}

/* If a cell is two numbers, as where NeuroShard's positions end and its dims start, returns the
 * whitespace between them. Otherwise, or if the cell is a table's name, returns NULL. */
static char *find_gap(const struct task_file_parser *r, char *cell)
{
    static const char numeral[] = "0123456789.eE+";
    char *gap = cell + strspn(cell, numeral);
    const size_t blanks = strspn(gap, " \t");
    const bool is_two_numbers =
        isdigit((unsigned char)*cell) && blanks > 0 && as_is_number(gap + blanks);
    return is_two_numbers && !is_name(r, cell) ? gap : NULL;
}

/* Whether a line must not be split, because it is one table's name or one table and its dim. */
static bool is_single_cell(const struct task_file_parser *r, char *text)
{
    if (is_name(r, text) && *text != '"' && !as_is_number(text))
        return true;
    return find_gap(r, text) && !strchr(text, '\t');
}

static bool split_line(struct task_file_parser *r, char *text, struct as_error *err)
{
    struct as_csv_reader *reader = &r->reader;
    if (is_single_cell(r, text))
        return as_csv_split(reader, text, '\n', err);
    if (!as_csv_split(reader, text, as_delimiter_detect_in_line(text), err))
        return false;
    if (as_csv_row_width(reader) != 1)
        return true;

    /* A spreadsheet that held a whole task in one cell has put quotes around it or commas after it,
     * so split that cell again. */
    char *cell = reader->cells[0];
    if (is_name(r, cell) || find_gap(r, cell) || strpbrk(cell, "\"\n"))
        return true;
    return as_csv_split(reader, cell, as_delimiter_detect_in_line(cell), err);
}

static bool read_dims(const struct task_file_parser *r, const char *first,
                      struct as_task_line *line, struct as_mem_arena *arena, struct as_error *err)
{
    const struct as_csv_reader *reader = &r->reader;
    const size_t count = as_csv_row_width(reader) - line->count + 1;
    if (reader->count == 1 && r->file->catalog->tables[0].dim > 0)
        return as_fail(err, AS_BAD_INPUT,
                       "\"%.30s %.30s\" may be two tables, or a table and its dim; write \"A,B\" "
                       "for the first, or \"TABLE DIM,\" for the second",
                       reader->cells[0], first);
    if (count != line->count)
        return as_fail(
            err, AS_BAD_INPUT,
            "the space between two numbers separates %zu table%s from %zu dim%s; give as "
            "many of each, or put a comma there",
            line->count, AS_PLURAL(line->count), count, AS_PLURAL(count));
    bool ok = AS_ARENA_NEW(arena, line->dims, count, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = as_parse_int(i == 0 ? first : reader->cells[count - 1 + i], "a dim", 1, AS_MAX_DIM,
                          &line->dims[i], err);
    return ok;
}

static bool read_task(const struct task_file_parser *r, struct as_task_line *line,
                      struct as_mem_arena *arena, struct as_error *err)
{
    char *const *cells = r->reader.cells, *gap = NULL;
    const size_t width = as_csv_row_width(&r->reader);
    while (!gap && line->count < width)
        gap = find_gap(r, cells[line->count++]);
    if (line->count > AS_MAX_TABLES)
        return as_fail(err, AS_TOO_LARGE, "the task has more tables than the limit of %d",
                       AS_MAX_TABLES);
    if (gap)
        *gap = '\0';
    bool ok = (!gap || read_dims(r, as_trim(gap + 1), line, arena, err)) &&
              AS_ARENA_NEW(arena, line->tables, line->count, err);
    for (size_t i = 0; ok && i < line->count; i++)
        ok = find_table(r, cells[i], &line->tables[i], err);
    return ok;
}

/* Titles */

/* A title does not start with a number or a misspelled table name. None of its cells is a table,
 * although fewer than half of its words may be. */
static bool may_be_title(const struct task_file_parser *r)
{
    const struct as_csv_reader *reader = &r->reader;
    const size_t width = as_csv_row_width(reader);
    struct as_error ignored;
    size_t tables = 0;
    if (as_is_number(reader->cells[0]))
        return false;
    for (size_t i = 0; i < r->nnamed; i++)
        if (as_name_distance(reader->cells[0], r->named[i].name) >= 0)
            return false;
    for (size_t i = 0; i < width; i++)
        tables += find_table(r, reader->cells[i], &(uint32_t){0}, &ignored);
    return reader->delimiter == AS_DELIMITER_WHITESPACE ? 2 * tables < width : tables == 0;
}

static bool report_deferred(struct task_file_parser *r, struct as_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < r->ndeferred; i++) {
        const struct as_task_line line = {.number = r->deferred[i].number,
                                          .error = &r->deferred[i].error};
        ok = r->file->on_line(r->file->context, &line, err);
    }
    r->ndeferred = 0;
    return ok;
}

static bool deliver_line(struct task_file_parser *r, const struct as_task_line *line,
                         const struct as_observer *observer, struct as_error *err)
{
    const bool may_defer = !r->has_begun && r->ndeferred < AS_COUNT(r->deferred);
    if (may_defer && line->error && may_be_title(r)) {
        r->deferred[r->ndeferred].number = line->number;
        r->deferred[r->ndeferred++].error = *line->error;
        return true;
    }
    if (r->ndeferred > 0 && !line->error) {
        as_csv_warn_title_skipped(&r->reader, observer);
        r->ndeferred = 0;
    }
    r->has_begun = true;
    return report_deferred(r, err) && r->file->on_line(r->file->context, line, err);
}

static bool read_line(struct task_file_parser *r, char *text, const struct as_observer *observer,
                      struct as_error *err)
{
    if (is_comment(r, text))
        return true;
    if (!split_line(r, text, err))
        return false;
    struct as_task_line line = {.number = r->reader.line};
    struct as_mem_arena arena = {0};
    struct as_error error;
    if (as_csv_row_width(&r->reader) == 0)
        return true;
    if (!read_task(r, &line, &arena, &error))
        line.error = &error;
    bool ok = deliver_line(r, &line, observer, err);
    as_mem_arena_clear(&arena);
    return ok;
}

bool as_task_file_read(const struct as_task_file *file, const struct as_observer *observer,
                       struct as_error *err)
{
    struct task_file_parser r = {.file = file, .reader = {.input = file->input}};
    enum as_next next = AS_NEXT_FAILED;
    char *text;
    bool ok = sort_names(&r, err);
    while (ok && (next = as_csv_next_line(&r.reader, &text, err)) == AS_NEXT_ITEM)
        ok = read_line(&r, text, observer, err);
    ok = ok && next == AS_NEXT_END && report_deferred(&r, err);
    as_csv_reader_free(&r.reader);
    as_mem_arena_clear(&r.arena);
    free(r.named);
    return ok;
}
