/* Creates and locks a run's folder, and backs up the previous run's files. */
#include "sharding/rl/run_dir.h"

#include "core/json_writer.h"
#include "sharding/rl/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LATEST_LINK "latest"

bool as_run_dir_locate(struct as_run_dir *dir, const struct as_train_options *options,
                       struct as_error *err)
{
    const char *xpid = options->xpid;
    *dir = (struct as_run_dir){0};
    if (strchr(xpid, '/') || strspn(xpid, ".") == strlen(xpid))
        return as_fail(err, AS_USAGE,
                       "--xpid is \"%.80s\"; it must be a name, and --savedir the path", xpid);
    if (strcmp(xpid, LATEST_LINK) == 0 && !options->resume)
        return as_fail(err, AS_USAGE,
                       "--xpid " LATEST_LINK " is the link to the last run; choose another name");
    return as_path_join(dir->folder, options->savedir, xpid, err) &&
           as_path_join(dir->model, dir->folder, AS_MODEL_FILE, err) &&
           as_path_join(dir->progress_path, dir->folder, "progress.jsonl", err);
}

bool as_run_dir_lock(struct as_run_dir *dir, struct as_error *err)
{
    if (!as_make_folders(dir->folder, err))
        return false;
    if (!(dir->lock = fopen(dir->folder, "re")))
        return as_fail_errno(err, "%s", dir->folder);
    return as_lock(fileno(dir->lock), 0) ||
           as_fail(err, AS_IO, "another as-train is using %s; give this one its own --xpid",
                   dir->folder);
}

static void back_up_history(const struct as_run_dir *dir)
{
    DIR *folder = opendir(dir->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        const size_t stem =
            strncmp(name, "model_", 6) == 0 ? 6 + strspn(name + 6, "0123456789") : 0;
        char backup[NAME_MAX + 32];
        snprintf(backup, sizeof backup, "%.*s.previous.safetensors", (int)stem, name);
        if (stem > 6 && strcmp(name + stem, ".safetensors") == 0)
            renameat(dirfd(folder), name, dirfd(folder), backup);
    }
    if (folder)
        closedir(folder);
}

/* The checkpoint is hard-linked where possible, so that model.safetensors exists at every
 * moment. */
static bool back_up_previous_run(const struct as_run_dir *dir,
                                 const struct as_train_options *options,
                                 const struct as_observer *observer, struct as_error *err)
{
    char model[PATH_MAX], progress[PATH_MAX];
    if (as_policy_checkpoint_is_untrained(dir->model))
        return true; /* keep the older backup, which is worth more */
    if (!as_path_join(model, dir->folder, "model.previous.safetensors", err) ||
        !as_path_join(progress, dir->folder, "progress.previous.jsonl", err))
        return false;
    if (!options->disable_checkpoint && as_path_exists(dir->model)) {
        unlink(model);
        if (link(dir->model, model) != 0 && rename(dir->model, model) != 0)
            return as_fail_errno(err, "cannot keep %s as %s", dir->model, model);
        as_warn(observer,
                "starting a new run, since --resume was not given; the previous model is kept as "
                "%s until the next new run",
                model);
    }
    back_up_history(dir);
    return rename(dir->progress_path, progress) == 0 || errno == ENOENT ||
           as_fail_errno(err, "cannot keep %s as %s", dir->progress_path, progress);
}

static bool write_meta(const struct as_run_dir *dir, const struct as_train_options *options,
                       const struct as_strbuf *about, struct as_error *err)
{
    char path[PATH_MAX];
    struct as_strbuf text = {0}, settings = {0};
    as_options_emit(options->table, &settings);
    as_json_begin(&text, NULL, '{');
    as_json_put_raw(&text, NULL, about->data, about->length);
    as_json_put_string(&text, "version", AS_VERSION);
    as_json_put_newline(&text);
    as_json_put_raw(&text, "options", as_strbuf_cstr(&settings), settings.length);
    as_strbuf_puts(&text, "}\n");
    bool ok = as_strbuf_ok(&settings, err) && as_path_join(path, dir->folder, "meta.json", err) &&
              as_file_save(path, &text, err);
    as_strbuf_free(&settings);
    as_strbuf_free(&text);
    return ok;
}

/* The link is only a convenience. It is skipped if something else has its name, or if the file
 * system has no symbolic links. */
static void link_latest(const struct as_train_options *options)
{
    char path[PATH_MAX];
    struct as_error ignored;
    struct stat status;
    if (strcmp(options->xpid, LATEST_LINK) == 0 ||
        !as_path_join(path, options->savedir, LATEST_LINK, &ignored))
        return;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        unlink(path);
    (void)!symlink(options->xpid, path);
}

bool as_run_dir_start(struct as_run_dir *dir, const struct as_train_options *options,
                      const struct as_strbuf *about, const struct as_observer *observer,
                      struct as_error *err)
{
    if (!options->resume && !back_up_previous_run(dir, options, observer, err))
        return false;
    if (!write_meta(dir, options, about, err))
        return false;
    link_latest(options);
    return as_record_file_open(&dir->progress, dir->progress_path,
                               options->resume ? AS_APPEND_LOG : AS_WRITE_LOG, err);
}

void as_run_dir_close(struct as_run_dir *dir)
{
    as_record_file_close(&dir->progress);
    if (dir->lock)
        fclose(dir->lock);
    dir->lock = NULL;
}
