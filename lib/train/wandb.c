/* Writes the JSON lines and the conversion script for Weights & Biases. */
#include "train/wandb.h"

#include "core/embed.h"
#include "core/json_writer.h"
#include "core/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

AS_EMBED(as_wandb_script, "lib/train/wandb_convert.py");

bool as_wandb_check_options(const struct as_run_options *o, struct as_error *err)
{
    enum { MAX_CHARACTERS = 128 };
    static const char forbidden[] = "/\\#?%:";
    if (!o->wandb)
        return true;
    size_t characters = 0;
    for (const char *c = o->wandb_project; *c; c++)
        characters += (*c & 0xc0) != 0x80; /* UTF-8's continuation bytes do not count */
    return (characters <= MAX_CHARACTERS && !strpbrk(o->wandb_project, forbidden)) ||
           as_fail(err, AS_USAGE,
                   "--wandb-project-name is \"%.60s\"; Weights & Biases allows at most %d "
                   "characters, and none of %s",
                   o->wandb_project, MAX_CHARACTERS, forbidden);
}

/* Closes the object that `line` holds, writes it and frees it. */
static bool write_line(struct as_file *file, struct as_strbuf *line, struct as_error *err)
{
    as_json_end(line, '}');
    as_strbuf_putc(line, '\n');
    const bool ok = as_file_write_text(file, line, err);
    as_strbuf_free(line);
    return ok;
}

static bool write_header(struct as_file *file, const struct as_run_options *o, struct as_error *err)
{
    struct as_strbuf line = {0}, options = {0};
    as_options_emit(o->table, &options);
    as_json_begin(&line, NULL, '{');
    as_json_put_int(&line, "format", 1);
    as_json_put_real(&line, "time", as_time_of_day());
    as_json_put_string(&line, "name", o->name);
    as_json_put_bool(&line, "resumed", as_run_resumes(o));
    as_json_put_raw(&line, "options", as_strbuf_cstr(&options), options.length);
    line.failed |= options.failed;
    as_strbuf_free(&options);
    return write_line(file, &line, err);
}

static bool create_file(struct as_file *file, const char *folder, const struct as_run_options *o,
                        struct as_error *err)
{
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "start-%016.0f.jsonl", 1e6 * as_time_of_day());
    return as_path_join(path, folder, name, err) && as_file_create(file, path, err) &&
           write_header(file, o, err) && as_file_commit(file, err);
}

static bool save_script(const char *path, struct as_error *err)
{
    struct as_strbuf script = {0};
    as_strbuf_puts(&script, as_wandb_script);
    const bool ok = as_file_save(path, &script, err);
    as_strbuf_free(&script);
    return ok;
}

/* The script prints the folder to upload. If it fails, wandb gets an empty path and refuses it. */
static bool add_command(struct as_strbuf *command, const char *script, struct as_error *err)
{
    char path[PATH_MAX];
    if (!realpath(script, path))
        return as_fail_errno(err, "cannot find %s", script);
    as_strbuf_puts(command, "wandb sync \"$(python3 '");
    for (const char *c = path; *c; c++) {
        if (*c == '\'')
            as_strbuf_puts(command, "'\\''");
        else
            as_strbuf_putc(command, *c);
    }
    as_strbuf_puts(command, "')\"");
    return true;
}

bool as_wandb_open(struct as_file *file, const char *run_folder, const struct as_run_options *o,
                   struct as_strbuf *command, struct as_error *err)
{
    char folder[PATH_MAX], script[PATH_MAX];
    if (!as_path_join(folder, run_folder, "wandb", err) || !as_make_folders(folder, err))
        return false;
    if (!as_path_join(script, folder, "convert.py", err) || !save_script(script, err))
        return false;
    if (add_command(command, script, err) && create_file(file, folder, o, err))
        return true;
    as_file_discard(file);
    return false;
}

bool as_wandb_write(struct as_file *file, int64_t step, const struct as_scalar *scalars,
                    size_t count, struct as_error *err)
{
    struct as_strbuf line = {0};
    as_json_begin(&line, NULL, '{');
    as_json_put_int(&line, "step", step);
    as_json_put_real(&line, "time", as_time_of_day());
    as_json_begin(&line, "scalars", '{');
    for (const struct as_scalar *s = scalars; s < scalars + count; s++) {
        if (isfinite(s->value))
            as_json_put_real(&line, s->tag, s->value);
        else
            as_json_put_string(&line, s->tag,
                               isnan(s->value) ? "nan"
                               : s->value > 0  ? "inf"
                                               : "-inf");
    }
    as_json_end(&line, '}');
    return write_line(file, &line, err);
}

/* If the line cannot be written, the file reads as that of a killed run. */
void as_wandb_close(struct as_file *file, int status)
{
    if (!file->is_open)
        return;
    struct as_strbuf line = {0};
    as_json_begin(&line, NULL, '{');
    as_json_put_int(&line, "exit_code", status);
    write_line(file, &line, &(struct as_error){0});
    as_file_discard(file);
}
