/* Exercises as-import. Whatever it imports must also select. */
#ifndef AS_TESTS_FUZZ_IMPORTING_H
#define AS_TESTS_FUZZ_IMPORTING_H

#include "core/record.h"
#include "harness.h"
#include "sharding/dataset/import.h"
#include "sharding/dataset/select.h"

#include <unistd.h>

static inline void try_selecting(const char *folder)
{
    char tasks[PATH_MAX];
    const struct as_select_options options = {.name = tasks, .settings = as_table_settings_unset()};
    struct as_strbuf line = {0};
    struct as_record record = {0};
    struct as_task task;
    FILE *out = stream_into(&line);
    int64_t failures;
    INSIST(as_path_join(tasks, folder, "all.txt", &why) &&
           as_select_stream(&options, out, &listener, &failures, &why) && failures == 0);
    fclose(out);
    INSIST(as_record_parse(&record, line.data, line.length, &why) &&
           as_task_read(&task, record.json, NULL, &why));
    as_task_free(&task);
    as_record_free(&record);
    as_strbuf_free(&line);
}

static inline void try_import(struct as_import_options options)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/fuzz-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
             getpid());
    options.folder = as_folder_defaults();
    options.folder.out_dir = folder;
    options.folder.batch_size = 4; /* so that small files outgrow the trace */
    if (accepted(as_import(&options, &listener, &why)))
        try_selecting(folder);
    INSIST(as_remove_folder(folder, &why));
}

#endif
