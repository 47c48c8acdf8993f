/* Writes a data folder. All files are written under temporary names and renamed only at the end, so
 * a failure leaves the folder as it was. If the process is killed between two renames, a marker
 * file remains, and readers refuse the folder.
 *
 *     as_folder_begin(&folder, options, input, observer, err);
 *     ... fill folder.catalog, and for a trace call as_folder_add_ids for each table ...
 *     as_folder_commit(&folder, source, err);
 *     as_folder_end(&folder); (even after a failure)
 */
#ifndef AS_SHARDING_DATASET_FOLDER_H
#define AS_SHARDING_DATASET_FOLDER_H

#include "sharding/dataset/catalog.h"
#include "sharding/dataset/task_sampler.h"
#include "sharding/dataset/trace.h"

/* The options that as-import and as-synth share. A number that is 0 was not given. */
struct as_folder_options {
    const char *out_dir;
    bool force; /* replace files that we did not write */
    int64_t batch_size, bins_batch_size, max_rows;
    int64_t dim;           /* the dim of every table */
    const char *dim_range; /* a list to draw every dim from, or NULL */
    struct as_task_sampler_options tasks;
    uint64_t seed;
};

struct as_folder_options as_folder_defaults(void);

/* The files, in the order in which they are renamed. The catalog comes last, and holds the
 * fingerprint of its trace. */
enum as_folder_file {
    AS_FOLDER_TRACE,
    AS_FOLDER_VOCABULARY,
    AS_FOLDER_TRAIN,
    AS_FOLDER_TEST,
    AS_FOLDER_ALL,
    AS_FOLDER_CATALOG,
    AS_FOLDER_FILES,
};

struct as_folder_writer {
    const struct as_folder_options *options;
    const struct as_observer *observer;
    struct as_catalog catalog;

    struct as_file files[AS_FOLDER_FILES];
    struct as_trace_writer trace;
    int64_t *dims;
    size_t ndims;
    int dir_fd;       /* holds the lock */
    int created_dirs; /* the folder itself and its parents */
    bool was_ours;    /* autoshard wrote the folder that is being replaced */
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

/* Assigns dims to the tables, samples the tasks, and renames the files into place. */
bool as_folder_commit(struct as_folder_writer *folder, const char *source, struct as_error *err);
void as_folder_end(struct as_folder_writer *folder);

/* For readers: fails if the folder has the marker of an interrupted write. */
bool as_folder_check_complete(const char *folder, struct as_error *err);

#endif
