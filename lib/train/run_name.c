/* Reserves a unique name for a run by creating its folders. */
#include "train/run_name.h"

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

static bool claim_both(const struct as_run_options *o, const char *name, bool *is_ours,
                       struct as_error *err)
{
    char summary[PATH_MAX], saved[PATH_MAX];
    if (!as_summary_folder(summary, o, name, err) || !claim_folder(summary, is_ours, err))
        return false;
    if (!*is_ours || !as_run_saves(o))
        return true;
    const bool ok = as_path_join(saved, o->save, name, err) &&
                    (as_path_same(saved, summary) || claim_folder(saved, is_ours, err));
    if (!ok || !*is_ours)
        rmdir(summary);
    return ok;
}

bool as_run_name(const struct as_run_options *o, struct as_strbuf *name, struct as_error *err)
{
    const time_t now = time(NULL);
    char text[PATH_MAX];
    struct tm local;
    if (as_run_resumes(o)) {
        if (!realpath(o->load, text))
            return as_fail_errno(err, "%s", o->load);
        as_strbuf_puts(name, strrchr(text, '/') + 1);
        return as_strbuf_ok(name, err);
    }
    strftime(text, sizeof text, "-%m-%d-%H-%M", localtime_r(&now, &local));
    bool is_ours = o->dry_run;
    for (int attempt = 1; attempt == 1 || !is_ours; attempt++) {
        as_strbuf_truncate(name, 0);
        as_strbuf_printf(name, attempt == 1 ? "%s%s" : "%s%s-%d", o->name, text, attempt);
        if (!as_strbuf_ok(name, err) || (!is_ours && !claim_both(o, name->data, &is_ours, err)))
            return false;
    }
    return true;
}
