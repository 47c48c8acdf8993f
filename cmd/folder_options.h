/* The options that as-import and as-synth share. `o` is a struct as_folder_options. */
#ifndef AS_CMD_FOLDER_OPTIONS_H
#define AS_CMD_FOLDER_OPTIONS_H

/* clang-format off */
#define AS_FOLDER_OPTIONS(o) \
    AS_OPT_TEXT('o', "out-dir", &(o).out_dir, "DIR", "the data folder to write"), \
    AS_OPT_FLAG(0, "force", &(o).force, \
                "replace the folder's files even if its trace, vocabulary or edits are lost"), \
    AS_OPT_INT('b', "batch-size", &(o).batch_size, 1, AS_MAX_BATCH, \
               "global batch size (default: that of the trace or table list, at most 65536 " \
               "samples of other data, and otherwise 65536)"), \
    AS_OPT_INT(0, "bins-batch-size", &(o).bins_batch_size, 1, AS_MAX_BATCH, \
               "batch size at which a table list's reuse bins were counted (default: what the " \
               "list states, or else 65536)"), \
    AS_OPT_INT(0, "max-rows", &(o).max_rows, 1, AS_MAX_ROWS, \
               "limit every table to this many rows (default: no limit)"), \
    AS_OPT_INT(0, "dim", &(o).dim, 1, AS_MAX_DIM, \
               "embedding dimension of every table (default: each table's own, or else 16 or " \
               "32 at random)"), \
    AS_OPT_TEXT(0, "dim-range", &(o).dim_range, "A,B,...", \
                "draw every table's embedding dimension from this list (default: 16,32, only " \
                "for tables that state none)"), \
    AS_OPT_TEXT(0, "T-range", &(o).tasks.t_range, "LOW,HIGH", \
                "number of tables in a task: from LOW to HIGH-1, or one exact number"), \
    AS_OPT_INT(0, "num-train", &(o).tasks.num_train, 0, 1000000, "number of tasks in train.txt"), \
    AS_OPT_INT(0, "num-test", &(o).tasks.num_test, 0, 1000000, "number of tasks in test.txt"), \
    AS_OPT_FLAG(0, "test-as-train", &(o).tasks.test_as_train, \
                "use the first training tasks as the test tasks"), \
    AS_OPT_FLAG(0, "transfer", &(o).tasks.transfer, \
                "draw training tasks from the first half of the tables, and test tasks from " \
                "the second"), \
    AS_OPT_REAL(0, "transfer-ratio", &(o).tasks.transfer_ratio, 0, 1, \
                "with --transfer, the fraction of the test tables that training never sees " \
                "(default 1)"), \
    AS_OPT_SEED(&(o).seed, "random seed for dimensions, tasks and synthetic data")
/* clang-format on */

#endif
