/* Writing a data folder. Every file is written aside and only then are all renamed, so a failure
 * leaves the folder as it was. A kill between two renames leaves a mark, which readers refuse.
 *
 *     as_folder_begin; fill folder.catalog, and perhaps add a trace; as_folder_commit;
 *     as_folder_end, whatever happened
 */
#ifndef AS_SHARDING_DATASET_FOLDER_H
#define AS_SHARDING_DATASET_FOLDER_H

#include "sharding/dataset/catalog.h"
#include "sharding/dataset/task_sampler.h"
#include "sharding/dataset/trace.h"

#define AS_DEFAULT_FOLDER "data/dlrm_datasets"
#define AS_VOCABULARY_FILE "vocabulary.safetensors"

/* What as-import and as-synth have in common. A number that is 0 was not given. */
struct as_folder_options {
    const char *out_dir;
    bool force; /* replace files that we did not write */
    int64_t batch_size, bins_batch_size, max_rows;
    int64_t dim;           /* for every table; */
    const char *dim_range; /* or drawn from this list; else from 16,32 where a table has none */
    struct as_task_sampler_options tasks;
    uint64_t seed;
};

struct as_folder_options as_folder_defaults(void);

/* In the order of their renaming. The catalog comes last, and names the trace that it goes with. */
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
    int lock;
    int made; /* folders, from its own upwards */
    bool was_ours;
};

/* `input` is the file that the folder is made from, or NULL. */
bool as_folder_begin(struct as_folder_writer *folder, const struct as_folder_options *options,
                     const char *input, const struct as_observer *observer, struct as_error *err);
struct as_file *as_folder_create_file(struct as_folder_writer *folder, enum as_folder_file file,
                                 struct as_error *err);

/* For a catalog that came as a list: applies the options' batch sizes and row cap to it. */
void as_folder_apply_list_options(struct as_folder_writer *folder);

/* The next table's ids. The catalog must list every table by the first call. */
bool as_folder_add_ids(struct as_folder_writer *folder, const struct as_ids *ids, struct as_error *err);

/* Gives dims to the tables, draws the tasks and puts the files in place. */
bool as_folder_commit(struct as_folder_writer *folder, const char *source, struct as_error *err);
void as_folder_end(struct as_folder_writer *folder);

/* For readers: fails if the folder bears that mark. */
bool as_folder_check_complete(const char *folder, struct as_error *err);

#endif
