/* Commits a set of files by switching one symbolic link. Inside the staging folder:
 *
 *     new/       the new files, and an empty NAME.removed for each file that has to go
 *     old/       hard links to the old files
 *     current    a symbolic link to old, and from the commit on to new
 *     ready/     what new/ is renamed to, as the commit, where links cannot be made
 *
 * Each name first becomes a link to current/NAME, which changes no content. After the switch, the
 * files that the links lead to are renamed over them. That same step undoes a commit that did not
 * get as far as the switch. */
#include "core/file_set.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STAGING ".autoshard-commit"
#define NEW STAGING "/new"
#define OLD STAGING "/old"
#define READY STAGING "/ready"
#define CURRENT STAGING "/current"
#define NEXT_LINK STAGING "/link"
#define REMOVED ".removed"

enum { LOCK_SECONDS = 10 };

struct staged_path {
    char text[128];
};

static struct staged_path staged(const char *subfolder, const char *name, const char *suffix)
{
    struct staged_path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", subfolder, name, suffix);
    return path;
}

/* The type of the entry itself, or 0 if there is none. */
static mode_t entry_type(int fd, const char *path)
{
    struct stat status;
    return fstatat(fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode & S_IFMT : 0;
}

static bool is_staged_folder(int fd, const char *path)
{
    return entry_type(fd, STAGING) == S_IFDIR && entry_type(fd, path) == S_IFDIR;
}

static bool links_to(int fd, const char *path, const char *target)
{
    struct staged_path found = {0};
    return readlinkat(fd, path, found.text, sizeof found.text - 1) > 0 &&
           strcmp(found.text, target) == 0;
}

static bool replace_with_link(int fd, const char *path, const char *target)
{
    return symlinkat(target, fd, NEXT_LINK) == 0 && renameat(fd, NEXT_LINK, fd, path) == 0;
}

/* Not every file system can sync a folder, and nothing more can be done where it cannot. */
static void sync_subfolder(int fd, const char *path)
{
    const int subfolder = openat(fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (subfolder >= 0) {
        fsync(subfolder);
        close(subfolder);
    }
}

/* Leaving the staging folder */

static bool settle_file(int fd, const char *name)
{
    if (is_staged_folder(fd, READY))
        return (entry_type(fd, staged(READY, name, REMOVED).text)
                    ? unlinkat(fd, name, 0)
                    : renameat(fd, staged(READY, name, "").text, fd, name)) == 0 ||
               errno == ENOENT;
    if (!links_to(fd, name, staged(CURRENT, name, "").text))
        return true;
    const char *source = links_to(fd, CURRENT, "new") ? NEW : OLD;
    const struct staged_path file = staged(source, name, "");
    return (is_staged_folder(fd, source) && entry_type(fd, file.text)
                ? renameat(fd, file.text, fd, name)
                : unlinkat(fd, name, 0)) == 0;
}

/* Completes or undoes a commit, from whichever step it has reached. */
static bool settle(int fd, const char *folder, const char *const *names, struct as_error *err)
{
    static const char *const subfolders[] = {NEW, OLD, READY, STAGING};
    char path[PATH_MAX];
    if (!is_staged_folder(fd, STAGING))
        return true;
    for (const char *const *name = names; *name; name++)
        if (!settle_file(fd, *name))
            return as_fail_errno(err, "cannot replace %s in %s", *name, folder);
    fsync(fd);
    for (size_t i = 0; i < AS_COUNT(subfolders); i++)
        if (is_staged_folder(fd, subfolders[i]) &&
            !(as_path_join(path, folder, subfolders[i], err) && as_remove_folder(path, err)))
            return false;
    return true;
}

bool as_file_set_recover(const char *folder, const char *const *names, struct as_error *err)
{
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return true;
    const bool ok =
        !is_staged_folder(fd, READY) ||
        (as_lock(fd, LOCK_SECONDS) ? settle(fd, folder, names, err)
                                   : as_fail(err, AS_IO, "another command is writing %s", folder));
    close(fd);
    return ok;
}

/* Opening and closing */

/* Counts the directories that must be created for the path to exist. */
static int count_missing_dirs(const char *path)
{
    char copy[PATH_MAX];
    int count = 0;
    snprintf(copy, sizeof copy, "%s", path);
    for (char *part = copy; !as_path_exists(part) && count < PATH_MAX; part = dirname(part))
        count++;
    return count;
}

bool as_file_set_open(struct as_file_set *set, const char *folder, const char *const *names,
                      struct as_error *err)
{
    *set = (struct as_file_set){.folder = folder, .names = names};
    const int missing = count_missing_dirs(folder);
    if (!as_make_folders(folder, err))
        return false;
    if ((set->fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return as_fail_errno(err, "%s", folder);
    set->is_open = true;
    if (!as_lock(set->fd, 0))
        return as_fail(err, AS_IO, "another command is writing %s; wait for it", folder);
    set->created_dirs = missing;
    return settle(set->fd, folder, names, err);
}

/* The file must be on the folder's disk even if its name is a link to another, so it is created
 * under another name. Its own name serves for messages. */
struct as_file *as_file_set_create(struct as_file_set *set, size_t i, struct as_error *err)
{
    char path[PATH_MAX];
    struct as_file *file = &set->files[i];
    struct stat old;
    if (!as_path_join(path, set->folder, "autoshard.new", err))
        return NULL;
    if (!as_file_create(file, path, err)) {
        as_error_set_errno(err, "cannot create %s in %s", set->names[i], set->folder);
        return NULL;
    }
    if (fstatat(set->fd, set->names[i], &old, 0) == 0)
        fchmod(file->fd, old.st_mode & 0777);
    return as_path_join(file->path, set->folder, set->names[i], err) ? file : NULL;
}

void as_file_set_close(struct as_file_set *set)
{
    char copy[PATH_MAX], *part = copy;
    if (!set->is_open)
        return;
    for (size_t i = 0; set->names[i]; i++)
        as_file_discard(&set->files[i]);
    snprintf(copy, sizeof copy, "%s", set->folder);
    for (int left = set->created_dirs; left > 0 && rmdir(part) == 0; left--)
        part = dirname(part);
    close(set->fd);
    set->is_open = false;
}

/* Committing */

static bool changes(const struct as_file_set *set, size_t i)
{
    return !set->is_kept[i] && (set->files[i].is_open || entry_type(set->fd, set->names[i]));
}

static bool stage_file(struct as_file_set *set, size_t i, struct as_error *err)
{
    const char *name = set->names[i];
    struct as_file *file = &set->files[i];
    if (entry_type(set->fd, name) == S_IFDIR)
        return as_fail(err, AS_IO, "cannot replace %s in %s: it is a folder", name, set->folder);
    if (file->is_open)
        return as_path_join(file->path, set->folder, staged(NEW, name, "").text, err) &&
               as_file_commit(file, err);
    const int marker =
        openat(set->fd, staged(NEW, name, REMOVED).text, O_CREAT | O_WRONLY | O_CLOEXEC, 0666);
    return (marker >= 0 && close(marker) == 0) ||
           as_fail_errno(err, "cannot write in %s", set->folder);
}

static bool stage_new_files(struct as_file_set *set, struct as_error *err)
{
    if (mkdirat(set->fd, STAGING, 0777) != 0 || mkdirat(set->fd, NEW, 0777) != 0)
        return as_fail_errno(err, "cannot write in %s", set->folder);
    for (size_t i = 0; set->names[i]; i++)
        if (changes(set, i) && !stage_file(set, i, err))
            return false;
    sync_subfolder(set->fd, NEW);
    return true;
}

/* A relative link would lead elsewhere from old/, so that gets the link's absolute target. */
static bool link_old_file(const struct as_file_set *set, const char *name)
{
    char path[PATH_MAX], target[PATH_MAX];
    const struct staged_path link = staged(OLD, name, "");
    if (entry_type(set->fd, name) != S_IFLNK)
        return linkat(set->fd, name, set->fd, link.text, 0) == 0 || errno == ENOENT;
    return as_path_join(path, set->folder, name, &(struct as_error){0}) &&
           (!realpath(path, target) || symlinkat(target, set->fd, link.text) == 0);
}

/* Returns whether the file system has the links that a switch needs. No name has changed yet. */
static bool link_old_files(const struct as_file_set *set)
{
    if (mkdirat(set->fd, OLD, 0777) != 0 || symlinkat("old", set->fd, CURRENT) != 0)
        return false;
    for (size_t i = 0; set->names[i]; i++)
        if (changes(set, i) && !link_old_file(set, set->names[i]))
            return false;
    sync_subfolder(set->fd, OLD);
    sync_subfolder(set->fd, STAGING);
    fsync(set->fd);
    return true;
}

static bool switch_links(const struct as_file_set *set)
{
    for (size_t i = 0; set->names[i]; i++)
        if (changes(set, i) &&
            !replace_with_link(set->fd, set->names[i], staged(CURRENT, set->names[i], "").text))
            return false;
    fsync(set->fd);
    return replace_with_link(set->fd, CURRENT, "new");
}

/* Without links, the commit is a rename. A full disk is no reason to do without them. */
static bool make_current(const struct as_file_set *set, bool *has_links)
{
    if ((*has_links = link_old_files(set)))
        return switch_links(set);
    return errno != ENOSPC && errno != EDQUOT && renameat(set->fd, NEW, set->fd, READY) == 0;
}

bool as_file_set_commit(struct as_file_set *set, struct as_error *err)
{
    bool has_links = false;
    const bool is_committed = stage_new_files(set, err) &&
                              (make_current(set, &has_links) ||
                               as_fail_errno(err, "cannot replace the files of %s", set->folder));
    sync_subfolder(set->fd, STAGING);
    if (is_committed && !has_links)
        return settle(set->fd, set->folder, set->names, err);
    settle(set->fd, set->folder, set->names, &(struct as_error){0}); /* links left do no harm */
    return is_committed;
}
