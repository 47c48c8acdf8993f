/* Replaces several files of one folder at once, and leaves the folder itself and its other files
 * alone.
 *
 *     struct as_file_set set;
 *     as_file_set_open(&set, folder, names, err);
 *     ... write to as_file_set_create(&set, i, err), or set is_kept[i] ...
 *     as_file_set_commit(&set, err);
 *     as_file_set_close(&set); (even after a failure)
 *
 * At every instant, all of the names lead to the old files or all to the new ones, for any program
 * that opens them. A kill may leave symbolic links into a hidden subfolder, which the next writer
 * turns back into files.
 *
 * On a file system without hard or symbolic links, the new files are renamed one by one after all
 * of them are on the disk. There, as_file_set_recover completes a commit that was interrupted. */
#ifndef AS_CORE_FILE_SET_H
#define AS_CORE_FILE_SET_H

#include "core/file.h"

enum { AS_MAX_SET_FILES = 8 };

struct as_file_set {
    const char *folder;
    const char *const *names; /* of at most 64 bytes each; ends with NULL */
    struct as_file files[AS_MAX_SET_FILES];
    bool is_kept[AS_MAX_SET_FILES]; /* the old file stays, even if a new one was created */
    bool is_open;
    int fd;           /* of the folder; holds the lock */
    int created_dirs; /* the folder itself and its parents */
};

/* Creates the folder if need be, and locks it against other writers. */
bool as_file_set_open(struct as_file_set *set, const char *folder, const char *const *names,
                      struct as_error *err);
struct as_file *as_file_set_create(struct as_file_set *set, size_t i, struct as_error *err);

/* Removes each file that was neither created nor kept. */
bool as_file_set_commit(struct as_file_set *set, struct as_error *err);

/* Removes the folders that the open created, unless they hold files. Safe on a zeroed set. */
void as_file_set_close(struct as_file_set *set);

/* For readers. It writes nothing unless a commit without links was interrupted. */
bool as_file_set_recover(const char *folder, const char *const *names, struct as_error *err);

#endif
