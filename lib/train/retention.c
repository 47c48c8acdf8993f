/* Times and deletes temporary checkpoints, and finds the one to go back to. */
#include "train/retention.h"

#include "core/machine.h"
#include "train/backup.h"

#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* By default a run waits this long after a save, so that saving takes under 5% of its time. */
enum { MIN_SECONDS = 60, SECONDS_PER_SECOND_SAVING = 20 };

bool as_temporary_save_is_due(const struct as_checkpoint_writer *s, const struct as_run_options *o)
{
    const double wait = o->save_seconds >= 0
                            ? o->save_seconds
                            : fmax(MIN_SECONDS, SECONDS_PER_SECOND_SAVING * s->save_seconds);
    return as_run_saves(o) && as_now() - s->saved_at >= wait;
}

/* Returns -1 for a folder that is not named after an iteration. */
static int64_t iteration_of(const char *name)
{
    return *name && !name[strspn(name, "0123456789")] ? strtoll(name, NULL, 10) : -1;
}

enum checkpoint_kind { UNREADABLE, TEMPORARY, KEPT };

static enum checkpoint_kind kind_of(const char *folder)
{
    char path[PATH_MAX];
    struct as_error ignored;
    cJSON *state = as_path_join(path, folder, AS_STATE_FILE, &ignored)
                       ? as_json_load(path, AS_STATE_FORMAT, &ignored)
                       : NULL;
    const enum checkpoint_kind kind = !state                                          ? UNREADABLE
                                      : cJSON_IsTrue(as_json_get(state, "temporary")) ? TEMPORARY
                                                                                      : KEPT;
    cJSON_Delete(state);
    return kind;
}

bool as_delete_superseded(struct as_checkpoint_writer *s, const char *scratch, struct as_error *err)
{
    char name[32], path[PATH_MAX];
    snprintf(name, sizeof name, "%" PRId64, s->saved_iteration);
    if (!as_path_join(path, s->folder, name, err))
        return false;
    DIR *listing = kind_of(path) == UNREADABLE ? NULL : opendir(s->folder);
    bool ok = true;
    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));) {
        const int64_t iteration = iteration_of(entry->d_name);
        if (iteration < s->pruned_iteration || iteration >= s->saved_iteration)
            continue;
        ok = as_path_join(path, s->folder, entry->d_name, err);
        if (ok && kind_of(path) == TEMPORARY)
            ok = rename(path, scratch) == 0 ? as_remove_folder(scratch, err)
                                            : as_fail_errno(err, "cannot remove %s", path);
    }
    if (listing) {
        closedir(listing);
        s->pruned_iteration = s->saved_iteration;
    }
    return ok;
}

bool as_keep_replaced(const struct as_checkpoint_writer *s, const char *folder,
                      struct as_error *err)
{
    return !as_path_exists(folder) || kind_of(folder) == TEMPORARY ||
           as_back_up_checkpoint(folder, s->observer, err);
}

/* Returns the last iteration before `end` that has a checkpoint, or -1. */
static int64_t find_earlier(const char *run, int64_t end)
{
    char path[PATH_MAX];
    int64_t last = -1;
    DIR *listing = opendir(run);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const int64_t iteration = iteration_of(entry->d_name);
        if (iteration > last && iteration < end &&
            as_path_join(path, run, entry->d_name, &(struct as_error){0}) &&
            kind_of(path) != UNREADABLE)
            last = iteration;
    }
    if (listing)
        closedir(listing);
    return last;
}

bool as_fail_damaged(const struct as_train_checkpoint *c, struct as_error *err)
{
    const char *slash = strrchr(c->folder, '/');
    const struct as_error cause = *err;
    if (!c->is_latest || !slash ||
        (cause.code != AS_BAD_INPUT && cause.code != AS_BAD_JSON && cause.code != AS_IO))
        return false;
    const int64_t damaged = iteration_of(slash + 1),
                  earlier = find_earlier(c->run, damaged < 0 ? INT64_MAX : damaged);
    if (earlier < 0)
        return as_fail(err, cause.code,
                       "%s; restore the checkpoint from a copy, since the run has no earlier one",
                       cause.message);
    return as_fail(err, cause.code,
                   "%s; restore the checkpoint from a copy, or go back to the one before it by "
                   "writing %" PRId64 " in %.*s/latest",
                   cause.message, earlier, (int)(slash - c->folder), c->folder);
}
