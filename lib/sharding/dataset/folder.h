/* Writes a data folder. Its files are replaced together, so a failure or a kill leaves it wholly
 * old or wholly new. Without `force`, a folder is refused if its ids, its edits or its imported
 * tables would be lost.
 *
 *     as_folder_begin(&folder, options, input, observer, err);
 *     ... fill folder.catalog, and for a trace call as_folder_add_ids for each table ...
 *     as_folder_commit(&folder, source, err);
 *     as_folder_end(&folder); (even after a failure)
 */
#ifndef AS_SHARDING_DATASET_FOLDER_H
#define AS_SHARDING_DATASET_FOLDER_H

#include "core/file_set.h"
#include "sharding/dataset/catalog.h"
#include "sharding/dataset/task_sampler.h"
#include "sharding/dataset/trace.h"

#define AS_SYNTHETIC_SOURCE "synthetic"

/* The options that as-import and as-synth share. A number that is 0 was not given. */
struct as_folder_options {
    const char *out_dir;
    bool force; /* replace the files whatever they hold */
    int64_t batch_size, bins_batch_size, max_rows;
    int64_t dim;           /* the dim of every table */
    const char *dim_range; /* a list to draw every dim from, or NULL */
    struct as_task_sampler_options tasks;
    uint64_t seed;
};

struct as_folder_options as_folder_defaults(void);

enum as_folder_file {
    AS_FOLDER_TRACE,
    AS_FOLDER_VOCABULARY,
    AS_FOLDER_TRAIN,
    AS_FOLDER_TEST,
    AS_FOLDER_ALL,
    AS_FOLDER_CATALOG,
    AS_FOLDER_CHECKSUMS,
    AS_FOLDER_UNFINISHED, /* never written; it marks a stored folder that mixes old and new */
    AS_FOLDER_FILES,
};

struct as_folder_writer {
    const struct as_folder_options *options;
    const struct as_observer *observer;
    struct as_catalog catalog;

    struct as_file_set set;
    struct as_trace_writer trace;
    int64_t *dims;
    size_t ndims;
    bool was_ours;     /* autoshard wrote the folder that is being replaced */
    bool was_imported; /* and not from statistics */
    bool is_edited[AS_FOLDER_FILES];
};

/* `input` is the file that the folder is made from, or NULL. */
bool as_folder_begin(struct as_folder_writer *folder, const struct as_folder_options *options,
                     const char *input, const struct as_observer *observer, struct as_error *err);
struct as_file *as_folder_create_file(struct as_folder_writer *folder, enum as_folder_file file,
                                      struct as_error *err);

/* Applies the options' batch sizes and max_rows to a catalog that came from a list or a preset. */
void as_folder_apply_list_options(struct as_folder_writer *folder);

/* Sets the catalog's batch sizes for a trace of this many samples. */
void as_folder_set_trace_length(struct as_folder_writer *folder, int64_t samples);

/* Appends the next table's ids to the trace. The catalog must already list every table. */
bool as_folder_add_ids(struct as_folder_writer *folder, const struct as_ids *ids,
                       struct as_error *err);

/* Assigns dims to the tables, samples the tasks, and commits the files. */
bool as_folder_commit(struct as_folder_writer *folder, const char *source, struct as_error *err);
void as_folder_end(struct as_folder_writer *folder);

/* For readers: fails if the folder mixes old and new files, and that cannot be repaired. */
bool as_folder_check_complete(const char *folder, struct as_error *err);

/* The writer's checks, from folder_guard.c. `texts` has an entry for each file. */

/* Refuses what can be refused before the input is read. */
bool as_folder_check_owner(struct as_folder_writer *folder, const char *input,
                           struct as_error *err);
void as_folder_emit_checksums(const struct as_file_set *set, struct as_strbuf *texts);
/* Keeps the old files that are unchanged or edited, and fails if anything would be lost. */
bool as_folder_choose_kept(struct as_folder_writer *folder, const struct as_strbuf *texts,
                           struct as_error *err);

#endif
