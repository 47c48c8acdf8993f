/* Creates and locks a run's folder, and backs up the previous run's files. */
#include "sharding/rl/run_dir.h"

#include "core/json_writer.h"
#include "sharding/rl/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LATEST_LINK "latest"
#define PROGRESS_FILE "progress.jsonl"
#define META_FILE "meta.json"
#define MARK ".previous"

enum { MARK_BYTES = 32 };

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
           as_path_join(dir->progress_path, dir->folder, PROGRESS_FILE, err);
}

/* A file that cannot be read counts as trained. */
static bool replaces_trained_policy(const struct as_run_dir *dir,
                                    const struct as_train_options *options)
{
    return !options->resume && !options->disable_checkpoint && as_path_exists(dir->model) &&
           !as_policy_checkpoint_is_untrained(dir->model);
}

bool as_run_dir_lock(struct as_run_dir *dir, const struct as_train_options *options,
                     struct as_error *err)
{
    if (!as_make_folders(dir->folder, err))
        return false;
    if (!(dir->lock = fopen(dir->folder, "re")))
        return as_fail_errno(err, "%s", dir->folder);
    if (!as_lock(fileno(dir->lock), 0))
        return as_fail(err, AS_IO, "another as-train is using %s; give this one its own --xpid",
                       dir->folder);
    return options->force || !replaces_trained_policy(dir, options) ||
           as_fail(err, AS_USAGE,
                   "%s holds a trained policy; continue it with --resume, train another under its "
                   "own --xpid, or give --force to rename it and start again",
                   dir->model);
}

/* Sets `mark` to the next of .previous, .previous-2 and so on after those in the folder's file
 * names, so that the files of one run share a mark. */
static void choose_mark(DIR *folder, char mark[static MARK_BYTES])
{
    long long last = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *found = strstr(entry->d_name, MARK), *rest = found ? found + strlen(MARK) : "";
        const long long number = *rest == '-' ? strtoll(rest + 1, NULL, 10) : *rest == '.';
        last = number < INT32_MAX ? AS_MAX(last, number) : last;
    }
    snprintf(mark, MARK_BYTES, last ? MARK "-%lld" : MARK, last + 1);
    rewinddir(folder);
}

static bool is_history_or_log(const char *name)
{
    const size_t stem = strncmp(name, "model_", 6) == 0 ? 6 + strspn(name + 6, "0123456789") : 0;
    return (stem > 6 && strcmp(name + stem, ".safetensors") == 0) ||
           strcmp(name, PROGRESS_FILE) == 0 || strcmp(name, META_FILE) == 0;
}

/* The policy is hard-linked where possible, so that model.safetensors exists at every moment. */
static bool back_up(const struct as_run_dir *dir, int folder, const char *name, const char *mark,
                    struct as_error *err)
{
    char backup[NAME_MAX + MARK_BYTES];
    const char *extension = strchr(name, '.');
    snprintf(backup, sizeof backup, "%.*s%s%s", (int)(extension - name), name, mark, extension);
    return (strcmp(name, AS_MODEL_FILE) == 0 && linkat(folder, name, folder, backup, 0) == 0) ||
           renameat(folder, name, folder, backup) == 0 || errno == ENOENT ||
           as_fail_errno(err, "%s: cannot keep %s as %s", dir->folder, name, backup);
}

static bool back_up_previous_run(const struct as_run_dir *dir,
                                 const struct as_train_options *options,
                                 const struct as_observer *observer, struct as_error *err)
{
    char mark[MARK_BYTES];
    DIR *folder = opendir(dir->folder);
    if (!folder)
        return as_fail_errno(err, "cannot list %s", dir->folder);
    choose_mark(folder, mark);
    const bool has_policy = replaces_trained_policy(dir, options);
    bool ok = !has_policy || back_up(dir, dirfd(folder), AS_MODEL_FILE, mark, err);
    if (ok && has_policy)
        as_warn(observer, "the previous model is kept as %s/model%s.safetensors", dir->folder,
                mark);
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        ok = !is_history_or_log(entry->d_name) ||
             back_up(dir, dirfd(folder), entry->d_name, mark, err);
    closedir(folder);
    return ok;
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
    bool ok = as_strbuf_ok(&settings, err) && as_path_join(path, dir->folder, META_FILE, err) &&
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
