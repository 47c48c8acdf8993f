/* The batch and table handling that all data sources share. */
#include "train/data/source_impl.h"

#include "core/json_writer.h"
#include "core/unused_options.h"

void as_source_close(struct as_source *source)
{
    if (!source)
        return;
    as_task_free(&source->task);
    as_strbuf_free(&source->summary);
    source->ops->close(source);
}

void as_batch_reset(struct as_batch *batch, const struct as_source *source)
{
    batch->samples = 0;
    for (struct as_ids *ids = batch->features; ids < batch->features + source->nfeatures; ids++)
        ids->samples = ids->count = ids->offsets[0] = 0;
}

void as_batch_pad(struct as_batch *batch, const struct as_source *source, uint32_t samples)
{
    const size_t ndense = (size_t)source->ndense;
    for (struct as_ids *ids = batch->features; ids < batch->features + source->nfeatures; ids++)
        while (ids->samples < samples)
            as_ids_end_bag(ids);
    for (; batch->samples < samples; batch->samples++) {
        for (size_t i = 0; i < ndense; i++)
            batch->dense_inputs[batch->samples * ndense + i] = 0;
        batch->labels[batch->samples] = 0;
    }
}

/* The tables go through JSON, so that the task is validated and hashed like any other. */
bool as_source_set_tables(struct as_source *source, const struct as_table *tables, size_t ntables,
                          struct as_error *err)
{
    struct as_strbuf text = {0};
    int64_t lines;
    as_json_begin(&text, NULL, '{');
    as_tables_emit(tables, ntables, &text);
    as_json_end(&text, '}');
    cJSON *json =
        as_strbuf_ok(&text, err) ? as_json_parse(text.data, text.length, &lines, err) : NULL;
    bool ok = json && as_task_read(&source->task, json, NULL, err);
    source->nfeatures = as_task_features(&source->task);
    cJSON_Delete(json);
    as_strbuf_free(&text);
    return ok;
}

bool as_saved_mapping_applies(const struct as_source_options *options, const char *file,
                              char path[PATH_MAX], const struct as_observer *observer)
{
    struct as_error too_long;
    if (!options->run_folder)
        return false;
    bool exists = as_path_join(path, options->run_folder, file, &too_long) && as_path_exists(path);
    if (exists && !options->data)
        as_warn(observer,
                "%s was trained on a file, but with no --data the samples are now synthetic",
                options->run_folder);
    if (!exists && options->data)
        as_warn(observer, "%s has no %s, so its rows may not correspond to the values in %s",
                options->run_folder, file, options->data);
    return exists && options->data;
}

static bool check_fixed_tables(const struct as_source_options *options,
                               const struct as_observer *observer, struct as_error *err)
{
    const struct as_task *fixed_task = options->fixed_task;
    bool other_dim = false, more_rows = false;
    for (size_t t = 0; t < fixed_task->ntables; t++) {
        const struct as_table *table = &fixed_task->tables[t];
        if (table->rows > AS_BAGS_MAX_ROWS)
            return as_fail(err, AS_BAD_PLAN, "%s has %" PRId64 " rows, but ids reach only %" PRId64,
                           as_table_label(fixed_task, t).text, table->rows, AS_BAGS_MAX_ROWS);
        other_dim |= options->dim && table->dim != options->dim;
        more_rows |= options->max_rows && table->rows > options->max_rows;
    }
    if (other_dim)
        as_warn_unused(observer, AS_NAMES("dim"),
                       "when a plan or checkpoint fixes the embedding dimensions");
    if (more_rows)
        as_warn_unused(observer, AS_NAMES("max-rows"),
                       "on a table to which a plan or checkpoint gives more rows");
    return true;
}

struct as_source *as_clicks_open(const struct as_source_options *options,
                                 const struct as_observer *observer, struct as_error *err)
{
    if (options->fixed_task && !check_fixed_tables(options, observer, err))
        return NULL;
    return options->data ? as_click_log_source_open(options, observer, err)
                         : as_synthetic_clicks_open(options, observer, err);
}
