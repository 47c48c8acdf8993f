#include "train/wandb_log.h"

#include "core/number.h"
#include "train/blocks.h"
#include "formats/protobuf.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PART_PREFIX "offline-run-"
#define LOG_NAME "run.wandb"

static bool holds(struct as_proto_value field, const char *string)
{
    return field.bytes && field.length == strlen(string) &&
           memcmp(field.bytes, string, field.length) == 0;
}

/* Keeps the id and the reach of the latest run, or no id if that run is another project's. */
static void recall_record(struct as_wandb_past *past, const struct as_text *bytes,
                          const char *project)
{
    const struct as_proto_value record = {.bytes = bytes->data, .length = bytes->length};
    const struct as_proto_value run = as_proto_get(record, RECORD_RUN);
    const struct as_proto_value id = as_proto_get(run, RUN_ID);
    const struct as_proto_value row = as_proto_get(record, RECORD_ROW);
    const uint64_t step = as_proto_get(as_proto_get(row, ROW_STEP), STEP_NUMBER).number;
    if (id.bytes && !holds(id, past->id)) {
        const bool is_ours = holds(as_proto_get(run, RUN_PROJECT), project);
        snprintf(past->id, sizeof past->id, "%.*s", is_ours ? (int)id.length : 0, id.bytes);
        past->first_step = 0;
    }
    if (row.bytes && past->id[0] && step < AS_MAX_EXACT)
        past->first_step = AS_MAX(past->first_step, (int64_t)step + 1);
}

/* Also cuts off a last record that a crash tore, at which wandb would give up on the later logs. */
static bool recall_log(struct as_wandb_past *past, const char *path, const char *project,
                       struct as_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return errno == ENOENT || as_fail_errno(err, "cannot read %s", path);
    struct as_text record = {0};
    struct stat status = {0};
    int64_t sound = sizeof AS_WANDB_SIGNATURE;
    bool ok = fstat(fileno(file), &status) == 0 && fseeko(file, sound, SEEK_SET) == 0;
    for (; ok && as_blocks_get(file, &record); sound = ftello(file))
        recall_record(past, &record, project);
    ok = ((ok && !ferror(file)) || as_fail_errno(err, "cannot read %s", path)) &&
         as_text_ok(&record, err);
    fclose(file);
    as_text_free(&record);

    const bool is_torn = sound > (int64_t)sizeof AS_WANDB_SIGNATURE && sound < status.st_size &&
                         status.st_size - sound < AS_BLOCK_BYTES;
    return ok &&
           (!is_torn || truncate(path, sound) == 0 || as_fail_errno(err, "cannot mend %s", path));
}

static bool find_last_part(const char *parts, int *last, struct as_error *err)
{
    enum { MOST_DIGITS = 6 }; /* wandb's own folders have a date there, which is longer */
    DIR *listing = opendir(parts);
    if (!listing)
        return as_fail_errno(err, "cannot list %s", parts);
    *last = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, PART_PREFIX, strlen(PART_PREFIX)) != 0)
            continue;
        const char *digits = entry->d_name + strlen(PART_PREFIX);
        if (strspn(digits, "0123456789") <= MOST_DIGITS)
            *last = AS_MAX(*last, (int)strtol(digits, NULL, 10));
    }
    closedir(listing);
    return true;
}

static bool name_log(char path[PATH_MAX], const char *parts, int number, struct as_error *err)
{
    char name[64];
    snprintf(name, sizeof name, PART_PREFIX "%04d/" LOG_NAME, number);
    return as_path_join(path, parts, name, err);
}

static bool recall(struct as_wandb_past *past, const char *parts, int last, const char *project,
                   struct as_error *err)
{
    char path[PATH_MAX];
    for (int number = 1; number <= last; number++)
        if (!name_log(path, parts, number, err) || !recall_log(past, path, project, err))
            return false;
    return true;
}

/* Making the folder claims the number, should two runs start at once. */
static bool create_log(struct as_file *file, const char *parts, int last, struct as_error *err)
{
    char path[PATH_MAX], part[PATH_MAX];
    while (name_log(path, parts, ++last, err)) {
        as_path_folder(part, path);
        if (mkdir(part, 0777) == 0)
            return as_file_create(file, path, err);
        if (errno != EEXIST)
            return as_fail_errno(err, "cannot create the folder %s", part);
    }
    return false;
}

/* The path is absolute, so the command works from anywhere. Older releases of wandb must be given
 * each log's folder, which the pattern does. */
static bool put_command(struct as_text *command, const char *parts, struct as_error *err)
{
    char path[PATH_MAX];
    if (!realpath(parts, path))
        return as_fail_errno(err, "cannot find %s", parts);
    as_text_puts(command, "wandb sync '");
    for (const char *c = path; *c; c++) {
        if (*c == '\'')
            as_text_puts(command, "'\\'"); /* close, escape it, and reopen with the next line */
        as_text_putc(command, *c);
    }
    as_text_puts(command, "'/" PART_PREFIX "*");
    return true;
}

bool as_wandb_log_create(struct as_file *file, const char *folder, const struct as_wandb_run *run,
                         struct as_wandb_past *past, struct as_text *command, struct as_error *err)
{
    char parts[PATH_MAX];
    int last;
    *past = (struct as_wandb_past){0};
    return as_path_join(parts, folder, "wandb", err) && as_make_folders(parts, err) &&
           find_last_part(parts, &last, err) &&
           (!run->resumes || recall(past, parts, last, run->project, err)) &&
           create_log(file, parts, last, err) && put_command(command, parts, err);
}
