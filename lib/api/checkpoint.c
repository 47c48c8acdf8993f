/* The exported readers of a trained model: its weights, and its mapping from values to rows. */
#include "train/checkpoint.h"
#include "api/c_locale.h"
#include "api/result.h"
#include "core/json_writer.h"
#include "sharding/dataset/log_values.h"
#include "train/data/log_columns.h"
#include "train/data/rating_history.h"
#include "train/data/source_impl.h"

#include <stdlib.h>
#include <string.h>

/* Weights */

struct autoshard_checkpoint {
    struct as_train_checkpoint saved;
    struct as_checkpoint_reader reader;
    struct as_strbuf description;
};

static bool describe(struct autoshard_checkpoint *c, struct as_error *err)
{
    const cJSON *options = as_json_get(c->saved.state, "options");
    struct as_strbuf *out = &c->description;
    char path[PATH_MAX], *text = cJSON_PrintUnformatted(options);
    int64_t ndense = 0;
    cJSON *config = as_path_join(path, c->saved.run, "model_config.json", err)
                        ? as_json_load(path, AS_RECORD_FORMAT, err)
                        : NULL;
    const bool ok = config && (as_json_int(config, "dense_inputs", 0, INT32_MAX, &ndense, err) ||
                               as_fail_at(err, "%s", path));
    as_json_begin(out, NULL, '{');
    as_json_put_raw(out, "options", text ? text : "", text ? strlen(text) : 0);
    as_tables_emit(c->saved.task.tables, c->saved.task.ntables, out);
    as_json_put_int(out, "dense_inputs", ndense);
    as_json_put_bool(out, "has_mapping", as_json_get(options, "data") != NULL);
    as_json_end(out, '}');
    out->failed |= !text;
    cJSON_free(text);
    cJSON_Delete(config);
    return ok && as_strbuf_ok(out, err);
}

struct autoshard_checkpoint *autoshard_checkpoint_open(const char *path,
                                                       char error[AUTOSHARD_ERROR_BYTES])
{
    const locale_t before = as_api_enter_c_locale();
    struct autoshard_checkpoint *c;
    struct as_error err;
    const bool ok = AS_NEW(c, 1, &err) && as_train_checkpoint_open(&c->saved, path, true, &err) &&
                    as_train_checkpoint_map(&c->saved, (struct as_range){.end = c->saved.ranks},
                                            &c->reader, &err) &&
                    describe(c, &err);
    as_api_restore_locale(before);
    if (as_api_result(ok, &err, error))
        return c;
    autoshard_checkpoint_close(c);
    return NULL;
}

void autoshard_checkpoint_close(struct autoshard_checkpoint *c)
{
    if (!c)
        return;
    as_checkpoint_reader_free(&c->reader);
    as_train_checkpoint_close(&c->saved);
    as_strbuf_free(&c->description);
    free(c);
}

const char *autoshard_checkpoint_describe(const struct autoshard_checkpoint *c)
{
    return c->description.data;
}

bool autoshard_checkpoint_read(struct autoshard_checkpoint *c, const char *name, int64_t rows,
                               int64_t cols, float *values, char error[AUTOSHARD_ERROR_BYTES])
{
    const struct as_parameter parameter = {.name = name, .rows = rows, .cols = cols};
    struct as_error err;
    bool has;
    const bool ok =
        as_checkpoint_reader_has(&c->reader, &parameter, AS_ROLE_WEIGHTS, &has, &err) &&
        (has || as_fail(&err, AS_BAD_INPUT, "it lacks %.200s", name)) &&
        (rows == 0 || as_checkpoint_reader_read(&c->reader, &parameter, AS_ROLE_WEIGHTS,
                                                (struct as_range){.end = rows},
                                                (struct as_range){.end = cols}, values, &err));
    return as_api_result(ok || as_fail_at(&err, "%s", c->saved.folder), &err, error);
}

/* Mappings */

struct autoshard_mapping {
    bool is_ncf;
    struct as_log_columns columns;
    struct as_ratings ratings;
    struct as_rating_history history;
};

static bool load_mapping(struct autoshard_mapping *m, const struct as_train_checkpoint *saved,
                         struct as_error *err)
{
    char path[PATH_MAX];
    m->is_ncf = as_json_string_is(as_json_get(saved->state, "options"), "model", "ncf");
    if (!as_path_join(path, saved->run,
                      m->is_ncf ? AS_RATINGS_MAPPING_FILE : AS_CLICKS_MAPPING_FILE, err))
        return false;
    return m->is_ncf ? as_ratings_load_mapping(&m->ratings, path, err) &&
                           as_rating_history_load(&m->history, &m->ratings, saved->run, err)
                     : as_log_columns_load(&m->columns, path, err);
}

struct autoshard_mapping *autoshard_mapping_open(const struct autoshard_checkpoint *checkpoint,
                                                 char error[AUTOSHARD_ERROR_BYTES])
{
    const locale_t before = as_api_enter_c_locale();
    struct autoshard_mapping *m;
    struct as_error err;
    const bool ok = AS_NEW(m, 1, &err) && load_mapping(m, &checkpoint->saved, &err);
    as_api_restore_locale(before);
    if (as_api_result(ok, &err, error))
        return m;
    autoshard_mapping_close(m);
    return NULL;
}

void autoshard_mapping_close(struct autoshard_mapping *m)
{
    if (!m)
        return;
    as_log_columns_free(&m->columns);
    as_ratings_free(&m->ratings);
    as_rating_history_free(&m->history);
    free(m);
}

const char *autoshard_mapping_column(const struct autoshard_mapping *m, int64_t column)
{
    if (m->is_ncf)
        return column == 0 ? "user" : column == 1 ? "item" : NULL;
    return (uint64_t)column < m->columns.count - 1 ? m->columns.names[1 + column] : NULL;
}

const char *autoshard_mapping_id(const struct autoshard_mapping *m, int64_t feature, int64_t row)
{
    const struct as_rating_history *h = &m->history;
    if ((uint64_t)feature > 1 || (uint64_t)row >= (feature ? h->items : h->users))
        return NULL;
    const char *id = (feature ? h->item_ids : h->user_ids)[row];
    return id ? id : "";
}

static void map_ids(const struct as_rating_id_map *map, const char *cell, int64_t samples,
                    struct autoshard_bags bags)
{
    bags.offsets[0] = 0;
    for (int64_t s = 0; s < samples; s++, cell += strlen(cell) + 1)
        bags.offsets[s + 1] =
            bags.offsets[s] + as_rating_id_map_find(map, cell, &bags.ids[bags.offsets[s]]);
}

/* Makes the checks that a log's cells get. A separator that training left open is detected anew in
 * each batch. */
static bool check_cells(struct as_schema_column *column, const char *cell, int64_t samples,
                        struct as_error *err)
{
    for (int64_t s = 0; s < samples; s++, cell += strlen(cell) + 1) {
        as_value_separator_detect(&column->separator, cell, s);
        struct as_cell_values values = as_cell_values_begin(cell, column->separator.mark);
        values.has_row_ids = column->vocabulary.has_row_ids;
        for (struct as_value_key key; values.has_row_ids && as_cell_values_next(&values, &key);)
            continue;
        if (!as_cell_values_check(&values, column->name, err))
            return as_fail_at(err, "row %" PRId64, s);
    }
    return as_value_separator_check(&column->separator, "", column->name, err) ||
           as_fail(
               err, AS_BAD_INPUT,
               "row %" PRId64
               ": \"%s\" in column %.80s may be one value or several; give a list of its values",
               column->separator.unclear.line, column->separator.unclear.text, column->name);
}

/* Gathers each sample's cells into a row, after a label that is not used. */
static bool map_rows(const struct as_log_columns *columns, const char **cells, int64_t samples,
                     struct as_batch *batch, struct as_error *err)
{
    struct as_strbuf row = {0};
    bool ok = true;
    for (int64_t s = 0; ok && s < samples; s++) {
        as_strbuf_truncate(&row, 0);
        as_strbuf_add(&row, "0", 2);
        for (const char **cell = cells; cell < cells + columns->count - 1; cell++) {
            const size_t bytes = strlen(*cell) + 1;
            as_strbuf_add(&row, *cell, bytes);
            *cell += bytes;
        }
        ok = (as_strbuf_ok(&row, err) && as_log_row_append(columns, row.data, batch, err)) ||
             as_fail_at(err, "row %" PRId64, s);
    }
    as_strbuf_free(&row);
    return ok;
}

static bool map_log(struct as_log_columns columns, const char *const *given, int64_t samples,
                    float *dense_inputs, const struct autoshard_bags *features,
                    struct as_error *err)
{
    const struct as_schema_column *saved = columns.chosen.columns;
    const size_t nfeatures = columns.chosen.ncolumns;
    struct as_mem_arena arena = {0};
    struct as_batch batch = {.dense_inputs = dense_inputs};
    const char **cells;
    bool ok = AS_ARENA_NEW(&arena, batch.features, nfeatures, err) &&
              AS_ARENA_NEW(&arena, batch.id_weights, nfeatures, err) &&
              AS_ARENA_NEW(&arena, batch.labels, samples, err) &&
              AS_ARENA_NEW(&arena, cells, columns.count - 1, err) &&
              AS_ARENA_NEW(&arena, columns.chosen.columns, nfeatures, err);
    for (size_t f = 0; ok && f < nfeatures; f++) {
        batch.features[f] = (struct as_ids){.offsets = features[f].offsets, .ids = features[f].ids};
        features[f].offsets[0] = 0;
        columns.chosen.columns[f] = saved[f];
        ok = check_cells(&columns.chosen.columns[f], given[columns.ndense + f], samples, err);
    }
    ok = ok && map_rows(&columns, memcpy(cells, given, (columns.count - 1) * sizeof *cells),
                        samples, &batch, err);
    as_mem_arena_clear(&arena);
    return ok;
}

bool autoshard_mapping_apply(const struct autoshard_mapping *m, const char *const *columns,
                             int64_t samples, float *dense_inputs,
                             const struct autoshard_bags *features,
                             char error[AUTOSHARD_ERROR_BYTES])
{
    const locale_t before = as_api_enter_c_locale();
    struct as_error err;
    bool ok = (samples >= 0 && samples <= AS_MAX_BATCH) ||
              as_fail(&err, AS_TOO_LARGE, "a batch has at most %d samples", AS_MAX_BATCH);
    if (ok && m->is_ncf) {
        map_ids(&m->ratings.users, columns[0], samples, features[0]);
        map_ids(&m->ratings.items, columns[1], samples, features[1]);
    } else if (ok) {
        ok = map_log(m->columns, columns, samples, dense_inputs, features, &err);
    }
    as_api_restore_locale(before);
    return as_api_result(ok, &err, error);
}
