/* Writes files through O_TMPFILE and rename, and manipulates paths and folders. */
#include "core/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Gives the file its temporary name, and creates it if it is not open. Process ids repeat, in
 * containers above all, so another writer, live or dead, may hold the first name. */
static bool link_temp_name(struct as_file *file)
{
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", file->fd);
    long number = getpid();
    do {
        snprintf(file->temp_path, sizeof file->temp_path, "%s.%ld.tmp", file->path, number++);
        file->has_name =
            file->fd >= 0
                ? linkat(AT_FDCWD, self, AT_FDCWD, file->temp_path, AT_SYMLINK_FOLLOW) == 0
                : (file->fd = open(file->temp_path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666)) >=
                      0;
    } while (!file->has_name && errno == EEXIST);
    return file->has_name;
}

bool as_file_create(struct as_file *file, const char *path, struct as_error *err)
{
    char folder[PATH_MAX];
    *file = (struct as_file){0};
    struct stat old, status;
    const bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) /* a rename would replace a device */
        return as_fail(err, AS_IO, "cannot write %s: it is not a regular file", path);
    bool is_link = lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
    if (!(is_link && realpath(path, file->path)) &&
        snprintf(file->path, sizeof file->path, "%s", path) >= PATH_MAX)
        return as_fail(err, AS_IO, "%.80s...: the path is too long", path);
    as_path_folder(folder, file->path);

    file->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (file->fd < 0 && !link_temp_name(file))
        return as_fail_errno(err, "cannot create %s", path);
    file->is_open = true;
    if (replaces)
        fchmod(file->fd, old.st_mode & 0777); /* not every file system has permissions */
    return true;
}

bool as_file_write_at(struct as_file *file, int64_t position, const void *bytes, size_t size,
                      struct as_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote =
            pwrite(file->fd, (const char *)bytes + done, size - done, position + (int64_t)done);
        if (wrote < 0 && errno != EINTR)
            return as_fail_errno(err, "cannot write %s", file->path);
        done += (size_t)AS_MAX(wrote, 0);
    }
    return true;
}

bool as_file_write(struct as_file *file, const void *bytes, size_t size, struct as_error *err)
{
    int64_t position = file->size;
    file->size += (int64_t)size;
    if (as_file_write_at(file, position, bytes, size, err))
        return true;
    (void)!ftruncate(file->fd, position); /* for logs, which are written in place */
    return false;
}

bool as_file_write_text(struct as_file *file, const struct as_strbuf *text, struct as_error *err)
{
    return as_strbuf_ok(text, err) && as_file_write(file, text->data, text->length, err);
}

bool as_file_sync(struct as_file *file, struct as_error *err)
{
    return fsync(file->fd) == 0 || as_fail_errno(err, "cannot write %s", file->path);
}

bool as_file_commit(struct as_file *file, struct as_error *err)
{
    if (!as_file_sync(file, err))
        return false;
    if (!file->has_name &&
        !link_temp_name(file)) /* link cannot replace a file, so it takes two steps */
        return as_fail_errno(err, "cannot create %s", file->temp_path);
    if (rename(file->temp_path, file->path) != 0)
        return as_fail_errno(err, "cannot replace %s", file->path);
    file->has_name = false;
    return true;
}

void as_file_discard(struct as_file *file)
{
    if (file->has_name)
        unlink(file->temp_path);
    if (file->is_open)
        close(file->fd);
    file->has_name = file->is_open = false;
}

bool as_file_save(const char *path, const struct as_strbuf *text, struct as_error *err)
{
    struct as_file file = {0};
    const bool ok = as_file_create(&file, path, err) && as_file_write_text(&file, text, err) &&
                    as_file_commit(&file, err);
    as_file_discard(&file);
    return ok;
}

bool as_file_scratch(struct as_file *file, const char *folder, struct as_error *err)
{
    char path[PATH_MAX];
    if (!as_path_join(path, folder, "scratch", err) || !as_file_create(file, path, err))
        return false;
    if (file->has_name)
        file->has_name = unlink(file->temp_path) != 0;
    return true;
}

bool as_lock(int fd, int seconds_to_wait)
{
    enum { TRIES_PER_SECOND = 10 };
    for (int tries = 0; flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; tries++) {
        if (tries == seconds_to_wait * TRIES_PER_SECOND)
            return false;
        usleep(1000000 / TRIES_PER_SECOND);
    }
    return true;
}

bool as_read_at(int fd, int64_t position, void *bytes, size_t size, struct as_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)bytes + done, size - done, position + (int64_t)done);
        if (got == 0)
            return as_fail(err, AS_BAD_INPUT, "the file is cut short");
        if (got < 0 && errno != EINTR)
            return as_fail_errno(err, "cannot read");
        done += (size_t)AS_MAX(got, 0);
    }
    return true;
}

bool as_path_join(char path[PATH_MAX], const char *folder, const char *name, struct as_error *err)
{
    size_t length = strlen(folder);
    const char *slash = length == 0 || folder[length - 1] == '/' ? "" : "/";
    return snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) < PATH_MAX ||
           as_fail(err, AS_IO, "%.80s...: the path is too long", path);
}

void as_path_folder(char folder[PATH_MAX], const char *path)
{
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s", slash ? AS_MAX((int)(slash - path), 1) : 1,
             slash ? path : ".");
}

bool as_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool as_path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool stat_or_stdin(const char *path, struct stat *status)
{
    return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, status) : stat(path, status)) == 0;
}

bool as_path_same(const char *a, const char *b)
{
    struct stat first, second;
    return stat_or_stdin(a, &first) && stat_or_stdin(b, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool as_make_folders(const char *path, struct as_error *err)
{
    char part[PATH_MAX];
    for (size_t end = 1, length = strlen(path); end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            return as_fail_errno(err, "cannot create the folder %s", part);
        if (!as_path_is_folder(part))
            return as_fail(err, AS_IO, "%s exists and is not a folder", part);
    }
    return true;
}

bool as_remove_folder(const char *path, struct as_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || as_fail_errno(err, "cannot remove %s", path);
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0); /* rmdir reports whatever is left */
    closedir(folder);
    return rmdir(path) == 0 || as_fail_errno(err, "cannot remove %s", path);
}

/* Not every file system can sync a folder, and nothing more can be done where it cannot. */
static void sync_folder(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

bool as_replace_folder(const char *from, const char *to, struct as_error *err)
{
    char parent[PATH_MAX];
    sync_folder(from);
    const bool swapped = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0;
    if (!as_remove_folder(swapped ? from : to, err))
        return false;
    if (!swapped && rename(from, to) != 0)
        return as_fail_errno(err, "cannot create %s", to);
    as_path_folder(parent, to);
    sync_folder(parent);
    return true;
}
