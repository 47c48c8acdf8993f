/* Writes records through a stdio stream, either atomically or as a locked log. */
#include "core/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOCK_SECONDS = 2 };

static bool names_a_descriptor(const char *path)
{
    static const char *const prefixes[] = {"/dev/std", "/dev/fd/", "/proc/"};
    for (size_t i = 0; i < AS_COUNT(prefixes); i++)
        if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static bool can_replace(const char *path)
{
    char target[PATH_MAX], folder[PATH_MAX];
    struct stat status;
    if (lstat(path, &status) != 0)
        return true;
    if (names_a_descriptor(path) || !realpath(path, target) || stat(target, &status) != 0)
        return false;
    as_path_folder(folder, target);
    return S_ISREG(status.st_mode) && access(target, W_OK) == 0 && access(folder, W_OK) == 0;
}

/* The old content may end in the middle of a line, if the power failed. */
static bool end_last_line(struct as_record_file *o, struct as_error *err)
{
    char last;
    const int fd = open(o->file.path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return true;
    const bool is_unterminated =
        pread(fd, &last, 1, lseek(fd, 0, SEEK_END) - 1) == 1 && last != '\n';
    close(fd);
    return !is_unterminated || write(o->file.fd, "\n", 1) == 1 ||
           as_fail_errno(err, "%s: cannot write", o->file.path);
}

static bool open_log(struct as_record_file *o, const char *path, bool resumes, struct as_error *err)
{
    struct stat status;
    snprintf(o->file.path, sizeof o->file.path, "%s", path);
    o->file.fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    o->file.is_open = o->file.fd >= 0;
    if (!o->file.is_open || fstat(o->file.fd, &status) != 0)
        return as_fail_errno(err, "%s: cannot write", path);
    if (!(o->is_regular = S_ISREG(status.st_mode)))
        return true;
    if (!as_lock(o->file.fd, LOCK_SECONDS))
        return as_fail(err, AS_IO, "another command is writing %s", path);
    o->must_truncate = !resumes;
    return !resumes || end_last_line(o, err);
}

static bool drop_old_content(struct as_record_file *o)
{
    o->must_truncate = o->must_truncate && ftruncate(o->file.fd, 0) != 0;
    return !o->must_truncate;
}

/* The stream has no buffer, so each record comes in one call. Returns 0 for a failure. */
static ssize_t write_record(void *cookie, const char *bytes, size_t size)
{
    struct as_record_file *o = cookie;
    if (!drop_old_content(o))
        return 0;
    const off_t start = o->is_regular ? lseek(o->file.fd, 0, SEEK_END) : -1;
    size_t done = 0;
    for (ssize_t put; done < size && (put = write(o->file.fd, bytes + done, size - done)) > 0;)
        done += (size_t)put;
    if (done == size)
        return (ssize_t)size;
    const int cause = errno;
    if (start >= 0)
        (void)!ftruncate(o->file.fd, start);
    errno = cause;
    return 0;
}

bool as_record_file_open(struct as_record_file *o, const char *path, enum as_record_file_mode mode,
                         struct as_error *err)
{
    *o = (struct as_record_file){.is_atomic = mode == AS_WRITE_ATOMIC && can_replace(path)};
    if (!(o->is_atomic ? as_file_create(&o->file, path, err)
                       : open_log(o, path, mode == AS_APPEND_LOG, err)))
        return false;
    o->stream = fopencookie(o, "w", (cookie_io_functions_t){.write = write_record});
    return (o->stream && setvbuf(o->stream, NULL, _IONBF, 0) == 0) ||
           as_fail_errno(err, "%s: cannot write", path);
}

bool as_record_file_commit(struct as_record_file *o, struct as_error *err)
{
    if (o->is_atomic)
        return as_file_commit(&o->file, err);
    if (!drop_old_content(o))
        return as_fail_errno(err, "%s: cannot write", o->file.path);
    return !o->is_regular || as_file_sync(&o->file, err);
}

void as_record_file_close(struct as_record_file *o)
{
    if (o->stream)
        fclose(o->stream);
    o->stream = NULL;
    as_file_discard(&o->file);
}
