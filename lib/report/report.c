/* Chooses the report's format, runs the comparison or the explanation, and writes the result. */
#include "report/report.h"

#include "core/overwrite.h"
#include "core/record_file.h"
#include "core/unused_options.h"
#include "report/formats.h"
#include "report/graph/graph.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

const char *const as_report_format_names[] = {"table", "csv", "html", "steptime_memories", NULL};

static bool ends_with(const char *path, const char *suffix)
{
    const size_t length = strlen(path), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(path + length - wanted, suffix) == 0;
}

static int choose_format(const struct as_report_options *options)
{
    const char *extension = options->path ? strrchr(options->path, '.') : NULL;
    if (options->format >= 0)
        return options->format;
    if (extension && ends_with(options->path, "steptime_memories.csv"))
        return AS_REPORT_STEPTIME_MEMORIES;
    if (extension && strcasecmp(extension, ".htm") == 0)
        return AS_REPORT_HTML;
    for (int format = 0; extension && as_report_format_names[format]; format++)
        if (strcasecmp(extension + 1, as_report_format_names[format]) == 0)
            return format;
    return AS_REPORT_TABLE;
}

/* Wainscot's file has a row for each step, and for each placement that ran out of memory. Other
 * failures and other kinds of records are left out with a warning. */
static bool render_wainscot(const struct as_results *results, const struct as_observer *observer,
                            struct as_strbuf *out, struct as_error *err)
{
    const struct as_placement_list *list = &results->placements;
    const size_t others = results->plans.count + results->curves.count + results->runs.count +
                          results->reductions.count;
    int64_t unlisted = results->unattributed;
    if (list->count == 0)
        return as_fail(
            err, AS_BAD_INPUT,
            "steptime_memories is for placed graphs, but the input has none; run as-place first");
    for (size_t i = 0; i < list->count; i++)
        unlisted += list->items[i].failure && !list->items[i].found_no_fit;
    if (unlisted > 0)
        as_warn(observer, "steptime_memories has no row for %" PRId64 " failed record%s", unlisted,
                AS_PLURAL(unlisted));
    if (others > 0)
        as_warn(observer, "steptime_memories leaves out the records that are not graphs");
    as_render_steptime_memories(list, out);
    return true;
}

static bool render_comparison(const struct as_report_options *options, int format,
                              const struct as_observer *observer, struct as_strbuf *out,
                              int64_t *failures, bool *has_results, struct as_error *err)
{
    const char *baseline = format == AS_REPORT_STEPTIME_MEMORIES ? NULL : options->baseline;
    struct as_results results;
    bool ok = as_results_read(&results, options->input, format == AS_REPORT_HTML, observer, err) &&
              as_results_compare(&results, baseline, err);
    if (ok && format == AS_REPORT_STEPTIME_MEMORIES)
        ok = render_wainscot(&results, observer, out, err);
    else if (ok && format == AS_REPORT_CSV)
        as_render_csv(&results, observer, out);
    else if (ok && format == AS_REPORT_HTML)
        as_render_html(&results, out);
    else if (ok)
        as_render_table(&results, out);
    *failures = results.failures;
    *has_results = results.records > results.failures;
    as_results_free(&results);
    return ok;
}

static bool save(struct as_record_file *file, const struct as_strbuf *text, bool has_results,
                 struct as_error *err)
{
    struct stat old;
    if (!has_results && file->is_atomic && stat(file->file.path, &old) == 0 && old.st_size > 0)
        return as_fail(err, AS_BAD_INPUT, "%s is left as it was, since every record failed",
                       file->file.path);
    return as_strbuf_write(text, file->stream, err) ? as_record_file_commit(file, err)
                                                    : as_fail_at(err, "%s", file->file.path);
}

bool as_report(const struct as_report_options *options, FILE *out,
               const struct as_observer *observer, int64_t *failures, struct as_error *err)
{
    const bool to_file = options->path && strcmp(options->path, "-") != 0;
    const int format = choose_format(options);
    struct as_strbuf text = {0};
    struct as_record_file file = {0};
    if (to_file && as_path_same(options->path, options->input))
        return as_fail(err, AS_USAGE, "--out %s would overwrite the records; choose another path",
                       options->path);
    if (to_file && !as_check_holds_no_data("--out", options->path, err))
        return false;
    if (options->explain && format != AS_REPORT_TABLE)
        return as_fail(err, AS_USAGE, "--explain writes plain text, and no other format");
    if (options->explain)
        as_warn_unused(observer, AS_NAMES("baseline"), "with --explain");
    else
        as_warn_unused(observer, AS_NAMES("cost-model"), "without --explain");
    if (format == AS_REPORT_STEPTIME_MEMORIES)
        as_warn_unused(observer, AS_NAMES("baseline"),
                       "on steptime_memories, which has no speed-ups");

    /* Create the file first, so that a bad path fails before a long pipeline has finished. */
    bool has_results = false;
    bool ok = !to_file || as_record_file_open(&file, options->path, AS_WRITE_ATOMIC, err);
    if (ok)
        ok = options->explain
                 ? as_explain(options, observer, &text, failures, err)
                 : render_comparison(options, format, observer, &text, failures, &has_results, err);
    has_results |= options->explain && text.length > 0;
    if (ok)
        ok = to_file ? save(&file, &text, has_results, err) : as_strbuf_write(&text, out, err);
    as_record_file_close(&file);
    as_strbuf_free(&text);
    return ok;
}
