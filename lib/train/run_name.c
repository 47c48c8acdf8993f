/* Reserves a unique name for a run by creating its folders. */
#include "train/run_name.h"

#include "train/checkpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

bool as_summary_folder(char path[PATH_MAX], const struct as_run_options *o, const char *name,
                       struct as_error *err)
{
    char runs[PATH_MAX];
    return as_path_join(runs, o->summary_dir, "runs", err) && as_path_join(path, runs, name, err);
}

/* mkdir is atomic, so of several runs that start together only one gets the folder. */
static bool claim_folder(const char *path, bool *is_ours, struct as_error *err)
{
    char parent[PATH_MAX];
    as_path_folder(parent, path);
    if (!as_make_folders(parent, err))
        return false;
    *is_ours = mkdir(path, 0777) == 0;
    return *is_ours || errno == EEXIST || as_fail_errno(err, "cannot create the folder %s", path);
}

static bool save_folder(char path[PATH_MAX], const struct as_run_options *o, const char *name,
                        struct as_error *err)
{
    return o->save ? as_path_join(path, o->save, name, err) : as_summary_folder(path, o, name, err);
}

static bool claim_both(const struct as_run_options *o, const char *name, bool *is_ours,
                       struct as_error *err)
{
    char summary[PATH_MAX], saved[PATH_MAX];
    if (!as_summary_folder(summary, o, name, err) || !claim_folder(summary, is_ours, err))
        return false;
    if (!*is_ours || !as_run_saves(o))
        return true;
    const bool ok = save_folder(saved, o, name, err) &&
                    (as_path_same(saved, summary) || claim_folder(saved, is_ours, err));
    if (!ok || !*is_ours)
        rmdir(summary);
    return ok;
}

/* Appends the first suffix that makes the name free. Attempt 1 has none. */
static bool claim_name(const struct as_run_options *o, int attempt, struct as_strbuf *name,
                       struct as_error *err)
{
    const size_t stem = name->length;
    for (bool is_ours = o->dry_run; !is_ours; attempt++) {
        as_strbuf_truncate(name, stem);
        if (attempt > 1)
            as_strbuf_printf(name, "-%d", attempt);
        if (!as_strbuf_ok(name, err) || !claim_both(o, name->data, &is_ours, err))
            return false;
    }
    return true;
}

static bool name_new_run(const struct as_run_options *o, struct as_strbuf *name,
                         char folder[PATH_MAX], struct as_error *err)
{
    const time_t now = time(NULL);
    char suffix[32];
    struct tm local;
    strftime(suffix, sizeof suffix, "-%m-%d-%H-%M", localtime_r(&now, &local));
    as_strbuf_printf(name, "%s%s", o->name, suffix);
    return as_strbuf_ok(name, err) && claim_name(o, 1, name, err) &&
           save_folder(folder, o, name->data, err);
}

/* The mode is read too, so that root also leaves a folder alone that was made read-only. */
static bool is_own_and_writable(const char *folder)
{
    struct stat status;
    return stat(folder, &status) == 0 && status.st_uid == geteuid() && status.st_mode & S_IWUSR &&
           access(folder, W_OK) == 0;
}

static bool name_resumed_run(const struct as_run_options *o, struct as_strbuf *name,
                             char folder[PATH_MAX], const struct as_observer *observer,
                             struct as_error *err)
{
    char path[PATH_MAX];
    if (!realpath(o->load, path))
        return as_fail_errno(err, "%s", o->load);
    as_strbuf_puts(name, strrchr(path, '/') + 1);
    if (!as_strbuf_ok(name, err) || !save_folder(folder, o, name->data, err))
        return false;
    if (!as_run_saves(o) || (o->save && as_path_same(folder, o->load)))
        return true;
    if (o->save ? as_path_same(o->save, o->load) : is_own_and_writable(o->load)) {
        snprintf(folder, PATH_MAX, "%s", o->load);
        return true;
    }
    if (!as_path_join(path, folder, AS_LATEST_FILE, err))
        return false;
    const bool is_taken = as_path_exists(path);
    if (is_taken && !(claim_name(o, 2, name, err) && save_folder(folder, o, name->data, err)))
        return false;
    if (!o->save)
        as_warn(observer, "%s is read-only or another user's, so checkpoints go to %s", o->load,
                folder);
    else if (is_taken)
        as_warn(observer, "%s exists, so checkpoints go to %s", path, folder);
    return true;
}

bool as_run_name(const struct as_run_options *o, struct as_strbuf *name, struct as_strbuf *folder,
                 const struct as_observer *observer, struct as_error *err)
{
    char path[PATH_MAX];
    if (!(as_run_resumes(o) ? name_resumed_run(o, name, path, observer, err)
                            : name_new_run(o, name, path, err)))
        return false;
    if (as_run_saves(o) && !as_run_resumes(o) && !o->save)
        as_warn(observer, "with no --save, checkpoints go to %s", path);
    as_strbuf_puts(folder, path);
    return as_strbuf_ok(folder, err);
}
