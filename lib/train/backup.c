/* Recognises an earlier run's log, and gives it or a checkpoint a name that nothing else has. */
#include "train/backup.h"

#include "core/file.h"
#include "core/overwrite.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void choose_name(char backup[static PATH_MAX + 32], const char *path)
{
    for (int n = 1; n == 1 || as_path_exists(backup); n++)
        as_path_marked(backup, path, "previous", n);
}

bool as_back_up_checkpoint(const char *folder, const struct as_observer *observer,
                           struct as_error *err)
{
    char backup[PATH_MAX + 32];
    choose_name(backup, folder);
    if (rename(folder, backup) != 0)
        return as_fail_errno(err, "cannot keep %s as %s", folder, backup);
    as_warn(observer, "the earlier checkpoint %s is kept as %s", folder, backup);
    return true;
}

/* What a file holds, from the least valuable. */
enum contents { DISPOSABLE, OTHER_DATA, LOG_OF_RUN };

/* A dry run writes none of these events. Its records, and the task that --describe replaces, are
 * disposable. */
static enum contents classify_line(const char *line, bool describes)
{
    static const char *const events[] = {"train\"", "eval\"",   "save\"",
                                         "end\"",   "volume\"", "time\""};
    static const char head[] = "\"kind\":\"run\",\"event\":\"";
    const char *found = strstr(line, head);
    for (size_t i = 0; found && i < AS_COUNT(events); i++)
        if (strncmp(found + strlen(head), events[i], strlen(events[i])) == 0)
            return LOG_OF_RUN;
    const bool is_task = strstr(line, "\"kind\":\"tables\"") && !strstr(line, "\"plan\":");
    return found || (describes && is_task) ? DISPOSABLE : OTHER_DATA;
}

static enum contents classify(FILE *file, bool describes)
{
    enum contents most = DISPOSABLE;
    char *line = NULL;
    for (size_t size = 0; most != LOG_OF_RUN && getline(&line, &size, file) > 0;) {
        const enum contents own = classify_line(line, describes);
        most = AS_MAX(most, own);
    }
    free(line);
    return most;
}

/* The log is not renamed, because it is already open and locked, and tail -f may be reading it. */
static bool copy_log(FILE *log, mode_t mode, const char *backup, struct as_error *err)
{
    struct as_file copy;
    char bytes[BUFSIZ];
    bool ok = as_file_create(&copy, backup, err);
    if (ok)
        fchmod(copy.fd, mode & 0777); /* not every file system has permissions */
    ok = ok && (fseek(log, 0, SEEK_SET) == 0 || as_fail_errno(err, "cannot read"));
    while (ok && !feof(log)) {
        const size_t size = fread(bytes, 1, sizeof bytes, log);
        ok = ferror(log) ? as_fail_errno(err, "cannot read")
                         : as_file_write(&copy, bytes, size, err);
    }
    ok = ok && as_file_commit(&copy, err);
    as_file_discard(&copy);
    return ok;
}

static bool keep_log(const struct as_run_options *o, FILE *log, const char *path, mode_t mode,
                     const struct as_observer *observer, struct as_error *err)
{
    const enum contents contents = classify(log, o->describe);
    char backup[PATH_MAX + 32];
    if (contents == DISPOSABLE)
        return true;
    if (o->dry_run || o->describe)
        return as_fail(err, AS_USAGE, "--out %s holds %s; give --%s another file, or no --out",
                       o->out, contents == LOG_OF_RUN ? "the log of a run" : "other data",
                       o->dry_run ? "dry-run" : "describe");
    if (as_run_resumes(o))
        return contents == LOG_OF_RUN ||
               as_fail(err, AS_USAGE, "--out %s is not the log of a run; name another file",
                       o->out);
    choose_name(backup, path);
    if (!copy_log(log, mode, backup, err))
        return as_fail_at(err, "keeping the earlier log %s", o->out);
    as_warn(observer, "the earlier %s %s is kept as %s", contents == LOG_OF_RUN ? "log" : "file",
            o->out, backup);
    return true;
}

bool as_back_up_log(const struct as_run_options *o, const struct as_observer *observer,
                    struct as_error *err)
{
    char path[PATH_MAX];
    struct stat status;
    if (!o->out || strcmp(o->out, "-") == 0 || !realpath(o->out, path) ||
        stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    FILE *log = fopen(path, "re");
    if (!log)
        return status.st_size == 0 || as_fail_errno(err, "cannot read what %s holds", o->out);
    const bool ok = keep_log(o, log, path, status.st_mode, observer, err);
    fclose(log);
    return ok;
}
