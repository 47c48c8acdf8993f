/* What the report says of plans, around their tables. */
#include "report/formats.h"

#include <math.h>
#include <string.h>

void as_describe_job_layout(const struct as_job_layout *fabric, int ranks, struct as_text *out)
{
    as_text_printf(out, "%d rank%s", ranks, AS_PLURAL(ranks));
    if (fabric->hosts > 0)
        as_text_printf(out, " on %" PRId64 " host%s", fabric->hosts, AS_PLURAL(fabric->hosts));
    if (*fabric->carrier && strcmp(fabric->carrier, "none") != 0)
        as_text_printf(out, ", joined by %s", fabric->carrier);
    as_text_puts(out, fabric->shares_cores ? ", sharing cores" : "");
}

static void word_title(const struct as_summary_section *section, struct as_text *out)
{
    const struct as_plan_setting *setting = &section->setting;
    as_text_printf(out, "%d device%s", setting->ndevices, AS_PLURAL(setting->ndevices));
    if (!setting->memories)
        as_text_puts(out, " with no cap");
    else if (setting->least_memory == setting->most_memory)
        as_text_printf(out, " of %s", as_bytes((double)setting->most_memory).text);
    else
        as_text_printf(out, " of %s to %s", as_bytes((double)setting->least_memory).text,
                       as_bytes((double)setting->most_memory).text);
    if (setting->hardware)
        as_text_printf(out, ", measured on %s", setting->hardware);
    else
        as_text_puts(out, ", not measured");
    if (setting->fabric.is_distributed) {
        as_text_puts(out, ", as whole steps of ");
        as_describe_job_layout(&setting->fabric, setting->ndevices, out);
    }
}

static void word_source(const struct as_summary_section *section, struct as_text *out)
{
    if (section->samples == section->count)
        as_text_puts(out, "Tasks from the built-in synthetic sample");
    else if (section->samples > 0)
        as_text_puts(out, "Some tasks from the built-in synthetic sample");
    else if (section->synthetic > 0)
        as_text_puts(out, section->synthetic == section->measured ? "Synthetic ids"
                                                                  : "Partly synthetic ids");
}

static void word_notes(const struct as_summary_section *section, struct as_text *out)
{
    const struct as_row *baseline = section->baseline;
    const struct as_job_layout *fabric = &section->setting.fabric;
    bool crosses = false, lone = false, unlinked = false, lacks_comm = false;
    if (baseline && section->measured > 0 && section->nrows > 1)
        as_text_printf(out,
                       "Speed-up: the %s under %s over the %s under each, as a geometric mean.\n",
                       fabric->is_distributed ? "measured step" : "slowest device", baseline->label,
                       fabric->is_distributed ? "step" : "slowest");
    if (fabric->shares_cores)
        as_text_puts(out, AS_SHARED_CORES_NOTE);
    if (!baseline && section->measured > 0)
        as_text_puts(out, "The baseline has no records in this setting.\n");
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        crosses |= row->gain.crosses_groups;
        for (size_t i = 0, told = 0; !told && i < row->count; i++)
            if ((told = row->results[i]->failure != NULL))
                as_text_printf(out, "%s failed%s: %s\n", row->label,
                               row->failed > 1 ? ", for one" : "", row->results[i]->failure);
        unlinked |= section->has_comm && row->measured > 0 && isnan(row->step_ms);
        lacks_comm |= row->forecast.lacks_comm;
        lone |= row->gain.pairs == 1 && !isnan(row->gain.low);
        if (section->measured > 0 && row->measured + row->failed < row->count)
            as_text_printf(out, "%s: %zu of its plans were not measured.\n", row->label,
                           row->count - row->measured - row->failed);
        if (baseline && row != baseline && row->measured > 0 &&
            (row->failed || baseline->failed || row->gain.pairs < baseline->gain.pairs))
            as_text_printf(out,
                           "%s is compared on the %zu task%s that both solved; its other figures "
                           "are over its own.\n",
                           row->label, row->gain.pairs, AS_PLURAL(row->gain.pairs));
    }
    if (unlinked)
        as_text_puts(out,
                     "Plans that name no links have no modelled figures; see as-plan --comm.\n");
    if (lacks_comm)
        as_text_puts(out, "Plans that name no links are predicted without communication; see "
                          "as-measure --links.\n");
    if (lone)
        as_text_puts(out, "With one task, the interval shows timing noise alone.\n");
    if (crosses)
        as_text_puts(out, "* Not timed in one group with the baseline, so drift may be in this "
                          "ratio; see as-measure --window.\n");
}

static void word_predictions(const struct as_summary_section *section, struct as_text *out)
{
    const struct as_row *rows = section->rows, *end = rows + section->nrows, *first = NULL;
    bool is_mixed = false, is_compared = false;
    for (const struct as_row *row = rows; row < end; row++) {
        if (section->measured == 0 && row->predicted.count == 0 && row->failed < row->count)
            as_text_printf(out, "%s has no predicted step; see as-plan --hardware.\n", row->label);
        if (row->predicted.count == 0)
            continue;
        first = first ? first : row;
        is_mixed = is_mixed || !row->predicted.predictor ||
                   strcmp(row->predicted.predictor, first->predicted.predictor) != 0;
        is_compared |= row != section->baseline && row->predicted.gain.pairs > 0;
    }
    if (!section->shows_predictions || !first)
        return;
    if (!is_mixed)
        as_text_printf(out, "The steps are predicted by %s.\n", first->predicted.predictor);
    for (const struct as_row *row = rows; is_mixed && row < end; row++)
        if (row->predicted.count > 0)
            as_text_printf(out, "%s is predicted by %s.\n", row->label,
                           row->predicted.predictor ? row->predicted.predictor : "several models");
    if (is_mixed)
        as_text_puts(out, "Steps that different models predicted are not compared.\n");
    if (is_compared && section->baseline)
        as_text_printf(out,
                       "Predicted speed-up: the step under %s over the step under each, as a "
                       "geometric mean.\n",
                       section->baseline->label);
}

/* Plans on the same devices may keep different reserves. */
static void word_caps(const struct as_summary_section *section, struct as_text *out)
{
    const struct as_row *rows = section->rows, *end = rows + section->nrows;
    bool differ = false;
    for (const struct as_row *row = rows; row < end; row++)
        differ |= row->most_cap != rows->most_cap;
    for (const struct as_row *row = rows; differ && row < end; row++)
        as_text_printf(
            out, "%s%s for %s%s", row == rows ? "The reserves differ, so the caps are " : ", ",
            as_bytes((double)row->most_cap).text, row->label, row + 1 == end ? ".\n" : "");
}

void as_render_plan_section(const struct as_summary_section *section, struct as_document sheet)
{
    struct as_text words = {0};
    word_title(section, &words);
    as_document_title(sheet, &words);
    word_source(section, &words);
    as_document_intro(sheet, &words);
    as_render_plan_tables(section, sheet);
    word_predictions(section, &words);
    word_caps(section, &words);
    word_notes(section, &words);
    as_document_notes(sheet, &words);
}

void as_results_notes(const struct as_plan_summary *summary, struct as_text *out)
{
    int64_t strays = summary->results->strays;
    bool uncapped = false, capped = false;
    for (size_t i = 0; i < summary->nsections; i++)
        *(summary->sections[i].setting.memories ? &capped : &uncapped) = true;
    if (capped && uncapped)
        as_text_puts(
            out, "To compare a plan that has no cap with the others, give it their capacity_bytes "
                 "and reserve_bytes.\n");
    if (strays > 0)
        as_text_printf(out, "%" PRId64 " record%s %s.\n", strays, AS_PLURAL(strays),
                       summary->results->runs.count + summary->results->reductions.count > 0
                           ? "could not be used"
                           : "failed before reaching any algorithm");
}
