#include "sharding/rl/run_dir.h"

#include "core/emit.h"
#include "sharding/rl/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINK "latest"

bool as_run_dir_locate(struct as_run_dir *j, const struct as_train_options *options,
                       struct as_error *err)
{
    const char *xpid = options->xpid;
    *j = (struct as_run_dir){0};
    if (strchr(xpid, '/') || strspn(xpid, ".") == strlen(xpid))
        return as_fail(err, AS_USAGE,
                       "--xpid is \"%.80s\"; it must be a name, and --savedir the path", xpid);
    if (strcmp(xpid, LINK) == 0 && !options->resume)
        return as_fail(err, AS_USAGE,
                       "--xpid " LINK " is the link to the last run; choose another name");
    return as_path_join(j->folder, options->savedir, xpid, err) &&
           as_path_join(j->model, j->folder, AS_MODEL_FILE, err) &&
           as_path_join(j->progress_path, j->folder, "progress.jsonl", err);
}

bool as_run_dir_lock(struct as_run_dir *j, struct as_error *err)
{
    if (!as_make_folders(j->folder, err))
        return false;
    if (!(j->lock = fopen(j->folder, "re")))
        return as_fail_errno(err, "%s", j->folder);
    return as_lock(fileno(j->lock), 0) ||
           as_fail(err, AS_IO, "another as-train is using %s; give this one its own --xpid",
                   j->folder);
}

static void set_history_aside(const struct as_run_dir *j)
{
    DIR *folder = opendir(j->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        const size_t stem =
            strncmp(name, "model_", 6) == 0 ? 6 + strspn(name + 6, "0123456789") : 0;
        char aside[NAME_MAX + 32];
        snprintf(aside, sizeof aside, "%.*s.previous.safetensors", (int)stem, name);
        if (stem > 6 && strcmp(name + stem, ".safetensors") == 0)
            renameat(dirfd(folder), name, dirfd(folder), aside);
    }
    if (folder)
        closedir(folder);
}

/* The model is linked where that can be done, so that at no moment is there none. */
static bool set_aside(const struct as_run_dir *j, const struct as_train_options *options,
                      const struct as_observer *observer, struct as_error *err)
{
    char model[PATH_MAX], progress[PATH_MAX];
    if (as_policy_checkpoint_is_untrained(j->model))
        return true; /* what was set aside before it is worth more */
    if (!as_path_join(model, j->folder, "model.previous.safetensors", err) ||
        !as_path_join(progress, j->folder, "progress.previous.jsonl", err))
        return false;
    if (!options->disable_checkpoint && as_path_exists(j->model)) {
        unlink(model);
        if (link(j->model, model) != 0 && rename(j->model, model) != 0)
            return as_fail_errno(err, "cannot keep %s as %s", j->model, model);
        as_notice(observer,
                  "this is a new run, since there is no --resume; the last one's model is now %s, "
                  "until the next",
                  model);
    }
    set_history_aside(j);
    return rename(j->progress_path, progress) == 0 || errno == ENOENT ||
           as_fail_errno(err, "cannot keep %s as %s", j->progress_path, progress);
}

static bool write_meta(const struct as_run_dir *j, const struct as_train_options *options,
                       const struct as_text *about, struct as_error *err)
{
    char path[PATH_MAX];
    struct as_text text = {0}, settings = {0};
    struct as_file file = {0};
    as_options_emit(options->table, &settings);
    as_emit_open(&text, NULL, '{');
    as_emit_raw(&text, NULL, about->data, about->length);
    as_emit_string(&text, "version", AS_VERSION);
    as_emit_line_break(&text);
    as_emit_raw(&text, "options", as_text_string(&settings), settings.length);
    as_text_puts(&text, "}\n");
    bool ok = as_text_ok(&settings, err) && as_path_join(path, j->folder, "meta.json", err) &&
              as_file_create(&file, path, err) && as_file_write_text(&file, &text, err) &&
              as_file_commit(&file, err);
    as_file_discard(&file);
    as_text_free(&settings);
    as_text_free(&text);
    return ok;
}

/* A convenience: it gives way to anything else of that name, and to a disk without links. */
static void link_latest(const struct as_train_options *options)
{
    char path[PATH_MAX];
    struct as_error ignored;
    struct stat status;
    if (strcmp(options->xpid, LINK) == 0 || !as_path_join(path, options->savedir, LINK, &ignored))
        return;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        unlink(path);
    (void)!symlink(options->xpid, path);
}

bool as_run_dir_start(struct as_run_dir *j, const struct as_train_options *options,
                      const struct as_text *about, const struct as_observer *observer,
                      struct as_error *err)
{
    if (!(options->resume || set_aside(j, options, observer, err)) ||
        !write_meta(j, options, about, err))
        return false;
    link_latest(options);
    return as_outlet_open(&j->progress, j->progress_path,
                          options->resume ? AS_OUTLET_RESUMED_LOG : AS_OUTLET_LOG, err);
}

bool as_run_dir_append_progress(struct as_run_dir *j, const struct as_record *record, struct as_error *err)
{
    return as_record_write(record, j->progress.stream, err) ||
           as_fail_at(err, "%s", j->progress_path);
}

void as_run_dir_close(struct as_run_dir *j)
{
    as_outlet_close(&j->progress);
    if (j->lock)
        fclose(j->lock);
    j->lock = NULL;
}
