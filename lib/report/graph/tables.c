/* Graphs and their placements, for the terminal and the page. */
#include "report/graph/graph.h"

#include "core/random.h"
#include "report/render/numbers.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PEAKS_LISTED = 8 };

/* The placements of one graph in one setting. */
struct section {
    const struct as_placement_result *begin, *end;
};

/* Cells. */

static void add_ms(struct as_grid *grid, double us)
{
    as_grid_add(grid, as_format_us_as_ms(us).text);
}

static void add_ratio(struct as_grid *grid, double ratio, const char *sign)
{
    as_grid_add(grid, as_format_fixed(ratio, 2, sign).text);
}

/* All the peaks of a table are in one unit. */
struct unit {
    const char *name;
    double bytes;
};

static struct unit unit_for(int64_t most)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    int power = 0;
    while (most >> 10 * power >= 10000)
        power++;
    return (struct unit){names[power], ldexp(1, 10 * power)};
}

static struct as_numeral in_unit(int64_t bytes, struct unit unit)
{
    const double value = (double)bytes / unit.bytes;
    return as_format_fixed(value, unit.bytes == 1 || bytes == 0 || value >= 100 ? 0 : 1 + (value < 10),
                    "");
}

static void end_with_memory(struct as_grid *grid, const struct as_graph_setting *setting,
                            struct unit unit)
{
    as_grid_add_pair(grid, "peak", unit.name);
    as_grid_add(grid, setting->ndevices > MOST_PEAKS_LISTED ? "least" : "by device");
    if (setting->limits)
        as_grid_add(grid, "fits");
    as_grid_end_headings(grid);
}

static void add_memory(struct as_grid *grid, const struct as_graph_setting *setting,
                       const struct as_graph_step *step, struct unit unit, const char *otherwise)
{
    const int32_t count = step->peaks ? setting->ndevices : 0;
    int64_t least = step->peak;
    as_grid_add(grid, step->peaks ? in_unit(step->peak, unit).text : otherwise);
    for (int32_t d = 0; d < count; d++) {
        least = AS_MIN(least, step->peaks[d]);
        if (count <= MOST_PEAKS_LISTED)
            as_text_printf(&grid->cells, d > 0 ? " /%5s" : "%s",
                           in_unit(step->peaks[d], unit).text);
    }
    as_grid_add(grid, count > MOST_PEAKS_LISTED ? in_unit(least, unit).text : count ? "" : "-");
    if (setting->limits)
        as_grid_add(grid, !step->peaks ? "-" : step->fits ? "yes" : "no");
}

/* A graph. */

static void render_outline(const struct as_graph_summary *g, struct as_document sheet)
{
    struct as_text words = {0};
    as_text_printf(&words, "Graph %s", g->name);
    if (*g->source && strcmp(g->source, g->name) != 0)
        as_text_printf(&words, ", from %s", g->source);
    if (g->batch_size >= 0)
        as_text_printf(&words, ", at batch %" PRId64, g->batch_size);
    as_text_printf(&words, ", with %s costs", *g->costs ? g->costs : "given");
    if (*g->hardware)
        as_text_printf(&words, " for %s", g->hardware);
    as_document_title(sheet, &words);
    as_text_printf(&words, "%d op%s, %d edge%s and %d group%s; %s persistent and %s of outputs.\n",
                   g->nops, AS_PLURAL(g->nops), g->nedges, AS_PLURAL(g->nedges), g->ngroups,
                   AS_PLURAL(g->ngroups), as_bytes(g->persistent_bytes).text,
                   as_bytes(g->output_bytes).text);
    as_text_printf(&words,
                   "Simulated on one device (clock): a step of %s ms and a peak of %s. The "
                   "critical path is %s ms.\n",
                   as_format_us_as_ms((double)g->one_device_us).text,
                   as_bytes((double)g->one_device_peak).text,
                   as_format_us_as_ms((double)g->critical_path_us).text);
    as_document_intro(sheet, &words);
}

/* A section. */

static void word_devices(const struct as_graph_setting *s, bool limits_differ, struct as_text *out)
{
    int64_t least = AS_NO_LIMIT, most = 0;
    for (int32_t d = 0; s->limits && d < s->ndevices; d++) {
        least = AS_MIN(least, s->limits[d]);
        most = AS_MAX(most, s->limits[d]);
    }
    as_text_printf(out, " on %d device%s ", s->ndevices, AS_PLURAL(s->ndevices));
    if (!s->limits || limits_differ)
        as_text_puts(out, s->limits ? "with each graph's own limits" : "with no limit");
    else if (least == most)
        as_text_printf(out, "of %s", as_bytes((double)most).text);
    else
        as_text_printf(out, "of %s to %s", as_bytes((double)least).text,
                       as_bytes((double)most).text);
    as_text_printf(out, ", simulated (%s)", as_simulator_names[s->simulator]);
}

static ptrdiff_t count_failed(struct section s)
{
    ptrdiff_t failed = 0;
    for (const struct as_placement_result *p = s.begin; p < s.end; p++)
        failed += p->failure != NULL;
    return failed;
}

static void add_simulated(struct section s, struct as_document sheet)
{
    const bool has_others = s.end - s.begin - count_failed(s) > 1;
    struct as_grid grid = {0};
    bool has_stages = false;
    int64_t most = 0;
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        has_stages |= p->is_staged;
        most = AS_MAX(most, p->simulated.peak);
    }
    const struct unit unit = unit_for(most);
    as_grid_add_all(&grid, (const char *[]){"placement", "step ms", "bound ms", "ratio", NULL});
    if (has_others)
        as_grid_add(&grid, "speed-up");
    if (has_stages)
        as_grid_add(&grid, "slowest stage ms");
    if (has_stages && has_others)
        as_grid_add(&grid, "stage speed-up");
    as_grid_add(&grid, "planning ms");
    end_with_memory(&grid, &s.begin->setting, unit);
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        as_grid_add(&grid, p->label);
        as_grid_add(&grid, p->failure ? "failed" : as_format_us_as_ms(p->simulated.us).text);
        add_ms(&grid, p->lower_bound_us);
        add_ratio(&grid, p->simulated.us / p->lower_bound_us, "");
        if (has_others)
            add_ratio(&grid, as_placement_speedup(p), "x");
        if (has_stages)
            add_ms(&grid, p->stage_us);
        if (has_stages && has_others)
            add_ratio(&grid,
                      isnan(as_placement_speedup(p)) ? NAN : p->baseline->stage_us / p->stage_us, "x");
        add_ms(&grid, p->seconds * 1e6);
        add_memory(&grid, &p->setting, &p->simulated, unit, "-");
    }
    as_document_grid(sheet, &grid);
}

static void add_notes(struct section s, struct as_document sheet)
{
    const struct as_placement_result *baseline = s.begin->baseline;
    struct as_text words = {0};
    const ptrdiff_t failed = count_failed(s);
    if (s.end - s.begin - failed > 1 && as_placement_result_fits(baseline))
        as_text_printf(&words, "Speed-ups are over %s, for the placements that fit.\n",
                       baseline->label);
    else if (s.end - s.begin - failed > 1)
        as_text_printf(&words, "There is no speed-up, since %s has no placement here that fits.\n",
                       baseline ? baseline->label : "the baseline");
    if (failed > 1)
        as_text_printf(&words, "%td of %td failed.\n", failed, s.end - s.begin);
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        if (p->failure)
            as_text_printf(&words, "%s failed: %s\n", p->label, p->failure);
        else if (!p->simulated.fits && p->made_under != p->setting.simulator)
            as_text_printf(&words, "%s does not fit, but was made under the %s simulator.\n",
                           p->label, as_simulator_names[p->made_under]);
    }
    as_document_notes(sheet, &words);
}

static void add_measured(struct section s, struct as_document sheet)
{
    struct as_text words = {0};
    struct as_grid grid = {0};
    int64_t most = 0;
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        if (p->command)
            as_text_printf(&words, "%s was measured by %s\n", p->label,
                           *p->command ? p->command : "an unnamed command");
        most = AS_MAX(most, p->measured.peak);
    }
    if (words.length == 0 && !words.failed)
        return;
    const struct unit unit = unit_for(most);
    as_document_notes(sheet, &words);
    as_grid_add_all(&grid, (const char *[]){"measured", "step ms", NULL});
    end_with_memory(&grid, &s.begin->setting, unit);
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        if (!p->command)
            continue;
        as_grid_add(&grid, p->label);
        add_ms(&grid, p->measured.us);
        add_memory(&grid, &p->setting, &p->measured, unit, "out of memory");
    }
    as_document_grid(sheet, &grid);
}

static double weight_of(const struct as_graph_setting *setting, int32_t device)
{
    return setting->limits ? (double)setting->limits[device] : 1;
}

/* The largest |peak / share - 1|, which is what a balancer stops by. The shares of the peaks' sum
 * are in proportion to the limits. */
static double imbalance_of(const struct as_graph_step *step, const struct as_graph_setting *setting)
{
    double sum = 0, weights = 0, most = 0;
    if (!step->peaks)
        return NAN;
    for (int32_t d = 0; d < setting->ndevices; d++) {
        sum += (double)step->peaks[d];
        weights += weight_of(setting, d);
    }
    for (int32_t d = 0; sum > 0 && d < setting->ndevices; d++) {
        const double share = sum * weight_of(setting, d) / weights;
        most = fmax(most, fabs((double)step->peaks[d] / share - 1));
    }
    return most;
}

static void add_rounds(const struct as_placement_result *p, struct as_document sheet)
{
    struct as_text words = {0};
    struct as_grid grid = {0};
    int64_t most = 0;
    for (int64_t r = 0; r < p->nrounds; r++)
        most = AS_MAX(most, p->rounds[r].step.peak);
    const struct unit unit = unit_for(most);
    as_text_printf(&words, "The rounds of %s, %s", p->label, as_timing_names[p->rounds_timing]);
    if (p->rounds_timing == AS_SIMULATED)
        as_text_printf(&words, " (%s)", as_simulator_names[p->made_under]);
    as_text_printf(&words, "%s%s", *p->stopped ? "; stopped: " : "", p->stopped);
    as_document_subtitle(sheet, &words);
    as_grid_add_all(&grid, (const char *[]){"round", "experiment", "step ms", "imbalance", NULL});
    end_with_memory(&grid, &p->setting, unit);
    for (int64_t r = 0; r < p->nrounds; r++) {
        const struct as_graph_step *step = &p->rounds[r].step;
        as_text_printf(&grid.cells, "%" PRId64, r);
        as_grid_add(&grid, r == p->best_round ? ", kept" : "");
        as_grid_add(&grid, p->rounds[r].experiment);
        add_ms(&grid, step->us);
        add_ratio(&grid, imbalance_of(step, &p->setting), "");
        add_memory(&grid, &p->setting, step, unit, "out of memory");
    }
    as_document_grid(sheet, &grid);
}

static void add_timelines(struct section s, struct as_text *out)
{
    struct as_timeline_scale scale = {0};
    bool lacks_some = false;
    for (const struct as_placement_result *p = s.begin; p < s.end; p++) {
        if (p->timeline)
            as_timeline_extend_scale(&scale, p->timeline);
        lacks_some |= !p->timeline && !p->failure;
    }
    as_text_puts(out, scale.us > 0 ? as_timeline_legend : "");
    for (const struct as_placement_result *p = s.begin; p < s.end; p++)
        if (p->timeline)
            as_timeline_svg(p->timeline, p->label, scale, out);
    if (lacks_some)
        as_text_printf(out, "<p>Only the first %d placements are drawn.</p>\n", AS_MAX_TIMELINES);
}

static void add_links(const struct as_graph_setting *setting, struct as_document sheet)
{
    struct as_text words = {0};
    if (setting->ndevices > 1)
        as_text_printf(&words, "%s\n", setting->links);
    as_document_intro(sheet, &words);
}

static void render_section(const struct as_graph_summary *graph, struct section s,
                           struct as_document sheet)
{
    struct as_text words = {0};
    as_text_puts(&words, graph->name);
    word_devices(&s.begin->setting, false, &words);
    as_document_subtitle(sheet, &words);
    add_links(&s.begin->setting, sheet);
    if (count_failed(s) < s.end - s.begin)
        add_simulated(s, sheet);
    add_notes(s, sheet);
    add_measured(s, sheet);
    for (const struct as_placement_result *p = s.begin; p < s.end; p++)
        if (p->nrounds > 0)
            add_rounds(p, sheet);
    if (sheet.is_page)
        add_timelines(s, sheet.out);
}

/* Means over a family. */

struct tally {
    const char *label;
    int64_t graphs, failed, over, solved, pairs;
    double ratio, speedup, stage, peak; /* sums of logarithms */
};

struct family {
    const struct as_placement_result *first;
    struct tally *tallies;
    struct as_index labels;
    size_t ngraphs;
    bool has_stages, limits_differ;
};

static void count_in(struct tally *t, const struct as_placement_result *p)
{
    const struct as_placement_result *base = p->baseline;
    t->label = p->label;
    t->graphs++;
    t->failed += p->failure != NULL;
    t->over += !p->failure && !as_placement_result_fits(p);
    if (!as_placement_result_fits(p))
        return;
    t->solved++;
    t->ratio += log(p->simulated.us / p->lower_bound_us);
    if (!as_placement_result_fits(base))
        return;
    t->pairs++;
    t->speedup += log(as_placement_speedup(p));
    t->stage += log(base->stage_us / p->stage_us);
    t->peak += log(fmax((double)p->simulated.peak, 1) / fmax((double)base->simulated.peak, 1));
}

static bool gather(struct family *f, const struct as_placement_list *list, size_t family)
{
    const struct as_placement_result *previous = NULL;
    struct as_error err;
    uint32_t number;
    if (!AS_NEW(f->tallies, list->count, &err))
        return false;
    for (const struct as_placement_result *p = list->items; p < list->items + list->count; p++) {
        if (p->family != family)
            continue;
        if (!as_index_put(&f->labels, as_hash_string(0, p->label), &number, &err))
            return false;
        count_in(&f->tallies[number], p);
        f->first = previous ? f->first : p;
        f->ngraphs += !previous || previous->graph != p->graph;
        f->has_stages |= p->is_staged;
        f->limits_differ |= p->setting.limits_key != f->first->setting.limits_key;
        previous = p;
    }
    return true;
}

static double geometric(double sum, int64_t count)
{
    return count > 0 ? exp(sum / (double)count) : NAN;
}

static void render_family(const struct family *f, const char *baseline, struct as_document sheet)
{
    struct as_text words = {0};
    struct as_grid grid = {0};
    as_text_printf(&words, "%zu graphs", f->ngraphs);
    word_devices(&f->first->setting, f->limits_differ, &words);
    as_document_title(sheet, &words);
    add_links(&f->first->setting, sheet);
    as_grid_add_all(&grid, (const char *[]){"placement", "graphs", "failed", "over limit",
                                            "ratio to bound", "paired", "speed-up", "relative peak",
                                            f->has_stages ? "stage speed-up" : NULL, NULL});
    as_grid_end_headings(&grid);
    for (const struct tally *t = f->tallies; t < f->tallies + f->labels.count; t++) {
        as_grid_add(&grid, t->label);
        as_grid_add(&grid, as_format_count(t->graphs).text);
        as_grid_add(&grid, as_format_count(t->failed).text);
        as_grid_add(&grid, as_format_count(t->over).text);
        add_ratio(&grid, geometric(t->ratio, t->solved), "");
        as_grid_add(&grid, as_format_count(t->pairs).text);
        add_ratio(&grid, geometric(t->speedup, t->pairs), "x");
        add_ratio(&grid, geometric(t->peak, t->pairs), "");
        if (f->has_stages)
            add_ratio(&grid, geometric(t->stage, t->pairs), "x");
    }
    as_document_grid(sheet, &grid);
    as_text_puts(&words,
                 "Geometric means. A placement's ratio counts the graphs that it fitted.\n");
    if (baseline)
        as_text_printf(&words,
                       "The rest are against %s, on the paired graphs, which both fitted.\n",
                       baseline);
    else
        as_text_puts(&words, "There is no baseline in this setting.\n");
    as_document_notes(sheet, &words);
}

static void render_means(const struct as_placement_list *list, struct as_document sheet)
{
    for (size_t family = 0; list->ngraphs > 1 && family < list->nfamilies; family++) {
        struct family f = {0};
        if (!gather(&f, list, family))
            sheet.out->failed = true;
        else if (f.ngraphs > 1)
            render_family(&f, list->baselines[family], sheet);
        free(f.tallies);
        as_index_free(&f.labels);
    }
}

/* The means come where they are seen first: at the top of a page, and last in a terminal. */
void as_render_graphs(const struct as_placement_list *list, struct as_document sheet)
{
    size_t at = 0;
    if (sheet.is_page)
        render_means(list, sheet);
    for (size_t g = 0; g < list->ngraphs; g++) {
        render_outline(&list->graphs[g], sheet);
        while (at < list->count && list->items[at].graph == g) {
            const struct as_placement_result *first = &list->items[at];
            while (at < list->count && list->items[at].section == first->section)
                at++;
            render_section(&list->graphs[g], (struct section){first, list->items + at}, sheet);
        }
    }
    if (!sheet.is_page)
        render_means(list, sheet);
}
