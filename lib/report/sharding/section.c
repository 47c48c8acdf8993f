/* One section of sharding plans: its title, and the notes around its tables. */
#include "report/sharding/sharding.h"

#include "core/number.h"
#include "report/fields.h"

#include <math.h>
#include <string.h>

static void describe_setting(const struct as_summary_section *section, struct as_strbuf *out)
{
    const struct as_plan_setting *setting = &section->setting;
    as_strbuf_printf(out, "%d device%s", setting->ndevices, AS_PLURAL(setting->ndevices));
    if (!setting->memory_hash)
        as_strbuf_puts(out, " with no memory limit");
    else if (setting->min_memory == setting->max_memory)
        as_strbuf_printf(out, " of %s", as_bytes((double)setting->max_memory).text);
    else
        as_strbuf_printf(out, " of %s to %s", as_bytes((double)setting->min_memory).text,
                         as_bytes((double)setting->max_memory).text);
    if (setting->sharding_groups > 1)
        as_strbuf_printf(out, " in each of %d sharding groups", setting->sharding_groups);
    if (setting->hardware)
        as_strbuf_printf(out, ", measured on %s", setting->hardware);
    else
        as_strbuf_puts(out, ", not measured");
    if (setting->job.is_distributed) {
        as_strbuf_puts(out, ", as distributed steps of ");
        as_describe_job_layout(&setting->job, setting->ndevices, out);
    }
}

static void describe_source(const struct as_summary_section *section, struct as_strbuf *out)
{
    if (section->samples == section->count)
        as_strbuf_puts(out, "Tasks from the built-in synthetic sample");
    else if (section->samples > 0)
        as_strbuf_puts(out, "Some tasks from the built-in synthetic sample");
    else if (section->synthetic > 0)
        as_strbuf_puts(out, section->synthetic == section->measured ? "Synthetic ids"
                                                                    : "Partly synthetic ids");
}

static void note_row(const struct as_summary_section *section, const struct as_summary_row *row,
                     struct as_strbuf *out)
{
    const struct as_summary_row *baseline = section->baseline;
    for (size_t i = 0; i < row->count; i++) {
        if (row->results[i]->failure) {
            as_strbuf_printf(out, "%s failed%s: %s\n", row->label,
                             row->failed > 1 ? ", for example" : "", row->results[i]->failure);
            break;
        }
    }
    if (section->measured > 0 && row->measured + row->failed < row->count)
        as_strbuf_printf(out, "%s: %zu of its plans were not measured.\n", row->label,
                         row->count - row->measured - row->failed);
    if (!baseline || row == baseline || row->measured == 0)
        return;
    if (row->failed || baseline->failed || row->speedup.pairs < baseline->speedup.pairs)
        as_strbuf_printf(
            out,
            "%s's speed-up covers the %zu task%s that it and the baseline both solved; "
            "its other columns cover all that it solved.\n",
            row->label, row->speedup.pairs, AS_PLURAL(row->speedup.pairs));
}

static void note_comparison(const struct as_summary_section *section, struct as_strbuf *out)
{
    const struct as_summary_row *baseline = section->baseline;
    const struct as_job_layout *job = &section->setting.job;
    bool crosses_groups = false, has_single_task = false, lacks_links = false, lacks_comm = false;
    if (baseline && section->measured > 0 && section->nrows > 1)
        as_strbuf_printf(
            out, "Speed-up is the geometric mean over tasks of %s's %s / each row's.\n",
            baseline->label, job->is_distributed ? "step time" : "slowest device's time");
    if (job->shares_cores)
        as_strbuf_puts(out, AS_SHARED_CORES_NOTE);
    if (!baseline && section->measured > 0)
        as_strbuf_puts(out, "The baseline has no records in this setting.\n");
    for (const struct as_summary_row *row = section->rows; row < section->rows + section->nrows;
         row++) {
        note_row(section, row, out);
        crosses_groups |= row->speedup.crosses_groups;
        lacks_links |= section->has_comm && row->measured > 0 && isnan(row->step_ms);
        lacks_comm |= row->accuracy.lacks_comm;
        has_single_task |= row->speedup.pairs == 1 && !isnan(row->speedup.low);
    }
    if (lacks_links)
        as_strbuf_puts(out,
                       "Plans without links have no modelled collectives; see as-plan --comm.\n");
    if (lacks_comm)
        as_strbuf_puts(
            out,
            "Plans without links are predicted without communication; see as-measure --links.\n");
    if (has_single_task)
        as_strbuf_puts(out, "With only one task, the interval reflects timing noise alone.\n");
    if (crosses_groups)
        as_strbuf_puts(out, "* Not timed in one group with the baseline, so this ratio may include "
                            "timing drift; see as-measure --window.\n");
}

static void note_predictions(const struct as_summary_section *section, struct as_strbuf *out)
{
    const struct as_summary_row *rows = section->rows, *end = rows + section->nrows, *first = NULL;
    bool is_mixed = false, is_compared = false;
    for (const struct as_summary_row *row = rows; row < end; row++) {
        if (section->measured == 0 && row->predicted.count == 0 && row->failed < row->count)
            as_strbuf_printf(out, "%s has no predicted step; see as-plan --hardware.\n",
                             row->label);
        if (row->predicted.count == 0)
            continue;
        first = first ? first : row;
        is_mixed = is_mixed || !row->predicted.predictor ||
                   strcmp(row->predicted.predictor, first->predicted.predictor) != 0;
        is_compared |= row != section->baseline && row->predicted.speedup.pairs > 0;
    }
    if (!section->shows_predictions || !first)
        return;
    if (!is_mixed)
        as_strbuf_printf(out, "The steps are predicted by %s.\n", first->predicted.predictor);
    for (const struct as_summary_row *row = rows; is_mixed && row < end; row++)
        if (row->predicted.count > 0)
            as_strbuf_printf(out, "%s is predicted by %s.\n", row->label,
                             row->predicted.predictor ? row->predicted.predictor
                                                      : "several models");
    if (is_mixed)
        as_strbuf_puts(out, "Predictions from different models are not compared.\n");
    if (is_compared && section->baseline)
        as_strbuf_printf(
            out,
            "Predicted speed-up is the geometric mean over tasks of %s's step time / each row's.\n",
            section->baseline->label);
}

/* Plans for the same devices may keep different reserves, and so have different memory limits. */
static void note_limits(const struct as_summary_section *section, struct as_strbuf *out)
{
    const struct as_summary_row *rows = section->rows, *end = rows + section->nrows;
    bool differ = false;
    for (const struct as_summary_row *row = rows; row < end; row++)
        differ |= row->max_limit != rows->max_limit;
    for (const struct as_summary_row *row = rows; differ && row < end; row++)
        as_strbuf_printf(out, "%s%s for %s%s",
                         row == rows ? "The reserves differ, so the memory limits are " : ", ",
                         as_bytes((double)row->max_limit).text, row->label,
                         row + 1 == end ? ".\n" : "");
}

void as_render_plan_section(const struct as_summary_section *section, struct as_document doc)
{
    struct as_strbuf text = {0};
    describe_setting(section, &text);
    as_document_title(doc, &text);
    describe_source(section, &text);
    as_document_intro(doc, &text);
    as_render_plan_tables(section, doc);
    note_predictions(section, &text);
    note_limits(section, &text);
    if (section->setting.sharding_groups > 1)
        as_strbuf_puts(&text, AS_SHARDING_GROUPS_NOTE "\n");
    note_comparison(section, &text);
    as_document_notes(doc, &text);
}
