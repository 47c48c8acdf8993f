/* Writes a data folder from a preset's or a table list's statistics. */
#include "sharding/dataset/synth.h"

#include "core/unused_options.h"
#include "sharding/dataset/synthetic_ids.h"

struct as_synth_options as_synth_defaults(void)
{
    struct as_synth_options options = {.preset = AS_UNSET, .folder = as_folder_defaults()};
    options.folder.tasks.num_train = 90;
    options.folder.tasks.num_test = 10;
    return options;
}

/* Writes the same ids that as-measure would generate with this seed. The trace is as long as the
 * largest batch of any table. */
static bool write_trace(struct as_folder_writer *folder, struct as_error *err)
{
    const struct as_catalog *catalog = &folder->catalog;
    int64_t samples = catalog->batch_size;
    bool ok = true;
    for (size_t t = 0; t < catalog->count; t++)
        samples = AS_MAX(samples, catalog->tables[t].batch_size);
    for (size_t t = 0; ok && t < catalog->count; t++) {
        const struct as_table_config *table = &catalog->tables[t];
        struct as_ids ids;
        ok = (as_generate_ids(&table->feature, t, table->rows, samples, folder->options->seed, &ids,
                              err) ||
              as_fail_at(err, "table %zu", t)) &&
             as_folder_add_ids(folder, &ids, err);
        as_ids_free(&ids);
    }
    return ok;
}

bool as_synth(const struct as_synth_options *options, const struct as_observer *observer,
              struct as_error *err)
{
    const struct as_preset *preset = as_presets[AS_MAX(options->preset, 0)];
    const struct as_preset_options sizes = {
        .batch_size = options->folder.batch_size,
        .max_rows = options->folder.max_rows,
        .num_tables = options->num_tables,
        .seed = options->folder.seed,
    };
    if (options->list && options->preset != AS_UNSET)
        return as_fail(err, AS_USAGE, "give a table list or --preset, not both");
    if (options->list || preset->num_tables == 0)
        as_warn_unused(observer, AS_NAMES("num-tables"), "on a fixed list of tables");
    struct as_folder_options folder_options = options->folder;
    if (!options->list) {
        as_warn_unused(observer, AS_NAMES("bins-batch-size"), "without a table list");
        folder_options.bins_batch_size = 0;
    }

    struct as_folder_writer folder;
    bool ok = as_folder_begin(&folder, &folder_options, options->list, observer, err) &&
              (options->list ? as_catalog_load(&folder.catalog, options->list, observer, err)
                             : as_preset_build_catalog(preset, sizes, &folder.catalog, err));
    if (ok)
        as_folder_apply_list_options(&folder);
    ok = ok && (!options->trace || write_trace(&folder, err)) &&
         as_folder_commit(&folder, AS_SYNTHETIC_SOURCE, err);
    as_folder_end(&folder);
    return ok;
}
