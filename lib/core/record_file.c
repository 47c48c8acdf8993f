/* Writes records through a stdio stream, atomically, as results or as a locked log. */
#include "core/record_file.h"

#include "core/overwrite.h"
#include "core/stage.h"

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
    o->must_truncate = !resumes && !names_a_descriptor(path); /* the shell's > or >> decides */
    return !resumes || end_last_line(o, err);
}

static bool drop_old_content(struct as_record_file *o)
{
    o->must_truncate = o->must_truncate && ftruncate(o->file.fd, 0) != 0;
    return !o->must_truncate;
}

/* Takes the place of the unnamed file, which has shown that the path can be written. */
static bool open_partial(struct as_record_file *o)
{
    struct as_file partial = {.is_open = true, .has_name = true};
    struct stat status;
    int attempt = 0;
    if (fstat(o->file.fd, &status) != 0)
        return false;
    memcpy(partial.path, o->file.path, sizeof partial.path);
    do {
        as_path_marked(partial.temp_path, partial.path, "partial", ++attempt);
        partial.fd = open(partial.temp_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (partial.fd < 0 && errno == EEXIST);
    if (partial.fd < 0)
        return false;
    fchmod(partial.fd, status.st_mode & 0777);
    as_file_discard(&o->file);
    o->file = partial;
    return o->is_regular = o->is_partial = true;
}

/* The stream has no buffer, so each record comes in one call. Returns 0 for a failure. */
static ssize_t write_record(void *cookie, const char *bytes, size_t size)
{
    struct as_record_file *o = cookie;
    if (!drop_old_content(o) || (o->holds_results && !o->is_partial && !open_partial(o)))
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
    const bool is_log = mode == AS_WRITE_LOG || mode == AS_APPEND_LOG;
    *o = (struct as_record_file){.is_atomic = !is_log && can_replace(path)};
    o->holds_results = o->is_atomic && mode == AS_WRITE_RESULTS;
    if (!(o->is_atomic ? as_file_create(&o->file, path, err)
                       : open_log(o, path, mode == AS_APPEND_LOG, err)))
        return false;
    if (!is_log && o->must_truncate && lseek(o->file.fd, 0, SEEK_END) > 0)
        return as_fail(err, AS_IO,
                       "%s cannot be replaced safely, since its folder is not writable; empty the "
                       "file, or choose another",
                       path);
    o->stream = fopencookie(o, "w", (cookie_io_functions_t){.write = write_record});
    return (o->stream && setvbuf(o->stream, NULL, _IONBF, 0) == 0) ||
           as_fail_errno(err, "%s: cannot write", path);
}

struct record_counts {
    int64_t results, faults; /* a plan that does not fit is neither */
    bool has_other_data;
};

static struct record_counts count_records(const char *path)
{
    struct record_counts counts = {0};
    struct as_stage stage = {.name = "count"};
    struct as_record record;
    struct as_error ignored;
    enum as_next next = AS_NEXT_FAILED;
    if (!as_path_exists(path))
        return counts;
    bool is_readable = as_stage_open(&stage, path, &ignored);
    while (is_readable && (next = as_stage_read(&stage, &record, &ignored)) == AS_NEXT_ITEM) {
        const cJSON *error = as_json_get(record.json, "error");
        is_readable = record.json != NULL;
        counts.results += is_readable && !error;
        counts.faults += error && !as_json_string_is(error, "code", as_code_name(AS_NO_FIT));
        as_record_free(&record);
    }
    as_stage_close(&stage);
    counts.has_other_data = next != AS_NEXT_END;
    return counts;
}

static bool protect_earlier_results(const struct as_record_file *o, struct as_error *err)
{
    const char *path = o->file.path;
    const struct record_counts old = count_records(path);
    if (old.results == 0 && !old.has_other_data)
        return true;
    const struct record_counts now = count_records(o->is_partial ? o->file.temp_path : "");
    if (now.results == 0 || now.faults > 0)
        return as_fail(err, AS_BAD_INPUT, "%s is left as it was, since %s", path,
                       !o->is_partial ? "the input holds no records"
                       : now.results  ? "some records failed"
                                      : "every record failed");
    if (old.has_other_data)
        return as_keep_previous(path, "holds more than records", o->observer, err);
    return old.results <= now.results ||
           as_keep_previous(path, "has more results", o->observer, err);
}

bool as_record_file_commit(struct as_record_file *o, struct as_error *err)
{
    if (o->holds_results && !protect_earlier_results(o, err))
        return false;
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
    if (o->is_partial && o->file.has_name && count_records(o->file.temp_path).results > 0) {
        as_warn(o->observer, "the finished records are in %s", o->file.temp_path);
        o->file.has_name = false;
    }
    as_file_discard(&o->file);
}
