/* Data folders: the embedding tables, tasks and lookup indices that planning starts from.
 * autoshard-folder(5) describes their files.
 *
 * Commands
 *     import, synth    write a folder, from real data or from statistics and presets
 *     select           turns a folder's tasks into records
 * The files of a folder
 *     folder           writes them all, folder_guard protects the old ones, location finds them
 *     catalog*         the table list, from JSON or CSV
 *     task_file        reads lists of tasks, and task_sampler draws random ones
 *     trace*           one recorded batch of ids for each table
 * Importing ids
 *     stated_tables    matches a file's columns with the tables and sizes that the user states
 *     criteo_arrays    imports TorchRec's and MLPerf's NumPy files, which criteo_files finds
 *     reservoir        chooses the trace's samples, and distinct_count estimates a table's rows
 * Click logs, which as-run reads too
 *     click_log        imports one, with log_layout (columns) and log_values (cells)
 *     value_separator  finds what parts a cell's values, and value_key identifies each
 *     vocabulary       maps a column's values to rows, and column_schema stores that mapping
 * Ids and their statistics
 *     ids              a batch of ids and offsets; length_histogram summarises bag lengths
 *     reuse            recovers counts of ids from bins, the histogram of how often ids recur
 *     popularity       fits a distribution over rows to bins
 *     synthetic_ids    generates ids from those two
 *     index_cache      gives a task its ids, from the trace or else synthetic
 *
 * Each command is one call: as_import, as_synth or as_select_stream. Code that needs a task's ids
 * goes through the cache:
 *
 *     struct as_index_cache cache = {.seed = seed, .observer = observer};
 *     as_index_cache_begin_task(&cache, task, err);
 *     const struct as_ids *features = as_index_cache_get(&cache, table, err);
 *     as_index_cache_end_task(&cache);
 *     as_index_cache_close(&cache);
 */
#ifndef AS_SHARDING_DATASET_DATASET_H
#define AS_SHARDING_DATASET_DATASET_H

#define AS_DEFAULT_FOLDER "data/dlrm_datasets"

#define AS_CATALOG_FILE "table_configs.json"
#define AS_TRACE_FILE "trace.safetensors"
#define AS_VOCABULARY_FILE "vocabulary.safetensors"
#define AS_TORCH_TRACE_FILE "data.pt" /* the trace in AutoShard's and NeuroShard's folders */

#endif
