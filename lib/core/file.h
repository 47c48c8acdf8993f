/* Atomic file writing, and helpers for paths and folders.
 *
 *     struct as_file file;
 *     bool ok = as_file_create(&file, path, err) && as_file_write(&file, bytes, size, err) &&
 *               as_file_commit(&file, err);
 *     as_file_discard(&file);
 *
 * Until the commit the file has no name (O_TMPFILE), so a full disk or a kill leaves the old file
 * and no temporary one. On a file system without O_TMPFILE, a kill may leave PATH.<number>.tmp
 * behind. The new file keeps the old one's permissions. Of two writers, the later commit wins. */
#ifndef AS_CORE_FILE_H
#define AS_CORE_FILE_H

#include "core/strbuf.h"

#include <limits.h>

struct as_file {
    bool is_open, has_name;
    int fd;
    int64_t size; /* bytes appended so far */
    char path[PATH_MAX], temp_path[PATH_MAX + 32];
};

bool as_file_create(struct as_file *file, const char *path, struct as_error *err);
bool as_file_write(struct as_file *file, const void *bytes, size_t size, struct as_error *err);
bool as_file_write_at(struct as_file *file, int64_t position, const void *bytes, size_t size,
                      struct as_error *err);
bool as_file_write_text(struct as_file *file, const struct as_strbuf *text, struct as_error *err);

/* Calls fsync. A commit does so too, but a writer of several files should sync them all first. */
bool as_file_sync(struct as_file *file, struct as_error *err);
bool as_file_commit(struct as_file *file, struct as_error *err);

/* Always safe: on a zeroed file, after a failure and after a commit. */
void as_file_discard(struct as_file *file);

/* Creates, writes and commits a file in one call. */
bool as_file_save(const char *path, const struct as_strbuf *text, struct as_error *err);

/* Creates a temporary file on the disk that holds `folder`. It disappears when it is closed. */
bool as_file_scratch(struct as_file *file, const char *folder, struct as_error *err);

/* Locks a file or folder until the descriptor is closed. Returns false if another process still
 * holds the lock after the wait; one that was just killed may take a moment to release it. Always
 * succeeds on a file system without locks. */
bool as_lock(int fd, int seconds_to_wait);

/* Reads exactly `size` bytes from any descriptor. */
bool as_read_at(int fd, int64_t position, void *bytes, size_t size, struct as_error *err);

bool as_path_join(char path[PATH_MAX], const char *folder, const char *name, struct as_error *err);
void as_path_folder(char folder[PATH_MAX], const char *path);
bool as_path_exists(const char *path);
bool as_path_is_folder(const char *path);
/* Whether both exist and are one file. "-" is standard input. */
bool as_path_same(const char *a, const char *b);
bool as_make_folders(const char *path, struct as_error *err);
/* Removes a folder that holds only files. A missing folder is not an error. */
bool as_remove_folder(const char *path, struct as_error *err);
/* Renames such a folder over `to`, atomically where the file system can, and syncs it to disk. */
bool as_replace_folder(const char *from, const char *to, struct as_error *err);

#endif
