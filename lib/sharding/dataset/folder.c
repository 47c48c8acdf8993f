/* Applies the options to a data folder's tables, and writes its files. */
#include "sharding/dataset/folder.h"

#include "core/names.h"
#include "core/number.h"
#include "core/unused_options.h"

#include <unistd.h>

_Static_assert((int)AS_FOLDER_FILES <= AS_MAX_SET_FILES, "a folder's files are one set");

static const char *const file_names[AS_FOLDER_FILES + 1] = {
    [AS_FOLDER_TRACE] = AS_TRACE_FILE,
    [AS_FOLDER_VOCABULARY] = AS_VOCABULARY_FILE,
    [AS_FOLDER_TRAIN] = "train.txt",
    [AS_FOLDER_TEST] = "test.txt",
    [AS_FOLDER_ALL] = "all.txt",
    [AS_FOLDER_CATALOG] = AS_CATALOG_FILE,
    [AS_FOLDER_CHECKSUMS] = "autoshard.checksums",
    [AS_FOLDER_UNFINISHED] = "autoshard.unfinished",
};

struct as_folder_options as_folder_defaults(void)
{
    return (struct as_folder_options){
        .out_dir = AS_DEFAULT_FOLDER,
        .tasks = {.t_range = AS_DEFAULT_T_RANGE,
                  .num_train = 1,
                  .num_test = 1,
                  .transfer_ratio = -1},
    };
}

static bool parse_dims(struct as_folder_writer *folder, struct as_error *err)
{
    const struct as_folder_options *options = folder->options;
    struct as_list list;
    if (options->dim > 0 && options->dim_range)
        return as_fail(err, AS_USAGE, "give --dim or --dim-range, not both");
    if (!as_parse_list(options->dim_range ? options->dim_range : "16,32", "--dim-range",
                       &folder->catalog.arena, &list, err) ||
        !AS_ARENA_NEW(&folder->catalog.arena, folder->dims, list.count, err))
        return false;
    for (; folder->ndims < list.count; folder->ndims++)
        if (!as_parse_int(list.items[folder->ndims], "--dim-range", 1, AS_MAX_DIM,
                          &folder->dims[folder->ndims], err))
            return false;
    return true;
}

bool as_folder_begin(struct as_folder_writer *folder, const struct as_folder_options *options,
                     const char *input, const struct as_observer *observer, struct as_error *err)
{
    *folder = (struct as_folder_writer){.options = options, .observer = observer};
    if (!parse_dims(folder, err) || !as_task_sampler_check(&options->tasks, err))
        return as_mark_usage_error(err);
    if (!options->tasks.transfer)
        as_warn_unused(observer, AS_NAMES("transfer-ratio"), "without --transfer");
    return as_file_set_open(&folder->set, options->out_dir, file_names, err) &&
           as_folder_check_owner(folder, input, err);
}

struct as_file *as_folder_create_file(struct as_folder_writer *folder, enum as_folder_file file,
                                      struct as_error *err)
{
    return as_file_set_create(&folder->set, file, err);
}

/* If every table has its own batch size, the largest stands for them all. */
static int64_t default_batch(const struct as_catalog *catalog)
{
    int64_t largest = 0;
    for (size_t t = 0; t < catalog->count; t++) {
        if (!catalog->tables[t].batch_size)
            return AS_DEFAULT_BATCH;
        largest = AS_MAX(largest, catalog->tables[t].batch_size);
    }
    return largest;
}

void as_folder_apply_list_options(struct as_folder_writer *folder)
{
    const struct as_folder_options *options = folder->options;
    struct as_catalog *catalog = &folder->catalog;
    int64_t stated_bins_batch = options->bins_batch_size   ? options->bins_batch_size
                                : catalog->bins_batch_size ? catalog->bins_batch_size
                                                           : catalog->batch_size;
    size_t with_bins = 0, without_pooling_factor = 0;
    catalog->fingerprint = NULL;
    catalog->bins_batch_size = stated_bins_batch ? stated_bins_batch : AS_DEFAULT_BATCH;
    if (options->batch_size || !catalog->batch_size)
        catalog->batch_size = options->batch_size ? options->batch_size : default_batch(catalog);

    for (struct as_table_config *table = catalog->tables; table < catalog->tables + catalog->count;
         table++) {
        if (options->max_rows)
            table->rows = AS_MIN(table->rows, options->max_rows);
        const bool has_bins = as_bins_total(table->feature.bins) > 0;
        table->feature.bins_batch_size = !has_bins                ? 0
                                         : table->bins_batch_size ? table->bins_batch_size
                                                                  : catalog->bins_batch_size;
        with_bins += has_bins && !table->bins_batch_size;
        without_pooling_factor += !table->has_pooling_factor;
    }
    if (without_pooling_factor > 0)
        as_warn(folder->observer,
                "there is no pooling factor for %zu of the tables; 1 id per sample will be assumed",
                without_pooling_factor);
    if (with_bins > 0 && !stated_bins_batch && catalog->batch_size != catalog->bins_batch_size)
        as_warn(folder->observer,
                "taking the bins as counted at batch %d; if not, give --bins-batch-size",
                AS_DEFAULT_BATCH);
    if (with_bins == 0) {
        as_warn_unused(folder->observer, AS_NAMES("bins-batch-size"),
                       "when no table has bins, or all state their own");
        catalog->bins_batch_size = catalog->batch_size;
    }
}

void as_folder_set_trace_length(struct as_folder_writer *folder, int64_t samples)
{
    folder->catalog.bins_batch_size = samples;
    folder->catalog.batch_size = AS_MAX(folder->options->batch_size, samples);
}

bool as_folder_add_ids(struct as_folder_writer *folder, const struct as_ids *ids,
                       struct as_error *err)
{
    if (!folder->set.files[AS_FOLDER_TRACE].is_open) {
        struct as_file *file = as_folder_create_file(folder, AS_FOLDER_TRACE, err);
        if (!file)
            return false;
        as_trace_writer_begin(&folder->trace, file, (int64_t)folder->catalog.count);
    }
    bool ok = as_trace_writer_add(&folder->trace, ids, err);
    as_progress(folder->observer, "tables",
                (double)folder->trace.ntables / (double)folder->catalog.count);
    return ok;
}

/* Returns how many dims were drawn at random. */
static size_t assign_dims(struct as_folder_writer *folder)
{
    const struct as_folder_options *options = folder->options;
    struct as_catalog *catalog = &folder->catalog;
    struct as_random random = as_random_stream(options->seed, "dims");
    size_t drawn = 0;
    for (struct as_table_config *table = catalog->tables; table < catalog->tables + catalog->count;
         table++) {
        if (table->dim > 0 && !options->dim && !options->dim_range)
            continue;
        const struct as_table_config *first = &catalog->tables[table->first];
        table->dim = options->dim    ? options->dim
                     : first < table ? first->dim
                                     : folder->dims[as_random_below(&random, folder->ndims)];
        table->dim_drawn = !options->dim;
        drawn += table->dim_drawn && first == table;
    }
    return drawn;
}

static bool write_text_files(struct as_folder_writer *folder, struct as_error *err)
{
    const size_t count = folder->catalog.count;
    struct as_strbuf texts[AS_FOLDER_FILES] = {0};
    as_catalog_emit(&folder->catalog, &texts[AS_FOLDER_CATALOG]);
    for (size_t i = 0; i < count; i++)
        as_strbuf_printf(&texts[AS_FOLDER_ALL], "%zu%c", i, i + 1 < count ? ',' : '\n');
    bool ok = as_sample_task_files(&folder->options->tasks, count, folder->options->seed,
                                   &texts[AS_FOLDER_TRAIN], &texts[AS_FOLDER_TEST], err);
    as_folder_emit_checksums(&folder->set, texts);
    ok = ok && (folder->options->force || as_folder_choose_kept(folder, texts, err));
    for (enum as_folder_file i = AS_FOLDER_TRAIN; i <= AS_FOLDER_CHECKSUMS; i++) {
        ok = ok && as_folder_create_file(folder, i, err) &&
             as_file_write_text(&folder->set.files[i], &texts[i], err);
        as_strbuf_free(&texts[i]);
    }
    return ok;
}

bool as_folder_check_complete(const char *folder, struct as_error *err)
{
    char marker[PATH_MAX];
    return as_file_set_recover(folder, file_names, err) &&
           as_path_join(marker, folder, file_names[AS_FOLDER_UNFINISHED], err) &&
           (!as_path_exists(marker) ||
            as_fail(err, AS_BAD_INPUT,
                    "%s is unfinished, and may mix old files with new; run the as-import or "
                    "as-synth that writes it again, with --force",
                    folder));
}

static void report_commit(const struct as_folder_writer *folder, size_t drawn_dims)
{
    const struct as_catalog *catalog = &folder->catalog;
    const char *out_dir = folder->options->out_dir;
    const char *verb = folder->was_ours ? "kept" : "wrote";
    for (int i = 0; folder->was_ours && i < AS_FOLDER_CHECKSUMS; i++)
        if (folder->set.files[i].is_open && !folder->set.is_kept[i])
            verb = "replaced";
    as_warn(folder->observer, "%s %s: %zu table%s, batch %" PRId64 ", %s", verb, out_dir,
            catalog->count, AS_PLURAL(catalog->count), catalog->batch_size,
            catalog->fingerprint ? "with a trace" : "no trace (ids will be synthetic)");
    for (int i = 0; i < AS_FOLDER_FILES; i++)
        if (folder->is_edited[i])
            as_warn(folder->observer, "kept your edits to %s; --force discards them",
                    file_names[i]);
    if (drawn_dims > 0 && !folder->options->dim_range && !folder->is_edited[AS_FOLDER_CATALOG])
        as_warn(folder->observer, "%zu dim%s drawn from 16 and 32; set them with --dim, or in %s",
                drawn_dims, drawn_dims == 1 ? " was" : "s were", AS_CATALOG_FILE);
}

bool as_folder_commit(struct as_folder_writer *folder, const char *source, struct as_error *err)
{
    struct as_catalog *catalog = &folder->catalog;
    const bool has_trace = folder->set.files[AS_FOLDER_TRACE].is_open;
    if (!has_trace && faccessat(folder->set.fd, AS_TORCH_TRACE_FILE, F_OK, 0) == 0)
        return as_fail(
            err, AS_IO,
            "%s holds a %s, which would pass for these tables' trace; choose another --out-dir",
            folder->options->out_dir, AS_TORCH_TRACE_FILE);
    if (has_trace && !as_trace_writer_finish(&folder->trace, err))
        return false;
    catalog->fingerprint = has_trace ? folder->trace.fingerprint : NULL;
    catalog->source = source;
    const size_t drawn = assign_dims(folder);
    if (!write_text_files(folder, err) || !as_file_set_commit(&folder->set, err))
        return false;
    report_commit(folder, drawn);
    return true;
}

void as_folder_end(struct as_folder_writer *folder)
{
    as_file_set_close(&folder->set);
    as_trace_writer_free(&folder->trace);
    as_catalog_free(&folder->catalog);
}
